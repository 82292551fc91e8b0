package awake

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

func TestACountdownLeavesOutTheStepsThatEndLate(t *testing.T) {
	const s = time.Second
	for name, c := range map[string]struct {
		late func(step int) time.Duration
		want time.Duration
	}{
		"on time":                {func(int) time.Duration { return 0 }, 8 * s},
		"a little late":          {func(int) time.Duration { return s }, 8 * s},
		"stopped at the start":   {lateAt(0, 21*s), 30 * s},
		"stopped before the end": {lateAt(7, 21*s), 30 * s},
		"always late":            {func(int) time.Duration { return 3 * s }, 40 * s},
	} {
		countdown, now := NewCountdown(8*s, 0), time.Duration(0)
		for step, wait := 0, countdown.Next(now); wait != 0; step, wait = step+1, countdown.Next(now) {
			now += wait + c.late(step)
		}
		if now != c.want {
			t.Errorf("%s: it ended after %v, want %v", name, now, c.want)
		}
	}
}

func lateAt(at int, by time.Duration) func(int) time.Duration {
	return func(step int) time.Duration {
		if step == at {
			return by
		}
		return 0
	}
}

func TestATimeoutEndsDerivedContextsWithDeadlineExceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		ctx, cancel := WithTimeout(t.Context(), time.Second)
		defer cancel()
		derived, stop := context.WithCancel(ctx)
		defer stop()
		<-derived.Done()
		if !errors.Is(derived.Err(), context.DeadlineExceeded) || time.Since(began) != time.Second {
			t.Errorf("got %v after %v", derived.Err(), time.Since(began))
		}
	})
}

func TestACancelledTimeoutSaysSo(t *testing.T) {
	ctx, cancel := WithTimeout(t.Context(), time.Hour)
	cancel()
	if !errors.Is(ctx.Err(), context.Canceled) {
		t.Errorf("got %v", ctx.Err())
	}
}

func TestADialIsRepeatedOnlyAfterASuspension(t *testing.T) {
	for suspended, want := range map[bool]int{false: 1, true: 2} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := WithTimeout(t.Context(), time.Second)
			defer cancel()
			if suspended {
				ctx.(*timeout).timer.Stop()
			}
			dials := 0
			_, _ = Dial(ctx, func() (int, error) {
				dials++
				time.Sleep(time.Second)
				return 0, context.DeadlineExceeded
			})
			if dials != want {
				t.Errorf("suspended %v: %d dials, want %d", suspended, dials, want)
			}
		})
	}
}
