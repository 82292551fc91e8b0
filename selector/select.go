package selector

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/sdam"
)

// DefaultLocalThreshold is the default of the URI option localThresholdMS.
const DefaultLocalThreshold = 15 * time.Millisecond

// Criteria says what an operation needs of a server.
type Criteria struct {
	Write          bool // if set, ReadPreference is ignored
	ReadPreference ReadPreference
	// LocalThreshold is how much slower than the fastest suitable server
	// another may be. Zero keeps only the fastest.
	LocalThreshold time.Duration
	// Deprioritized lists addresses to use only if no other server is suitable,
	// such as those where the operation has already failed.
	Deprioritized []string
}

// Candidates returns the suitable servers in the latency window, as pointers
// into d.Servers. None, with no error, means that a later description may do.
// The error is d.Incompatible, or an *Error for an invalid read preference.
// The method is an [sdam.SelectFunc].
func (c Criteria) Candidates(d *sdam.Description) ([]*sdam.Server, error) {
	s := selection{Description: d, Criteria: c}
	return s.run()
}

// Step is one filter that a selection applied.
type Step struct {
	Rule string   // what the filter keeps, for people: the words may change
	Kept []string // addresses
}

// Explain is [Criteria.Candidates], and also gives each filter that it applied,
// in order. A step may start afresh, after a dead end.
func (c Criteria) Explain(d *sdam.Description) ([]*sdam.Server, []Step, error) {
	s := selection{Description: d, Criteria: c, explain: true}
	servers, err := s.run()
	return servers, s.steps, err
}

// Pick returns the index of the less loaded of two candidates drawn at random
// from n, which must be positive. It does not allocate. A nil rng means the
// global source.
func Pick(n int, load func(i int) int, rng *rand.Rand) int {
	if n == 1 {
		return 0
	}
	draw := rand.IntN
	if rng != nil {
		draw = rng.IntN
	}
	a := draw(n)
	if b := (a + 1 + draw(n-1)) % n; load(b) < load(a) {
		return b
	}
	return a
}

// HasReadableServer reports whether a read with rp would find a server in d.
func HasReadableServer(d *sdam.Description, rp ReadPreference) bool {
	servers, _ := Criteria{ReadPreference: rp}.Candidates(d)
	return len(servers) > 0
}

// HasWritableServer reports whether a write would find a server in d.
func HasWritableServer(d *sdam.Description) bool {
	servers, _ := Criteria{Write: true}.Candidates(d)
	return len(servers) > 0
}

type selection struct {
	*sdam.Description
	Criteria
	explain bool
	steps   []Step
}

type servers = []*sdam.Server

func (s *selection) run() (servers, error) {
	if s.Write {
		s.ReadPreference = ReadPreference{}
	}
	if err := cmp.Or(s.Incompatible, s.ReadPreference.validate(), s.validateStaleness()); err != nil {
		return nil, err
	}
	all := make(servers, len(s.Servers))
	for i := range all {
		all[i] = &s.Servers[i]
	}
	if len(s.Deprioritized) > 0 {
		preferred := s.keep(all, words("servers that are not deprioritized"), func(server *sdam.Server) bool {
			return !slices.Contains(s.Deprioritized, server.Address)
		})
		if found := s.suitable(preferred); len(found) > 0 {
			return s.inWindow(found), nil
		}
		s.keep(all, words("otherwise, deprioritized servers too"), func(*sdam.Server) bool { return true })
	}
	return s.inWindow(s.suitable(all)), nil
}

// keep is the only place where a server is ruled out, so an explanation cannot
// differ from the selection. The rule is worded only if it will be read.
func (s *selection) keep(from servers, rule func() string, wanted func(*sdam.Server) bool) (kept servers) {
	for _, server := range from {
		if wanted(server) {
			kept = append(kept, server)
		}
	}
	if s.explain {
		step := Step{Rule: rule(), Kept: make([]string, len(kept))}
		for i, server := range kept {
			step.Kept[i] = server.Address
		}
		s.steps = append(s.steps, step)
	}
	return kept
}

func words(rule string) func() string { return func() string { return rule } }

func (s *selection) ofType(from servers, rule string, types ...sdam.ServerType) servers {
	return s.keep(from, words(rule), func(server *sdam.Server) bool { return slices.Contains(types, server.Type) })
}

func (s *selection) suitable(from servers) servers {
	switch s.Type {
	case sdam.Single:
		return s.keep(from, words("the one server, if it answers"), func(server *sdam.Server) bool { return server.Type.Known() })
	case sdam.LoadBalanced:
		return s.ofType(from, "the load balancer", sdam.LoadBalancer)
	case sdam.Sharded:
		return s.ofType(from, "mongos routers, which apply the read preference themselves", sdam.Mongos)
	case sdam.ReplicaSetNoPrimary, sdam.ReplicaSetWithPrimary:
		return s.members(from)
	default:
		return s.ofType(from, "nothing, until the kind of deployment is known")
	}
}

func (s *selection) members(from servers) servers {
	switch s.ReadPreference.Mode {
	case PrimaryPreferred:
		if primary := s.ofType(from, "the primary", sdam.RSPrimary); len(primary) > 0 {
			return primary
		}
		return s.eligible(s.ofType(from, "otherwise, secondaries", sdam.RSSecondary))
	case Secondary:
		return s.eligible(s.ofType(from, "secondaries", sdam.RSSecondary))
	case SecondaryPreferred:
		if secondaries := s.eligible(s.ofType(from, "secondaries", sdam.RSSecondary)); len(secondaries) > 0 {
			return secondaries
		}
		return s.ofType(from, "otherwise, the primary", sdam.RSPrimary)
	case Nearest:
		return s.eligible(s.ofType(from, "the primary and secondaries", sdam.RSPrimary, sdam.RSSecondary))
	default:
		return s.ofType(from, "the primary", sdam.RSPrimary)
	}
}

// eligible filters by staleness first, so that a tag set which matches only
// stale members gives way to the next.
func (s *selection) eligible(from servers) servers {
	from = s.fresh(from)
	if len(from) == 0 || !s.ReadPreference.hasTags() {
		return from
	}
	prefix := ""
	for _, set := range s.ReadPreference.TagSets {
		rule := func() string { return prefix + "those with the tags " + tagText(set) }
		if tagged := s.keep(from, rule, func(server *sdam.Server) bool { return hasAll(server.Tags, set) }); len(tagged) > 0 {
			return tagged
		}
		prefix = "otherwise, "
	}
	return nil
}

func hasAll(tags, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, ok := tags[key]; !ok || got != value {
			return false
		}
	}
	return true
}

func (s *selection) inWindow(from servers) servers {
	if len(from) < 2 {
		return from
	}
	fastest := slices.MinFunc(from, func(a, b *sdam.Server) int { return cmp.Compare(a.RTT, b.RTT) }).RTT
	threshold := max(s.LocalThreshold, 0)
	rule := func() string {
		return fmt.Sprintf("those within %v of the fastest (%v)", threshold, fastest.Round(time.Microsecond))
	}
	return s.keep(from, rule, func(server *sdam.Server) bool { return server.RTT-fastest <= threshold })
}
