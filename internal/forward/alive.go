package forward

import (
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file takes fresh reads from a secondary that has stopped answering, long before its monitor would notice.

// A member that has had a read for suspiciousAge is asked whether it is alive, at most each aliveInterval.
const suspiciousAge, aliveInterval = 10 * time.Millisecond, 50 * time.Millisecond

// checkAlive asks a member for a sign of life. The longer a read has run there, the less often.
func (m *member) checkAlive(s *sdam.Server, as *cluster.User, age time.Duration) {
	loop, c := m.router.loop, &m.catchUps[reads.Local]
	if c.probe == nil && loop.Now()-c.probedAt >= max(aliveInterval, age/4) {
		loop.Post(c.prepare(new(probe), s, as))
	}
}

// noteHandshake counts a connection that has opened as a sign of life.
func (rt *Router) noteHandshake(shared *cluster.Member) {
	if i := slices.Index(rt.view.Members, shared); i >= 0 {
		rt.members[i].replies++
	}
}

// queued is for a read that waits for a connection, since one to such a member never opens.
func (f *freshRead) queued() {
	rt, m, s, user := f.r.router, f.r.member, f.r.server, f.r.user
	if !f.reliesOn(s) || f.tied() || m.aliveCheck != nil {
		return
	}
	m.aliveCheck = rt.loop.After(max(suspiciousAge, m.catchUps[reads.Local].probedAt+aliveInterval-f.r.wait.since), func() {
		m.aliveCheck = nil
		if m.Pool.Counts(rt.index).Waiting > 0 {
			m.checkAlive(s, user, 0)
		}
	})
}

// watch is called every so often for a request that has been sent.
func (f *freshRead) watch(now time.Duration) {
	r, m := f.r, f.r.member
	if !f.reliesOn(r.server) || f.tied() {
		return
	}
	if age := now - r.sentAt; age >= suspiciousAge {
		m.checkAlive(r.server, r.user, age)
	}
	if m.Progress.Silent.Load() && (f.silentFrom == 0 || f.replies != m.replies) {
		f.silentFrom, f.replies = now, m.replies
	}
}

func (m *member) leaveSilent() {
	rt := m.router
	m.Progress.Silent.Store(true)
	m.disbandGroups()
	m.Pool.RefuseWaiters(rt.index, errRoleChanged)
	now := rt.loop.Now()
	rt.sent.Each(func(r *request) {
		if r.member != m {
			return
		}
		r.fresh.watch(now)
		if r.fresh.shouldLeave(now) {
			r.fresh.leave()
		}
	})
}

// shouldLeave follows watch. A read stays on a silent member until the silence has lasted as long as the work that would be lost.
func (f *freshRead) shouldLeave(now time.Duration) bool {
	r := f.r
	return f.reliesOn(r.server) && r.member.Progress.Silent.Load() && f.silentFrom != 0 &&
		now-f.silentFrom >= f.silentFrom-r.sentAt-2*aliveInterval-2*r.router.maxWait(r.server) &&
		r.stage == sent && r.history.Class == route.Read && !f.secondaryOnly && !r.history.MayHaveRun() && r.resendable()
}

func (f *freshRead) leave() {
	f.fallBack(status.Behind)
	f.r.upstream.interrupt(errUnresponsive)
}
