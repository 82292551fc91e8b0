package pool

import "time"

// Period is how long the governor watches one limit before it judges it.
const Period = 30 * time.Millisecond

const (
	// A lower limit stays if it keeps this much of the rate, and a higher one if it gives this much.
	keeps, gains = 0.85, 1.1
	// Below slump times the usual rate, the reads have changed, and the limit is raised at once.
	slump = 0.6
	// A rate that is off by this factor shows other work.
	otherWork = 1.5
	// Reads that take longer than this on average are never limited, or a quick one would queue behind them.
	slowRead = 20 * time.Millisecond

	// A server keeps at least this much work, so that it is not left idle during a turn of the proxy's loop.
	leastWork = time.Millisecond
	// A server that answers sooner than this has no queue worth taking from it.
	shortQueue = 3 * time.Millisecond

	// The rest between two trials. A failed one downward costs its reads time, so those grow rare.
	shortRest, longRest = 8, 128 // periods
)

// governor finds how many reads to have at a server. One that is short of CPU serves as many with a
// few at a time as with a hundred, and more evenly. It tries half or twice its limit now
// and then, and keeps what the rate of reads bears out. The zero value sets no limit.
type governor struct {
	limit int // 0 for none

	usual      float64 // reads a second, before any trial
	trial      int     // +1 or -1 while the limit is on trial
	before     int     // the limit to go back to
	untilUp    int     // periods
	untilDown  int
	failedDown int
}

// observation is one period.
type observation struct {
	rate      float64 // reads a second
	atServer  float64 // on average
	queued    bool    // some have waited for the limit
	roundTrip time.Duration
}

// onWire is how many of the reads at the server are only on their way there or back.
func (o observation) onWire() float64 { return o.rate * o.roundTrip.Seconds() }

func (o observation) slow(reads float64) bool { return reads > o.rate*slowRead.Seconds() }

// step sets the limit for the next period, which is never under least.
func (g *governor) step(o observation, least int) {
	trial := g.trial
	g.trial, g.untilUp, g.untilDown = 0, g.untilUp-1, g.untilDown-1
	switch {
	case trial < 0 && o.rate < keeps*g.usual:
		g.limit, g.untilDown = g.before, min(shortRest<<g.failedDown, longRest)
		g.failedDown = min(g.failedDown+1, 8)
	case g.limit != 0 && (!o.queued || o.slow(o.atServer) || o.rate < slump*slump*g.usual):
		g.limit, g.usual = 0, o.rate
	case trial < 0:
		g.failedDown, g.untilUp = 0, shortRest
		g.tryFewer(o, least)
	case trial > 0 && o.rate < gains*g.usual:
		g.limit, g.untilUp = g.before, shortRest
	case trial > 0, g.limit != 0 && o.rate < slump*g.usual:
		g.usual, g.untilDown = o.rate, max(g.untilDown, 2)
		g.try(+1, 2*g.limit)
	default:
		g.settle(o, least)
	}
}

// settle follows a period that was no trial.
func (g *governor) settle(o observation, least int) {
	if o.rate > otherWork*g.usual || otherWork*o.rate < g.usual { // the failed trials say nothing of it
		g.usual, g.untilDown, g.failedDown = o.rate, 2, 0
	}
	g.usual += (o.rate - g.usual) / 3
	switch {
	case g.limit != 0 && g.untilUp <= 0:
		g.try(+1, 2*g.limit)
	case g.untilDown <= 0 && (g.limit != 0 || o.atServer-o.onWire() > o.rate*shortQueue.Seconds()):
		g.tryFewer(o, least)
	}
}

func (g *governor) tryFewer(o observation, least int) {
	fewer := max(int((o.atServer+o.onWire())/2), int(o.onWire()+o.rate*leastWork.Seconds()), least)
	if float64(fewer) <= 0.75*o.atServer && !o.slow(float64(fewer)) {
		g.try(-1, fewer)
	}
}

func (g *governor) try(direction, limit int) { g.trial, g.before, g.limit = direction, g.limit, limit }
