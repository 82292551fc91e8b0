// Package awake measures a peer's time to answer, leaving out the time for which this process did not run.
// A process that was stopped, or whose machine was, finds every timer due before it has read the answers that came.
package awake

import "time"

// steps is how many times a Countdown looks at the clock, and how many late looks it excuses.
const steps = 8

// Countdown spends a limit in steps, and does not count a step that took more than twice its time.
// It excuses only so many, so that a process that is always late still comes to an end. It has no clock of its own.
type Countdown struct {
	left, step time.Duration
	since      time.Duration // when the present step began
	excused    int
}

// NewCountdown begins at now.
func NewCountdown(limit, now time.Duration) Countdown {
	return Countdown{left: limit, step: max(limit/steps, time.Millisecond), since: now}
}

// Next ends a step and returns the length of the next, or 0 once the limit is spent.
func (c *Countdown) Next(now time.Duration) time.Duration {
	if c.excuses(now) {
		c.excused++
	} else {
		c.left -= now - c.since
	}
	c.since = now
	return max(min(c.left, c.step), 0)
}

// Left returns how much of the limit remains.
func (c Countdown) Left(now time.Duration) time.Duration {
	c.Next(now)
	return c.left
}

func (c *Countdown) excuses(now time.Duration) bool {
	return now-c.since > min(c.left, c.step)+c.step && c.excused < steps
}
