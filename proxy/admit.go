package proxy

import (
	"github.com/mongoroute/mongoroute/internal/command"
)

// admit answers what belongs to the connection, and sends the rest on its way.
func (r *request) admit() {
	kind := r.cmd.Kind
	r.unattended = r.unattended || kind == command.KillCursors || kind == command.Abort
	switch {
	case r.client.gone && !r.unattended:
		r.finish()
	case kind.Local():
		r.serveLocally()
	case kind == command.KillCursors:
		r.killCursors()
	case kind == command.GetMore:
		r.continueCursor()
	case r.cmd.InTransaction:
		r.continueTransaction()
	default:
		r.plan()
	}
}

func (r *request) serveLocally() {
	switch r.cmd.Kind {
	case command.Hello:
		r.hello()
	case command.WhatsMyURI:
		r.answer(command.YouAre(r.client.address()))
	case command.Logout:
		r.answer(command.Success())
	case command.GetLastError:
		r.reject(command.Errorf(command.CommandNotFound, "%s is not supported; use a write concern", r.cmd.Info.Name))
	default:
		r.reject(command.Errorf(command.AuthenticationFailed, "this cluster takes no logins; remove the credentials from the client's URI"))
	}
}
