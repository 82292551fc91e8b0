package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// wraps takes over a write that no number can protect, if a transaction can. Its primary is known.
func (r *request) wraps(primary *sdam.Server) bool {
	rt := r.router
	if r.history.Class != route.OtherWrite || !rt.replaying().Writes || r.shape == nil || primary.Type != sdam.RSPrimary || r.notWrapped != "" {
		return false
	}
	switch {
	case r.cmd.Is("createIndexes") && r.cmd.Ordinary() && !r.cmd.HasTxnNumber:
		r.history.Class = route.IndexBuild
		return false
	case !r.cmd.WritesMany():
		return false
	case !r.cmd.Wrappable() || len(r.message.B)+editRoom > opmsg.MaxMessageSize:
		r.runPlainly(replay.Unsuitable)
		return false
	case r.waitedForServer && !r.outlivesClient && r.client.peerGone(): // it may have written something newer since
		r.finish()
		return true
	}
	sessions := &r.user.Sessions[rt.index]
	number := sessions.Take()
	r.keepSessionAlive()
	write, first := replay.Wrap(&r.cmd, r.message.B, number, rt.view.Config.Replay.MaxWriteTime, r.timeLeft)
	r.runReplay(write, first, func() {
		sessions.Return(number, !write.Reusable)
		r.afterWrap(write)
	})
	return true
}

// timeLeft returns what the client's maxTimeMS and a rule's maxTime leave, or 0 if there is neither.
func (r *request) timeLeft() time.Duration {
	if r.cmd.MaxTime == 0 {
		return r.maxTime
	}
	return earliest(max(r.deadline()-r.router.loop.Now(), time.Millisecond), r.maxTime)
}

func (r *request) runPlainly(why replay.Result) {
	r.notWrapped = why
	r.router.countUnprotected(ofWrite, why)
}

func (r *request) afterWrap(write *replay.Write) {
	switch {
	case write.Answer != nil:
		if write.Repeated || r.replays > 0 {
			r.router.countReplay(ofWrite, replay.Replayed)
		}
		if bsonwalk.Lookup(write.Answer, "writeConcernError").Present() {
			r.stats.outcome = status.ServerError
		}
		r.answer(write.Answer)
	case write.Error != nil:
		if r.cancelled {
			r.failedFor(status.Operator)
		}
		r.reject(write.Error)
	case r.cancelled:
		r.rejectCancelled()
	case write.Again && r.replays+1 >= maxReplays:
		r.router.countReplay(ofWrite, replay.Interrupted)
		r.fail(command.HostUnreachable, "failovers have cut the write off three times")
	case write.Again:
		r.replays++
		r.startOver()
	default:
		r.runPlainly(write.Plain)
		r.startOver()
	}
}
