package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file has an instance's side of the steps of a switchover, but for the hand-over.

const (
	// A hold ends by itself this long after the step-down would have.
	leaseMargin = 4 * time.Second
	// lastErrorTime is how long after an old opcode's write its getLastError is expected.
	lastErrorTime = 20 * time.Millisecond
)

// briefWork is the most that requests are held for the work before them, and so the age from which work counts as long.
// Each of a transaction's statements takes a round trip.
func briefWork(v *View) time.Duration {
	const statements, most = 12, 3 * time.Second
	primary, known := v.Description.Primary()
	if !known {
		return time.Second
	}
	return min(time.Second+statements*cmp.Or(primary.MinRTT, primary.RTT), most)
}

// switchoverHold is the state between Hold and Release.
type switchoverHold struct {
	mu    sync.Mutex // held throughout a step, so that a hold outlasts its step-down
	lease *time.Timer
	// looked is the latest Look that no Release has followed, or nil.
	looked atomic.Pointer[look]
}

type look struct {
	at       time.Time
	waitsFor string
}

// lookMemory is longer than any pause between the steps of a switchover, whose leader may give up without a word.
const lookMemory = 5 * time.Second

// describeSwitchover returns nothing unless one is under way.
func (c *Cluster) describeSwitchover() string {
	switch last := c.hold.looked.Load(); {
	case c.View().switching:
		return "holds requests while the primary changes"
	case last == nil || time.Since(last.at) > lookMemory:
		return ""
	case last.waitsFor != "":
		return "waits for " + last.waitsFor
	}
	return "is being prepared"
}

var errSwitching = errors.New("a switchover is under way already")

// Switchover takes one step.
func (c *Cluster) Switchover(ctx context.Context, step string, o switchover.Options) (result switchover.Result, err error) {
	if c.Ctx.Err() != nil {
		return result, ErrStopped
	}
	switch h := &c.hold; step {
	case switchover.Look:
		err = c.awaitSuccessors(ctx, o)
		result.Excluded = c.View().excluded
		if err == nil {
			err = c.List(&status.Filter{MinAge: briefWork(c.View())}, true, &result.Work)
			h.looked.Store(&look{time.Now(), result.Work.Summary()})
		}
	case switchover.Prepare:
		c.greetUnknown(ctx)
		var f field
		f, err = c.arrange(ctx, o, 2*commandTime) // it may need new connections, and no request is held yet
		result.Frozen = f.unwanted
	case switchover.Hold:
		result.Work, err = c.holdHarmed(ctx, o)
	case switchover.HandOver:
		h.mu.Lock()
		defer h.mu.Unlock()
		if h.lease == nil {
			return result, errors.New("the hold has ended before the step-down")
		}
		result, err = c.handOver(ctx, o)
		c.Log.Info("switchover", zap.String("from", result.From), zap.String("to", result.To), zap.Error(err))
	case switchover.Release:
		h.looked.Store(nil)
		c.release(func() bool { return true })
	default:
		err = fmt.Errorf("a switchover has no step %.64q", step)
	}
	return result, err
}

func (c *Cluster) holdHarmed(ctx context.Context, o switchover.Options) (left status.Activity, err error) {
	h := &c.hold
	if c.View().switching { // do not wait for the other's step
		return left, errSwitching
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lease != nil {
		return left, errSwitching
	}
	var lease *time.Timer
	brief := briefWork(c.View())
	lease = time.AfterFunc(brief+catchUpTime(o)+leaseMargin, func() { c.release(func() bool { return h.lease == lease }) })
	h.lease = lease
	c.Timeline.Plan(time.Now())
	c.change(func(v *View) { v.switching = true })

	ctx, cancel := context.WithTimeout(ctx, brief)
	defer cancel()
	var quietSince time.Time
	_ = c.Instance.poll(ctx, func() bool { // at the timeout, left says why
		left = status.Activity{}
		err = c.List(new(status.Filter), true, &left)
		if len(left.Requests)+len(left.Transactions) > 0 {
			quietSince = time.Time{}
		} else if quietSince.IsZero() {
			quietSince = time.Now()
		}
		return err != nil || !quietSince.IsZero() && time.Since(quietSince) >= lastErrorTime
	})
	return left, err
}

func (c *Cluster) release(due func() bool) {
	h := &c.hold
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.lease == nil || !due() {
		return
	}
	h.lease.Stop()
	h.lease = nil
	c.change(func(v *View) { v.switching = false })
	c.Timeline.Plan(time.Time{})
}

// awaitSuccessors gives the monitors a moment. A member that has just restarted may not have been checked since,
// and a primary says that it is none while it tries to step down, also if it then stays.
func (c *Cluster) awaitSuccessors(ctx context.Context, o switchover.Options) (err error) {
	ctx, cancel := context.WithTimeout(ctx, 2*commandTime)
	defer cancel()
	_ = c.Instance.poll(ctx, func() bool { // at the timeout, err says what is missing
		v := c.View()
		unsure := v.Description.Type == sdam.ReplicaSetNoPrimary || v.Description.Type == sdam.ReplicaSetWithPrimary &&
			slices.ContainsFunc(v.Description.Servers, func(s sdam.Server) bool { return s.Type != sdam.RSPrimary && s.Type != sdam.RSSecondary })
		_, _, err = successors(v, o)
		if err == nil || !unsure {
			return true
		}
		v.Deployment.Topology.RequestCheck()
		return false
	})
	return err
}

// greetUnknown connects to the members that were down at their last check, so that discovery has their handshakes.
// One that is back could otherwise win unseen, though it must not.
func (c *Cluster) greetUnknown(ctx context.Context) {
	var asking sync.WaitGroup
	for _, s := range c.View().Description.Servers {
		if !s.Type.Known() {
			asking.Go(func() {
				_ = c.ask(ctx, commandTime, s.Address, command.IsMaster(), func([]byte) error { return nil }) // if it is still down, it cannot win
			})
		}
	}
	asking.Wait()
}
