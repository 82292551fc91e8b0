package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	database = "chaos"
	password = "chaos-password"
	cluster  = "main"

	transactionLifetime = 5 // seconds
)

// users have the same rights, and pools and sessions of their own.
var users = []string{"first", "second"}

// rig is: drivers, a relay, the proxy, a relay for each member, the replica set.
// The members reach each other directly, so a relay's delay and faults hit only the proxy.
type rig struct {
	dir       string
	authority *mongotest.Authority
	own       mongotest.Certificate
	set       *mongotest.ReplicaSet
	relays    map[*mongotest.Server]*mongotest.Relay
	proxy     *mongotest.Proxy
	front     *mongotest.Relay
	readPort  *mongotest.Port  // whose reads go to secondaries, and must not be stale
	second    *mongotest.Proxy // another instance, with replay on
	settings
	adminPort *mongotest.Port
	admin     *admin.Client
	poolSize  int
	opened    []io.Closer
}

func startRig(ctx context.Context, s settings) (*rig, error) {
	dir, err := os.MkdirTemp("", "mongoroute-chaos")
	if err != nil {
		return nil, err
	}
	r := &rig{settings: s, dir: dir, relays: map[*mongotest.Server]*mongotest.Relay{}, poolSize: 20}
	if err = r.startSet(ctx); err == nil {
		err = r.startProxy(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, r.close(false))
	}
	return r, nil
}

func (r *rig) startSet(ctx context.Context) (err error) {
	if r.authority, err = mongotest.NewAuthority(r.dir); err != nil {
		return err
	}
	options := mongotest.Options{
		Security:   mongotest.Security{Login: true, TLS: r.authority},
		Parameters: map[string]string{"transactionLifetimeLimitSeconds": fmt.Sprint(transactionLifetime)},
	}
	if r.set, err = mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{Options: options}); err != nil {
		return err
	}
	r.opened = append(r.opened, r.set)
	for _, member := range r.set.Members() {
		if r.relays[member], err = mongotest.StartRelay(ctx, member.Address); err != nil {
			return err
		}
		r.relays[member].SetRoundTrip(r.delay)
		r.opened = append(r.opened, r.relays[member])
	}
	return r.createUsers(ctx)
}

func (r *rig) createUsers(ctx context.Context) error {
	primary, err := r.set.Primary(ctx)
	for _, name := range users {
		if err == nil {
			err = primary.CreateUser(ctx, database, name, password, "readWrite")
		}
	}
	return err
}

func (r *rig) startProxy(ctx context.Context) (err error) {
	if r.own, err = r.authority.Issue("proxy"); err != nil {
		return err
	}
	if r.adminPort, err = mongotest.ReservePort(); err != nil {
		return err
	}
	r.opened, r.admin = append(r.opened, r.adminPort), admin.NewClient(r.adminPort.Address, "")
	if r.readPort, err = mongotest.ReservePort(); err != nil {
		return err
	}
	r.opened = append(r.opened, r.readPort)
	if r.replay {
		if r.second, err = mongotest.StartProxy(ctx, mongotest.ProxyOptions{Config: r.sharedConfig(1000)}); err != nil {
			return err
		}
		r.opened = append(r.opened, r.second)
	}
	options := mongotest.ProxyOptions{Config: r.config(1000)}
	if p, planted := plants[r.plant]; planted {
		if options.Binary, err = p.build(ctx, r.dir); err != nil {
			return err
		}
	}
	if r.proxy, err = mongotest.StartProxy(ctx, options); err != nil {
		return err
	}
	r.opened = append(r.opened, r.proxy)
	if r.front, err = mongotest.StartRelay(ctx, r.proxy.Address); err == nil {
		r.opened = append(r.opened, r.front)
	}
	return err
}

func (r *rig) config(maxHeld int) string {
	return r.sharedConfig(maxHeld) + fmt.Sprintf(`  - {address: %q, tls: {certificate: %q}, readPreference: {mode: secondaryPreferred, maxLag: 5s}, readYourWrites: true}
admin: {address: %s}
`, r.readPort.Address, r.own.File, r.adminPort.Address)
}

// sharedConfig has short monitor timeouts, so that a half-open connection costs the run seconds and not a minute.
func (r *rig) sharedConfig(maxHeld int) string {
	var hosts, relayed []string
	for _, member := range r.set.Members() {
		hosts = append(hosts, member.Address)
		relayed = append(relayed, fmt.Sprintf("%q: %q", member.Address, r.relays[member].Address))
	}
	uri := fmt.Sprintf("mongodb://%s/?replicaSet=%s&tls=true&tlsCAFile=%s&heartbeatFrequencyMS=1000&connectTimeoutMS=3000&maxPoolSize=%d",
		strings.Join(hosts, ","), r.set.Name, r.authority.File, r.poolSize)
	return fmt.Sprintf(`
clusters: [{name: %s, uri: %q, addressMap: {%s}, hold: {maxRequests: %d}, replay: {transactions: %v, cursors: %[5]v, writes: %[5]v}}]
loops: 2
shutdown: {grace: 0s, timeout: 5s}
listeners:
  - {address: $LISTEN, tls: {certificate: %q}}
`, cluster, mongotest.WithAccount(uri, mongotest.RootUser, mongotest.RootPassword), strings.Join(relayed, ", "), maxHeld, r.replay, r.own.File)
}

// close keeps the proxy's log after a failure.
func (r *rig) close(failed bool) (err error) {
	if failed && r.proxy != nil {
		err = keepLog(r.proxy.Log())
	}
	for _, opened := range slices.Backward(r.opened) {
		err = errors.Join(err, opened.Close())
	}
	return errors.Join(err, os.RemoveAll(r.dir))
}

func keepLog(log string) error {
	file, err := os.CreateTemp("", "mongoroute-chaos-*.log")
	if err != nil {
		return err
	}
	_, err = file.WriteString(log)
	fmt.Fprintln(os.Stderr, "the proxy's log is in", file.Name())
	return errors.Join(err, file.Close())
}
