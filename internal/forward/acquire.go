package forward

import (
	"errors"
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// acquire borrows a connection to the server at index, or queues for one.
func (r *request) acquire(index int) {
	rt, m := r.router, r.router.members[index]
	r.enter(local)
	r.member, r.server = m, &rt.view.Description.Servers[index]
	r.stats.use(m)
	slot := m.Pool.Shard(rt.index, r.user).Borrow(r.poolClaim(), &r.waiter, r)
	if slot != nil {
		r.merge.send(slot.Link.(*upstream))
		return
	}
	r.enter(queued)
	r.limitQueueing()
	r.fresh.queued()
}

func (r *request) poolClaim() pool.Claim {
	c := pool.Claim{Lane: r.lane(), Housekeeping: r.client == nil, Since: r.arrived}
	switch kind := r.cmd.Kind; {
	case c.Lane == pool.LongWait:
		c.MayBlock = !r.work.Busy() || r.cmd.MayStream()
	case kind == command.Write || kind == command.Output || kind == command.Commit || r.cmd.Linearizable:
		c.MayBlock = true
	}
	if r.client != nil {
		c.App = r.client.metadata.Value().Application
	}
	return c
}

func (r *request) lane() pool.Lane {
	switch {
	case r.cmd.Kind == command.GetMore && (r.work.Traits.Waits || r.cmd.MayStream()):
		return pool.LongWait
	case r.cmd.Controls:
		return pool.Control
	case r.unblocksOthers():
		return pool.Reserve
	}
	return pool.Ordinary
}

// unblocksOthers reports whether the request ends work that others may be waiting behind.
func (r *request) unblocksOthers() bool {
	class := r.history.Class
	return class == route.LaterStatement || class == route.Commit || class == route.Abort ||
		r.cmd.Kind == command.KillCursors || r.cmd.Controls || r.origin.urgent
}

// limitQueueing sets a timer only if something bounds the wait, since a busy pool is no slow path.
func (r *request) limitQueueing() {
	var queue, search time.Duration
	limit := r.member.Deployment.Options.WaitQueueTimeout
	if limit != 0 {
		queue = r.wait.since + limit
	}
	if !r.server.Type.Known() { // it is pinned to a server that may be down
		r.beginSearch()
		search = r.wait.searchUntil
	}
	switch at := earliest(queue, search, r.deadline()); at {
	case 0:
	case queue:
		r.wakeUp(at, func() {
			r.fail(command.ExceededTimeLimit, fmt.Sprintf("no connection to %s became free within waitQueueTimeoutMS (%v)", r.member.Address, limit))
		})
	case search:
		r.wakeUp(at, r.retry)
	default:
		r.wakeUp(at, func() {
			r.fail(command.MaxTimeMSExpired, "operation exceeded time limit while it waited for a connection to "+r.member.Address)
		})
	}
}

// Granted gives a queued request its connection.
func (r *request) Granted(slot *pool.Conn) {
	r.enter(local)
	r.contain(func() { r.merge.send(slot.Link.(*upstream)) })
}

// Refused tells a queued request that it will get no connection.
func (r *request) Refused(cause error) {
	r.enter(local)
	r.merge.refused()
	r.contain(func() { r.handleRefusal(cause) })
}

func (r *request) handleRefusal(cause error) {
	switch {
	case errors.Is(cause, auth.ErrRejected):
		r.handleRejection(cause)
	case errors.Is(cause, errRoleChanged) || errors.Is(cause, pool.ErrClosed): // no fault of the server's
		r.repin(r.resendVerdict(route.NeverWritten))
		r.plan()
	default:
		r.handleFailure(route.NeverWritten, cause)
	}
}

// lastKeyWait is longer than any pause between two attempts.
const lastKeyWait = 500 * time.Millisecond

// handleRejection deals with a login that has failed. After a change of password, a client's request goes on looking
// for one of its user's connections, on any member that suits, until a client has brought the new key or its time is up.
func (r *request) handleRejection(cause error) {
	rt, stale := r.router, r.user.KeyIsStale() || errors.Is(cause, errStaleKey)
	r.beginSearch()
	switch {
	case stale && (r.client == nil || rt.loop.Now()+lastKeyWait >= r.wait.searchUntil):
		r.failRevoked()
	case stale, r.server.Type == sdam.RSSecondary: // a secondary may only be behind
		r.handleFailure(route.NeverWritten, cause)
	case r.client != nil && r.user.Account != nil && !errors.Is(r.history.Cause, auth.ErrRejected):
		w := r.waitForCallback()
		rt.cluster.Directory.LookUp(rt.index, r.user.Login, func(cluster.Record) { w.end(func() { r.handleFailure(route.NeverWritten, cause) }) })
	default:
		r.fail(command.AuthenticationFailed, fmt.Sprintf("cannot log in to %s: %v", r.member.Address, cause))
	}
}
