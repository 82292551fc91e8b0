package forward

import (
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// applyRules refuses the request, or has it take its turns.
func (r *request) applyRules() {
	if r.cmd.EndsWork() {
		r.bind()
		return
	}
	r.match()
	for _, rule := range r.turns.matched.All {
		rule.Matches.Add(1)
	}
	r.turns.mayBlock = r.cmd.WaitsForLocks()
	r.beginTurns()
}

func (r *request) match() {
	v := r.router.view
	user, _ := v.NameOf(r.user)
	r.turns.of = v.Rules
	r.turns.matched = r.router.matcher.Match(v.Rules, &rules.Subject{App: r.client.metadata.Value().Application, User: user,
		Address: r.client.peer.Addr(), Shape: r.shape.ID, Request: &r.cmd})
}

func (r *request) beginTurns() {
	if rule := r.turns.matched.Denial(); rule != nil {
		rule.Refused.Add(1)
		r.failedFor(status.Denied)
		r.reject(command.Errorf(command.Unauthorized, "the rule %s denies this request: %s", rule.Name, *rule.Deny))
		return
	}
	if !r.unblocksOthers() && !r.longWait {
		r.turns.due = r.turns.matched.All
	}
	r.takeTurns()
}

// rematch puts a request that waits for its turn under the rules of a reload. Unless those would have it
// just where it is, it gives up its turns and starts again, since they must be taken in the new order.
func (r *request) rematch() {
	t := &r.turns
	if r.stage != limited || len(t.due) == 0 {
		return
	}
	before := t.matched
	r.match()
	for _, rule := range t.matched.Beyond(before) {
		rule.Matches.Add(1)
	}
	t.carried = true
	due, keeps := t.matched.KeepsPlace(t.taken, t.awaited)
	if keeps && t.matched.Denial() == nil {
		t.due = due
		t.ticket.Wake()
		return
	}
	r.enter(local)
	t.leave()
	r.beginTurns()
}

// obeyRules sends a request that has its turns on its way, with its rules' settings.
func (r *request) obeyRules() {
	if r.cmd.Kind == command.GetMore {
		r.continueTime()
		return
	}
	if !r.cmd.Controls {
		for _, rule := range r.turns.matched.All {
			r.maxTime = earliest(r.maxTime, rule.MaxTime)
		}
	}
	r.chooseReading(r.turns.matched.Own)
	r.bind()
}
