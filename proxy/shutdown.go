package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

const (
	drainPoll = 10 * time.Millisecond
	// quietTime is how long a client must have said nothing to be closed while
	// others are still served. A request that crosses the close would fail.
	quietTime = 500 * time.Millisecond
)

// Shutdown drains the proxy and stops it. New clients are refused and hello
// reports ShutdownInProgress, so that drivers go elsewhere. Requests are served
// for the configured grace, or until the clients have left or fallen quiet; then
// running ones may finish. An error says how many were cut off because ctx or
// the configured timeout ended first, or that an event loop is stuck.
// With peers, it first leads drivers away gently, and last hands over what is left.
func (p *Proxy) Shutdown(ctx context.Context) error {
	defer p.stop()
	p.instance.Reloading.Lock() // so that no reload opens a listener behind it
	p.draining.Store(true)
	p.instance.Reloading.Unlock()
	defer p.handOver()
	ctx, cancel := context.WithTimeout(ctx, p.instance.Config.Load().Shutdown.Timeout)
	defer cancel()
	p.leave(ctx)
	p.closeListeners() // first, so that whoever hears of the shutdown cannot come back here
	for _, c := range p.clusters() {
		c.StartDraining()
	}
	return p.drain(ctx, nil)
}

// leave waits, for at most half the timeout, until drivers that know another instance have gone there by themselves.
// One that hears of a shutdown drops its connections at once, and fails its cursors and transactions on this instance.
func (p *Proxy) leave(ctx context.Context) {
	cfg := p.instance.Config.Load()
	if !p.hasSuccessor() || cfg.SharesPorts() { // the other process has the same address
		return
	}
	ctx, cancel := context.WithTimeout(ctx, cfg.Shutdown.Timeout/2)
	defer cancel()
	for _, c := range p.clusters() {
		c.StartLeaving()
	}
	for lastBusy := time.Now(); time.Since(lastBusy) < 2*quietTime && p.hasSuccessor(); {
		var monitored, busy bool
		_ = p.instance.OnLoops(func(loop int) { // drain reports a stuck loop
			m, b := p.loops[loop].Serving()
			monitored, busy = monitored || m, busy || b
		})
		if !monitored {
			return
		}
		if busy || slices.ContainsFunc(p.clusters(), func(c *cluster.Cluster) bool { return c.View().Deployment.Memory.Sessions.Unfinished() }) {
			lastBusy = time.Now()
		}
		select {
		case <-time.After(10 * drainPoll):
		case <-ctx.Done():
			return
		}
	}
}

// drain closes the clients of one listener, or of all if that is nil, each when its time has come.
func (p *Proxy) drain(ctx context.Context, l *cluster.Listener) error {
	times := p.instance.Config.Load().Shutdown
	ctx, cancel := context.WithTimeout(ctx, times.Timeout)
	defer cancel()
	began, looked := time.Now(), time.Time{}
	for {
		closeQuiet, closeIdle := time.Since(looked) >= quietTime, time.Since(began) >= times.Grace
		if closeQuiet {
			looked = time.Now()
		}
		var clients, requests int
		stuck := p.instance.OnLoops(func(loop int) {
			if l == nil {
				p.loops[loop].SetLateInGrace(time.Since(began) >= times.Grace/2)
			}
			c, r := p.loops[loop].Drain(l, closeQuiet, closeIdle)
			clients, requests = clients+c, requests+r
		})
		if !errors.Is(stuck, cluster.ErrStuck) {
			stuck = nil
		}
		if clients+requests == 0 {
			return stuck
		}
		select {
		case <-time.After(drainPoll):
		case <-ctx.Done():
			if requests == 0 {
				return stuck
			}
			return fmt.Errorf("stopped with %s unfinished: %w", status.Plural(requests, "request"), ctx.Err())
		}
	}
}

// retire drains the listeners that a reload has removed, and then closes the clusters that it has.
func (p *Proxy) retire(old, next *layout) {
	var draining sync.WaitGroup
	for _, l := range old.listeners {
		if slices.Contains(next.listeners, l) {
			continue
		}
		if l.serves.Load() == l {
			l.close()
		}
		l.Log.Info("a reload has removed the listener, so its clients are drained")
		l.cluster.Remove(&l.Listener)
		draining.Go(func() {
			if err := p.drain(p.instance.Ctx, &l.Listener); err != nil {
				l.Log.Warn("cut off a removed listener's clients", zap.Error(err))
			}
			_ = p.instance.OnLoops(func(loop int) { p.loops[loop].CloseClients(&l.Listener) }) // a stuck loop serves nobody
		})
	}
	p.instance.Background.Go(func() {
		draining.Wait()
		for _, c := range old.clusters {
			if !slices.Contains(next.clusters, c) {
				c.Retire()
			}
		}
	})
}

func (p *Proxy) closeListeners() {
	for _, l := range p.layout.Load().listeners {
		l.close()
	}
}

func (p *Proxy) stop() {
	p.stopOnce.Do(func() {
		p.closeListeners()
		// Nothing may be sent again once its client cannot be told the outcome.
		for i, loop := range p.instance.Loops {
			loop.Post(func() { p.loops[i].CloseClients(nil) })
		}
		p.instance.Sync()
		p.instance.Cancel()
		p.instance.Peers.Close()
		p.awaitGoroutines()
		p.logs.Flush()
	})
}

// awaitGoroutines stops the loops, and leaves behind whatever is stuck.
func (p *Proxy) awaitGoroutines() {
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		p.instance.Background.Wait()
		p.engine.Stop()
	}()
	select {
	case <-stopped:
	case <-time.After(cluster.StuckAfter):
		p.instance.Log.Error("gave up waiting for the event loops to stop")
	}
}
