package pool

import (
	"fmt"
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

// farWorld has each of so many applications make one request on each loop.
func farWorld(t *testing.T, loops, applications int) *world {
	w := newWorld(t, loops, Limits{Max: [lanes]int{Ordinary: 100}, Connecting: 2, MaxGrows: true, ConnectingGrows: true}, 0)
	w.member.ObserveRoundTrip(100*time.Millisecond, w.now)
	for i := range loops * applications {
		b := w.askAs(i%loops, fmt.Sprint(i/loops))
		w.settle()
		b.conn.Release()
	}
	return w
}

func (w *world) askAs(loop int, application string) *borrower {
	b := &borrower{world: w, loop: loop}
	b.conn = w.member.Shard(loop, b.user).Borrow(Claim{App: application, Since: w.now}, &b.waiter, b)
	return b
}

func TestAnApplicationKeepsItsConnectionToAFarServer(t *testing.T) {
	w := farWorld(t, 1, 20)
	for range 80 {
		w.askAs(0, "burst")
	}
	for i := range 20 {
		if w.askAs(0, fmt.Sprint(i)).conn == nil {
			t.Fatalf("application %d waits", i)
		}
	}
}

func TestARequestWaitsForOneNewConnectionAtMost(t *testing.T) {
	for _, loops := range []int{1, 4} {
		w := farWorld(t, loops, 20)
		if len(w.links) > 20*loops {
			t.Errorf("%d loops have %d connections", loops, len(w.links))
		}
		w.sync(1)
		before, b := len(w.links), w.askAs(0, "0")
		if w.settle(); b.conn == nil || len(w.links) != before+1 {
			t.Errorf("%d loops have opened %d for it", loops, len(w.links)-before)
		}
	}
}

func TestAKeptConnectionIsTakenIfNoNewOneOpens(t *testing.T) {
	for loop := range 2 {
		w := farWorld(t, 2, 0)
		first := w.askAs(0, "first")
		w.settle()
		first.conn.Release()
		w.member.dial = func(c *Conn) Link { return &link{conn: c} }
		b := w.askAs(loop, "second")
		if w.settle(); b.conn != nil {
			t.Fatal("it was taken at once")
		}
		w.now += keptPatience
		w.member.Sweep(loop)
		if w.settle(); b.conn == nil {
			t.Errorf("on loop %d it still waits", loop)
		}
	}
}

func TestWhatABurstHasAddedToAFarPoolIsClosed(t *testing.T) {
	w := farWorld(t, 1, 0)
	var all []*borrower
	for range 1000 {
		all = append(all, w.askAs(0, ""))
	}
	w.settle()
	for _, b := range all {
		b.conn.Release()
	}
	for _, c := range []struct {
		after time.Duration
		open  int
	}{{0, 1000}, {30 * time.Second, 1000}, {30 * time.Second, 100}} {
		w.now += c.after
		if w.member.Sweep(0); w.member.Open() != c.open {
			t.Errorf("%d are open, not %d", w.member.Open(), c.open)
		}
	}
}
