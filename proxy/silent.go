package proxy

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// A replaced primary that has not been heard to step down is asked whether it
// is alive. Repeatable work leaves it soon, which is safe even if it is merely
// slow. The rest would have to fail, so it waits for a surer sign.
const (
	moveAfter   = 75 * time.Millisecond
	silentAfter = time.Second
	// A probe takes a round trip each for TCP and hello, and two for TLS.
	probeRoundTrips = 4
)

var (
	errUnresponsive = errors.New("the server has stopped answering")
	errReplaced     = errors.New("there is a newer primary, and this one does not answer")
)

// followPrimary notices a change of primary. It is called under cluster.mu.
func (d *deployment) followPrimary(v *view) {
	i := slices.IndexFunc(v.description.Servers, func(s sdam.Server) bool { return s.Type == sdam.RSPrimary })
	if i < 0 {
		return
	}
	old, oldRTT := d.primary, d.primaryRTT
	d.primary, d.primaryRTT = v.members[i], v.description.Servers[i].RTT
	if old == nil || old == d.primary {
		return
	}
	if s, ok := v.description.Server(old.address); !ok || !s.Type.Known() {
		first := d.cluster.routers[0]
		first.loop.Post(func() { first.question(old, probeRoundTrips*oldRTT) })
	}
}

// question probes a replaced primary, and takes its work away if it is silent.
func (rt *router) question(m *member, allowance time.Duration) {
	d := m.deployment
	ctx, cancel := context.WithCancel(d.ctx)
	move := rt.loop.After(allowance+moveAfter, func() {
		if !m.heardFrom() {
			d.cluster.timeline.Evict(m.address, time.Now())
			d.cluster.interrupt(m, movable)
		}
	})
	giveUp := rt.loop.After(allowance+silentAfter, func() {
		cancel()
		if m.heardFrom() {
			return
		}
		d.cluster.log.Warn("leaving a replaced primary that does not answer", zap.String("server", m.address))
		d.cluster.timeline.Evict(m.address, time.Now())
		d.topology.Interrupt(m.address, errReplaced)
		d.cluster.interrupt(m, func(*upstream) bool { return true })
	})
	d.network.probe(ctx, m.address, func(err error) {
		cancel()
		if err == nil {
			rt.loop.Post(func() { move.Stop(); giveUp.Stop() })
		}
	})
}

// heardFrom reports whether a replaced primary has answered its monitor since.
// Its probe may have failed only because it was restarting, or slow to accept.
func (m *member) heardFrom() bool {
	s, ok := m.deployment.topology.Description().Server(m.address)
	return ok && s.Type.Known()
}

func (c *cluster) interrupt(m *member, match func(*upstream) bool) {
	for _, rt := range c.routers {
		rt.loop.Post(func() { rt.interrupt(m, errReplaced, match) })
	}
}

// movable reports whether the request on u was meant for a primary, and could go to another.
func movable(u *upstream) bool {
	r := u.request
	h := r.history
	h.Record(route.Unknown)
	return r.server.Type == sdam.RSPrimary && route.Resend(&h, route.Unknown, u.member.deployment.options.MaxAdaptiveRetries) == route.AnyServer
}

// watchDeparted stands in for the monitor of a member that has left the view
// with work. While that is quiet it is probed. As with a monitor, only a timeout
// ends the work: a name that no longer resolves says nothing of open connections.
func (rt *router) watchDeparted(m *member) {
	d, load := m.deployment, m.local[rt.index]
	if load.quietSweeps++; load.quietSweeps <= suspiciousSweeps || load.probing || d.options.ConnectTimeout == 0 {
		return
	}
	load.probing = true
	ctx, cancel := context.WithCancel(d.ctx)
	giveUp := rt.loop.After(d.options.ConnectTimeout, func() {
		cancel()
		rt.interrupt(m, errUnresponsive, func(*upstream) bool { return true })
	})
	d.network.probe(ctx, m.address, func(error) {
		cancel()
		rt.loop.Post(func() {
			giveUp.Stop()
			load.probing, load.quietSweeps = false, 0
		})
	})
}
