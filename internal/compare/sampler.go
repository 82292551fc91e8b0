package compare

import (
	"math/rand/v2"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

const (
	// The first few requests of a shape in each period are rare, and are all taken.
	rareCount, rarePeriod = 5, 10 * time.Minute
	// shapePace is the least time between two further samples of one shape, so that the busiest leaves room for the others.
	shapePace  = 20 * time.Millisecond
	maxTracked = 4096
)

// Sampler chooses the requests to compare. The zero value is ready.
type Sampler struct {
	of     *Comparison
	since  time.Duration
	shapes map[string]*sampled
}

type sampled struct {
	count int
	next  time.Duration
}

// Covers reports whether a request is of a kind that is compared.
func Covers(r *command.Request) bool {
	if string(r.DB) == "admin" {
		return false
	}
	switch r.Info.Name {
	case "find", "aggregate", "count", "distinct":
		return r.Kind == command.Read && !r.Tailable && !r.AboutMember() && r.OnOwnCollection()
	case "update", "delete", "findAndModify":
		return r.OnOwnCollection()
	}
	return false
}

// Takes reports whether a request of this shape is compared. share is that of those which are not rare.
func (s *Sampler) Takes(c *Comparison, shape string, share float64, now time.Duration) (takes, rare bool) {
	if s.of != c || now-s.since >= rarePeriod || len(s.shapes) >= maxTracked {
		*s = Sampler{c, now, map[string]*sampled{}}
	}
	seen := s.shapes[shape]
	if seen == nil {
		seen = new(sampled)
		s.shapes[shape] = seen
	}
	if seen.count < rareCount {
		seen.count++
		return true, true
	}
	if now < seen.next || rand.Float64() >= share {
		return false, false
	}
	seen.next = now + shapePace
	return true, false
}
