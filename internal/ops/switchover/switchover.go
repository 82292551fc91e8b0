// Package switchover leads one or more instances of the proxy through a planned change of primary.
// It runs in a proxy, for itself, or in the subcommand, for several. It keeps no state.
package switchover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// Options say how to switch over.
type Options struct {
	// To is the member that is to be the primary. If it is empty, the set chooses.
	To string
	// Force goes ahead although work is running that the step-down will fail.
	Force bool
	// Freeze is how long the old primary may not stand for election. It is at least 10 s.
	Freeze time.Duration
	// Avoid are members that must not take over, beside those that the instance itself has excluded.
	Avoid []string
}

// The steps, which each instance takes when it is asked.
const (
	// Look checks the options, and lists the excluded members and the long work that a step-down would harm.
	Look = "look"
	// Prepare checks that a member can take over, and freezes the others for some seconds. Only one instance is asked.
	Prepare = "prepare"
	// Hold holds new work of that kind, waits a moment for what is running, and lists what is left.
	// It ends by itself after some seconds, in case the caller has gone.
	Hold = "hold"
	// HandOver changes the primary. Only one instance is asked.
	HandOver = "handover"
	// Release undoes Hold.
	Release = "release"
)

// Result is what a step has found or done.
type Result struct {
	Work status.Activity `json:"work"`
	// Excluded are the members that Look has found excluded.
	Excluded []string `json:"excluded,omitempty"`
	// Frozen are the members that Prepare has frozen.
	Frozen []string `json:"frozen,omitempty"`
	From   string   `json:"from,omitempty"`
	// To is empty if the primary stays, because no secondary has caught up in time.
	To string `json:"to,omitempty"`
}

// Instance takes one step.
type Instance func(ctx context.Context, step string, o Options) (Result, error)

const (
	lookInterval = 100 * time.Millisecond
	// heartbeatTime is how long a primary takes to hear of a freeze: it asks each member every 2 s.
	heartbeatTime = 2500 * time.Millisecond
	// retryPause lets traffic flow between two tries.
	retryPause = 2 * time.Second
	// maxLagging bounds the tries at a step-down, each of which keeps writes waiting.
	maxLagging     = 3
	releaseTimeout = 5 * time.Second
)

// Together returns several instances as one. The first takes the steps that only one is asked for.
func Together(instances ...Instance) Instance {
	return func(ctx context.Context, step string, o Options) (Result, error) {
		if step != Look && step != Hold && step != Release {
			return instances[0](ctx, step, o)
		}
		all, done, err := askAll(ctx, instances, step, o)
		if step == Hold && err != nil { // one that refuses may be holding for another operator
			release(ctx, Together(done...), o)
		}
		return all, err
	}
}

// release does not mind a failure, since a hold that it does not reach ends by itself.
func release(ctx context.Context, instance Instance, o Options) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), releaseTimeout)
	defer cancel()
	_, _ = instance(ctx, Release, o)
}

// Run waits, with traffic flowing, until no instance has long work, and then switches over.
// It tells waiting what it waits for. Whatever fails, no instance goes on holding.
func Run(ctx context.Context, instance Instance, o Options, waiting func(cause string)) (status.Switchover, error) {
	var cause string
	for lagging := 0; ; {
		found, err := instance(ctx, Look, o)
		work, o := found.Work.Summary(), o
		o.Avoid = slices.Concat(o.Avoid, found.Excluded) // one that has restarted has forgotten its own
		if err == nil && (work == "" || o.Force) {
			err = prepare(ctx, instance, o)
		}
		pause := lookInterval
		if err == nil && (work == "" || o.Force) {
			var result status.Switchover
			result, work, err = try(ctx, instance, o)
			if err != nil || result.To != "" {
				return result, err
			}
			pause = retryPause
			if work == "" {
				lagging++
			}
		}
		switch {
		case err != nil && (ctx.Err() == nil || cause == ""):
			return status.Switchover{}, err
		case lagging == maxLagging:
			return status.Switchover{}, errors.New("the primary was not stepped down: " + noSuccessor)
		case work != "":
			cause = "a step-down would fail " + work + "; cancel that, give a longer --timeout, or use --force"
		case err == nil:
			cause = noSuccessor
		}
		waiting(cause)
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return status.Switchover{}, fmt.Errorf("the primary was not stepped down: %s: %w", cause, ctx.Err())
		}
	}
}

const noSuccessor = "no secondary that could be elected has caught up with it; each is behind or frozen"

// prepare returns once the primary knows which members are frozen. Until then it would step down in favour of one of those.
func prepare(ctx context.Context, instance Instance, o Options) error {
	result, err := instance(ctx, Prepare, o)
	if err != nil || len(result.Frozen) == 0 {
		return err
	}
	select {
	case <-time.After(heartbeatTime):
		return nil
	case <-ctx.Done():
		return fmt.Errorf("the primary was not stepped down: it had yet to hear which members are frozen: %w", ctx.Err())
	}
}

// try returns the work that stood in the way, if any did.
func try(ctx context.Context, instance Instance, o Options) (done status.Switchover, work string, err error) {
	began := time.Now()
	left, err := instance(context.WithoutCancel(ctx), Hold, o) // a hold is brief, and one that was cut off could not be released
	if err != nil {
		return done, "", err
	}
	defer func() {
		release(ctx, instance, o)
		done.PausedSeconds = time.Since(began).Seconds()
	}()
	work = left.Work.Summary()
	if work != "" && !o.Force {
		return done, work, nil
	}
	result, err := instance(ctx, HandOver, o)
	return status.Switchover{From: result.From, To: result.To}, "", err
}

// askAll has the instances take a step side by side. It joins the work and the exclusions that they list, and says which have succeeded.
func askAll(ctx context.Context, instances []Instance, step string, o Options) (all Result, done []Instance, _ error) {
	results, errs := make([]Result, len(instances)), make([]error, len(instances))
	var asking sync.WaitGroup
	for i, instance := range instances {
		asking.Go(func() { results[i], errs[i] = instance(ctx, step, o) })
	}
	asking.Wait()
	for i, r := range results {
		all.Work.Add(r.Work)
		all.Excluded = append(all.Excluded, r.Excluded...)
		if errs[i] == nil {
			done = append(done, instances[i])
		}
	}
	return all, done, errors.Join(errs...)
}
