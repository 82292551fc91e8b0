// Package activity keeps the last five minutes of a cluster's requests by application, user,
// namespace and shape, and its latest slow requests. Clients choose those names, so each table
// has a fixed size, and a new name takes the place of a quiet one. The package has no I/O and no
// clock. Any goroutine may use a Recorder, whose lock is held for one row, or one Buffer, at a time.
package activity

import (
	"cmp"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// Dimension is what requests are grouped by.
type Dimension uint8

// The dimensions.
const (
	ByApp Dimension = iota
	ByUser
	ByNamespace
	ByShape
	dimensions
)

// ParseDimension reads a dimension's name.
func ParseDimension(name string) (Dimension, error) {
	switch strings.ToLower(name) {
	case "appname", "app", "application":
		return ByApp, nil
	case "user":
		return ByUser, nil
	case "namespace":
		return ByNamespace, nil
	case "shape":
		return ByShape, nil
	}
	return 0, errors.New("by must be appName, user, namespace or shape")
}

// Sample is a request that has ended.
type Sample struct {
	Keys              [dimensions]string
	Query             string // the shape's text
	Failed, Merged    bool
	Ended             time.Duration
	Latency           time.Duration // negative if the request waits by design
	Queued            time.Duration
	BytesIn, BytesOut int
}

// keptSlow is how many slow requests are remembered.
const keptSlow = 100

// Recorder is one cluster's. The zero value is ready.
type Recorder struct {
	mu     sync.Mutex
	tables [dimensions]table
	slow   []status.Request // oldest first
}

// Buffer keeps one loop's samples, so that the Recorder's lock is taken once for many. The zero value is ready.
type Buffer struct {
	samples [64]Sample
	n       int
}

// Add takes one, and flushes the buffer if that fills it.
func (b *Buffer) Add(r *Recorder, s *Sample) {
	b.samples[b.n] = *s
	b.n++
	if b.n == len(b.samples) {
		b.Flush(r)
	}
}

// Flush records what the buffer has.
func (b *Buffer) Flush(r *Recorder) {
	r.Record(b.samples[:b.n]...)
	b.n = 0
}

// Record counts requests. It allocates only for a name that its table has not seen.
func (r *Recorder) Record(samples ...Sample) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for d := range dimensions {
		t := &r.tables[d]
		var row *row
		for i := range samples {
			s, period := &samples[i], periodOf(samples[i].Ended)
			if row == nil || row.key != s.Keys[d] {
				row = t.row(s.Keys[d], period, d <= ByUser)
			}
			row.bucket(period).count(s, binOf(s.Latency))
			if d == ByShape {
				row.query = s.Query
			}
			if row.exported {
				row.total.count(s)
			} else {
				t.others.total.count(s)
			}
		}
	}
}

// each calls visit under the lock for each row, and last for the one that stands for all that have been pushed out.
func (r *Recorder) each(d Dimension, visit func(t *table, row *row)) {
	for i, more := 0, true; more; i++ {
		r.mu.Lock()
		t := &r.tables[d]
		more = i < len(t.rows)
		if more {
			visit(t, t.rows[i])
		} else {
			visit(t, &t.others)
		}
		r.mu.Unlock()
	}
}

// Sum is one row's last five minutes, in a form that adds up with another instance's.
type Sum struct {
	status.TopRow
	Latencies [bins]uint32
}

// Sums returns the rows that have had requests lately.
func (r *Recorder) Sums(d Dimension, now time.Duration) (sums []Sum) {
	r.each(d, func(t *table, row *row) {
		if sum := row.window(periodOf(now)); sum.requests > 0 {
			sums = append(sums, sum.describe(row.key, row.query, row == &t.others))
		}
	})
	return sums
}

// Top adds up the sums that have the same cluster and key, the most time first.
func Top(sums []Sum) []status.TopRow {
	byKey := map[[2]string]*Sum{}
	for i := range sums {
		key := [2]string{sums[i].Cluster, sums[i].Key}
		if first := byKey[key]; first != nil {
			first.add(&sums[i])
		} else {
			byKey[key] = &sums[i]
		}
	}
	rows := []status.TopRow{}
	for _, s := range byKey {
		s.P50Seconds, s.P99Seconds = s.quantile(0.5), s.quantile(0.99)
		rows = append(rows, s.TopRow)
	}
	slices.SortFunc(rows, func(a, b status.TopRow) int {
		return cmp.Or(cmp.Compare(b.Seconds, a.Seconds), cmp.Compare(b.Requests, a.Requests), cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Key, b.Key))
	})
	return rows
}

// Totals returns the counts that only grow, for applications or users.
func (r *Recorder) Totals(d Dimension, now time.Duration) []status.Total {
	totals, period := []status.Total{}, periodOf(now)
	r.each(d, func(t *table, row *row) {
		if row.exported && t.exported == maxExported && row.weight(period) == 0 { // another may need its place
			row.exported, row.total = false, total{}
			t.exported--
		}
		if n := row.total; n.requests > 0 {
			totals = append(totals, status.Total{Name: row.key, Others: row == &t.others, Requests: n.requests, Errors: n.errors, Seconds: n.time.Seconds()})
		}
	})
	return totals
}

// AddSlow remembers a slow request.
func (r *Recorder) AddSlow(request status.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.slow) == keptSlow {
		r.slow = slices.Delete(r.slow, 0, 1)
	}
	r.slow = append(r.slow, request)
}

// Slow returns the latest slow requests, oldest first.
func (r *Recorder) Slow() []status.Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.slow)
}
