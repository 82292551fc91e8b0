package traffic

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

var errJob = errors.New("the job failed")

func always(err error) func(context.Context) error {
	return func(context.Context) error { return err }
}

func TestTheFirstErrorEndsALoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Start(t.Context(),
			Client{Name: "good", Jobs: []Job{{"read", always(nil)}}, Pause: time.Millisecond},
			Client{Name: "bad", Jobs: []Job{{"write", always(errJob)}}})
		for _, err := range []error{l.Advance(), context.Cause(l.Context()), l.Stop()} {
			if !errors.Is(err, errJob) || !strings.Contains(err.Error(), "bad, write") {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestAdvanceNamesAJobThatOnlyFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Start(t.Context(), Client{Name: "one", Jobs: []Job{{"read", always(nil)}, {"write", always(errJob)}}, Pause: time.Second, KeepGoing: true})
		if err := l.Advance(); err == nil || !strings.Contains(err.Error(), "one has no success at write") {
			t.Errorf("got %v", err)
		}
		if err := l.Stop(); err != nil {
			t.Error(err)
		}
	})
}

func TestATimeoutCancelsAJobAndSetsNoDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Start(t.Context(), Client{Timeout: time.Second, Jobs: []Job{{"wait", func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		}}}})
		synctest.Wait()
		if err := l.Stop(); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
}

func TestARestingLoadBeginsNoJobUntilItIsResumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := Start(t.Context(), Client{Jobs: []Job{{"read", always(nil)}}, Pause: time.Second})
		resume := l.Rest()
		if l.Advance() == nil {
			t.Error("it went on")
		}
		resume()
		if err := errors.Join(l.Advance(), l.Stop()); err != nil {
			t.Error(err)
		}
	})
}
