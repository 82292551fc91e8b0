package compare

import (
	"context"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
)

// This file bounds what a comparison asks of the first cluster, and the differences that wait for that.

const (
	// After a look, the first cluster is left alone for restFactor times as long as that took, and at least for leastRest.
	restFactor, leastRest = 4, 100 * time.Millisecond
	maxSuspects           = 64
	maxSuspectsOfShape    = 2
)

// secondLooks lets one run at a time.
type secondLooks struct{ turn chan struct{} }

// take reports whether look has run. Unless patient is set, it does not wait for its turn.
func (l *secondLooks) take(ctx context.Context, patient bool, look func(context.Context)) bool {
	select {
	case l.turn <- struct{}{}:
	default:
		if !patient {
			return false
		}
		select {
		case l.turn <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
	defer func(began time.Time) {
		time.AfterFunc(max(restFactor*time.Since(began), leastRest), func() { <-l.turn })
	}(time.Now())
	ctx, cancel := awake.WithTimeout(ctx, timeLimit+time.Second)
	defer cancel()
	look(ctx)
	return true
}

// suspects are the checks whose results have differed once.
type suspects struct {
	due chan *check // it has room for all

	mu      sync.Mutex
	byShape map[string]int
	count   int
}

func (s *suspects) admit(k *check) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.count == maxSuspects || s.byShape[k.Shape.ID] == maxSuspectsOfShape {
		return false
	}
	if s.byShape == nil {
		s.byShape = map[string]int{}
	}
	s.count++
	s.byShape[k.Shape.ID]++
	return true
}

func (s *suspects) release(k *check) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count--
	s.byShape[k.Shape.ID]--
	if s.byShape[k.Shape.ID] == 0 {
		delete(s.byShape, k.Shape.ID)
	}
}

func (s *suspects) await(k *check, d time.Duration) { time.AfterFunc(d, func() { s.due <- k }) }

func (s *suspects) next(ctx context.Context) *check {
	select {
	case k := <-s.due:
		return k
	case <-ctx.Done():
		return nil
	}
}
