package forward

import (
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

const (
	// recheckInterval is how often a member that is behind is tried again, while reads want it.
	recheckInterval = 250 * time.Millisecond
	// pollPause is between two probes.
	pollPause = 2 * time.Millisecond
	// probeTimeout ends a probe or a question that has had no answer.
	probeTimeout = time.Second
)

// catchUp has one loop's reads at one level wait for a secondary to have what they must see. They wait in the proxy,
// which asks the member again and again, because a stuck secondary would keep a read even after its socket had closed.
type catchUp struct {
	member   *member
	level    reads.Level
	waiting  list.List[*request] // in order of arrival
	timer    transport.Timer     // for the first of them, or for one that has gone
	probe    *probe              // nil unless one is running
	probedAt time.Duration
	// connectedAt is when a probe that had to wait for its connection last got it.
	connectedAt time.Duration
}

// probe is one hello to a member.
type probe struct {
	written bool
	queued  bool // it is waiting for a connection
	// The member is silent if it has no further replies when the timer ends.
	replies uint64
	timer   transport.Timer
	then    func(answered bool) // may be nil
}

func (m *member) replanWaiting() {
	for i := range m.catchUps {
		m.catchUps[i].waiting.Each(func(r *request) { r.contain(r.retry) })
	}
}

func (rt *Router) maxWait(s *sdam.Server) time.Duration {
	return rt.view.Config.Reads.MaxWait + 4*s.RTT
}

// keepAsking makes sure of a probe and a timer for those who wait.
func (c *catchUp) keepAsking() {
	if c.waiting.Len() == 0 {
		return
	}
	rt, first := c.member.router, c.waiting.Front().Value
	if c.timer == nil {
		c.timer = rt.loop.After(c.waitEnds(first)-rt.loop.Now(), c.endWaits)
	}
	if c.probe == nil {
		c.prepare(new(probe), first.server, first.user)()
	}
}

// waitEnds returns when a read has waited for as long as it may. That leaves out the opening of its probe's connection.
func (c *catchUp) waitEnds(r *request) time.Duration {
	asked := r.wait.since + route.OpeningTime(r.server)
	if c.probe == nil || !c.probe.queued {
		asked = min(asked, max(r.wait.since, c.connectedAt))
	}
	return asked + c.member.router.maxWait(r.server)
}

// endWaits gives the member up, if the first read has waited for as long as it may.
func (c *catchUp) endWaits() {
	c.timer = nil
	if c.waiting.Len() == 0 {
		return
	}
	rt, first := c.member.router, c.waiting.Front().Value
	if rt.loop.Now() >= c.waitEnds(first) {
		c.member.Progress.Behind[c.level].Store(true)
		c.waiting.Each(func(r *request) {
			r.fresh.gaveUp, r.fresh.fallback = !r.fresh.secondaryOnly, status.WaitedInVain
			r.contain(r.retry)
		})
	}
	c.keepAsking()
}

// recheck finds out whether a member that reads pass over would now catch up with one in time.
func (c *catchUp) recheck(f *freshRead, s *sdam.Server) {
	rt, want, user := c.member.router, f.want, f.r.user
	if c.probe != nil || rt.loop.Now()-c.probedAt < recheckInterval {
		return
	}
	until := rt.loop.Now() + rt.maxWait(s)
	var judge func(answered bool)
	judge = func(answered bool) {
		switch {
		case c.member.Progress.Covers(want):
			c.member.Progress.Behind[c.level].Store(false)
		case answered && rt.loop.Now() < until:
			rt.loop.After(pollPause, func() {
				if c.probe == nil {
					c.prepare(&probe{then: judge}, s, user)()
				}
			})
		}
	}
	rt.loop.Post(c.prepare(&probe{then: judge}, s, user))
}

// prepare gives a probe its place. Sending it may run other requests.
func (c *catchUp) prepare(p *probe, s *sdam.Server, as *cluster.User) (send func()) {
	rt := c.member.router
	patience := rt.maxWait(s)
	c.probe = p
	// A frozen member lets no connection open, so the wait for one is bounded too.
	opening := patience + route.OpeningTime(s)
	c.expectReply(p, opening, opening)
	written := func() {
		if p.queued {
			p.queued, c.connectedAt = false, rt.loop.Now()
		}
		p.written = true
		p.timer.Stop()
		c.expectReply(p, patience, min(patience, rt.view.Config.Reads.MaxWait))
	}
	return func() {
		rt.callUrgently(as, command.IsMaster(), c.member.Address, written, func(reply []byte) { c.probed(p, reply) })
		p.queued = !p.written
	}
}

// expectReply gives a member that has a probe some time to answer anything at all, and after each sign of life some further time.
func (c *catchUp) expectReply(p *probe, patience, further time.Duration) {
	m, rt := c.member, c.member.router
	c.probedAt, p.replies = rt.loop.Now(), m.replies
	p.timer = transport.AfterAwake(rt.loop, patience, func() {
		if m.replies == p.replies {
			m.leaveSilent()
		} else {
			c.expectReply(p, further, further)
		}
	})
}

// probed sends on the reads that the member now covers.
func (c *catchUp) probed(p *probe, reply []byte) {
	m, rt, server := c.member, c.member.router, sdam.ParseHello(c.member.Address, reply)
	p.timer.Stop()
	c.probe = nil
	if m.replies != p.replies { // or the error is the proxy's own
		m.Progress.Silent.Store(false)
	}
	m.Progress.Observe(reads.PointsOf(&server))
	if p.then != nil {
		p.then(server.Type.Known())
	}
	c.waiting.Each(func(r *request) {
		switch {
		case !r.fresh.mustWait(m, r.server):
			m.Progress.Behind[c.level].Store(false)
			r.enter(local)
			r.contain(func() { r.merge.acquire(slices.Index(rt.members, m)) }) // Adopt has sent away those whose member has gone
		case r.user.Revoked() || r.cmd.MaxTime != 0 && rt.loop.Now() >= r.deadline():
			r.contain(r.retry)
		}
	})
	if c.waiting.Len() > 0 {
		rt.loop.After(pollPause, c.keepAsking)
	}
}
