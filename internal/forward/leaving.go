package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file leads drivers away from an instance that is about to shut down. Its hellos take long, so a driver
// that knows another instance finds this one outside its latency window. It then starts no new work here, and finishes what it has.

// leavingDelay raises a driver's average by 50 ms at its next measurement. The usual window is 15 ms.
const leavingDelay = 250 * time.Millisecond

// leavingAwait cuts a monitor's wait short, since a driver acts on a measurement only when its monitor has a reply.
const leavingAwait = 500 * time.Millisecond

// measuresLeaving reports whether the hello is one by which a driver may measure the round trip to such an instance. For some, the first is a handshake.
func (g *greeting) measuresLeaving() bool {
	r := g.r
	return r.router.view.Leaving && !r.client.draining() && !g.Awaitable && !r.client.loadBalanced && !r.cmd.Unacknowledged()
}

// resumeInterval is how often a change stream is asked to move, since its driver may bring it back here.
const resumeInterval = 2 * time.Second

// shouldMoveStream reports whether the request is a change stream's getMore, which would never finish here.
func (c *client) shouldMoveStream(r *request) bool {
	return c.router.view.Leaving && !c.loadBalanced && r.work.Traits.ChangeStream && r.work.CursorAge() >= resumeInterval
}

// moveStream has the driver resume now. Once this instance is down, the Go driver would take that for the stream's end.
func (r *request) moveStream() {
	r.obey(r.work.BatchLost(""))
	r.fail(command.HostUnreachable, "the proxy is about to shut down, so the change stream must resume on another instance")
}

func (c *client) isMonitoredAndAtWork() bool {
	r := c.request
	if r == nil {
		return false
	}
	r = r.current()
	return !c.loadBalanced && r.cmd.Kind != command.Hello && (!r.work.Traits.Waits || r.work.Traits.ChangeStream)
}

// Serving reports whether the loop has clients that may heed that, and whether one has been at work since the last call.
func (l *Loop) Serving() (monitored, worked bool) {
	worked, l.worked = l.worked, false
	for c := range l.clients.All() {
		monitored, worked = monitored || !c.loadBalanced, worked || c.isMonitoredAndAtWork()
	}
	return monitored, worked
}
