// Command chaos puts a real replica set and two instances of the proxy through a seeded schedule
// of faults while drivers work through it, and then checks their replies
// against what the database holds.
//
// The main goroutine owns the servers and the schedule. Each worker has a
// goroutine, and writes to the history, which is read once all have stopped.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

type settings struct {
	seed   uint64
	faults int
	only   string
	plant  string
	replay bool
	delay  time.Duration
}

func main() {
	var s settings
	flag.Uint64Var(&s.seed, "seed", rand.Uint64N(1e9), "decides the faults, their order and the members that they hit")
	flag.IntVar(&s.faults, "faults", 200, "how many faults to cause")
	flag.StringVar(&s.only, "only", "", "cause only these `kinds`, with commas between them: "+strings.Join(faultNames(allFaults), ", "))
	flag.BoolVar(&s.replay, "replay", true, "turn replay on, and add the work and the faults that try it")
	flag.DurationVar(&s.delay, "delay", 2*time.Millisecond, "the round trip between the proxy and the members; 0 adds none")
	flag.StringVar(&s.plant, "plant", "", "test the checks: run a proxy that is built with this `fault`, and fail unless they notice: "+plantNames())
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	err := run(ctx, s, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "chaos: seed %d: %v\n", s.seed, err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s settings, out io.Writer) (err error) {
	if p, known := plants[s.plant]; known {
		s.only, s.faults = p.faults, min(s.faults, 3)
	} else if s.plant != "" {
		return fmt.Errorf("there is no plant %q; there are %s", s.plant, plantNames())
	}
	if s.delay < 0 {
		return errors.New("-delay must not be below zero")
	}
	schedule, err := newSchedule(s)
	if err != nil {
		return err
	}
	fmt.Fprintf(out, "seed %d: starting a replica set with logins and TLS, %v from the proxy\n", s.seed, s.delay)
	r, err := startRig(ctx, s)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.close(err != nil)) }()
	h := newHistory()
	workers, err := startWorkload(ctx, r, h, s.seed)
	if err != nil {
		return err
	}
	err = runSchedule(ctx, r, workers.load, h, schedule, out)
	if err = errors.Join(err, workers.stop(ctx)); err != nil {
		return err
	}
	state, err := readState(ctx, r)
	if err != nil {
		return err
	}
	violations := check(h, state)
	h.summarise(out)
	fmt.Fprintf(out, "at least %d reads and %d inserts were merged\n", r.mergedReads, r.mergedInserts)
	return verdict(violations, s, out)
}

// runSchedule causes each fault, and waits for every worker to succeed again at each
// of its jobs. A job that only failed would leave its check nothing to judge.
func runSchedule(ctx context.Context, r *rig, load *traffic.Load, h *history, schedule []step, out io.Writer) error {
	for i, step := range schedule {
		began := time.Now()
		h.beginFault(step.name)
		err := step.cause(ctx, &faultEnv{r, step.random, load, h})
		if err == nil {
			err = errors.Join(r.set.WaitHealthy(ctx), r.awaitPeers(ctx), load.Advance(), r.countMerged(ctx))
		}
		if err != nil {
			return fmt.Errorf("fault %d, %s: %w", i+1, step.name, err)
		}
		fmt.Fprintf(out, "%4d %-14s %5.1f s\n", i+1, step.name, time.Since(began).Seconds())
	}
	return nil
}

func verdict(violations []violation, s settings, out io.Writer) error {
	const shown = 20
	caught := 0
	for i, v := range violations {
		if i < shown {
			fmt.Fprintf(out, "%s: %s\n", v.kind, v.detail)
		}
		if v.kind == plants[s.plant].shows {
			caught++
		}
	}
	switch {
	case s.plant != "" && caught == 0:
		return fmt.Errorf("the checks missed the planted %s", s.plant)
	case s.plant != "":
		fmt.Fprintf(out, "the checks caught the planted %s %d times\n", s.plant, caught)
	case len(violations) > 0:
		return fmt.Errorf("%d violations", len(violations))
	default:
		fmt.Fprintf(out, "%d faults: nothing was lost, repeated, stale or delivered to the wrong client\n", s.faults)
	}
	return nil
}
