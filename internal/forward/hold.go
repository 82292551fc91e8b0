package forward

import (
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/selector"
)

// briefWait is for requests that have a good way on without their server.
const briefWait = 2 * time.Second

// hold keeps the request until the view changes, or until the given time if
// that is not 0. Then it is planned again.
func (r *request) hold(until time.Duration) {
	rt := r.router
	r.beginSearch()
	if err := r.outOfTime(); err != nil {
		r.reject(err)
		return
	}
	if r.stage != held {
		r.enter(held)
		if cause := rt.holdOverflow(len(r.message.B), until); cause != "" {
			r.stats.fail(status.HoldFull)
			r.fail(command.FailedToSatisfyReadPreference, cause)
			return
		}
		r.stats.hold(until)
		if rt.held.Len() == 1 {
			rt.view.Deployment.Topology.RequestCheck()
		}
	}
	if at := earliest(until, r.wait.searchUntil, r.deadline()); at != r.wait.wakeAt {
		r.wakeUp(at, r.plan)
	}
}

// countHeld counts a message into the cluster's hold, or with -1 out of it.
func (rt *Router) countHeld(n int64, length int) {
	c := rt.cluster
	c.HeldRequests.Add(n)
	c.HeldBytes.Add(n * int64(length))
	if length <= buffer.Small {
		c.HeldSmallBytes.Add(n * int64(length))
	}
}

// holdOverflow says why a message that has just been held must not stay, if so.
func (rt *Router) holdOverflow(length int, until time.Duration) string {
	c, bounds := rt.cluster, rt.view.Config.Hold
	count, bytes := c.HeldRequests.Load(), c.HeldBytes.Load()
	counted := bytes
	switch {
	case length <= buffer.Small:
		counted = c.HeldSmallBytes.Load()
	case until != 0 || rt.holdsAll(): // it has its memory already, and Admits slows those that follow
		counted = int64(length)
	}
	if count <= int64(bounds.MaxRequests) && counted <= int64(bounds.MaxBytes) {
		return ""
	}
	return fmt.Sprintf("no server can take the request now, and the proxy already holds %d requests of %d bytes, as many as it may",
		count-1, bytes-int64(length))
}

// holdsAll reports whether any new write would be held, and not only a request with a wish of its own.
func (rt *Router) holdsAll() bool {
	return rt.view.Paused() || !selector.HasWritableServer(rt.view.Description)
}

// Admits leaves a large message unread while it would overflow the hold. One that never could fit is read, and refused.
func (c *client) Admits(length int) bool {
	rt := c.router
	held, most := rt.cluster.HeldBytes.Load(), int64(rt.view.Config.Hold.MaxBytes)
	return held+int64(length) <= most || int64(length) > most || !rt.holdsAll()
}

// beginSearch starts the time that the request has for finding a server, unless that is running.
func (r *request) beginSearch() {
	w := &r.wait
	w.waited, w.forServer = true, true
	if w.searchUntil != 0 {
		return
	}
	limit := r.router.view.HoldLimit()
	if r.pinned != "" && !r.stopsAtPause() && (r.history.ChangeStream || r.cmd.InTransaction || r.cmd.Kind == command.KillCursors) {
		limit = min(limit, briefWait)
	}
	now := r.router.discountSuspension()
	w.searchUntil = now + limit
}

// outOfTime returns the error for a request that may not search any longer, or nil.
func (r *request) outOfTime() *command.Error {
	now := r.router.discountSuspension()
	switch {
	case r.cmd.MaxTime != 0 && now >= r.deadline():
		return route.Failure(&r.history, command.MaxTimeMSExpired, "operation exceeded time limit: "+r.describeWait())
	case now < r.wait.searchUntil:
		return nil
	case r.pinned != "" || r.history.MayHaveRun():
		return route.Failure(&r.history, command.HostUnreachable, r.describeWait())
	}
	return route.Failure(&r.history, command.FailedToSatisfyReadPreference, r.describeWait())
}
