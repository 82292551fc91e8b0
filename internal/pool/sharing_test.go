package pool

import (
	"fmt"
	"testing"
	"time"
)

// flood asks for n connections on alternating loops.
func (w *world) flood(n int, u user, claim Claim) (all []*borrower) {
	for i := range n {
		all = append(all, w.ask(i, i%len(w.loops), u, claim))
		w.settle()
	}
	return all
}

func (w *world) gets(u user, claim Claim) bool {
	b := w.flood(1, u, claim)[0]
	if b.conn == nil {
		b.waiter.Cancel()
		return false
	}
	w.release(b)
	return true
}

func (w *world) release(b *borrower) {
	c := b.conn
	b.conn = nil
	c.Release()
	w.settle()
}

func (w *world) sweepAfter(pause time.Duration) {
	w.now += pause
	for i := range w.loops {
		w.member.Sweep(i)
	}
	w.settle()
}

func holders(all []*borrower) (held []*borrower) {
	for _, b := range all {
		if b.conn != nil {
			held = append(held, b)
		}
	}
	return held
}

func TestBlockedWritesLeaveReadsAPlaceAtAnyCap(t *testing.T) {
	for _, limits := range []Limits{{Max: [lanes]int{2}}, {Max: [lanes]int{4}}, {Max: [lanes]int{100}}, {Total: 3}, {Total: 50}} {
		w := newWorld(t, 2, limits, 1)
		for u := range user(3) {
			w.flood(120, u, Claim{MayBlock: true})
		}
		if !w.gets(0, Claim{}) || !w.gets(7, Claim{App: "other"}) {
			t.Errorf("%+v: a read waits behind the writes", limits)
		}
	}
}

func TestALoneApplicationsReadsMayFillTheLane(t *testing.T) {
	w := newWorld(t, 2, Limits{Max: [lanes]int{4}}, 1)
	if n := len(holders(w.flood(16, 1, Claim{}))); n != 4 || len(w.links) != 4 {
		t.Errorf("%d are served, on %d connections", n, len(w.links))
	}
}

func TestTheProxysOwnRequestsTakeNoPlaceFromALoneApplicationButGoFirst(t *testing.T) {
	for _, limits := range []Limits{{Max: [lanes]int{20}}, {Total: 24}} {
		alone := len(holders(newWorld(t, 2, limits, 1).flood(50, 1, Claim{App: "lone"})))
		w := newWorld(t, 2, limits, 1)
		w.gets(1, Claim{Housekeeping: true})
		lone := w.flood(50, 1, Claim{App: "lone"})
		if n := len(holders(lone)); n != alone {
			t.Errorf("%+v: it has %d places, and %d without the proxy's request", limits, n, alone)
		}
		own := w.ask(0, 1, 1, Claim{Housekeeping: true})
		if w.release(lone[0]); own.conn == nil {
			t.Fatalf("%+v: the first free connection did not go to the proxy's request", limits)
		}
		w.member.Drop(user(1))
		if w.release(own); w.member.apps != 1 {
			t.Errorf("%+v: %d applications are counted", limits, w.member.apps)
		}
	}
}

func TestAQuietApplicationGoesFirstAndThenKeepsAPlaceForAWhile(t *testing.T) {
	w := newWorld(t, 2, Limits{Max: [lanes]int{4}}, 1)
	noisy := w.flood(16, 1, Claim{App: "noisy"})
	quiet := w.ask(0, 1, 1, Claim{App: "quiet"})
	if w.release(noisy[0]); quiet.conn == nil {
		t.Fatal("the first free connection did not go to the quiet application")
	}
	if w.release(quiet); len(holders(noisy)) != 3 || !w.gets(1, Claim{App: "quiet"}) {
		t.Errorf("the noisy one has %d connections", len(holders(noisy)))
	}
	w.sweepAfter(0)
	if w.sweepAfter(appMemory); len(holders(noisy)) != 4 || len(w.links) != 4 {
		t.Errorf("alone again, it has %d of %d connections", len(holders(noisy)), len(w.links))
	}
}

func TestBusyApplicationsAndUsersShareAFullLaneEvenly(t *testing.T) {
	for _, c := range []struct {
		limits Limits
		second user
	}{{Limits{Max: [lanes]int{20}}, 1}, {Limits{Total: 24}, 2}} {
		w := newWorld(t, 2, c.limits, 1)
		first, second := w.flood(200, 1, Claim{App: "a"}), w.flood(50, c.second, Claim{App: "b"})
		for range 20 {
			w.release(holders(first)[0])
		}
		if a, b := len(holders(first)), len(holders(second)); a < 9 || b < 9 {
			t.Errorf("%+v: they have %d and %d", c.limits, a, b)
		}
	}
}

func TestStalledRequestsLeaveTheirLaneWithinABoundAndTheirConnectionsCloseLater(t *testing.T) {
	w := newWorld(t, 2, Limits{Max: [lanes]int{2}, Stalled: 3}, 1)
	all := w.flood(10, 1, Claim{})
	for range 5 {
		for _, b := range holders(all) {
			b.conn.Stall()
		}
		w.settle()
	}
	if n, stalled := len(holders(all)), w.member.Counts(0).Stalled+w.member.Counts(1).Stalled; n != 5 || stalled != 3 {
		t.Fatalf("%d are served and %d stalled", n, stalled)
	}
	for len(holders(all)) > 0 {
		w.release(holders(all)[0])
	}
	if len(w.served) != 10 || len(w.links) != 5 {
		t.Errorf("%d were served, on %d connections", len(w.served), len(w.links))
	}
	w.sweepAfter(0)
	if w.sweepAfter(surplusIdle); w.open(nil) != 2 {
		t.Errorf("%d connections stay open", w.open(nil))
	}
}

func TestControlHasAPlaceWhenEveryOtherLaneIsFull(t *testing.T) {
	for _, total := range []int{0, 5, 20} {
		w := newWorld(t, 2, Limits{Max: [lanes]int{4, 4, 4, 4}, Total: total}, 1)
		for lane := range Control {
			w.flood(10, 1, Claim{Lane: lane})
			w.flood(10, 2, Claim{Lane: lane})
		}
		if !w.gets(1, Claim{Lane: Control}) || !w.gets(3, Claim{Lane: Control}) {
			t.Errorf("not under a total of %d", total)
		}
	}
}

func TestWhileConnectionsAreOpenedAFloodLetsOthersGoFirst(t *testing.T) {
	w := newWorld(t, 1, Limits{Connecting: 1}, 1)
	for id := range 50 {
		w.ask(id, 0, 1, Claim{MayBlock: true})
	}
	w.ask(99, 0, 1, Claim{})
	if w.settle(); w.served[fewPermits] != 99 {
		t.Errorf("served %v", w.served)
	}
}

func TestApplicationNamesCannotGrowAPool(t *testing.T) {
	w := newWorld(t, 1, Limits{}, 1)
	for i := range 1000 {
		w.gets(1, Claim{App: fmt.Sprint(i)})
	}
	remembered := w.member.apps
	if w.member.Drop(user(1)); remembered > maxRememberedApps || w.member.apps != 0 {
		t.Errorf("%d are remembered, and %d after the user has gone", remembered, w.member.apps)
	}
}

func TestLongWaitsBeyondTheirLimitTakeTurnsAndLeaveBusyCursorsAPlace(t *testing.T) {
	for _, n := range []int{1, 4, 100} {
		w := newWorld(t, 2, Limits{Max: [lanes]int{LongWait: n}}, 1)
		w.gets(1, Claim{App: "other"})
		within := w.flood(n, 1, Claim{Lane: LongWait, MayBlock: true})
		if len(holders(within)) != n || within[n-1].conn.Crowded() {
			t.Fatalf("%d of %d wait for as long as they like", len(holders(within)), n)
		}
		beyond := holders(w.flood(2*n, 1, Claim{Lane: LongWait, MayBlock: true}))
		if len(beyond) == 0 || !beyond[0].conn.Crowded() || !w.gets(1, Claim{Lane: LongWait}) {
			t.Errorf("beyond %d, %d have a turn", n, len(beyond))
		}
	}
}

func TestUnderASmallCapBlockedWritesLeaveAPlaceForAnotherApplicationsWrite(t *testing.T) {
	for size := 3; size <= 25; size++ {
		w := newWorld(t, 1, Limits{Max: [lanes]int{size, 1, 1, 1}}, 1)
		quiet := Claim{App: "quiet", MayBlock: true}
		first := w.ask(0, 0, 1, quiet)
		w.settle()
		first.conn.Release()
		for id := range 30 {
			w.ask(1+id, 0, 1, Claim{App: "blocked", MayBlock: true})
		}
		write, read := w.ask(31, 0, 1, quiet), w.ask(32, 0, 1, Claim{App: "quiet"})
		if w.settle(); write.conn == nil || read.conn == nil {
			t.Errorf("with %d places, these are served: %v", size, w.served)
		}
	}
}
