package forward

import (
	"errors"
	"fmt"
	"slices"
	"syscall"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// handleReply deals with a reply: it updates the topology first, then passes the
// reply on or sends the request again.
func (r *request) handleReply(message buffer.Ref, reply *command.Reply) {
	u := r.upstream
	if r.serverCursor != 0 {
		reply.SetCursorID(r.cmd.CursorID)
	}
	if reply.Streams() {
		r.relay(message, reply)
		return
	}
	r.enter(local)
	outcome := route.Judge(reply, r.history.Class, r.server.Type)
	if doubt := route.DoubtOf(&r.cmd, &r.history, reply, r.server, u.process); doubt != route.NoDoubt && outcome == route.Answered {
		r.settle(doubt, reply, u)
		return
	}
	if reply.Clean() {
		if u.slot.Release(); !r.isProtectedCommit() || !r.repeatsCommit(reply) {
			r.pass(message, reply, route.Answered)
		}
		return
	}
	if outcome == route.Unknown && u.process.Mongos {
		r.history.Unanswered = append(r.history.Unanswered, u.process)
	}
	// A member that was never the primary is not news, and never a reason to loop.
	misdirected := reply.WantsPrimary() && r.server.Type == sdam.RSSecondary
	switch {
	case !reply.ChangesState() || misdirected:
	case r.server.Type == sdam.Mongos: // it may be quoting a shard, so its monitor is the one to say
		u.member.Deployment.Topology.RequestCheck()
	case !r.report(u, sdam.AppError{Reply: reply.Body}):
		return
	}
	u.slot.Release()
	r.history.Record(outcome)
	r.constraints.NeedsPrimary = r.constraints.NeedsPrimary || misdirected
	if outcome == route.Refused && r.history.Class == route.FirstStatement {
		r.closeTransaction() // it has not begun
	}
	if outcome != route.Answered {
		r.lastError = fmt.Errorf("%s answered with code %d", u.member.Address, reply.Code)
	}
	switch {
	case outcome == route.Answered && r.isProtectedCommit() && r.repeatsCommit(reply):
	case reply.Code == command.NoSuchTransaction && r.metElection() && r.recovers(route.Unknown):
	case (outcome == route.Refused || outcome == route.Unknown) && r.recovers(outcome):
	case outcome == route.Answered && r.failsForNumber(reply):
		r.dropNumber()
		r.retry()
	case reply.Code == wire.APIVersionRequired && r.client == nil && !r.versioned:
		r.versioned = true
		r.retry()
	case outcome == route.Answered,
		outcome == route.Refused && r.router.view.Description.Type == sdam.Single && r.server.Type != sdam.RSPrimary,
		!r.mayResend(outcome):
		r.pass(message, reply, outcome)
	case outcome == route.Overloaded:
		r.backOff(reply)
	default:
		r.avoidServer()
		r.retry()
	}
}

// report tells discovery of an error, and adopts the result. That runs other
// requests, so it says whether this one has outlived any panic of its siblings.
func (r *request) report(u *upstream, e sdam.AppError) (alive bool) {
	e.Address, e.Generation, e.Phase = u.member.Address, u.slot.Generation, sdam.Established
	u.member.Deployment.Topology.ReportError(e)
	r.router.catchUp()
	return !r.panicked
}

// handleFailure deals with an attempt that ended with no reply.
func (r *request) handleFailure(outcome route.Outcome, cause error) {
	r.history.Record(outcome)
	r.lastError = cause
	// Where nothing listens, the cursor or transaction has gone with its process.
	processGone := errors.Is(cause, syscall.ECONNREFUSED) || errors.Is(cause, syscall.ENOENT)
	if outcome == route.Unknown && r.txn != nil {
		r.txn.Lose(r.member.Address, r.cmd.StartsTransaction)
	}
	if (outcome == route.Unknown || processGone) && r.recovers(outcome) {
		return
	}
	if r.mayResend(outcome) && (r.pinned == "" || !processGone) {
		r.avoidServer()
		r.retry()
		return
	}
	if outcome == route.Unknown && r.cmd.Kind == command.GetMore {
		r.loseCursor()
	}
	r.fail(command.HostUnreachable, cause.Error())
}

// mayResend applies the table, and pins the request to its server if the table says so.
func (r *request) mayResend(outcome route.Outcome) bool {
	if !r.resendable() {
		return false
	}
	verdict := route.Resend(&r.history, outcome, r.member.Deployment.Options.MaxAdaptiveRetries)
	switch {
	case verdict == route.SameServer && (r.txn == nil || r.own): // a protected transaction follows the primary
		r.pin(r.member.Address)
	case verdict == route.AnyServer && !r.fixedServer:
		r.pinned = ""
	}
	if outcome == route.Unknown {
		r.selectionDeadline = 0 // it may have run for long, and this is a new wait
	}
	return verdict != route.GiveUp
}

func (r *request) avoidServer() {
	if !slices.Contains(r.constraints.Avoid, r.member.Address) {
		r.constraints.Avoid = append(r.constraints.Avoid, r.member.Address)
	}
	r.retryAt, r.backOffAll = r.router.loop.Now()+route.Backoff(&r.history), false
}

// backOff gives an overloaded server time.
func (r *request) backOff(reply *command.Reply) {
	rt := r.router
	if r.member.Deployment.Options.OverloadRetargeting || r.server.Type == sdam.Mongos {
		r.avoidServer()
	}
	r.retryAt, r.backOffAll = rt.loop.Now()+route.OverloadBackoff(&r.history, reply.BaseBackoff(), rt.random.Float64()), true
	r.retry()
}

// retry is the path's one backward edge.
func (r *request) retry() {
	r.enter(local)
	if !r.outOfTime() {
		r.plan()
	}
}

// failsForNumber reports whether the write may be failing only because the proxy numbered it.
func (r *request) failsForNumber(reply *command.Reply) bool {
	return r.history.OwnNumber && !r.history.MayHaveRun() && r.resendable() && r.cmd.RefusesNumber(reply)
}

func (r *request) dropNumber() {
	r.user.Sessions[r.router.index].Return(r.number, r.history.MayHaveRun())
	r.number, r.numberRefused = command.Number{}, true
	r.history.Class, r.history.OwnNumber = route.OtherWrite, false
}
