package forward

import (
	"cmp"
	"errors"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/route"
)

// This file keeps time for the requests that are at a server. One timer looks
// at them all, since a timer for each would allocate on the steady path.

const (
	maxCheckInterval = 50 * time.Millisecond
	// A request whose client has left may run this long in all, which saves the
	// connection of a short one. Closing it ends a read on the server. A write goes
	// on there, as it does when a direct client leaves.
	abandonedReadTime  = 50 * time.Millisecond
	abandonedWriteTime = 250 * time.Millisecond
	// It may also take as long as a new connection would, with TLS and a login.
	roundTripsToConnect = 8
	// After so long at a server, a request gives up its message if another is starved
	// of memory. A direct client's driver has the only copy too.
	shedAfter = 2 * time.Second
)

var errSocketTimeout = errors.New("no reply within socketTimeoutMS")

// watch takes on a request that is being sent.
func (rt *Router) watch(r *request) {
	r.sentAt = r.now()
	r.askedAt = r.sentAt
	rt.sent.PushBack(&r.node)
	if !rt.watching {
		rt.scheduleCheck()
	}
}

// scheduleCheck looks often enough to be late by a fifth of a limit at most.
func (rt *Router) scheduleCheck() {
	v := rt.view
	interval := earliest(maxCheckInterval, v.Config.StallTime()/5, v.Deployment.Options.SocketTimeout/5)
	rt.watching = true
	rt.loop.After(max(interval, time.Millisecond), rt.checkSent)
}

func (rt *Router) checkSent() {
	rt.watching = false
	if rt.sent.Len() == 0 {
		return
	}
	rt.scheduleCheck()
	if !rt.adapting {
		rt.adaptPools()
	}
	now, stallTime := rt.discountSuspension(), rt.view.Config.StallTime()
	rt.sent.Each(func(r *request) { r.contain(func() { r.check(now, stallTime) }) })
}

// adaptPools keeps a time of its own while a pool limits its reads, which is when a change must be seen soon.
func (rt *Router) adaptPools() {
	rt.adapting = false
	now := rt.loop.Now()
	for _, m := range rt.members {
		rt.adapting = m.Pool.Adapt(now) || rt.adapting
	}
	if rt.adapting && rt.cluster.Ctx.Err() == nil {
		rt.loop.After(pool.Period, rt.adaptPools)
	}
}

func (r *request) check(now, stallTime time.Duration) {
	u, age, timeout := r.upstream, now-r.sentAt, r.deployment.Options.SocketTimeout
	if r.cmd.Controls { // no cap may shut the way out
		stallTime = cmp.Or(stallTime, config.DefaultStallTime)
	}
	if age >= shedAfter && !u.writing() && r.message.Needed(now) {
		r.cmd.Detach()
		r.message.Release()
		r.message = buffer.Ref{}
	}
	r.fresh.watch(now)
	switch {
	case r.fresh.shouldLeave(now):
		r.fresh.leave()
	case r.abandoned && age >= abandonedTime(r.history.Class)+roundTripsToConnect*r.member.Pool.RoundTrip() && !u.writing() && !r.rules.countsAtServer():
		r.router.leftovers.add(r)
		u.interrupt(errClientGone)
	case r.rules.overdue(now):
		r.cancel(byTimeLimit, func(error) {})
	case r.pieces.blocksOthers(now):
		u.interrupt(errStalledReader)
	case r.origin.urgent && now-r.askedAt >= r.cmd.MaxTime+probeTimeout: // its connection may be half open, and no other probe goes until it ends
		r.history.Spent = true
		u.interrupt(errUnresponsive)
	case timeout != 0 && r.askedAt != 0 && now-r.askedAt >= timeout:
		r.history.Spent = true // it would be as slow again
		u.interrupt(errSocketTimeout)
	case stallTime != 0 && age >= stallTime+r.member.Pool.RoundTrip():
		u.slot.Stall()
	}
}

func abandonedTime(class route.Class) time.Duration {
	if class == route.Read || class == route.GetMore {
		return abandonedReadTime
	}
	return abandonedWriteTime
}
