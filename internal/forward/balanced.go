package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// hearsOfShutdownBy reports whether the request is the one by which a loadBalanced client, which has no monitor,
// hears of the shutdown. It is a write that its driver will repeat, after dropping its connections to this instance.
// A driver repeats only once, so no session is told twice.
func (c *client) hearsOfShutdownBy(r *request) bool {
	if !c.loadBalanced || c.sentShutdown || !c.draining() || r.history.Class != route.NumberedWrite {
		return false
	}
	_, told := c.router.instance.SentShutdown.Load(r.cmd.Session)
	return !told
}

func (c *client) announceShutdown(r *request) {
	c.router.instance.SentShutdown.Store(r.cmd.Session, nil)
	c.sentShutdown = true
	r.fail(command.ShutdownInProgress, "the proxy is shutting down")
}

// notePinning notes whether, after this reply, a loadBalanced client's connection is the only one on which
// its driver will go on with a cursor or a transaction. A cursor that waits for data has no end to wait for.
func (c *client) notePinning(r *request, reply *command.Reply) {
	switch {
	case !c.loadBalanced:
	case r.cmd.InTransaction:
		c.hasPinnedWork = r.history.Class != route.Commit && r.history.Class != route.Abort
	default:
		c.hasPinnedWork = reply.CursorID != 0 && !r.cmd.Tailable && !r.work.Traits.Waits
	}
}
