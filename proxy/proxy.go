// Package proxy is the router's public face: it starts a proxy, accepts its
// clients, and reloads, steers and stops it. Any goroutine may call a Proxy's methods.
package proxy

import (
	"cmp"
	"math/rand/v2"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/forward"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/openfiles"
	"github.com/mongoroute/mongoroute/internal/ops/logqueue"
	"github.com/mongoroute/mongoroute/internal/peers"
)

// Proxy is a running router.
type Proxy struct {
	instance   *cluster.Instance
	engine     *transport.Engine
	logs       *logqueue.Queue
	loops      forward.Loops
	layout     atomic.Pointer[layout]
	draining   atomic.Bool
	enrolling  []chan struct{} // by loop: see newEnrolling
	handshakes transport.Turns
	started    time.Time
	stopOnce   sync.Once
}

// Start starts a proxy, and returns once it accepts clients. The database need not be up.
// log may be nil. The proxy never waits for it: lines go through a queue, and those
// that it does not take in time are dropped and counted. Shutdown flushes the rest.
func Start(settings Config, log *zap.Logger) (*Proxy, error) {
	cfg := config.Unseal(settings)
	if cfg == nil {
		return nil, errNoConfig
	}
	log, logs := logqueue.Wrap(cmp.Or(log, zap.NewNop()))
	buffers := new(buffer.Pool)
	engine, err := transport.Start(loopCount(cfg.Loops), buffers, log)
	if err != nil {
		return nil, err
	}
	in := cluster.NewInstance(engine.Loops(), buffers, log)
	p := &Proxy{instance: in, engine: engine, logs: logs, loops: forward.NewLoops(in, rand.Uint64()), started: time.Now()}
	in.FileLimit, p.enrolling = openfiles.Limit, newEnrolling(len(in.Loops))
	p.handshakes = make(transport.Turns, max(runtime.GOMAXPROCS(0)-len(in.Loops), 1))
	in.Peers = peers.New(log, p.describe)
	p.configure(cfg)
	p.layout.Store(new(layout))
	p.servePeers()
	next, err := p.prepare(cfg)
	if err == nil {
		err = p.apply(next, p.takeOver)
	}
	if err != nil {
		p.stop()
		return nil, err
	}
	p.logFileLimit(cfg)
	return p, nil
}

// maxDefaultLoops already carries more than one replica set can serve, and more
// loops would spread a pool thin.
const maxDefaultLoops = 8

// loopCount leaves half of the cores to the kernel's network work and to
// whatever else runs on the host.
func loopCount(configured int) int {
	if configured > 0 {
		return configured
	}
	return min(max(runtime.GOMAXPROCS(0)/2, 1), maxDefaultLoops)
}

// configure applies the settings that are not a cluster's or a listener's.
func (p *Proxy) configure(cfg *config.Config) {
	p.instance.Config.Store(cfg)
	p.instance.Buffers.SetLimit(int64(cfg.Limits.MaxBufferedBytes))
	p.engine.SetMessageTimeout(cfg.Limits.MessageTimeout)
}

// layout is the clusters and listeners of one config, in its order. It never changes.
type layout struct {
	clusters  []*cluster.Cluster
	listeners []*listener
}

func (p *Proxy) clusters() []*cluster.Cluster { return p.layout.Load().clusters }

func (l *layout) cluster(name string) *cluster.Cluster {
	for _, c := range l.clusters {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// Addresses returns where the listeners are bound, in the config's order.
func (p *Proxy) Addresses() []string {
	var addresses []string
	for _, l := range p.layout.Load().listeners {
		addresses = append(addresses, l.Address)
	}
	return addresses
}
