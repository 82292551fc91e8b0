package forward

import (
	"errors"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

var errUnconfirmed = errors.New("a failover came before the repeat of the write was confirmed")

// settle takes over a write whose reply, which came on u, cannot be passed on as it is.
func (r *request) settle(doubt route.Doubt, reply *command.Reply, u *upstream) {
	var check *route.RepeatCheck
	var first script.Step
	switch {
	case r.abandoned || r.client == nil:
	case doubt == route.MayLackRecord && r.message.B != nil:
		check, first = route.AskForRecord(&r.cmd, r.number, r.member.Address, r.timeLeft())
	case doubt == route.MayLackConcern && r.server.Type == sdam.Mongos:
		check, first = route.RuleOutTimeSeries(&r.cmd, reply, r.member.Address)
	case doubt == route.MayLackConcern:
		check, first = route.AwaitConcern(&r.cmd, reply, r.member.Address, r.timeLeft())
	}
	if check != nil && first.Commands[0].SameConnection {
		r.connection = u
	} else {
		u.slot.Release()
	}
	if check == nil {
		r.failInDoubt(doubt)
		return
	}
	r.then = func() { r.afterCheck(check, doubt) }
	r.follow(check, first)
}

func (r *request) afterCheck(check *route.RepeatCheck, doubt route.Doubt) {
	switch {
	case r.cancelled:
		r.rejectCancelled()
	case check.Interrupted:
		r.handleFailure(route.Unknown, errUnconfirmed)
	case check.Reply == nil:
		r.failInDoubt(doubt)
	default:
		var reply command.Reply
		_ = reply.ParseBody(check.Reply) // it has been parsed before
		r.pass(buffer.Ref{}, &reply, route.Answered)
	}
}

// failInDoubt does not invite the driver's retry, which would get the same reply.
func (r *request) failInDoubt(doubt route.Doubt) {
	r.history.Record(route.Unknown)
	r.history.Spent = true
	r.fail(command.HostUnreachable, doubt.Cause())
}

// mayBeRepeat reports whether the write's reply may be from a server's record, though it does not say so.
// A mongos sends a numbered write again by itself.
func (r *request) mayBeRepeat() bool {
	return r.history.Class == route.NumberedWrite && (r.history.Sent() || r.history.OwnNumber && r.server.Type == sdam.Mongos)
}

// asFirstReply returns what a numbered write's first attempt would have been told, or nil if that is the reply as it came.
func (r *request) asFirstReply(reply *command.Reply, masked []byte) []byte {
	projects := r.cmd.Projects() && (reply.Repeated || r.mayBeRepeat()) && r.pieces == nil
	hidesRepeat := r.history.OwnNumber && reply.Repeated
	if masked == nil && (projects || hidesRepeat) {
		masked = reply.Body
	}
	if projects {
		masked = r.cmd.Project(masked)
	}
	if hidesRepeat {
		masked = command.AsFirstReply(masked)
	}
	return masked
}
