package forward

import (
	"fmt"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// turns is a request's standing with the rules, and with the limiters that it must pass. All
// take those in the rules' order, so no two requests can wait for each other.
type turns struct {
	of       *rules.Set
	matched  *rules.Matched // shared with the matcher
	due      []*rules.Rule  // the end of matched.All
	taken    []*rules.Limiter
	mayBlock bool // set before its first turn
	carried  bool // it was waiting when a reload replaced the rules

	// While the stage is limited.
	awaited *rules.Limiter
	ticket  *rules.Ticket
}

// outdated reports whether the request waits under rules that have been replaced, and its loop has yet to hear.
func (t *turns) outdated() bool { return len(t.due) > 0 && t.of.Replaced() }

func (t *turns) withdraw() {
	t.awaited.Withdraw(t.ticket)
	t.awaited, t.ticket = nil, nil
}

func (t *turns) leave() {
	for _, l := range t.taken {
		l.Leave(t.mayBlock)
	}
	clear(t.taken)
	t.taken = t.taken[:0]
}

// takeTurns goes on once each rule that limits the request has let it in.
func (r *request) takeTurns() {
	for t := &r.turns; len(t.due) > 0; t.due = t.due[1:] {
		rule := t.due[0]
		if rule.Limited() && !r.takeTurn(&rule.Limiter) {
			r.awaitTurn(&rule.Limiter, r.passRule, r.refuseTurn)
			return
		}
	}
	r.obeyRules()
}

func (r *request) passRule() {
	r.turns.due = r.turns.due[1:]
	r.takeTurns()
}

func (r *request) refuseTurn(why string) {
	rule := r.turns.due[0]
	rule.Refused.Add(1)
	r.failedFor(status.RuleLimit)
	r.fail(command.ExceededTimeLimit, fmt.Sprintf("the rule %s limits these requests, and %s", rule.Name, why))
}

func (r *request) takeTurn(l *rules.Limiter) bool {
	ok := l.Enter(r.arrived+r.stats.queued, r.turns.mayBlock)
	if ok {
		r.turns.taken = append(r.turns.taken, l)
	}
	return ok
}

// awaitTurn queues the request for as long as it could be held.
func (r *request) awaitTurn(l *rules.Limiter, granted func(), refused func(why string)) {
	loop, limit := r.router.loop, r.router.view.HoldLimit()
	giveUp := loop.Now() + limit
	var ask func()
	ask = func() {
		if r.turns.outdated() { // rematch is about to take it on
			return
		}
		now := loop.Now()
		ok, until := l.Retry(r.turns.ticket, now)
		switch {
		case ok:
			r.turns.taken = append(r.turns.taken, l)
			r.enter(local)
			granted()
		case r.cmd.MaxTime != 0 && now >= r.deadline():
			r.enter(local)
			r.fail(command.MaxTimeMSExpired, "operation exceeded time limit while it waited for its turn")
		case now >= giveUp:
			r.enter(local)
			refused(fmt.Sprintf("this one's turn did not come within %v", limit))
		default:
			r.wakeUp(earliest(until, giveUp, r.deadline()), ask)
		}
	}
	ticket := &rules.Ticket{Bytes: len(r.message.B), MayBlock: r.turns.mayBlock, Carried: r.turns.carried || r.turns.outdated()}
	ticket.Wake = func() {
		loop.Post(func() {
			if r.turns.ticket == ticket {
				r.contain(ask)
			}
		})
	}
	if !l.Join(ticket) {
		refused("too many wait already")
		return
	}
	r.turns.awaited, r.turns.ticket = l, ticket
	r.enter(limited)
	ask()
}
