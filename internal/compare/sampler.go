package compare

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

const (
	// The first few requests of a shape in each period are rare, and are all taken.
	rareCount, rarePeriod = 5, 10 * time.Minute
	// So is the first with each of a few combinations of types, since versions differ on null where they agree on a number.
	maxVariants = 16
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
	count    int
	variants []uint64
	next     time.Duration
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
func (s *Sampler) Takes(c *Comparison, r *command.Request, shape string, share float64, now time.Duration) (takes, rare bool) {
	if s.of != c || now-s.since >= rarePeriod || len(s.shapes) >= maxTracked {
		*s = Sampler{c, now, map[string]*sampled{}}
	}
	seen := s.shapes[shape]
	if seen == nil {
		seen = new(sampled)
		s.shapes[shape] = seen
	}
	if variant := variantOf(r); len(seen.variants) < maxVariants && !slices.Contains(seen.variants, variant) {
		seen.variants = append(seen.variants, variant)
		rare = true
	}
	if rare || seen.count < rareCount {
		seen.count++
		return true, true
	}
	if now < seen.next || rand.Float64() >= share {
		return false, false
	}
	seen.next = now + shapePace
	return true, false
}

// variantOf returns a digest of the types in a request's filter or pipeline. Of a batch, only the first write is compared.
func variantOf(r *command.Request) uint64 {
	for sequence := range r.Sequences() {
		for statement := range sequence.Documents.All() {
			return typesIn(bsonwalk.Lookup(statement, "q"), 0)
		}
	}
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		switch string(w.Key) {
		case "filter", "query", "pipeline":
			return typesIn(w.Value, 0)
		case "updates", "deletes":
			return typesIn(bsonwalk.Lookup(bsonwalk.Lookup(w.Array(), "0").Document(), "q"), 0)
		}
	}
	return 0
}

// typesIn ignores the order and the number of the plain values in an array.
func typesIn(v bsonwalk.Value, depth int) uint64 {
	const maxDepth, prime = 16, 1099511628211
	isArray := v.Array() != nil
	if !isArray && v.Document() == nil || depth == maxDepth {
		return 1 << (v.Type % 64)
	}
	var digest, plain uint64
	for w := bsonwalk.Fields(v.Data); w.Next(); {
		if isArray && w.Document() == nil {
			plain |= 1 << (w.Type % 64)
		} else {
			digest = (digest ^ typesIn(w.Value, depth+1)) * prime
		}
	}
	return (digest+uint64(v.Type))*prime ^ plain
}
