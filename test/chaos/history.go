package main

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
)

// outcome is what a reply lets a client conclude about its write.
type outcome uint8

const (
	unknown outcome = iota
	applied
	notApplied
)

func outcomeOf(err error) outcome {
	switch {
	case err == nil:
		return applied
	case strings.Contains(err.Error(), "the request was not run"):
		return notApplied
	}
	return unknown
}

// access is one read or write of a register.
type access struct {
	key        int
	write      bool
	value      string // unique to its write; empty before the first
	outcome    outcome
	began, end time.Duration
}

type violationKind string

const (
	lost        violationKind = "lost"
	repeated    violationKind = "repeated"
	misreported violationKind = "misreported"
	misdirected violationKind = "delivered to the wrong client"
	stale       violationKind = "stale"
	disordered  violationKind = "out of order"
	unisolated  violationKind = "wrongly isolated"
)

type violation struct {
	kind   violationKind
	detail string
}

// history is every reply that the workers have had.
type history struct {
	began time.Time

	mu         sync.Mutex
	outcomes   map[string]outcome // by the _id of the document in the ledger that a write makes
	accesses   []access
	holds      []hold
	events     []string          // the _ids that the change stream has announced
	beacons    map[string]int    // the highest that has been acknowledged, by user
	tallies    map[string]*tally // by the name of their group of counters
	violations []violation
	fault      string
	succeeded  map[string]int    // by kind of work
	failed     map[[2]string]int // by fault and kind of work
	examples   map[[2]string]error
}

func newHistory() *history {
	return &history{began: time.Now(), fault: "none", outcomes: map[string]outcome{}, tallies: map[string]*tally{}, beacons: map[string]int{},
		succeeded: map[string]int{}, failed: map[[2]string]int{}, examples: map[[2]string]error{}}
}

func (h *history) now() time.Duration { return time.Since(h.began) }

func (h *history) record(change func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	change()
}

// beginFault names the fault under which errors are counted from now on.
func (h *history) beginFault(fault string) { h.record(func() { h.fault = fault }) }

func (h *history) recordOutcome(id string, b outcome) { h.record(func() { h.outcomes[id] = b }) }

func (h *history) violate(kind violationKind, format string, args ...any) {
	h.record(func() { h.violations = append(h.violations, violation{kind, fmt.Sprintf(format, args...)}) })
}

func (h *history) count(work string, err error) {
	h.record(func() {
		if key := [2]string{h.fault, work}; err != nil {
			h.failed[key]++
			h.examples[key] = err
		} else {
			h.succeeded[work]++
		}
	})
}

// needlessErrors counts those of work that nobody else changes, under faults that leave its client connected.
func (h *history) needlessErrors() (n int) {
	for key, count := range h.failed {
		if slices.Contains(replayedWork, key[1]) && slices.Contains(failovers, key[0]) {
			n += count
		}
	}
	return n
}

// summarise prints the errors, which are no violations: each said truly how far its request had got.
func (h *history) summarise(out io.Writer) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nwork\tsucceeded")
	for _, work := range slices.Sorted(maps.Keys(h.succeeded)) {
		fmt.Fprintf(table, "%s\t%d\n", work, h.succeeded[work])
	}
	fmt.Fprintln(table, "\nfault\twork\terrors\tthe last")
	for _, key := range slices.SortedFunc(maps.Keys(h.failed), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		fmt.Fprintf(table, "%s\t%s\t%d\t%.200s\n", key[0], key[1], h.failed[key], strings.ReplaceAll(h.examples[key].Error(), "\n", " "))
	}
	_ = table.Flush()
	if h.succeeded[replayedWork[0]] > 0 {
		fmt.Fprintf(out, "\nerrors that replay should have hidden: %d\n", h.needlessErrors())
	}
}
