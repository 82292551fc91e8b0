package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/mongotest"
)

const (
	// workerPause follows each operation, so that the servers keep time for their elections.
	workerPause = 40 * time.Millisecond
	// patience bounds one operation.
	patience = 90 * time.Second
)

// crew is the running workers.
type crew struct {
	workers []*worker
	watcher *watcher
	stopped atomic.Bool
	running sync.WaitGroup
}

// worker does one thing after another through a driver of its own.
type worker struct {
	name      string
	driver    driver
	history   *history
	random    *rand.Rand
	jobs      []job
	made      int // names
	succeeded atomic.Int64
}

func startCrew(ctx context.Context, r *rig, h *history, seed uint64) (*crew, error) {
	if err := populate(ctx, r); err != nil {
		return nil, err
	}
	watcher, err := startWatcher(ctx, r, h)
	if err != nil {
		return nil, err
	}
	c := &crew{watcher: watcher}
	for _, user := range users {
		for _, kind := range []struct {
			name string
			dial func() (driver, error)
			jobs []job
		}{
			{"plain", func() (driver, error) { return dialCurrent(r, user, false) }, commonJobs},
			{"retrying", func() (driver, error) { return dialCurrent(r, user, true) }, commonJobs},
			{"mgo", func() (driver, error) { return dialOld(r, user, false) }, commonJobs},
			{"lasterror", func() (driver, error) { return dialOld(r, user, true) }, commonJobs},
			{"many", func() (driver, error) { return dialCurrent(r, user, false) }, manyJobs},
			{"bank", func() (driver, error) { return dialCurrent(r, user, user == users[0]) }, bankJobs},
		} {
			d, err := kind.dial()
			if err != nil {
				return nil, errors.Join(fmt.Errorf("connecting %s: %w", kind.name, err), c.stop(ctx))
			}
			w := &worker{name: kind.name + "-" + user, driver: d, history: h, jobs: kind.jobs, random: rand.New(rand.NewPCG(uint64(len(c.workers)), seed))}
			c.workers = append(c.workers, w)
			c.running.Go(func() { w.work(ctx, &c.stopped) })
		}
	}
	if err := c.advance(ctx); err != nil {
		return nil, errors.Join(err, c.stop(ctx))
	}
	return c, nil
}

func (w *worker) work(ctx context.Context, stopped *atomic.Bool) {
	defer w.driver.close()
	for !stopped.Load() && ctx.Err() == nil {
		j := w.jobs[w.random.IntN(len(w.jobs))]
		// Cancelling, unlike a deadline, does not change what the driver sends or how it retries.
		bounded, cancel := context.WithCancel(ctx)
		timer := time.AfterFunc(patience, cancel)
		err := j.do(bounded, w)
		timer.Stop()
		cancel()
		if w.history.count(j.name, err); err == nil {
			w.succeeded.Add(1)
		}
		time.Sleep(workerPause)
	}
}

// newName returns a name that nobody has used, and that says whose it is.
func (w *worker) newName() string {
	w.made++
	return fmt.Sprintf("%s-%d", w.name, w.made)
}

// advance waits until every worker has succeeded a few more times.
func (c *crew) advance(ctx context.Context) error {
	const more = 5
	var wanted []int64
	for _, w := range c.workers {
		wanted = append(wanted, w.succeeded.Load()+more)
	}
	return mongotest.Wait(ctx, "every worker to succeed again", func(context.Context) error {
		for i, w := range c.workers {
			if w.succeeded.Load() < wanted[i] {
				return fmt.Errorf("%s is stalled", w.name)
			}
		}
		return nil
	})
}

func (c *crew) stop(ctx context.Context) error {
	c.stopped.Store(true)
	c.running.Wait()
	return c.watcher.finish(ctx)
}
