package forward

import (
	"cmp"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
)

// obey is the one place where a verdict of a transaction or a cursor takes effect.
// Unless its action is Proceed, the request is no longer its caller's.
func (r *request) obey(v session.Verdict) {
	rt := r.router
	rt.countReplay(v.Tally)
	for _, chore := range v.Chores {
		rt.startChore(chore, r.user, cmp.Or(r.deployment, rt.view.Deployment))
	}
	switch v.Action {
	case session.Proceed:
		if v.Server != "" {
			r.pin(v.Server)
		}
	case session.Queue:
		r.turns.takeForLog(v.Turn)
	case session.Wait:
		r.hold(v.Until)
	case session.Retry:
		r.wait.searchUntil = 0
		r.retry()
	case session.Restart:
		r.startOver()
	case session.Run:
		r.followUp(v.Script, *v.First, func() {
			if r.cancelled != notCancelled {
				r.rejectCancelled()
			} else {
				r.obey(r.work.ScriptEnded())
			}
		})
	case session.Refuse:
		r.reject(v.Error)
	case session.Answer:
		r.answer(v.Reply)
	}
}

// startOver sends a request on its way as if for the first time, after a replay has put back what it needs.
func (r *request) startOver() {
	r.enter(local)
	r.history = route.History{Class: r.history.Class}
	r.pinned, r.constraints = "", route.Constraints{}
	r.wait = wait{waited: true, forServer: true}
	r.bind()
}

func (r *request) sessionReply(reply *command.Reply, outcome route.Outcome) session.Reply {
	if reply.CursorID != 0 && r.cmd.Kind != command.GetMore {
		t := &r.work.Traits
		t.Shape, t.Freshness, t.AnyMember = r.shape, r.fresh.Freshness, r.fresh.admitsSecondaries()
	}
	return session.Reply{Reply: reply, Outcome: outcome, From: r.server, Abandoned: r.abandoned, TimeLeft: r.rules.cursorTime()}
}
