package forward

import (
	"regexp"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// This file reloads rules under traffic. It judges them by what servers and clients see, and not by the limiters' own counts.

const (
	never = time.Duration(1<<63 - 1)
	// replyLag is the longest that a reply takes to reach a slow client.
	replyLag = 30 * time.Millisecond
)

// ruleEra is the time of one set of rules. Eras overlap, since each loop adopts a reload in its own time.
type ruleEra struct {
	rules   []*rules.Rule
	settled time.Duration  // when the last loop had adopted it
	over    time.Duration  // when the last loop had adopted the next
	started map[string]int // by rule: the requests that were sent since it settled, and have reached a server
}

func (s *simulation) randomRules() (list []config.Rule) {
	for _, i := range s.random.Perm(3)[:s.random.IntN(4)] {
		rule := config.Rule{Name: string(rune('p' + i)), MaxWaiting: oneOf(s.world, 1, 1000, 1000)}
		rule.Match.Command = oneOf(s.world, nil, []string{"insert"}, []string{"update"}, []string{"find", "getMore"}, []string{"insert", "update", "find"})
		switch s.random.IntN(6) {
		case 0:
			rule.Deny, rule.Match.Command = new("not now"), []string{oneOf(s.world, "insert", "update", "update", "getMore")}
		case 1:
			rule.MaxPerSecond, rule.MaxConcurrent = oneOf(s.world, 20, 100), s.random.IntN(3)
		case 2:
			rule.MaxTime = oneOf(s.world, 5*time.Millisecond, 60*time.Millisecond)
		default:
			rule.MaxConcurrent = 1 + s.random.IntN(2)
		}
		list = append(list, rule)
	}
	return list
}

func (s *simulation) reloadRules() {
	cfg := *s.cluster.View().Config
	cfg.Rules = s.randomRules()
	s.cluster.Reconfigure(&cfg, nil)
	before, era := s.eras[len(s.eras)-1], &ruleEra{rules: s.cluster.View().Rules.Rules, settled: never, over: never, started: map[string]int{}}
	s.eras = append(s.eras, era)
	for _, rt := range s.routers {
		for _, shown := range rt.Requests(new(status.Filter), false) {
			if shown.Rule != "" {
				s.reach(era.fateOf(shown.Rule))
			}
		}
	}
	s.onEachLoop(s.checkWaiters, func() { era.settled, before.over = s.now, s.now })
}

func (e *ruleEra) fateOf(rule string) milestone {
	if slices.ContainsFunc(e.rules, func(r *rules.Rule) bool { return r.Name == rule }) {
		return ruleChanged
	}
	return ruleRemoved
}

func (s *simulation) checkWaiters(rt *Router) {
	for _, shown := range rt.Requests(new(status.Filter), false) {
		if shown.Rule != "" && !s.hadRule(s.now, shown.Command, func(r *rules.Rule) bool { return r.Name == shown.Rule && r.Limited() }) {
			s.fail("a request waits for the rule %s, which no longer limits it", shown.Rule)
		}
	}
}

func (e *ruleEra) matching(command string) []*rules.Rule {
	if command == "commitTransaction" || command == "killCursors" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(e.rules), func(r *rules.Rule) bool {
		return r.Match.Command != nil && !slices.Contains(r.Match.Command, command)
	})
}

// hadRule reports whether such a rule has applied to the command on any loop since the given time.
func (s *simulation) hadRule(since time.Duration, command string, such func(*rules.Rule) bool) bool {
	return slices.ContainsFunc(s.eras, func(e *ruleEra) bool { return e.over >= since && slices.ContainsFunc(e.matching(command), such) })
}

// eraOf returns the rules that alone have been in force since a request was sent, or nil.
func (s *simulation) eraOf(r *simRequest) *ruleEra {
	if era := s.eras[len(s.eras)-1]; era.settled < r.sentAt {
		return era
	}
	return nil
}

// checkArrival holds a request that reaches a server to its rules.
func (s *simulation) checkArrival(o *operation) {
	r := o.request
	if r.denied {
		s.fail("operation %d reached a server after it was denied", r.op)
	}
	first, era := !r.arrived, s.eraOf(r)
	r.arrived = true
	r.mayWait = r.command == "getMore" && s.cluster.View().Deployment.Memory.Sessions.ChangeStreams()[int64(number(o.body, "getMore"))]
	if era == nil || r.answered {
		return
	}
	for _, rule := range era.matching(r.command) {
		if rule.Deny != nil {
			s.fail("operation %d reached a server, although the rule %s denies it", r.op, rule.Name)
		}
		if rule.MaxConcurrent != 0 && r.takesTurns() {
			s.checkConcurrency(era, rule)
		}
		if rule.MaxPerSecond != 0 && r.takesTurns() && first {
			s.checkRate(era, rule)
		}
		if rule.MaxTime != 0 && r.command != "getMore" && r.command != "killSessions" {
			s.checkTimeLimit(o, rule)
		}
	}
}

// checkConcurrency allows the spare turn only for a request that cannot block, and only once writes can have had all turns for a second.
func (s *simulation) checkConcurrency(era *ruleEra, rule *rules.Rule) {
	var running, passers int
	for _, o := range s.set.atServers() {
		if r := o.request; s.eraOf(r) == era && r.takesTurns() && slices.Contains(era.matching(r.command), rule) {
			running++
			if r.inTransaction || r.command != "insert" && r.command != "update" {
				passers++
			}
		}
	}
	switch {
	case running <= rule.MaxConcurrent:
	case running == rule.MaxConcurrent+1 && passers > 0 && s.now >= era.settled+time.Second:
		s.reach(spareTurn)
	default:
		s.fail("%d requests are at servers under the rule %s, whose limit is %d", running, rule.Name, rule.MaxConcurrent)
	}
}

// checkRate counts from the era's start, since requests that have had their turns may yet bunch up in a pool's queue.
func (s *simulation) checkRate(era *ruleEra, rule *rules.Rule) {
	era.started[rule.Name]++
	allowed := rule.MaxPerSecond/10 + int((s.now-era.settled)*time.Duration(rule.MaxPerSecond)/time.Second)
	switch n := era.started[rule.Name]; {
	case n > allowed:
		s.fail("%d requests have started in %v under the rule %s, which allows %d a second", n, s.now-era.settled, rule.Name, rule.MaxPerSecond)
	case n == allowed:
		s.reach(fullRate)
	}
}

// checkTimeLimit wants the server told of the limit, except where the proxy has to keep the time itself.
func (s *simulation) checkTimeLimit(o *operation, rule *rules.Rule) {
	switch told := time.Duration(number(o.body, "maxTimeMS")) * time.Millisecond; {
	case told != 0 && told <= rule.MaxTime:
		s.reach(timeSent)
	case told != 0 || o.name() != "find" || !s.hasAccount:
		s.fail("operation %d has %v at its server, where the rule %s allows %v", o.request.op, told, rule.Name, rule.MaxTime)
	default:
		s.after(rule.MaxTime+maxCheckInterval+5*time.Millisecond, func() {
			if slices.Contains(s.set.atServers(), o) {
				s.fail("operation %d has outlasted the %v of the rule %s", o.request.op, rule.MaxTime, rule.Name)
			}
		})
	}
}

var ruleRefusal = regexp.MustCompile(`the rule (\w+) (denies|limits)`)

// checkRefusal wants a rule behind each error that blames one. A transaction's later errors only quote its first.
func (s *simulation) checkRefusal(r *simRequest, reply bson.Raw, text string) {
	if number(reply, "code") == 251 {
		return
	}
	if strings.Contains(text, "a rule's maxTime") {
		s.reach(timeKept)
		if !s.hadRule(0, "find", func(rule *rules.Rule) bool { return rule.MaxTime != 0 }) { // a cursor keeps its query's limit
			s.fail("operation %d ran out of a time that no rule has set", r.op)
		}
	}
	blamed := ruleRefusal.FindStringSubmatch(text)
	if blamed == nil {
		return
	}
	r.denied = blamed[2] == "denies"
	justifies := func(rule *rules.Rule) bool {
		return rule.Name == blamed[1] && (r.denied && rule.Deny != nil || !r.denied && rule.Limited() && r.takesTurns())
	}
	if r.arrived || !s.hadRule(s.now-replyLag, r.command, justifies) {
		s.fail("operation %d (at a server: %v) was refused in the name of a rule that does not apply: %v", r.op, r.arrived, reply)
	}
	s.believed[r.op] = 0
	s.reach(map[bool]milestone{true: denied, false: turnRefused}[r.denied])
}

func (s *simulation) checkTurns() {
	for _, era := range s.eras {
		for _, rule := range era.rules {
			if running, waiting := rule.Counts(); running != 0 || waiting != 0 {
				s.fail("the rule %s is left with %d turns taken and %d awaited", rule.Name, running, waiting)
			}
		}
	}
}
