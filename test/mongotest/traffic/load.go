// Package traffic is the load generator of the end-to-end tests, chaos, the soak, the
// benchmark and the demo. A Load repeats any jobs; Counters is a ready-made one that
// finds lost and repeated writes.
//
// Each client has a goroutine, which alone runs its jobs. What they record may be read once Stop has returned.
package traffic

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// Job is one operation, or a few that succeed or fail together.
type Job struct {
	Name string
	Do   func(context.Context) error
}

// Client runs its jobs one after another, again and again.
type Client struct {
	Name string
	Jobs []Job
	// Order, if set, returns the indexes of n jobs in the order of the next round.
	Order func(n int) []int
	// Pause follows each job.
	Pause time.Duration
	// Timeout, if set, cancels a job. Unlike a deadline, that does not change what a driver sends or how it retries.
	Timeout time.Duration
	// KeepGoing lets jobs fail. Without it, the first error ends the whole load.
	KeepGoing bool
}

// Load is running clients.
type Load struct {
	ctx     context.Context
	group   *errgroup.Group
	clients []running
	stopped atomic.Bool
	resting atomic.Bool
}

type running struct {
	Client
	succeeded []atomic.Int64 // for each job
}

// Start runs the clients until Stop, the end of ctx, or an error that is not allowed.
func Start(ctx context.Context, clients ...Client) *Load {
	l := &Load{}
	l.group, l.ctx = errgroup.WithContext(ctx)
	for _, client := range clients {
		c := running{client, make([]atomic.Int64, len(client.Jobs))}
		l.clients = append(l.clients, c)
		l.group.Go(func() error { return l.repeat(c) })
	}
	return l
}

// Context ends with the load. If a job ended it, that job's error is the cause.
func (l *Load) Context() context.Context { return l.ctx }

// Advance waits until every client has begun each of its jobs again, and succeeded.
func (l *Load) Advance() error {
	wanted := make([][]int64, len(l.clients))
	for i, c := range l.clients {
		for j := range c.Jobs {
			wanted[i] = append(wanted[i], c.succeeded[j].Load()+2) // the first may have begun already
		}
	}
	err := mongotest.Wait(l.ctx, "every client to succeed again", func(context.Context) error {
		for i, c := range l.clients {
			for j, job := range c.Jobs {
				if c.succeeded[j].Load() < wanted[i][j] {
					return fmt.Errorf("%s has no success at %s", c.Name, job.Name)
				}
			}
		}
		return nil
	})
	if l.ctx.Err() != nil {
		return context.Cause(l.ctx)
	}
	return err
}

// Rest has the clients begin no job until resume is called. It leaves the CPU to a server that boots.
func (l *Load) Rest() (resume func()) {
	l.resting.Store(true)
	return func() { l.resting.Store(false) }
}

// Stop lets each client finish the job that it has begun. It returns the error that ended the load, if one did.
func (l *Load) Stop() error {
	l.stopped.Store(true)
	return l.group.Wait()
}

// repeat allocates nothing for a client without Order and Timeout, since the benchmark's run through it.
func (l *Load) repeat(c running) error {
	order := make([]int, len(c.Jobs))
	for i := range order {
		order[i] = i
	}
	for {
		if c.Order != nil {
			order = c.Order(len(c.Jobs))
		}
		for _, i := range order {
			for l.resting.Load() {
				time.Sleep(pause)
			}
			if l.stopped.Load() || l.ctx.Err() != nil {
				return nil
			}
			if err := c.do(l.ctx, c.Jobs[i]); err == nil {
				c.succeeded[i].Add(1)
			} else if !c.KeepGoing {
				return fmt.Errorf("%s, %s: %w", c.Name, c.Jobs[i].Name, err)
			}
			time.Sleep(c.Pause)
		}
	}
}

func (c *Client) do(ctx context.Context, job Job) error {
	if c.Timeout == 0 {
		return job.Do(ctx)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer time.AfterFunc(c.Timeout, cancel).Stop()
	return job.Do(ctx)
}
