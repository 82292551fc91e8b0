package main

import (
	"slices"
	"testing"
	"time"
)

// validHistory returns a small history with nothing wrong, and one of each borderline case.
func validHistory() (*history, state) {
	h := newHistory()
	h.outcomes = map[string]outcome{"done": applied, "refused": notApplied, "ran": unknown, "did not": unknown, "moved": applied}
	h.events = []string{"done", "ran", "moved"}
	write := func(value string, b outcome, at time.Duration) access {
		return access{write: true, value: value, outcome: b, began: at, end: at + 1}
	}
	read := func(value string, at time.Duration) access { return access{value: value, began: at, end: at + 1} }
	h.accesses = []access{
		read("", 0), write("late", unknown, 10), write("a", applied, 20), write("never", unknown, 30),
		write("refused", notApplied, 40), read("a", 50), read("late", 60),
	}
	h.holds = []hold{ // neither a holder that has not committed nor another lock's is in the way
		{"a", "ran", 30, 40}, {"a", "did not", 5, 35}, {"a", "done", 10, 20}, {"b", "moved", 15, 35},
	}
	s := state{
		ledger:   []entry{{ID: "done", N: 1}, {ID: "ran", N: 1}, {ID: "moved", N: 1, From: "0", To: "1"}},
		accounts: []entry{{ID: "0", N: -1}, {ID: "1", N: 1}},
	}
	for _, id := range accountNames[len(s.accounts):] {
		s.accounts = append(s.accounts, entry{ID: id})
	}
	return h, s
}

func TestASoundHistoryPasses(t *testing.T) {
	if found := check(validHistory()); len(found) > 0 {
		t.Error(found)
	}
}

func TestEachKindOfDamageIsFound(t *testing.T) {
	readLast := func(value string) func(*history, *state) {
		return func(h *history, _ *state) { h.accesses = append(h.accesses, access{value: value, began: 70, end: 71}) }
	}
	for name, c := range map[string]struct {
		damage func(*history, *state)
		want   violationKind
	}{
		"an unsure write ran twice":             {func(h *history, s *state) { s.ledger[1].N, h.events = 2, append(h.events, "ran") }, repeated},
		"an acknowledged write is gone":         {func(h *history, _ *state) { h.outcomes["did not"] = applied }, lost},
		"a refused write is there":              {func(h *history, _ *state) { h.outcomes["ran"] = notApplied }, misreported},
		"half a transfer":                       {func(_ *history, s *state) { s.accounts[1].N = 0 }, lost},
		"an account is gone":                    {func(_ *history, s *state) { s.accounts = s.accounts[1:] }, lost},
		"a gap in the change stream":            {func(h *history, _ *state) { h.events = h.events[1:] }, lost},
		"a repeat in the change stream":         {func(h *history, _ *state) { h.events = append(h.events, "done") }, repeated},
		"an event was rolled back":              {func(h *history, _ *state) { h.events = append(h.events, "did not") }, lost},
		"two held one lock":                     {func(h *history, _ *state) { h.holds[0].began = 19 }, unisolated},
		"one held a lock within another's hold": {func(h *history, _ *state) { h.holds[2].end = 50 }, unisolated},
		"an old value came back":                {readLast("a"), disordered},
		"a refused value was read":              {readLast("refused"), disordered},
	} {
		h, s := validHistory()
		c.damage(h, &s)
		if found := check(h, s); len(found) != 1 || found[0].kind != c.want {
			t.Errorf("%s: found %v, want one of kind %q", name, found, c.want)
		}
	}
}

func TestASeedDecidesTheScheduleAndEachRoundHasEveryKind(t *testing.T) {
	names := func(seed uint64) (list []string) {
		schedule, err := newSchedule(settings{seed: seed, faults: len(faults)})
		if err != nil {
			t.Fatal(err)
		}
		for _, s := range schedule {
			list = append(list, s.name)
		}
		return list
	}
	if !slices.Equal(names(1), names(1)) || slices.Equal(names(1), names(2)) {
		t.Errorf("seed 1 gave %v, and seed 2 %v", names(1), names(2))
	}
	if got, want := slices.Sorted(slices.Values(names(1))), slices.Sorted(slices.Values(faultNames(faults))); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
