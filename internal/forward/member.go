package forward

import (
	"context"
	"errors"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// A member that has work and is quiet for this many sweeps makes the proxy
// look for a newer primary. It matters for servers that are polled.
const suspiciousSweeps = 4

var (
	errUnresponsive = errors.New("the server has stopped answering")
	errMoved        = errors.New("the cluster's URI was changed")
)

// member is one loop's work on a member.
type member struct {
	*cluster.Member
	router      *Router
	requests    int             // queued, sent or streaming
	quietSweeps int             // since the last reply, while there were requests
	lastHeard   time.Duration   // about when that reply came
	traffic     *status.Traffic // nil until the first request
	probing     bool            // see watchDeparted
	comeback    route.Comeback
	trustedAt   time.Duration // when the pause after its comeback ends
	pace        reads.Pace
	roundTrip   time.Duration // the least that its monitor has lately seen, or 0
	fastest     time.Duration // of the replies since the last sweep, or 0
	catchUps    [reads.Levels]catchUp
	replies     uint64          // of any kind, and handshakes, so far
	aliveCheck  transport.Timer // nil unless one is due for the reads that queue

	groups map[string]*group

	polling   bool // see pollMembers
	lastWrite reads.Position
}

func (rt *Router) newMember(shared *cluster.Member) *member {
	m := &member{Member: shared, router: rt, groups: map[string]*group{}}
	for level := range reads.Levels {
		m.catchUps[level].member, m.catchUps[level].level = m, level
	}
	return m
}

func (m *member) observe(s *sdam.Server) {
	now := m.router.loop.Now()
	m.pace.Observe(s, now)
	cameBack := m.comeback.Observe(s)
	if cameBack {
		m.trustedAt = now + route.ComebackPause
	}
	m.roundTrip = earliest(s.RTT, s.MinRTT)
	m.reportDistance()
	m.Pool.Sync(m.router.index, s.Pool.Generation, s.Pool.Ready && s.Type.DataBearing())
}

// reportDistance never goes by replies alone, which may all be slow ones.
func (m *member) reportDistance() {
	if m.roundTrip != 0 {
		m.Pool.ObserveRoundTrip(earliest(m.roundTrip, m.fastest), m.router.loop.Now())
	}
	m.fastest = 0
}

// Load counts the loop's requests for a server.
func (rt *Router) Load(server int) int { return rt.members[server].requests }

// Pace returns how fast the loop has found it.
func (rt *Router) Pace(server int) *reads.Pace { return &rt.members[server].pace }

func (rt *Router) sweepMember(m *member) {
	if !rt.view.Config.Auth.ClientsLogIn() {
		m.Pool.Shard(rt.index, rt.cluster.Anonymous) // so that minPoolSize applies before the first request
	}
	m.reportDistance()
	m.Pool.Sweep(rt.index)
	m.sweepGroups(rt.loop.Now())
	m.pace.Tick(rt.loop.Now(), rt.view.Config.Reads.WarmUp)
	if m.quietSweeps == 0 {
		m.lastHeard = rt.loop.Now() - sweepInterval/2
	}
	m.quietSweeps++
	if m.requests == 0 {
		m.quietSweeps = 0
	}
}

// interrupt closes those of an unresponsive member's connections in use that match.
func (rt *Router) interrupt(m *cluster.Member, cause error, match func(*upstream) bool) {
	rt.noteSilence(m)
	rt.closeBusy(m, cause, match)
}

func (rt *Router) closeBusy(m *cluster.Member, cause error, match func(*upstream) bool) {
	for _, slot := range m.Pool.Busy(rt.index) {
		if u := slot.Link.(*upstream); u.request != nil && match(u) {
			u.interrupt(cause)
		}
	}
}

// Evacuate takes from a replaced primary the requests that can go to another, or all of them.
func (rt *Router) Evacuate(m *cluster.Member, all bool) {
	rt.interrupt(m, cluster.ErrReplaced, func(u *upstream) bool { return all || movable(u.request) })
}

// movable reports whether a sent request was meant for a primary, and could go to another.
func movable(r *request) bool {
	h := r.history
	h.Record(route.Unknown)
	h.Spent = h.Spent && r.origin.batch == nil // a batch's requests go on by themselves
	return r.message.B != nil && r.server.Type == sdam.RSPrimary && route.Resend(&h, route.Unknown, r.deployment.Options.MaxAdaptiveRetries) == route.AnyServer
}

// Drain reports whether a replaced deployment still has requests. It ends the
// exhaust streams from another cluster, which might go on for ever.
func (rt *Router) Drain(d *cluster.Deployment) (busy bool) {
	for _, m := range rt.departed {
		if m.Deployment != d || m.requests == 0 {
			continue
		}
		busy = true
		if !d.SameServers(rt.view.Deployment) {
			rt.closeBusy(m.Member, errMoved, func(u *upstream) bool { return u.request.stage == streaming && u.request.cmd.MayStream() })
		}
	}
	return busy
}

// watchDeparted stands in for the monitor of a member that has left the view
// with work. While that is quiet it is probed. As with a monitor, only a timeout
// ends the work: a name that no longer resolves says nothing of open connections.
func (rt *Router) watchDeparted(m *member) {
	d := m.Deployment
	m.quietSweeps++
	if m.quietSweeps <= suspiciousSweeps || m.probing || d.Options.ConnectTimeout == 0 {
		return
	}
	m.probing = true
	d.Topology.RequestCheck()
	ctx, cancel := context.WithCancel(d.Ctx)
	giveUp := transport.AfterAwake(rt.loop, d.Options.ConnectTimeout, func() {
		cancel()
		rt.interrupt(m.Member, errUnresponsive, func(*upstream) bool { return true })
	})
	d.Network.Probe(ctx, m.Address, func(error) {
		cancel()
		rt.loop.Post(func() {
			giveUp.Stop()
			m.probing, m.quietSweeps = false, 0
		})
	})
}
