package forward

import (
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// admit answers what belongs to the connection, refuses what the client may
// not ask, and sends the rest on its way.
func (r *request) admit() {
	c, kind := r.client, r.cmd.Kind
	r.outlivesClient = r.outlivesClient || kind == command.KillCursors || kind == command.Abort
	if c.login != nil && (kind == command.Hello || r.cmd.Is("ping")) {
		c.login.monitors = true
	}
	settings := c.listener.Config.Load()
	switch {
	case r.clientGone():
		r.finish()
	case r.cancelled:
		r.rejectCancelled()
	case kind.Local():
		r.serveLocally()
	case r.needsLogin():
		r.reject(command.LoginRequired(r.cmd.Name))
	case settings.ReadOnly && !r.cmd.OnlyReads():
		r.reject(command.Errorf(command.IllegalOperation, "this port is read-only, and this %.64s is not known to be a read", r.cmd.Name))
	case r.announcesShutdown():
		r.fail(command.ShutdownInProgress, "the proxy is shutting down")
	default:
		r.list()
		r.applyRules()
	}
}

// bind ties the request to the server of its cursor or transaction, if it has one, and sends it on its way.
func (r *request) bind() {
	switch kind := r.cmd.Kind; {
	case kind == command.KillCursors:
		r.killCursors()
	case r.cmd.InTransaction && r.joinTransaction():
	case kind == command.GetMore:
		r.continueCursor()
	case r.cmd.InTransaction:
		r.continueTransaction()
	case r.cmd.KillsSessions():
		r.killWithStandIns(r.cmd.KilledSessions())
	case r.history.Class == route.NumberedWrite && r.router.replaying().Transactions:
		r.supersedeTransaction()
		r.plan()
	default:
		r.plan()
	}
}

// clientGone reports whether nobody waits for the request any more. Its client may have
// written something newer since. The kernel is asked wherever the request may have
// lain unread, with the hang-up behind it.
func (r *request) clientGone() bool {
	c := r.client
	late := c.pipelined || len(r.message.B) >= transport.LargeMessage
	c.pipelined = r.outlivesClient
	return !r.outlivesClient && (c.gone || late && c.peerGone())
}

func (r *request) serveLocally() {
	switch r.cmd.Kind {
	case command.Hello:
		r.serveHello()
	case command.WhatsMyURI:
		r.answer(command.WhatsMyURIReply(cluster.AddressOf(r.client.peer)))
	case command.Logout:
		r.logOut()
	case command.GetLastError:
		r.reject(command.Errorf(command.CommandNotFound, "%s is not supported; use a write concern", r.cmd.Info.Name))
	default:
		r.serveLogin()
	}
}
