package awake

import (
	"context"
	"errors"
	"sync"
	"time"
)

// timeout is a context that a Countdown ends. Any goroutine may use it.
type timeout struct {
	context.Context // the parent. Values come from it, so that derived contexts take their error from Err

	ending context.Context
	end    context.CancelCauseFunc
	began  time.Time

	mu        sync.Mutex
	countdown Countdown
	timer     *time.Timer
}

// WithTimeout is context.WithTimeout, with a deadline that moves when the process is suspended.
func WithTimeout(parent context.Context, limit time.Duration) (context.Context, context.CancelFunc) {
	t := &timeout{Context: parent, began: time.Now(), countdown: NewCountdown(limit, 0)}
	t.ending, t.end = context.WithCancelCause(parent)
	t.step()
	return t, t.cancel
}

func (t *timeout) step() {
	t.mu.Lock()
	defer t.mu.Unlock()
	wait := t.countdown.Next(time.Since(t.began))
	if wait == 0 {
		t.end(context.DeadlineExceeded)
	}
	if t.ending.Err() == nil {
		t.timer = time.AfterFunc(wait, t.step)
	}
}

func (t *timeout) cancel() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.end(nil)
	if t.timer != nil {
		t.timer.Stop()
	}
}

func (t *timeout) Done() <-chan struct{} { return t.ending.Done() }

func (t *timeout) Err() error {
	err := t.ending.Err()
	if err != nil && errors.Is(context.Cause(t.ending), context.DeadlineExceeded) {
		return context.DeadlineExceeded
	}
	return err
}

func (t *timeout) Deadline() (time.Time, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := time.Now()
	own := now.Add(t.countdown.Left(now.Sub(t.began)))
	if parents, ok := t.Context.Deadline(); ok && parents.Before(own) {
		return parents, true
	}
	return own, true
}

// Suspended reports whether a context from WithTimeout has left any time out.
func Suspended(ctx context.Context) bool {
	t, ok := ctx.(*timeout)
	if !ok {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.countdown.excused > 0 || t.countdown.excuses(time.Since(t.began))
}

// Dial calls dial, and once more if that fails across a suspension.
// Package net reads a deadline once, to share the time among a name's addresses.
func Dial[C any](ctx context.Context, dial func() (C, error)) (C, error) {
	conn, err := dial()
	if err != nil && Suspended(ctx) && ctx.Err() == nil {
		return dial()
	}
	return conn, err
}
