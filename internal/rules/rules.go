// Package rules says which of a cluster's rules match a request, and keeps the turns of
// those that a rule limits. It has no I/O and no clock. Any loop may use a Set or a Limiter,
// and a Matcher belongs to one.
package rules

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
)

// jamTime is how long writes have all of a rule's turns before they are taken to be blocked.
const jamTime = time.Second

// Set is a cluster's rules, in order. They never change.
type Set struct {
	Rules []*Rule
	// These say whether an address, and a shape, make any difference.
	byAddress, byShape bool
	replaced           atomic.Bool
}

// Replaced reports whether a reload has made a later set. The limiters have that one's limits by then.
func (s *Set) Replaced() bool { return s.replaced.Load() }

// Rule is a rule that is ready to be matched.
type Rule struct {
	*config.Rule
	*State
	app, user, namespace, command *regexp.Regexp // nil matches all
	namespaces                    []string       // the patterns of namespace, each with a dot
}

// State is what a rule keeps through reloads, for as long as it keeps its name.
type State struct {
	Matches atomic.Uint64
	Refused atomic.Uint64 // denied, or given no turn
	Limiter
}

// NewSet takes over from the set before, which may be nil. Whoever waits under that one must be matched again.
func NewSet(settings []config.Rule, before *Set) *Set {
	states := map[string]*State{}
	if before != nil {
		before.replaced.Store(true)
		for _, r := range before.Rules {
			states[r.Name] = r.State
		}
	}
	s := new(Set)
	for i := range settings {
		c := &settings[i]
		r := &Rule{Rule: c, State: cmp.Or(states[c.Name], new(State)), app: compile("", c.Match.AppName), user: compile("", c.Match.User),
			command: compile("i", withAliases(c.Match.Command)), namespaces: wholeDatabases(c.Match.Namespace)}
		r.namespace = compile("", r.namespaces)
		r.Configure(Limits{Concurrent: c.MaxConcurrent, PerSecond: c.MaxPerSecond, Waiting: c.MaxWaiting, JamTime: jamTime})
		s.Rules = append(s.Rules, r)
		s.byAddress, s.byShape = s.byAddress || c.Match.Clients != nil, s.byShape || c.Match.Shape != nil
	}
	return s
}

// withAliases is for the one alias that differs from its command's name by more than case.
func withAliases(commands []string) []string {
	if slices.ContainsFunc(commands, func(name string) bool { return strings.EqualFold(name, "deleteIndexes") }) {
		return append(slices.Clone(commands), "dropIndexes")
	}
	return commands
}

// wholeDatabases lets a name with no dot stand for all of a database.
func wholeDatabases(patterns []string) (whole []string) {
	for _, p := range patterns {
		if !strings.Contains(p, ".") {
			p += ".*"
		}
		whole = append(whole, p)
	}
	return whole
}

func compile(flags string, patterns []string) *regexp.Regexp {
	if len(patterns) == 0 {
		return nil
	}
	var choices []string
	for _, p := range patterns {
		choices = append(choices, strings.ReplaceAll(regexp.QuoteMeta(strings.ToValidUTF8(p, "?")), `\*`, ".*"))
	}
	return regexp.MustCompile("^(?s" + flags + ":" + strings.Join(choices, "|") + ")$")
}

// Limited reports whether the rule makes requests take turns.
func (r *Rule) Limited() bool { return r.MaxConcurrent != 0 || r.MaxPerSecond != 0 }

// TimeLeft returns what a reply that took so long leaves of a maxTime, which is negative once that is spent and never 0.
// Time on the wire is not the server's, and may well be twice the average round trip.
func TimeLeft(limit, took, roundTrip time.Duration) time.Duration {
	return cmp.Or(limit-max(took-2*roundTrip, 0), -1)
}
