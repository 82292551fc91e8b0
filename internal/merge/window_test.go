package merge

import (
	"cmp"
	"maps"
	"slices"
	"testing"
	"time"
)

// usualLimit returns the limit under which most requests are served, when each takes as long as timeUnder says.
func usualLimit(load int, roundTrip time.Duration, timeUnder func(limit int) time.Duration) int {
	var w Window
	var now time.Duration
	served := map[int]int{}
	for range 200_000 {
		took := timeUnder(w.limit)
		now += took / time.Duration(load)
		w.Admits(load)
		w.Observe(&Sample{Epoch: w.Epoch, Began: now - took, Now: now, Load: load, RoundTrip: roundTrip})
		served[w.limit]++
	}
	return slices.MaxFunc(slices.Collect(maps.Keys(served)), func(a, b int) int { return served[a] - served[b] })
}

func TestTheWindowKeepsTheLimitThatServesSoonest(t *testing.T) {
	const ms = time.Millisecond
	bestAt := func(best int) func(int) time.Duration {
		return func(limit int) time.Duration {
			limit = cmp.Or(limit, 256)
			return 5 * ms * time.Duration(max(limit/best, best/limit))
		}
	}
	for name, test := range map[string]struct {
		load      int
		roundTrip time.Duration
		timeUnder func(int) time.Duration
		want      int
	}{
		"a server that is short of CPU": {256, 0, bestAt(2), 2},
		"one with some cores":           {256, 0, bestAt(8), 8},
		"one with cores to spare":       {256, 0, bestAt(256), 0},
		"no difference":                 {256, 0, func(int) time.Duration { return ms }, 0},
		"a few clients":                 {3, 0, bestAt(2), 0},
		"a far server":                  {256, 500 * ms, bestAt(2), 0},
	} {
		if got := usualLimit(test.load, test.roundTrip, test.timeUnder); got != test.want {
			t.Errorf("%s: the limit is %d, not %d", name, got, test.want)
		}
	}
}

func TestMergingPausesForLongerEachTimeThatItDoesNotPay(t *testing.T) {
	var w Window
	now := time.Second
	failTwice := func() {
		w.Judge(false, now)
		w.Judge(false, now+hiccup/2)
		if w.Paused(now + hiccup) {
			t.Fatal("one slow moment has paused it")
		}
		now += hiccup
		w.Judge(false, now)
	}
	pausedFor := func(want time.Duration) {
		t.Helper()
		if !w.Paused(now+want-1) || w.Paused(now+want) {
			t.Fatalf("it pauses for %v, not %v", w.pausedUntil-now, want)
		}
		now += want
	}
	failTwice()
	pausedFor(firstPause)
	w.Judge(false, now)
	pausedFor(2 * firstPause)
	for range forgiveness + 1 {
		w.Judge(true, now)
	}
	failTwice()
	pausedFor(firstPause)
}

func TestANewLoadIsTriedAtOnce(t *testing.T) {
	var w Window
	var now time.Duration
	serve := func(requests, load int) {
		for range requests {
			now += 100 * time.Microsecond
			w.Observe(&Sample{Epoch: w.Epoch, Began: now - time.Millisecond, Now: now, Load: load})
		}
	}
	serve(100_000, 8) // at which no trial gains
	before := w.Epoch
	serve(3*turnovers*256, 256)
	if w.Epoch == before {
		t.Error("it has tried nothing")
	}
}
