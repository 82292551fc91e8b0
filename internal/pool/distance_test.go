package pool

import (
	"testing"
	"time"
)

func TestOnlyLimitsThatNobodyHasChosenGrowWithTheRoundTrip(t *testing.T) {
	for _, c := range []struct {
		roundTrip          time.Duration
		grows              bool
		places, connecting int
	}{
		{200 * time.Microsecond, true, 100, 2},
		{2 * time.Millisecond, true, 140, 6},
		{50 * time.Millisecond, true, 1100, 102},
		{time.Minute, true, 4100, 402},
		{50 * time.Millisecond, false, 100, 2},
	} {
		w := newWorld(t, 1, Limits{Max: [lanes]int{Ordinary: 100}, Connecting: 2, MaxGrows: c.grows, ConnectingGrows: c.grows}, 0)
		w.member.ObserveRoundTrip(c.roundTrip, w.now)
		for range 5000 {
			b := &borrower{world: w}
			w.member.Shard(0, b.user).Borrow(Claim{}, &b.waiter, b)
		}
		connecting := w.member.Counts(0).Connecting
		if w.settle(); connecting != c.connecting || len(w.served) != c.places {
			t.Errorf("%+v: %d were opened at once, and %d were lent", c, connecting, len(w.served))
		}
	}
}

func TestTheRoundTripIsTheShortestOfLate(t *testing.T) {
	var d distance
	for i, c := range []struct{ sample, want time.Duration }{{50, 50}, {1, 1}, {80, 1}, {80, 1}, {80, 80}, {90, 80}} {
		if d.observe(c.sample*time.Millisecond, time.Duration(i)*sampleAge/2); d.roundTrip() != c.want*time.Millisecond {
			t.Errorf("after sample %d: got %v", i, d.roundTrip())
		}
	}
}

func TestTheGovernorTakesNoReadsOffTheWire(t *testing.T) {
	var g governor
	for range 1000 {
		if g.step(observation{rate: 10_000, atServer: 110, roundTrip: 10 * time.Millisecond}, leastReads); g.limit != 0 {
			t.Fatalf("an idle server that is far away has a limit of %d", g.limit)
		}
	}
	g.step(observation{rate: 10_000, atServer: 190, roundTrip: 5 * time.Millisecond}, leastReads)
	if g.limit != 120 {
		t.Errorf("of 190 reads, 50 are on the wire: got a limit of %d", g.limit)
	}
}
