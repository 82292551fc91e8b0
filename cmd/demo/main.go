// Command demo starts a three-member replica set and the proxy on loopback,
// shows where requests land and what failovers do to clients, and removes
// everything when it ends. Only the main goroutine touches the servers.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

type settings struct {
	binary string
	listen string
	exit   bool
}

func main() {
	var s settings
	flag.StringVar(&s.binary, "proxy", "bin/mongoroute", "the mongoroute `binary`; built if it is not there")
	flag.StringVar(&s.listen, "listen", config.DefaultAddress, "the proxy's `address`; another port is used if it is taken")
	flag.BoolVar(&s.exit, "exit", false, "exit after the show, instead of serving until Ctrl-C")
	flag.Parse()

	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, s, narrator{os.Stdout})
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// narrator prints the show. A reader that has gone is no reason to skip the clean-up.
type narrator struct{ io.Writer }

func (n narrator) sayf(format string, args ...any) { _, _ = fmt.Fprintf(n, format+"\n", args...) }

func run(ctx context.Context, s settings, out narrator) error {
	var d deployment
	err := d.perform(ctx, s, out)
	if ctx.Err() != nil {
		err = nil // Ctrl-C is the usual way out, at any point
	}
	if err = errors.Join(err, d.close()); err == nil {
		out.sayf("\nStopped the servers and removed their data.")
	}
	return err
}

// deployment is what the demo has started so far.
type deployment struct {
	set     *mongotest.ReplicaSet
	proxy   *mongotest.Proxy
	address string // where clients reach the proxy
}

func (d *deployment) perform(ctx context.Context, s settings, out narrator) error {
	if err := d.startSet(ctx, out); err != nil {
		return err
	}
	if err := d.startProxy(ctx, s, out); err != nil {
		return err
	}
	for _, show := range []func(context.Context, *deployment, narrator) error{showRouting, showFailover, showReads, showMerging, showReplay} {
		if err := show(ctx, d, out); err != nil {
			return err
		}
	}
	out.sayf("\nConnect any driver or shell:\n\n    mongosh %s", d.uri())
	if !s.exit {
		out.sayf("\nPress Ctrl-C to stop.")
		<-ctx.Done()
	}
	return nil
}

var zones = []string{"a", "b", "c"}

func (d *deployment) startSet(ctx context.Context, out narrator) (err error) {
	out.sayf("Starting a replica set of three members...")
	options := mongotest.ReplicaSetOptions{ElectionTimeout: 5 * time.Second}
	for _, zone := range zones {
		options.Members = append(options.Members, mongotest.Member{Tags: map[string]string{"zone": zone}})
	}
	if d.set, err = mongotest.StartReplicaSet(ctx, options); err != nil {
		return err
	}
	for i, member := range d.set.Members() {
		out.sayf("  %s  zone %s, MongoDB %s", member.Address, zones[i], member.MongoDB.Version)
	}
	return nil
}

// clusterSettings turn replay on, and move the reads of two applications to the secondaries.
const clusterSettings = `replay: {transactions: true, cursors: true, writes: true}, rules: [
  {name: spread, match: {appName: spread}, readPreference: secondaryPreferred},
  {name: fresh, match: {appName: fresh}, readPreference: secondaryPreferred, readYourWrites: true}]`

func (d *deployment) startProxy(ctx context.Context, s settings, out narrator) (err error) {
	// The rig learns that the proxy is up from a port of its own, which is also the one to fall back on.
	listeners := "{address: $LISTEN}"
	if isFree(s.listen) {
		d.address = s.listen
		listeners = fmt.Sprintf("{address: %q}, %s", s.listen, listeners)
	} else {
		out.sayf("\n%s is taken, so the proxy gets another port.", s.listen)
	}
	options := mongotest.ProxyOptions{Config: fmt.Sprintf("clusters: [{name: demo, uri: %q, %s}]\nlisteners: [%s]\n", d.set.URI(), clusterSettings, listeners)}
	if _, err := os.Stat(s.binary); err == nil {
		options.Binary = s.binary
	}
	if d.proxy, err = mongotest.StartProxy(ctx, options); err != nil {
		return err
	}
	d.address = cmp.Or(d.address, d.proxy.Address)
	out.sayf("\nStarted mongoroute on %s, in front of\n  %s", d.address, d.set.URI())
	return nil
}

func (d *deployment) uri() string { return "mongodb://" + d.address }

func isFree(address string) bool {
	listener, err := net.Listen("tcp", address)
	return err == nil && listener.Close() == nil
}

func (d *deployment) close() (err error) {
	if d.proxy != nil {
		err = d.proxy.Close()
	}
	if d.set != nil {
		err = errors.Join(err, d.set.Close())
	}
	return err
}
