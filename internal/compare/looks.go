package compare

import (
	"context"
	"sync"
	"time"
)

// This file bounds what a comparison asks of the first cluster, and the differences that wait for that.

const (
	// After a look, the first cluster is left alone for restFactor times as long as that took, and at least for leastRest.
	restFactor, leastRest = 4, 100 * time.Millisecond
	maxSuspects           = 64
	maxSuspectsOfShape    = 2
)

// places is a semaphore.
type places chan struct{}

// take reports whether it has got one. Unless patient is set, it does not wait.
func (p places) take(ctx context.Context, patient bool) bool {
	select {
	case p <- struct{}{}:
		return true
	default:
		if !patient {
			return false
		}
	}
	select {
	case p <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// secondLooks lets one run at a time.
type secondLooks struct{ turn places }

// take reports whether look has run.
func (l *secondLooks) take(ctx context.Context, patient bool, look func()) bool {
	if !l.turn.take(ctx, patient) {
		return false
	}
	defer func(began time.Time) {
		time.AfterFunc(max(restFactor*time.Since(began), leastRest), func() { <-l.turn })
	}(time.Now())
	look()
	return true
}

// suspects are the checks whose results have differed once.
type suspects struct {
	room places
	due  chan *check // it has room for all

	mu      sync.Mutex
	byShape map[string]int
}

// admit has a rare sample wait for room, since there may be no other of its kind.
func (s *suspects) admit(ctx context.Context, k *check) bool {
	admitted := (s.count(k, 1) <= maxSuspectsOfShape || k.Rare) && s.room.take(ctx, k.Rare)
	if !admitted {
		s.count(k, -1)
	}
	return admitted
}

func (s *suspects) release(k *check) {
	s.count(k, -1)
	<-s.room
}

// count changes the number of those with k's shape, and returns it.
func (s *suspects) count(k *check, by int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	n := s.byShape[k.Shape.ID] + by
	s.byShape[k.Shape.ID] = n
	if n == 0 {
		delete(s.byShape, k.Shape.ID)
	}
	return n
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
