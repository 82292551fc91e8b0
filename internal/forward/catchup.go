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
	// pollPause is between two probes that wait for the same thing.
	pollPause = 2 * time.Millisecond
	// probeTimeout ends one that has had no answer.
	probeTimeout = time.Second
)

// catchUp has one loop's reads at one level wait, in the proxy, for a secondary to have what they must see.
// A stuck secondary would keep a read that waited there. A probe waits there instead, for all of them.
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

// probe is one question to a member.
type probe struct {
	want    reads.Position
	asker   uint64 // the serial of the read that it was made from
	term    int64  // of the member's Progress then
	query   []byte // nil for a hello
	written bool
	queued  bool // it is waiting for a connection
	// The member is silent if it has no further replies when the timer ends.
	replies uint64
	timer   transport.Timer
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
		want := first.fresh.want
		if last := c.waiting.Back().Value.fresh.want; last.After(want) {
			want = last
		}
		c.probeFor(first, first.server, want)()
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

// recheck asks a member that reads pass over whether it has caught up.
func (c *catchUp) recheck(f *freshRead, s *sdam.Server) {
	if c.probe == nil && f.r.now()-c.probedAt >= recheckInterval {
		c.member.router.loop.Post(c.probeFor(f.r, s, f.want))
	}
}

// probeFor makes a query that waits, or else a hello, which shows the term too.
func (c *catchUp) probeFor(r *request, s *sdam.Server, want reads.Position) (send func()) {
	p := &probe{want: want, asker: r.serial, term: c.member.Progress.Term()}
	if want.Term != 0 && p.term >= want.Term && r.cmd.ReadsDocuments() {
		_, clusterTime := c.member.Deployment.Memory.Latest.Get()
		p.query = reads.Probe(&r.cmd, c.level, want.At, clusterTime, r.router.view.Config.Reads.MaxWait)
	}
	return c.prepare(p, s, r.user)
}

// prepare gives a probe its place. Sending it may run other requests.
func (c *catchUp) prepare(p *probe, s *sdam.Server, as *cluster.User) (send func()) {
	rt := c.member.router
	body, patience := p.query, 2*rt.maxWait(s)
	if body == nil {
		body, patience = command.IsMaster(), rt.maxWait(s)
	}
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
		rt.callUrgently(as, body, c.member.Address, written, func(reply []byte) { c.probed(p, reply) })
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
func (c *catchUp) probed(p *probe, body []byte) {
	m, rt, reply := c.member, c.member.router, command.ReplyOf(body)
	p.timer.Stop()
	c.probe = nil
	if m.replies != p.replies { // or the error is the proxy's own
		m.Progress.Silent.Store(false)
	}
	switch {
	case !reply.OK:
	case p.query == nil:
		m.Progress.Observe(reads.PositionOf(new(sdam.ParseHello(m.Address, body))))
	default:
		m.Progress.Raise(reads.Position{Term: p.term, At: p.want.At}, c.level)
		m.Progress.Raise(reads.Position{Term: p.term, At: reply.OperationTime}, reads.Local)
	}
	covered := m.Progress.Covers(p.want, c.level)
	for level := reads.Local; covered && level <= c.level; level++ {
		m.Progress.Behind[level].Store(false)
	}
	c.waiting.Each(func(r *request) {
		switch {
		case !r.fresh.mustWait(m, r.server):
			r.enter(local)
			r.contain(func() { r.acquire(slices.Index(rt.members, m)) }) // Adopt has sent away those whose member has gone
		case !reply.OK && reply.Code != command.MaxTimeMSExpired && r.serial == p.asker:
			r.enter(local)
			r.contain(func() { r.fresh.unconfirmed(reply) })
		}
	})
	if covered || c.waiting.Len() == 0 {
		c.keepAsking()
	} else {
		rt.loop.After(pollPause, c.keepAsking)
	}
}
