package forward

import (
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/session"
)

// admit answers what belongs to the connection, refuses what the client may
// not ask, and has the rules look at the rest. They go on to bind.
func (r *request) admit() {
	c, kind := r.client, r.cmd.Kind
	r.outlivesClient = r.outlivesClient || kind == command.KillCursors || kind == command.Abort
	c.noteRequest(r)
	excess := r.cmd.Excess()
	switch {
	case c.gone && !r.outlivesClient: // it may have written something newer since
		r.finish()
	case r.cancelled != notCancelled:
		r.rejectCancelled()
	case excess != nil:
		r.reject(excess)
	case kind.Local():
		c.serveLocally(r)
	case c.mustLogInFor(r):
		r.reject(command.LoginRequired(r.cmd.Name))
	case c.listener.Config.Load().ReadOnly && !r.cmd.OnlyReads():
		r.reject(command.Errorf(command.IllegalOperation, "this port is read-only, and this %.64s is not known to be a read", r.cmd.Name))
	case c.hearsOfShutdownBy(r):
		c.announceShutdown(r)
	case c.shouldMoveStream(r):
		r.moveStream()
	default:
		r.router.list(r)
		r.enterWork()
	}
}

// enterWork asks the peers first if another instance may have begun the request's work.
func (r *request) enterWork() {
	var work *session.Claim
	if r.router.instance.HasPeers() {
		work = r.work.Claim()
	}
	if work != nil {
		r.claim(work)
	} else {
		r.rules.apply()
	}
}

// bind ties the request to its cursor or transaction, if it has one, and sends it on its way.
func (r *request) bind() {
	switch {
	case r.cmd.Kind == command.KillCursors:
		r.router.killCursors(r)
	case r.cmd.Kills():
		r.router.kill(r)
	default:
		verdict := r.work.Admit()
		r.obey(verdict)
		if verdict.Action == session.Proceed {
			r.plan()
		}
	}
}

// noteRequest asks the kernel whether the client has left wherever the request may have lain unread, with the hang-up behind it.
func (c *client) noteRequest(r *request) {
	if c.router.view.Leaving && c.isMonitoredAndAtWork() {
		c.router.worked = true
	}
	if c.login != nil && (r.cmd.Kind == command.Hello || r.cmd.Is("ping")) {
		c.login.monitors = true
	}
	if !r.outlivesClient && (c.pipelined || len(r.message.B) >= transport.LargeMessage) {
		c.checkPeer()
	}
	c.pipelined = r.outlivesClient
}

func (c *client) serveLocally(r *request) {
	switch r.cmd.Kind {
	case command.Hello:
		c.greet(r)
	case command.WhatsMyURI:
		r.answer(command.WhatsMyURIReply(cluster.AddressOf(c.peer)))
	case command.Logout:
		c.logOut(r)
	case command.GetLastError:
		c.noteLegacy(r.cmd.Info.Name)
		r.reject(command.Errorf(command.CommandNotFound, "%s is not supported; use a write concern", r.cmd.Info.Name))
	default:
		c.serveLogin(r)
	}
}
