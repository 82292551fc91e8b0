package pool

import "time"

// This file applies the governor's limit to the reads of all users. Writes are never held to it: they
// wait for a disk, a lock or a majority, and a server does more of them the more it has.

// leastReads is the lowest limit, for each two loops.
const leastReads = 8

// readCounts are guarded by Member.mu.
type readCounts struct {
	governor
	atServer int // without the stalled

	// Since the period began.
	since        time.Duration
	began, ended int
	seen         int // the sum of atServer, as each one ended
	queued       bool
}

func (q *queue) isForReads() bool { return q.lane == Ordinary && !q.mayBlock }

func (c *readCounts) count(n int) {
	if n > 0 {
		c.began++
	} else {
		c.ended, c.seen = c.ended+1, c.seen+c.atServer
	}
	c.atServer += n
}

// holdsBack reports whether the limit keeps the flow's next request waiting.
func (c *readCounts) holdsBack(f *flow) bool {
	full := c.limit != 0 && c.atServer >= c.limit && f.queue.isForReads()
	c.queued = c.queued || full
	return full
}

// Adapt ends a period, if one is over. It reports whether the next call is due within Period. Any loop may call it.
func (m *Member) Adapt(now time.Duration) (soon bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c, least := &m.reads, max(leastReads, leastReads*len(m.loops)/2)
	if elapsed := now - c.since; elapsed >= Period {
		// Whichever is less has none of the reads that a change of the limit has let in or out.
		o := observation{float64(min(c.began, c.ended)) / elapsed.Seconds(), float64(c.seen) / float64(max(c.ended, 1)), c.queued, m.RoundTrip()}
		c.step(o, least)
		if !m.limits.Load().Adaptive {
			c.governor = governor{}
		}
		*c = readCounts{governor: c.governor, atServer: c.atServer, since: now}
		m.admitWaiters(nil, false)
	}
	return c.limit != 0
}

// ReadLimit returns how many reads may be at the server now, or 0 if only the fixed limits apply.
func (m *Member) ReadLimit() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.reads.limit
}
