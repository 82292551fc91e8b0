package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// A rule's maxTime goes to the server as maxTimeMS, unless that could replace a lower defaultMaxTimeMS. An ordinary
// account cannot read that setting, and some users are exempt from it. So the proxy then sends no limit, which leaves
// the default to the server, and this file keeps the rule's time.

// keepsTime is for a request that has a server. A connection with no login is exempt from the default, or may not read.
func (r *request) keepsTime() bool {
	return r.maxTime != 0 && (r.cmd.Kind == command.GetMore ||
		r.cmd.TakesDefaultMaxTime(r.server.MaxWireVersion) && r.member.Deployment.CredentialOf(r.user) != nil)
}

// serverWorks reports whether the proxy's clock runs: the next reply has not begun, and its client is ready for it.
func (r *request) serverWorks() bool { return r.keepsTime() && r.askedAt != 0 && r.pieces == nil }

func (r *request) overdue(now time.Duration) bool {
	return r.serverWorks() && rules.TimeLeft(r.maxTime, now-r.askedAt, r.server.RTT) < 0
}

// chargeTime is for the moment at which a reply begins to arrive.
func (r *request) chargeTime(now time.Duration) {
	if r.serverWorks() {
		r.maxTime = rules.TimeLeft(r.maxTime, now-r.askedAt, r.server.RTT)
	}
}

// continueTime binds a getMore, with the time that its cursor has left.
func (r *request) continueTime() {
	pin, _ := r.router.view.Deployment.Pins.Cursors.Get(r.cmd.CursorID)
	if pin.Owner == r.user.Owner {
		r.maxTime = pin.TimeLeft
	}
	if r.maxTime >= 0 {
		r.bind()
		return
	}
	r.pin(pin.Server)
	r.serverCursor = pin.ServerID
	r.loseCursor()
	r.reject(overdueError())
}

// endOverdue has the server stop. Closing the connection would not be enough: a $function and a dbHash go on.
func (r *request) endOverdue() {
	r.maxTime = -1
	r.cancel(func(error) {})
}

// blameTime returns the error for a request that is being rejected. One that endOverdue has cancelled is no operator's doing.
func (r *request) blameTime(err *command.Error) *command.Error {
	if !r.cancelled || r.maxTime >= 0 {
		return err
	}
	err = overdueError()
	r.stats.refusal = status.RefusalOf(err.Code)
	return err
}

// overdueError is like a server's, with no label that would have a driver try again.
func overdueError() *command.Error {
	return command.Errorf(command.MaxTimeMSExpired, "operation exceeded time limit, which is a rule's maxTime")
}
