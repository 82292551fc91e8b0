package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Outcome is how a request ended.
type Outcome uint8

// The outcomes.
const (
	Cancelled Outcome = iota // its client left
	OK
	ServerError // the server's own answer has an error
	Failed      // the proxy refused it, or could not hide a failure
	outcomes
)

var outcomeNames = [outcomes]string{"cancelled", "ok", "error", "failed"}

func (o Outcome) String() string { return outcomeNames[o] }

// Operations counts clients' reads or writes by how they ended.
type Operations struct {
	OK     uint64 `json:"ok"`
	Errors uint64 `json:"errors"`
	GaveUp uint64 `json:"gaveUp"` // the client left before its answer
}

// Count counts one.
func (o *Operations) Count(outcome Outcome) {
	switch outcome {
	case OK:
		o.OK++
	case Cancelled:
		o.GaveUp++
	default:
		o.Errors++
	}
}

func (o *Operations) add(other Operations) {
	*o = Operations{o.OK + other.OK, o.Errors + other.Errors, o.GaveUp + other.GaveUp}
}

// Hold is why a request was held.
type Hold uint8

// The reasons for holding.
const (
	NoServer Hold = iota
	Backoff
	Paused
	Lagging
	holds
)

var holdNames = [holds]string{"no_server", "backoff", "paused", "lagging"}

// Fallback is why a read that was meant for a secondary went to the primary.
type Fallback uint8

// The reasons for falling back.
const (
	NoSecondary Fallback = iota
	MaxLag
	Behind
	WaitedInVain
	Unconfirmed
	ReadConcern
	Sharded
	Index
	fallbacks
)

var fallbackNames = [fallbacks]string{"no_secondary", "max_lag", "behind", "timeout", "unconfirmed", "read_concern", "sharded", "index"}

// Retry is how the attempt before a retry ended.
type Retry uint8

// The reasons for retrying.
const (
	NumberRefused Retry = iota
	NeverWritten
	NotPrimary
	Overloaded
	Interrupted
	retries
)

var retryNames = [retries]string{"number_refused", "never_written", "not_primary", "overloaded", "outcome_unknown"}

// Refusal is why a request Failed.
type Refusal uint8

// The reasons for failing.
const (
	Invalid Refusal = iota
	HoldTimeout
	HoldFull
	PoolTimeout
	MaxTime
	Unreachable
	OutcomeUnknown
	Login
	ReadOnly
	Denied
	RuleLimit
	Operator
	Aborted
	refusals
)

var refusalNames = [refusals]string{
	"invalid", "hold_timeout", "hold_full", "pool_timeout", "max_time", "unreachable", "outcome_unknown", "login", "read_only",
	"denied", "rule_limit", "cancelled", "transaction_aborted",
}

var refusalsByCode = map[command.Code]Refusal{
	command.FailedToSatisfyReadPreference: HoldTimeout, command.ExceededTimeLimit: PoolTimeout,
	command.MaxTimeMSExpired: MaxTime, command.HostUnreachable: Unreachable, command.CursorNotFound: Unreachable,
	command.Unauthorized: Login, command.AuthenticationFailed: Login, command.MechanismUnavailable: Login,
	command.IllegalOperation: ReadOnly, command.NoSuchTransaction: Aborted,
}

// RefusalOf returns the reason behind one of the proxy's own errors.
func RefusalOf(code command.Code) Refusal { return refusalsByCode[code] }

// OfAvailability reports whether the refusal is for want of a server, not for the request itself.
func (r Refusal) OfAvailability() bool { return r >= HoldTimeout && r <= OutcomeUnknown }

// LatencyBounds returns the upper ends of the latency buckets, in seconds.
func LatencyBounds() (seconds []float64) {
	for _, bound := range latencyBounds {
		seconds = append(seconds, bound.Seconds())
	}
	return seconds
}

var latencyBounds = [...]time.Duration{
	100 * time.Microsecond, 250 * time.Microsecond, 500 * time.Microsecond,
	time.Millisecond, 2500 * time.Microsecond, 5 * time.Millisecond, 10 * time.Millisecond, 25 * time.Millisecond,
	50 * time.Millisecond, 100 * time.Millisecond, 250 * time.Millisecond, 500 * time.Millisecond,
	time.Second, 2500 * time.Millisecond, 5 * time.Second, 10 * time.Second, 30 * time.Second,
}

// Counters are one loop's counts for one cluster. Only that loop touches them,
// so counting takes no atomic operation. The zero value is ready.
type Counters struct {
	Held     [holds]uint64
	Retried  [retries]uint64
	Refused  [refusals]uint64
	Waits    uint64
	WaitTime time.Duration

	Fallbacks     [fallbacks]uint64
	ReadQuestions uint64
	ReadWaits     uint64
	ReadWaitTime  time.Duration

	Reads, Writes        Operations
	Replays, Unprotected Tally
	Merged               [merge.Kinds]Merged

	members map[string]*Traffic
}

// Traffic is the requests that ended on one member.
type Traffic struct {
	Reads     uint64 // queries, without their getMores
	byCommand []*series
}

// series is one command's counts, by outcome.
type series [outcomes]struct {
	requests uint64
	seconds  float64
	latency  [len(latencyBounds) + 1]uint64
}

// Traffic returns a member's counts, or for "" those of requests that reached none.
func (c *Counters) Traffic(member string) *Traffic {
	if c.members == nil {
		c.members = map[string]*Traffic{}
	}
	if c.members[member] == nil {
		c.members[member] = &Traffic{byCommand: make([]*series, command.Count())}
	}
	return c.members[member]
}

func (t *Traffic) series(index int) *series {
	if t.byCommand[index] == nil {
		t.byCommand[index] = new(series)
	}
	return t.byCommand[index]
}

// Count counts a request, and its latency unless that is negative.
func (t *Traffic) Count(info *command.Info, outcome Outcome, latency time.Duration) {
	s := &t.series(info.Index)[outcome]
	s.requests++
	if latency < 0 {
		return
	}
	bucket := 0
	for bucket < len(latencyBounds) && latency > latencyBounds[bucket] {
		bucket++
	}
	s.latency[bucket]++
	s.seconds += float64(latency) / float64(time.Second)
}

// Add adds another loop's counts.
func (c *Counters) Add(other *Counters) {
	add(c.Held[:], other.Held[:])
	add(c.Retried[:], other.Retried[:])
	add(c.Refused[:], other.Refused[:])
	add(c.Fallbacks[:], other.Fallbacks[:])
	c.ReadWaits, c.ReadWaitTime = c.ReadWaits+other.ReadWaits, c.ReadWaitTime+other.ReadWaitTime
	c.ReadQuestions += other.ReadQuestions
	for kind, n := range other.Merged {
		c.Merged[kind] = Merged{c.Merged[kind].Requests + n.Requests, c.Merged[kind].Commands + n.Commands}
	}
	c.Reads.add(other.Reads)
	c.Writes.add(other.Writes)
	c.Replays.add(other.Replays)
	c.Unprotected.add(other.Unprotected)
	c.Waits, c.WaitTime = c.Waits+other.Waits, c.WaitTime+other.WaitTime
	for member, traffic := range other.members {
		c.Traffic(member).Reads += traffic.Reads
		for index, theirs := range traffic.byCommand {
			if theirs != nil {
				c.Traffic(member).series(index).add(theirs)
			}
		}
	}
}

func (s *series) add(other *series) {
	for i := range s {
		s[i].requests += other[i].requests
		s[i].seconds += other[i].seconds
		add(s[i].latency[:], other[i].latency[:])
	}
}

func (s *series) describe(member, command string) Requests {
	r := Requests{member, command, map[string]uint64{}, map[string]Histogram{}}
	for i, name := range outcomeNames {
		r.Outcomes[name] = s[i].requests
		if h := (Histogram{slices.Clone(s[i].latency[:]), s[i].seconds}); h.Total() > 0 {
			r.Latency[name] = h
		}
	}
	return r
}

func add(to, from []uint64) {
	for i, n := range from {
		to[i] += n
	}
}

// Fill writes the counts into a snapshot.
func (c *Counters) Fill(s *Cluster) {
	s.Held, s.Retried, s.Refused = named(holdNames[:], c.Held[:]), named(retryNames[:], c.Retried[:]), named(refusalNames[:], c.Refused[:])
	s.Fallbacks, s.ReadWaits, s.ReadWaitSeconds = named(fallbackNames[:], c.Fallbacks[:]), c.ReadWaits, c.ReadWaitTime.Seconds()
	s.ReadQuestions, s.MergedReads, s.MergedInserts = c.ReadQuestions, c.Merged[merge.Reads], c.Merged[merge.Inserts]
	for i := range s.Members {
		s.Members[i].Reads = c.Traffic(s.Members[i].Address).Reads
	}
	s.Reads, s.Writes = c.Reads, c.Writes
	s.Replays, s.Unprotected = c.Replays.list(), c.Unprotected.list()
	s.PoolWaits, s.PoolWaitSeconds, s.Requests = c.Waits, c.WaitTime.Seconds(), []Requests{}
	for member, traffic := range c.members {
		for index, counts := range traffic.byCommand {
			if counts != nil {
				s.Requests = append(s.Requests, counts.describe(member, command.At(index).Name))
			}
		}
	}
	slices.SortFunc(s.Requests, func(a, b Requests) int {
		return cmp.Or(cmp.Compare(a.Member, b.Member), cmp.Compare(a.Command, b.Command))
	})
}

func named(names []string, counts []uint64) map[string]uint64 {
	m := make(map[string]uint64, len(names))
	for i, name := range names {
		m[name] = counts[i]
	}
	return m
}
