package activity

import "time"

const (
	// maxRows, at under 4 KB each, bounds a cluster's four tables to 16 MB.
	maxRows = 1000
	// maxExported bounds the series that Prometheus gets for applications, and for users.
	maxExported = 100
	// candidates is how many rows are compared to find one to push out.
	candidates = 8
)

type table struct {
	byKey    map[string]*row
	rows     []*row
	hand     int // where the next search for a quiet row starts
	others   row
	exported int
	arrivals uint64
}

type row struct {
	key, query string
	arrival    uint64 // of two that are as quiet, the older goes, so that a new name has time to prove busy
	buckets    [periods]bucket
	exported   bool  // it has series of its own, and so is not pushed out
	total      total // since it was exported
}

func (t *table) row(key string, period int32, export bool) *row {
	r := t.byKey[key]
	if r == nil {
		r = t.vacate(period)
		if t.byKey == nil {
			t.byKey = map[string]*row{}
		}
		t.arrivals++
		r.key, r.arrival, t.byKey[key] = key, t.arrivals, r
	}
	if export && !r.exported && t.exported < maxExported {
		r.exported = true
		t.exported++
	}
	return r
}

// vacate returns an empty row. In a full table, that is the quietest of a few, whose counts go to the others.
func (t *table) vacate(period int32) *row {
	if len(t.rows) < maxRows {
		t.rows = append(t.rows, new(row))
		return t.rows[len(t.rows)-1]
	}
	var quietest *row
	var least time.Duration
	for seen := 0; seen < candidates; t.hand = (t.hand + 1) % maxRows {
		r := t.rows[t.hand]
		if r.exported {
			continue
		}
		if weight := r.weight(period); quietest == nil || weight < least || weight == least && r.arrival < quietest.arrival {
			quietest, least = r, weight
		}
		seen++
	}
	for i := range quietest.buckets {
		if b := &quietest.buckets[i]; b.within(period) {
			t.others.bucket(b.period).add(b)
			b.period = 0
		}
	}
	delete(t.byKey, quietest.key)
	return quietest
}

// weight says how busy a row is. A request counts as a millisecond more than it took.
func (r *row) weight(period int32) (weight time.Duration) {
	for i := range r.buckets {
		if b := &r.buckets[i]; b.within(period) {
			weight += b.time + time.Duration(b.requests)*time.Millisecond
		}
	}
	return weight
}

func (r *row) bucket(period int32) *bucket {
	b := &r.buckets[period%periods]
	if b.period != period {
		*b = bucket{period: period}
	}
	return b
}

func (r *row) window(period int32) (sum bucket) {
	for i := range r.buckets {
		if b := &r.buckets[i]; b.within(period) {
			sum.add(b)
		}
	}
	return sum
}
