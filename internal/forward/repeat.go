package forward

import (
	"errors"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file deals with what a server says of a write that it has had before. Package route says what that is worth.

var errUnconfirmed = errors.New("a failover came before the repeat of the write was confirmed")

// settle takes over a write whose reply, which came on u, cannot be passed on as it is.
func (n *numbering) settle(doubt route.Doubt, reply *command.Reply, u *upstream) {
	r := n.r
	var check *route.RepeatCheck
	var first script.Step
	switch {
	case r.abandoned || r.client == nil:
	case doubt == route.MayLackRecord && r.message.B != nil:
		check, first = route.AskForRecord(&r.cmd, n.number, r.member.Address, r.timeLeft())
	case doubt == route.MayLackConcern && r.server.Type == sdam.Mongos:
		check, first = route.RuleOutTimeSeries(&r.cmd, reply, r.member.Address)
	case doubt == route.MayLackConcern:
		check, first = route.AwaitConcern(&r.cmd, reply, r.member.Address, r.timeLeft())
	}
	if check == nil {
		u.slot.Release()
		n.failInDoubt(doubt)
		return
	}
	run := &scriptRun{r: r, script: check, then: func() { n.checked(check, doubt) }}
	if first.Commands[0].SameConnection {
		run.loan = loan{u, r.member, r.server}
	} else {
		u.slot.Release()
	}
	run.follow(first)
}

func (n *numbering) checked(check *route.RepeatCheck, doubt route.Doubt) {
	r := n.r
	switch {
	case r.cancelled != notCancelled:
		r.rejectCancelled()
	case check.Interrupted:
		r.handleFailure(route.Unknown, errUnconfirmed)
	case check.Reply == nil:
		n.failInDoubt(doubt)
	default:
		r.pass(buffer.Ref{}, command.ReplyOf(check.Reply), route.Answered)
	}
}

// failInDoubt does not invite the driver's retry, which would get the same reply.
func (n *numbering) failInDoubt(doubt route.Doubt) {
	n.r.history.Record(route.Unknown)
	n.r.history.Spent = true
	n.r.fail(command.HostUnreachable, doubt.Cause())
}

// mayBeRepeat reports whether the write's reply may be from a server's record, though it does not say so.
// A mongos sends a numbered write again by itself.
func (n *numbering) mayBeRepeat() bool {
	h := &n.r.history
	return h.Class == route.NumberedWrite && (h.Sent() || h.OwnNumber && n.r.server.Type == sdam.Mongos)
}

// asFirstReply returns what a numbered write's first attempt would have been told, or nil if that is the reply as it came.
func (n *numbering) asFirstReply(reply *command.Reply, masked []byte) []byte {
	r := n.r
	projects := r.cmd.Projects() && (reply.Repeated || n.mayBeRepeat()) && r.pieces == nil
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
