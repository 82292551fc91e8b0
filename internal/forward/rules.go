package forward

import (
	"fmt"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// ruling is a request's standing with the cluster's rules.
type ruling struct {
	r       *request
	set     *rules.Set
	matched *rules.Matched // shared with the matcher
	due     []*rules.Rule  // those at the end of matched.All whose turns it lacks
	carried bool           // it was waiting when a reload replaced the rules
	maxTime time.Duration  // what they leave of its time at a server: 0 if there is no limit, negative once spent
}

// apply refuses the request, or binds it once it has its turns.
func (g *ruling) apply() {
	r := g.r
	if r.cmd.EndsWork() {
		r.bind()
		return
	}
	g.match()
	for _, rule := range g.matched.All {
		rule.Matches.Add(1)
	}
	r.turns.mayBlock = r.cmd.WaitsForLocks()
	g.enforce()
}

func (g *ruling) match() {
	r, v := g.r, g.r.router.view
	user, _ := v.NameOf(r.user)
	g.set = v.Rules
	g.matched = r.router.matcher.Match(v.Rules, &rules.Subject{App: r.client.metadata.Value().Application, User: user,
		Address: r.client.peer.Addr(), Shape: r.shape.ID, Request: &r.cmd})
}

func (g *ruling) enforce() {
	r := g.r
	if rule := g.matched.Denial(); rule != nil {
		rule.Refused.Add(1)
		r.stats.fail(status.Denied)
		r.reject(command.Errorf(command.Unauthorized, "the rule %s denies this request: %s", rule.Name, *rule.Deny))
		return
	}
	if !r.unblocksOthers() && !r.work.Traits.Waits {
		g.due = g.matched.All
	}
	g.takeTurns()
}

func (g *ruling) takeTurns() {
	for ; len(g.due) > 0; g.due = g.due[1:] {
		rule := g.due[0]
		passes := !rule.Limited() || g.r.turns.take(&rule.Limiter)
		if !passes {
			g.r.turns.await(&rule.Limiter, g.carried || g.outdated(), g)
			return
		}
	}
	g.admit()
}

func (g *ruling) granted() {
	g.due = g.due[1:]
	g.takeTurns()
}

func (g *ruling) refused(why string) {
	rule := g.due[0]
	rule.Refused.Add(1)
	g.r.stats.fail(status.RuleLimit)
	g.r.fail(command.ExceededTimeLimit, fmt.Sprintf("the rule %s limits these requests, and %s", rule.Name, why))
}

// outdated reports whether the rules have been replaced, and the loop has yet to call rematch.
func (g *ruling) outdated() bool { return g.set.Replaced() }

// countsAtServer reports whether the request must keep its turns after its client has left, since its server would go on with it.
func (g *ruling) countsAtServer() bool {
	return g.r.turns.mayBlock && slices.ContainsFunc(g.matched.All, func(rule *rules.Rule) bool { return rule.MaxConcurrent != 0 })
}

// awaited returns the name of the rule whose turn the request waits for, if any.
func (g *ruling) awaited() string {
	if g.r.stage != limited || len(g.due) == 0 {
		return ""
	}
	return g.due[0].Name
}

// rematch puts a request that waits for its turn under the rules of a reload. Unless those would have it
// just where it is, it gives up its turns and starts again, since they must be taken in the new order.
func (g *ruling) rematch() {
	r, before := g.r, g.matched
	if g.awaited() == "" {
		return
	}
	g.match()
	for _, rule := range g.matched.Beyond(before) {
		rule.Matches.Add(1)
	}
	g.carried = true
	due, keeps := g.matched.KeepsPlace(r.turns.taken, r.turns.awaited)
	if keeps && g.matched.Denial() == nil {
		g.due = due
		r.turns.ticket.Wake()
		return
	}
	r.enter(local)
	r.turns.leave()
	g.enforce()
}

// admit sends a request that has its turns on its way, with its rules' settings.
func (g *ruling) admit() {
	r := g.r
	switch {
	case r.cmd.Kind == command.GetMore: // a cursor keeps its query's limit
		g.maxTime = r.work.TimeLeft()
	case !r.cmd.Controls:
		for _, rule := range g.matched.All {
			g.maxTime = earliest(g.maxTime, rule.MaxTime)
		}
	}
	if g.maxTime < 0 {
		r.obey(r.work.BatchLost(""))
		r.reject(overdueError())
		return
	}
	r.fresh.configure(g.matched.OnSubject)
	r.bind()
}
