package forward

import "time"

// This file gives requests back the time for which their loop did not run, as when the process was stopped.
// A client's own maxTimeMS is not extended.

// suspendedAfter is the gap between two turns that shows a suspension. A sweep takes a turn in half of it.
const suspendedAfter = 2 * sweepInterval

// discountSuspension returns the time. Whatever judges a request's wait calls it first, since any timer may be the first after a suspension.
func (rt *Router) discountSuspension() (now time.Duration) {
	now, last := rt.loop.Now(), rt.lastTurn
	rt.lastTurn = now
	if now-last < suspendedAfter {
		return now
	}
	for r := range rt.sent.All() {
		r.excuse(last, now)
	}
	for r := range rt.held.All() {
		r.excuse(last, now)
	}
	return now
}

// excuse takes a suspension out of the waits that had begun before it ended.
func (r *request) excuse(from, to time.Duration) {
	if r.askedAt != 0 {
		r.askedAt = min(r.askedAt+to-from, to)
	}
	if r.pieces != nil && r.pieces.behindSince != 0 {
		r.pieces.behindSince = min(r.pieces.behindSince+to-from, to)
	}
	if w := &r.wait; w.searchUntil > from {
		w.searchUntil += to - from
	}
}
