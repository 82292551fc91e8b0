package merge

import (
	"cmp"
	"time"
)

const (
	// A period lasts at least this long, and until each request that is under way has been followed by several more.
	period       = 40 * time.Millisecond
	leastSamples = 64
	turnovers    = 4
	// A trial is kept if it takes a request's time down to this share.
	gain = 0.9
	// narrowest keeps the server at work while the proxy passes the other command's replies on.
	narrowest = 2
	// leastLoad is how many must be under way, on average, for any to be worth holding back.
	leastLoad = 4
	// longestRest is the most periods between two trials.
	longestRest = 128

	firstPause, longestPause = 250 * time.Millisecond, time.Minute
	// forgiveness is how many batches in a row must pay for the next pause to be the first again.
	forgiveness = 64
	// Batches that fail within hiccup of each other count as one, and one alone causes no pause.
	hiccup = 20 * time.Millisecond
)

// Window finds how many commands one group of requests should have at its server. The requests beyond that wait, and go as one.
// A server that is short of CPU serves them sooner so, and one with cores to spare does not. The window therefore tries another
// size now and then, and keeps what the requests' whole time bears out. The zero value sets no limit.
type Window struct {
	limit int // 0 for none
	// Epoch rises with each change. A request that began in an earlier one says nothing of this.
	Epoch uint32

	// The period so far.
	since       time.Duration
	count, load int
	total       time.Duration
	heldBack    bool

	usual, latest float64 // a request's mean time in the last two periods before any trial, whichever was less, and in the last
	usualLoad     int     // in the last period
	settledLoad   int     // under which the trials so far were made
	onTrial       bool
	before        int // the limit to go back to
	rest          int
	failures      int // of trials, in a row

	pausedUntil, pause time.Duration
	failedAt           time.Duration // of the first batch that has not paid since the last that were forgiven, or 0
	paid               int
}

// Admits reports whether one more command may go while so many are at the server.
func (w *Window) Admits(atServer int) bool {
	admits := w.limit == 0 || atServer < w.limit
	w.heldBack = w.heldBack || !admits
	return admits
}

// Sample is a request that has ended.
type Sample struct {
	Epoch      uint32
	Began, Now time.Duration
	Load       int // how many of its group were under way
	RoundTrip  time.Duration
}

// Observe takes each one.
func (w *Window) Observe(s *Sample) {
	if s.Epoch != w.Epoch {
		return
	}
	if w.count == 0 {
		w.since = s.Now
	}
	w.count, w.load, w.total = w.count+1, w.load+s.Load, w.total+s.Now-s.Began
	if w.count < max(leastSamples, turnovers*s.Load) || s.Now-w.since < period {
		return
	}
	mean := float64(w.total) / float64(w.count)
	w.usualLoad = w.load / w.count
	w.step(mean, w.usualLoad, mean < 1.5*float64(s.RoundTrip))
	w.count, w.load, w.total, w.heldBack = 0, 0, 0, false
}

// step ends a period. onWire says that the time is spent on the way, which no merging shortens.
func (w *Window) step(mean float64, load int, onWire bool) {
	switch {
	case w.onTrial && mean < gain*w.usual:
		w.onTrial, w.latest, w.failures, w.rest = false, mean, 0, 2
	case w.onTrial:
		w.failures++
		w.onTrial, w.rest = false, min(2<<min(w.failures, 8), longestRest)
		w.set(w.before)
	case onWire:
		w.set(0)
	default:
		if load > 2*w.settledLoad || 2*load < w.settledLoad { // earlier periods say nothing of this load
			w.latest, w.rest, w.failures, w.settledLoad = 0, 0, 0, load
		}
		w.usual, w.latest, w.rest = min(mean, cmp.Or(w.latest, mean)), mean, w.rest-1
		if next := w.candidate(load); w.rest <= 0 && next != w.limit {
			w.onTrial, w.before = true, w.limit
			w.set(next)
		}
	}
}

// candidate returns the limit to try next, or the present one.
func (w *Window) candidate(load int) int {
	switch {
	case load < leastLoad:
		return w.limit
	case w.limit == 0: // a server with many cores may do best with a wider one
		if wider := narrowest << (2 * (w.failures % 3)); 2*wider <= load {
			return wider
		}
		return narrowest
	case w.limit > narrowest && (w.failures%2 == 0 || !w.heldBack):
		return w.limit / 2
	case !w.heldBack:
		return w.limit
	case 2*w.limit >= load:
		return 0
	}
	return 2 * w.limit
}

func (w *Window) set(limit int) {
	if limit != w.limit {
		w.limit, w.Epoch = limit, w.Epoch+1
	}
}

// Judge takes whether a batch has paid. After two that have not, nothing is merged for a while, and for twice as long each time.
func (w *Window) Judge(paid bool, now time.Duration) {
	switch {
	case paid && w.paid >= forgiveness:
		w.pause, w.failedAt = 0, 0
	case paid:
		w.paid++
	case w.failedAt == 0:
		w.failedAt, w.paid = now, 0
		if w.limit == 0 { // the server may only have too many commands
			w.rest, w.failures = 0, 0
		}
	case !w.Paused(now) && now-w.failedAt >= hiccup:
		w.pause = min(max(2*w.pause, firstPause), longestPause)
		w.pausedUntil, w.paid = now+w.pause, 0
		w.count, w.load, w.total, w.Epoch = 0, 0, 0, w.Epoch+1
	}
}

// Paused reports whether the group's requests go alone for now.
func (w *Window) Paused(now time.Duration) bool { return now < w.pausedUntil }
