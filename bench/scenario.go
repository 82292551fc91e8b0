package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"
	"time"
)

// scenario is one kind of work, done through each contender in turn.
type scenario struct {
	name, title string
	upstream    *upstreamKind
	contenders  []contender
	// files is roughly the most descriptors that one process needs, if that is many.
	files int
	// stretch makes the rounds this many times as long, and as few. Many short
	// ones follow the machine's drift best, but a round must see many replies.
	stretch int
	// warmUp is the least that it needs, whatever the flag says.
	warmUp time.Duration
	// precise gives it more rounds, so that a difference of a few percent shows.
	precise bool
	measure measurement
	columns []metric
	plot    metric
	targets []target
}

const (
	serverRounds   = 3
	longRounds     = 5
	preciseRounds  = 3
	veryLongRounds = 10
	// A warm-up is stretched less than its round.
	longestWarmUp = 3
)

func (s scenario) precisely() scenario {
	s.precise = true
	return s
}

// pace fits the rounds of the flags to the scenario.
func (s scenario) pace(given settings) settings {
	if s.precise && given.profile == 0 {
		given.rounds *= preciseRounds
	}
	if n := s.stretch; n > 1 && given.profile == 0 {
		given.rounds = (given.rounds + n - 1) / n
		given.duration *= time.Duration(n)
		given.warmUp *= time.Duration(min(n, longestWarmUp))
	}
	given.warmUp = max(given.warmUp, s.warmUp)
	return given
}

// measurement runs one round. A wrong reply is an error, never a figure.
type measurement func(ctx context.Context, t trial) (sample, error)

// trial is what a round has to work with.
type trial struct {
	settings
	upstream *upstream
	front    *front
	contender
}

// sample is one round's figures. A metric that does not apply is absent.
type sample map[metric]float64

type metric struct{ key, label, unit string }

var (
	rate       = metric{"rate", "rate", "requests/s"}
	throughput = metric{"throughput", "throughput", "MB/s"}
	p50        = metric{"p50", "p50", "µs"}
	p99        = metric{"p99", "p99", "µs"}
	besideP99  = metric{"besideP99", "small find's p99", "µs"}
	cpu        = metric{"cpu", "CPU a request", "µs"}
	// busy is far under 100 when something other than the contender limits the rate.
	busy = metric{"busy", "busy", "% of a core"}
	// wakeUps counts the times that any thread slept, and so had to be woken.
	wakeUps    = metric{"wakeUps", "wake-ups a request", "count"}
	numbered   = metric{"numbered", "inserts that arrived numbered", "%"}
	idleMemory = metric{"idleMemory", "memory an idle client", "bytes"}
	// freshMemory includes garbage that has not been collected yet.
	freshMemory = metric{"freshMemory", "the same as they connect", "bytes"}
)

// target bounds one contender's median, or its ratio to another's.
type target struct {
	metric      metric
	of, against string
	limit       float64
	floor       bool // the limit is the least allowed, not the most
	// hop, if set, is a metric whose difference between the two is allowed on top.
	hop metric
	// margin is allowed on top too, for a metric in microseconds.
	margin time.Duration
}

func atMost(ratio float64, m metric, against contender) target {
	return target{metric: m, of: mongoroute.name, against: against.name, limit: ratio}
}

func atLeast(ratio float64, m metric, against contender) target {
	return atMost(ratio, m, against).asFloor()
}

// relative bounds the ratio between any two contenders.
func relative(m metric, of contender, limit float64, against contender) target {
	return target{metric: m, of: of.name, against: against.name, limit: limit}
}

func (t target) asFloor() target {
	t.floor = true
	return t
}

// choose returns the scenarios that the patterns match, in the table's order.
func choose(patterns string) ([]scenario, error) {
	wanted := map[string]bool{}
	for pattern := range strings.SplitSeq(patterns, ",") {
		found := false
		for _, s := range scenarios {
			if ok, _ := path.Match(strings.TrimSpace(pattern), s.name); ok {
				wanted[s.name], found = true, true
			}
		}
		if !found {
			return nil, fmt.Errorf("no scenario matches %q: -list shows them", pattern)
		}
	}
	return slices.DeleteFunc(slices.Clone(scenarios), func(s scenario) bool { return !wanted[s.name] }), nil
}

// forProfile cuts a choice down to one contender, which leaves nothing to compare.
func forProfile(chosen []scenario, name string) ([]scenario, error) {
	if len(chosen) != 1 {
		return nil, errors.New("-profile runs one scenario: name it with -scenario")
	}
	s := chosen[0]
	var names []string
	for _, c := range s.contenders {
		if c.name == name {
			s.contenders, s.targets = []contender{c}, nil
			return []scenario{s}, nil
		}
		names = append(names, c.name)
	}
	return nil, fmt.Errorf("%s has no contender %q: give -contender one of %q", s.name, name, names)
}

func listScenarios(out io.Writer, chosen []scenario) error {
	for _, s := range chosen {
		if _, err := fmt.Fprintf(out, "%-19s %s\n", s.name, s.title); err != nil {
			return err
		}
	}
	return nil
}
