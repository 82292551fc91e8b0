package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// hearsOfShutdownBy reports whether the request is the one by which a loadBalanced client, which has no monitor,
// hears of the shutdown. Its driver will repeat it, after dropping its connections to this instance.
// A driver repeats only once, so no session is told twice.
func (c *client) hearsOfShutdownBy(r *request) bool {
	if !c.loadBalanced || c.sentShutdown || !c.draining() || !r.driverRepeats() {
		return false
	}
	_, told := c.router.instance.SentShutdown.Load(r.cmd.Session)
	return !told
}

// driverRepeats is sure only of a numbered write. The rest wait until the other choice is a closed connection:
// a commit would spend its only repeat, and nothing shows whether retryReads is on.
func (r *request) driverRepeats() bool {
	switch rt := r.router; {
	case r.history.Class == route.NumberedWrite:
		return true
	case !rt.lateInGrace:
		return false
	case r.history.Class == route.Commit: // its repeat needs another instance
		return rt.instance.HasPeers()
	}
	return r.history.Class == route.Read && (r.cmd.Is("find") || r.cmd.Is("aggregate") || r.cmd.Is("count") || r.cmd.Is("distinct"))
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
