package forward

import (
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// wrapping protects a write that can have no number, with replay on.
type wrapping struct {
	// lost is the number of a try whose statement may yet arrive, and then keep its locks. The next one in its session shuts that out.
	lost   command.Number
	r      *request
	plain  replay.Result // why it runs unprotected, once that is decided
	killed bool          // a kill may have been meant for it, so a failover must not bring it back
	tries  int           // that failovers have cut off
}

// applies reports whether the request is such a write, and about to go to a primary.
func (w *wrapping) applies(server *sdam.Server) bool {
	r := w.r
	return r.history.Class == route.OtherWrite && r.router.sessions.Replaying().Writes && r.origin.isClients() && server.Type == sdam.RSPrimary &&
		w.plain == "" && (r.cmd.WritesMany() || r.cmd.BuildsIndexes())
}

// protect takes the request on, whose primary is at index.
func (w *wrapping) protect(index int) {
	r := w.r
	switch {
	case r.cmd.BuildsIndexes():
		r.history.Class = route.IndexBuild
		r.acquire(index)
	case !r.cmd.Wrappable() || len(r.message.B)+editRoom > opmsg.MaxMessageSize:
		w.giveUp(replay.Unsuitable)
		r.acquire(index)
	case r.leftWhileWaiting():
		r.finish()
	default:
		w.runInTransaction()
	}
}

func (w *wrapping) runInTransaction() {
	r, rt := w.r, w.r.router
	number := w.lost
	if number.Transaction == 0 {
		number = rt.takeNumber(r.user, r.cmd.Session)
	} else {
		number.Transaction++
	}
	write, first := replay.Wrap(&r.cmd, r.message.B, number, rt.view.Config.Replay.MaxWriteTime, r.timeLeft)
	r.followUp(write, first, func() {
		w.lost = command.Number{}
		if write.Again && !write.Reusable && !r.number.retired {
			w.lost = number
		}
		r.user.Sessions[rt.index].Return(number, !write.Reusable || r.number.retired)
		w.ended(write)
	})
}

func (w *wrapping) giveUp(why replay.Result) {
	w.plain = why
	w.r.router.countReplay(replay.Unprotected(replay.OfWrite, why))
}

func (w *wrapping) ended(write *replay.Write) {
	r := w.r
	switch {
	case write.Answer != nil:
		if write.Repeated || w.tries > 0 {
			r.router.countReplay(replay.Outcome(replay.OfWrite, replay.Replayed))
		}
		r.stats.reply(write.Answer, route.Answered)
		r.answer(write.Answer.Body)
	case write.Error != nil:
		if r.cancelled != notCancelled {
			r.stats.fail(status.Operator)
		}
		r.reject(write.Error)
	case r.cancelled != notCancelled:
		r.rejectCancelled()
	case write.Again && w.killed:
		r.fail(command.Interrupted, "the write was cut off after a kill")
	case write.Again && w.tries+1 >= replay.MaxReplays:
		r.router.countReplay(replay.Outcome(replay.OfWrite, replay.Interrupted))
		r.fail(command.HostUnreachable, "failovers have cut the write off three times")
	case write.Again:
		w.tries++
		r.startOver()
	default:
		w.giveUp(write.Plain)
		r.startOver()
	}
}
