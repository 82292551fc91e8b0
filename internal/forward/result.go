package forward

import (
	"fmt"
	"slices"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/dial"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// handleReply passes a reply on, or has the request sent again.
func (r *request) handleReply(message buffer.Ref, reply *command.Reply) {
	u := r.upstream
	if r.work.Aliased() {
		reply.SetCursorID(r.cmd.CursorID)
	}
	r.rules.chargeTime()
	if reply.Streams() {
		r.relay(message, reply)
		return
	}
	r.enter(local)
	outcome := route.Judge(reply, r.history.Class, r.server.Type)
	doubt := route.DoubtOf(&r.cmd, &r.history, reply, r.server, u.process)
	switch {
	case outcome == route.Answered && doubt != route.NoDoubt:
		r.number.settle(doubt, reply, u)
	case reply.Clean() && r.origin.keepsConnection:
		r.origin.run.handOn(r, u, func() { r.conclude(message, reply, outcome) })
	case reply.Clean():
		u.slot.Release()
		r.conclude(message, reply, outcome)
	default:
		r.handleError(u, message, reply, outcome)
	}
}

// handleError updates the topology first, and then decides.
func (r *request) handleError(u *upstream, message buffer.Ref, reply *command.Reply, outcome route.Outcome) {
	// A member that was never the primary is not news, and never a reason to loop.
	misdirected := reply.WantsPrimary() && r.server.Type == sdam.RSSecondary
	switch {
	case !reply.ChangesState() || misdirected:
	case r.server.Type == sdam.Mongos: // it may be quoting a shard, so its monitor is the one to say
		u.member.Deployment.Topology.RequestCheck()
	default:
		u.report(sdam.AppError{Reply: reply.Body})
	}
	if r.panicked { // through a sibling that the new view has run
		return
	}
	u.slot.Release()
	r.history.Record(outcome)
	r.constraints.NeedsPrimary = r.constraints.NeedsPrimary || misdirected
	if outcome != route.Answered {
		r.history.Cause = fmt.Errorf("%s answered with code %d", u.member.Address, reply.Code)
	}
	if outcome == route.Unknown && u.process.Mongos { // it may have lost a shard that will yet run the request
		r.noteUnanswered(u)
	}
	verdict := r.work.AttemptFailed(outcome, reply, r.server, r.resendable())
	r.obey(verdict)
	if verdict.Action == session.Proceed {
		r.conclude(message, reply, outcome)
	}
}

// conclude applies the table of what may be sent again to a reply.
func (r *request) conclude(message buffer.Ref, reply *command.Reply, outcome route.Outcome) {
	resend := r.resendVerdict(outcome)
	if outcome == route.Refused && r.router.view.Description.Type == sdam.Single && r.server.Type != sdam.RSPrimary {
		resend = route.GiveUp
	}
	switch {
	case outcome == route.Answered && r.resendable() && r.history.Commit.Unsettled(&r.cmd, reply):
		r.history.Commit.Repeat(reply)
		r.wait.searchUntil = 0
		r.retry()
	case outcome == route.Answered && r.number.refusedIn(reply):
		r.number.drop(reply)
		r.retry()
	case outcome == route.Answered && r.merge.killedForAnother(reply):
		r.merge.killsOutlasted++
		r.retry()
	case outcome == route.Answered && r.fresh.missesIndex(reply):
		r.fresh.fallBack(status.Index)
		r.retry()
	case reply.Code == wire.APIVersionRequired && r.origin.kind == housekeeping && !r.origin.versioned:
		r.origin.versioned = true
		r.retry()
	case resend == route.GiveUp:
		r.pass(message, reply, outcome)
	case outcome == route.Overloaded:
		r.repin(resend)
		r.backOff(reply)
	default:
		r.repin(resend)
		r.avoidServer()
		r.retry()
	}
}

// handleFailure deals with an attempt that ended with no reply.
func (r *request) handleFailure(outcome route.Outcome, cause error) {
	r.history.Record(outcome)
	r.history.Cause = cause
	processGone := r.memberGone(cause)
	if r.resendable() && (outcome == route.Unknown || processGone) {
		verdict := r.work.Interrupted(outcome)
		r.obey(verdict)
		if verdict.Action != session.Proceed {
			return
		}
	}
	resend := r.resendVerdict(outcome)
	r.repin(resend)
	if resend != route.GiveUp && (r.pinned == "" || !processGone) {
		r.avoidServer()
		r.retry()
		return
	}
	if outcome == route.Unknown {
		r.obey(r.work.BatchLost(r.member.Address))
	}
	r.fail(command.HostUnreachable, cause.Error())
}

// memberGone reports whether nothing listens where the member was, so that a cursor or transaction has gone with its process.
// A hang-up may also come from a server that is full. It counts once the monitor has lost the member too, and another takes writes.
func (r *request) memberGone(cause error) bool {
	if !dial.HungUp(cause) {
		return dial.Refused(cause)
	}
	d := r.router.view.Description
	server, listed := d.Server(r.member.Address)
	return listed && dial.HungUp(server.Err) && selector.HasWritableServer(d)
}

// noteUnanswered follows an attempt on u that its server may yet run.
func (r *request) noteUnanswered(u *upstream) {
	r.history.Unanswered = append(r.history.Unanswered, u.process)
	r.work.Unanswered(u.member.Address)
	for part := r; part != nil; part = part.origin.parent() {
		part.unanswered = true
	}
}

// resendable reports whether the request still has what another attempt needs.
func (r *request) resendable() bool { return !r.abandoned && r.message.B != nil && r.pieces == nil }

func (r *request) resendVerdict(outcome route.Outcome) route.Verdict {
	if outcome == route.Answered || !r.resendable() {
		return route.GiveUp
	}
	return route.Resend(&r.history, outcome, r.member.Deployment.Options.MaxAdaptiveRetries)
}

// repin says where the next attempt may go.
func (r *request) repin(resend route.Verdict) {
	switch {
	case resend == route.SameServer && !r.work.FollowsPrimary():
		r.pin(r.member.Address)
	case resend == route.AnyServer:
		r.pinned = r.origin.server
	}
}

// avoidServer follows an attempt that a server has failed.
func (r *request) avoidServer() {
	if !slices.Contains(r.constraints.Avoid, r.member.Address) {
		r.constraints.Avoid = append(r.constraints.Avoid, r.member.Address)
	}
	if r.history.Last == route.Unknown { // it may have run for long, and this is a new search
		r.wait.searchUntil = 0
	}
	r.wait.retryAt, r.wait.backOffAll = r.router.loop.Now()+route.Backoff(&r.history), false
}

// backOff gives an overloaded server time.
func (r *request) backOff(reply *command.Reply) {
	rt := r.router
	if r.member.Deployment.Options.OverloadRetargeting || r.server.Type == sdam.Mongos {
		r.avoidServer()
	}
	r.wait.retryAt, r.wait.backOffAll = rt.loop.Now()+route.OverloadBackoff(&r.history, reply.BaseBackoff(), rt.random.Float64()), true
	r.retry()
}

// retry is the path's one backward edge.
func (r *request) retry() {
	r.enter(local)
	r.beginSearch()
	if err := r.outOfTime(); err != nil {
		r.reject(err)
		return
	}
	r.plan()
}
