package transport

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
)

// patience is a Timer that runs in steps.
type patience struct {
	Timer     // of the present step
	loop      Loop
	countdown awake.Countdown
	task      func()
}

// AfterAwake is loop.After for a timer that judges a peer. It leaves out the time for which the loop did not run.
func AfterAwake(loop Loop, limit time.Duration, task func()) Timer {
	now := loop.Now()
	p := &patience{loop: loop, countdown: awake.NewCountdown(limit, now), task: task}
	p.Timer = loop.After(p.countdown.Next(now), p.step)
	return p
}

func (p *patience) step() {
	if wait := p.countdown.Next(p.loop.Now()); wait != 0 {
		p.Timer = p.loop.After(wait, p.step)
		return
	}
	p.task()
}
