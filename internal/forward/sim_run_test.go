//go:build !race

// The simulation has one goroutine, so the race detector would only make it slow.

package forward

import (
	"flag"
	"testing"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

var (
	firstSeed = flag.Uint64("sim.seed", 0, "the simulation's first seed")
	seeds     = flag.Uint64("sim.runs", 1000, "how many seeds the simulation runs")
)

var milestones = []milestone{
	denied, turnRefused, spareTurn, fullRate, timeSent, timeKept, ruleChanged, ruleRemoved,
	cancelledWhile("held"), cancelledWhile("queued"), cancelledWhile("sent"), cancelledWhile("streaming"),
	confirmed, unconfirmed, cancelledTransaction, cancelledLeftover, killedByID, killedOnShard, killedStandIn, killedTransaction, electedAfterKill,
	routerDied, routerFroze, routerCursor, routerForgot, shardQuoted, refusalQuoted, ranLate, commitRecovered,
	mergedRead, mergedInsert, repeatedAlone, droppedAsRepeat, blockedInBatch, duplicateInBatch, missInBatch, mergedOnSecondary,
}

func TestASeedDecidesTheWholeRun(t *testing.T) {
	for seed := range uint64(40) {
		first, second := newSimulation(t, seed), newSimulation(t, seed)
		first.run()
		second.run()
		if first.order != second.order || first.random.Uint64() != second.random.Uint64() {
			t.Errorf("seed %d has had %d events, and then %d", seed, first.order, second.order)
		}
	}
}

func TestUnderFaultsEveryRequestEndsOnceAndNoWriteRunsTwice(t *testing.T) {
	var succeeded, failed, panics, cut int
	var events status.Tally
	reached := map[milestone]int{}
	for seed := *firstSeed; seed < *firstSeed+*seeds; seed++ {
		s := newSimulation(t, seed)
		s.run()
		for m, n := range s.reached {
			reached[m] += n
		}
		succeeded, failed, panics = succeeded+s.outcomes[true], failed+s.outcomes[false], panics+s.panics
		cut += s.cut
		for key, n := range s.tally {
			events.Add(key[0], key[1], n)
		}
	}
	t.Logf("%v\n%v", events, reached)
	for _, m := range milestones {
		if *seeds >= 1000 && reached[m] == 0 {
			t.Errorf("no run has had %s", m)
		}
	}
	for _, key := range [][2]string{{"transaction", "replayed"}, {"transaction", "changed"}, {"transaction", "unanswered"}, {"cursor", "replayed"}, {"cursor", "changed"}, {"write", "replayed"},
		{"read", "waited"}, {"read", "fell back"}} {
		if *seeds >= 1000 && events[key] == 0 {
			t.Errorf("no run has had %v", key)
		}
	}
	if t.Logf("%d requests succeeded and %d failed, with %d panics and %d replies cut short", succeeded, failed, panics, cut); *seeds >= 100 && (failed == 0 || cut == 0 || panics == 0 || succeeded < 4*failed) {
		t.Error("the runs no longer mix success with failure")
	}
}
