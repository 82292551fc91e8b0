package pool

import (
	"math/rand/v2"
	"testing"
	"time"
)

// model is a server that runs so many reads at once, each in the same time, for clients that never pause.
type model struct {
	cores, clients float64
	takes          time.Duration
}

// run returns the part of the model's best rate that it has served, and the reads at it on average. Each period's rate is off by up to a fifth.
func (m model) run(g *governor, d time.Duration, random *rand.Rand) (served, atServer float64) {
	periods := float64(d / Period)
	for range int(periods) {
		n := m.clients
		if g.limit != 0 {
			n = min(n, float64(g.limit))
		}
		served, atServer = served+min(n, m.cores)/min(m.clients, m.cores), atServer+n
		g.step(observation{min(n, m.cores) / m.takes.Seconds() * (0.8 + 0.4*random.Float64()), n, n < m.clients, 0}, leastReads)
	}
	return served / periods, atServer / periods
}

func TestTheGovernorFollowsEachChangeOfWorkWithinASecond(t *testing.T) {
	works := map[string]struct {
		model
		most float64 // reads at the server
	}{
		"short of CPU":       {model{2, 100, 200 * time.Microsecond}, 25},
		"with many cores":    {model{32, 400, 500 * time.Microsecond}, 130},
		"waiting for a disk": {model{1000, 100, 5 * time.Millisecond}, 100},
		"slow, short of CPU": {model{2, 100, 100 * time.Millisecond}, 100},
		"with a few clients": {model{2, 4, 200 * time.Microsecond}, 4},
	}
	const seeds = 100
	for before, first := range works {
		for after, second := range works {
			var served, atServer float64
			for seed := range uint64(seeds) {
				g, random := new(governor), rand.New(rand.NewPCG(seed, 0))
				first.run(g, 5*time.Second, random)
				second.run(g, time.Second, random)
				s, n := second.run(g, time.Second, random)
				served, atServer = served+s/seeds, atServer+n/seeds
			}
			if served < 0.9 || atServer > second.most+0.01 {
				t.Errorf("%s, and then %s: %.2f of the best rate, with %.0f reads at the server", before, after, served, atServer)
			}
		}
	}
}

func TestTheGovernorLetsGoOfReadsThatBlockOrAreSlow(t *testing.T) {
	for name, o := range map[string]observation{"none ends": {0, 0, true, 0}, "slow": {300, 8, true, 0}, "none waits": {10_000, 5, false, 0}} {
		g := governor{limit: leastReads, usual: 10_000, untilUp: shortRest}
		if g.step(o, leastReads); g.limit != 0 {
			t.Errorf("%s: the limit is %d", name, g.limit)
		}
	}
}

func TestOnlyPlainReadsWaitForTheLimitAndOnlyWhileReadsEnd(t *testing.T) {
	limits := Limits{Adaptive: true, Max: [lanes]int{100, 1, 1, 1}}
	w := newWorld(t, 2, limits, 1)
	w.member.reads.governor = governor{limit: leastReads, usual: 10_000}
	for id := range 20 {
		w.borrow(id, id%2, user(1+id%3), Ordinary)
	}
	write := w.ask(20, 0, 1, Claim{MayBlock: true})
	statements := []*borrower{w.borrow(21, 0, 1, Reserve), w.borrow(22, 0, 1, Reserve)}
	if len(w.served) != leastReads+3 || write.conn == nil || statements[0].conn == nil || statements[1].conn == nil {
		t.Fatalf("served %v", w.served)
	}
	w.member.Adapt(w.now + Period)
	if w.settle(); len(w.served) != 23 || w.member.ReadLimit() != 0 {
		t.Errorf("with every read blocked, the limit is %d, and these are served: %v", w.member.ReadLimit(), w.served)
	}
}
