package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
)

// contender is one way for clients to reach the upstream. Those that the
// benchmark runs itself are started afresh for each round.
type contender struct {
	name         string
	start        starter
	needsHAProxy bool
	// idle is how many clients connect, send one find and then stay silent.
	idle int
	// scale is how many cursors, users or members there are, where a scenario varies that.
	scale int
}

type starter func(ctx context.Context, r *rig, s scenario) (*front, error)

// front is a running contender.
type front struct {
	address string
	pid     int    // whose CPU and memory count; 0 for direct connections
	child   *child // nil unless it was started for this round
}

var (
	direct     = contender{name: "direct", start: startDirect}
	haproxy    = contender{name: "HAProxy", start: startHAProxy, needsHAProxy: true}
	mongoroute = contender{name: "mongoroute", start: startMongoroute}
	smallPool  = contender{name: "mongoroute, maxPoolSize=16", start: withOptions("&maxPoolSize=16")}
	mongos     = contender{name: "mongos", start: startMongos}
)

func (c contender) withIdle(n int) contender {
	c.name, c.idle = c.name+" with idle clients", n
	return c
}

func startDirect(_ context.Context, r *rig, _ scenario) (*front, error) {
	return &front{address: r.upstream.address}, nil
}

func startMongos(_ context.Context, r *rig, _ scenario) (*front, error) {
	return &front{address: r.upstream.mongos.Address, pid: r.upstream.mongos.Pid()}, nil
}

// startMongoroute leaves every setting at its default. Requests are counted whether or not there is an admin port.
var startMongoroute = withOptions("")

func withOptions(options string) starter {
	return func(ctx context.Context, r *rig, _ scenario) (*front, error) {
		return r.startFront(ctx, func(address string) (*exec.Cmd, error) {
			return exec.Command(r.binary, "--upstream", r.upstream.uri+options, "--listen", address), nil
		})
	}
}

const haproxyConfig = `global
  nbthread %d
  maxconn %d
defaults
  mode tcp
  timeout connect 30s
  timeout client 1h
  timeout server 1h
listen bench
  bind %s
  server upstream %s
`

func startHAProxy(ctx context.Context, r *rig, s scenario) (*front, error) {
	return startHAProxyWith(ctx, r, s, "", "")
}

// startHAProxyWith adds options to the bind and server lines.
func startHAProxyWith(ctx context.Context, r *rig, s scenario, bind, server string) (*front, error) {
	return r.startFront(ctx, func(address string) (*exec.Cmd, error) {
		path := filepath.Join(r.dir, "haproxy.cfg")
		// HAProxy reserves two descriptors for each connection that it may take.
		config := fmt.Sprintf(haproxyConfig, len(r.frontCores), s.files/2+spareFiles/3, address+bind, r.upstream.address+server)
		return exec.Command(r.haproxy, "-db", "-f", path), os.WriteFile(path, []byte(config), 0o600)
	})
}

func (r *rig) startFront(ctx context.Context, command func(address string) (*exec.Cmd, error)) (*front, error) {
	c, err := startChild(ctx, r.dir, r.frontCores, command)
	if err != nil {
		return nil, err
	}
	return &front{address: c.port.Address, pid: c.cmd.Process.Pid, child: c}, nil
}
