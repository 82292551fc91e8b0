package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

const (
	// workerPause follows each operation, so that the servers keep time for their elections.
	workerPause = 40 * time.Millisecond
	// jobTimeout bounds one operation.
	jobTimeout = 90 * time.Second
)

// workload is the running workers, and the change stream that follows their writes.
type workload struct {
	load    *traffic.Load
	workers []*worker
	watcher *watcher
}

// worker does one thing after another through a driver of its own.
type worker struct {
	name, user string
	driver     driver
	history    *history
	random     *rand.Rand
	made       int    // names
	tally      *tally // of the counters that it is at
	stream     *mongo.ChangeStream
}

type kind struct {
	name string
	dial func(r *rig, user string) (driver, error)
	jobs []job
}

func dialPlain(r *rig, user string) (driver, error) { return dialCurrent(r, user, false) }
func dialMgo(r *rig, user string) (driver, error)   { return dialOld(r, user, false) }

func (r *rig) kinds() []kind {
	if r.replay {
		return slices.Concat(kinds, replayKinds)
	}
	return kinds
}

// kinds are the workers that each user has.
var kinds = []kind{
	{"plain", dialPlain, commonJobs},
	{"retrying", func(r *rig, user string) (driver, error) { return dialCurrent(r, user, true) }, commonJobs},
	{"mgo", dialMgo, commonJobs},
	{"lasterror", func(r *rig, user string) (driver, error) { return dialOld(r, user, true) }, commonJobs},
	{"many", dialPlain, manyJobs},
	{"bank", func(r *rig, user string) (driver, error) { return dialCurrent(r, user, user == users[0]) }, bankJobs},
	{"beacon", dialPlain, []job{{"beacon", raiseBeacon}}},
	{"reader", func(r *rig, user string) (driver, error) { return dialAt(r, r.readFront.Address, user, false) }, []job{{"fresh read", readBeacon}}},
	{"crowd", dialPlain, []job{{"inserts and finds at once", insertAndFindAtOnce}}},
	{"locker", dialPlain, []job{{"locked transfer", transferUnderLock}}},
	{"racer", dialPlain, []job{{"batches by _id", raceByID}, {"batches by filter", raceByFilter}}},
	{"local", dialPlain, []job{{"cursor to a tail", scanLocalTail}}},
	{"majority", dialPlain, []job{{"cursor to a tail", scanMajorityTail}}},
}

func workerName(kind, user string) string { return kind + "-" + user }

func workerNames(kind string) (names []string) {
	for _, user := range users {
		names = append(names, workerName(kind, user))
	}
	return names
}

func startWorkload(ctx context.Context, r *rig, h *history, seed uint64) (*workload, error) {
	if err := populate(ctx, r); err != nil {
		return nil, err
	}
	watcher, err := startWatcher(ctx, r, h)
	if err != nil {
		return nil, err
	}
	all := &workload{watcher: watcher}
	var clients []traffic.Client
	for _, user := range users {
		for _, kind := range r.kinds() {
			d, err := kind.dial(r, user)
			if err != nil {
				return nil, errors.Join(fmt.Errorf("connecting %s: %w", kind.name, err), all.close(ctx))
			}
			w := &worker{name: workerName(kind.name, user), user: user, driver: d, history: h, random: rand.New(rand.NewPCG(uint64(len(clients)), seed))}
			all.workers, clients = append(all.workers, w), append(clients, w.client(kind.jobs))
		}
	}
	all.load = traffic.Start(ctx, clients...)
	if err := all.load.Advance(); err != nil {
		return nil, errors.Join(err, all.stop(ctx))
	}
	return all, nil
}

func (w *worker) client(jobs []job) traffic.Client {
	c := traffic.Client{Name: w.name, Order: w.random.Perm, Pause: workerPause, Timeout: jobTimeout, KeepGoing: true}
	for _, j := range jobs {
		c.Jobs = append(c.Jobs, traffic.Job{Name: j.name, Do: func(ctx context.Context) error {
			err := j.do(ctx, w)
			w.history.count(j.name, err)
			return err
		}})
	}
	return c
}

// newName returns an unused name that says whose it is.
func (w *worker) newName() string {
	w.made++
	return fmt.Sprintf("%s-%d", w.name, w.made)
}

func (all *workload) stop(ctx context.Context) error {
	return errors.Join(all.load.Stop(), all.close(ctx))
}

func (all *workload) close(ctx context.Context) error {
	for _, w := range all.workers {
		w.driver.close()
	}
	return all.watcher.finish(ctx)
}
