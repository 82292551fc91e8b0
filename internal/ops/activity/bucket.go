package activity

import (
	"math/bits"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// The window is the current period and those before it, so it covers from five to five and a half minutes.
const (
	periodLength = 30 * time.Second
	periods      = 11
)

// periodOf is never 0, which marks an empty bucket.
func periodOf(now time.Duration) int32 { return int32(now/periodLength) + 1 }

// Latencies fall into two bins for each doubling, from 33 µs to over two minutes.
const (
	firstPower = 15
	bins       = 46
)

func binOf(latency time.Duration) int {
	power := bits.Len64(uint64(max(latency, 1))) - 1
	if power < firstPower {
		return 0
	}
	return min(2*(power-firstPower)+int(latency>>(power-1)&1)+1, bins-1)
}

func lowerBound(bin int) time.Duration {
	if bin == 0 {
		return 0
	}
	return time.Duration(2+(bin-1)%2) << (firstPower - 1 + (bin-1)/2)
}

type total struct {
	requests, errors uint64
	time             time.Duration
}

func (t *total) count(s *Sample) {
	t.requests++
	t.time += max(s.Latency, 0)
	if s.Failed {
		t.errors++
	}
}

// bucket is one row's requests in one period.
type bucket struct {
	period int32
	total
	slowest, queued   time.Duration
	bytesIn, bytesOut uint64
	merged            uint64
	latencies         [bins]uint32
}

func (b *bucket) within(current int32) bool { return b.period != 0 && b.period > current-periods }

func (b *bucket) count(s *Sample, bin int) {
	b.total.count(s)
	b.slowest, b.queued = max(b.slowest, s.Latency), b.queued+s.Queued
	b.bytesIn, b.bytesOut = b.bytesIn+uint64(s.BytesIn), b.bytesOut+uint64(s.BytesOut)
	if s.Merged {
		b.merged++
	}
	if s.Latency >= 0 {
		b.latencies[bin]++
	}
}

func (b *bucket) add(o *bucket) {
	b.total = total{b.requests + o.requests, b.errors + o.errors, b.time + o.time}
	b.slowest, b.queued = max(b.slowest, o.slowest), b.queued+o.queued
	b.bytesIn, b.bytesOut, b.merged = b.bytesIn+o.bytesIn, b.bytesOut+o.bytesOut, b.merged+o.merged
	for i, n := range o.latencies {
		b.latencies[i] += n
	}
}

func (b *bucket) describe(key, query string, others bool) Sum {
	if others {
		key = status.Others
	}
	return Sum{status.TopRow{Key: key, Query: query, Requests: b.requests, Errors: b.errors, Seconds: b.time.Seconds(),
		MaxSeconds: b.slowest.Seconds(), QueuedSeconds: b.queued.Seconds(), BytesIn: b.bytesIn, BytesOut: b.bytesOut, Merged: b.merged}, b.latencies}
}

func (s *Sum) add(o *Sum) {
	s.Requests, s.Errors, s.Seconds = s.Requests+o.Requests, s.Errors+o.Errors, s.Seconds+o.Seconds
	s.MaxSeconds, s.QueuedSeconds = max(s.MaxSeconds, o.MaxSeconds), s.QueuedSeconds+o.QueuedSeconds
	s.BytesIn, s.BytesOut, s.Merged = s.BytesIn+o.BytesIn, s.BytesOut+o.BytesOut, s.Merged+o.Merged
	for i, n := range o.Latencies {
		s.Latencies[i] += n
	}
}

// quantile interpolates within a bin.
func (s *Sum) quantile(q float64) (seconds float64) {
	var timed float64
	for _, n := range s.Latencies {
		timed += float64(n)
	}
	rank := q * timed
	for bin, n := range s.Latencies {
		if n > 0 && rank <= float64(n) {
			low, high := lowerBound(bin).Seconds(), min(lowerBound(bin+1).Seconds(), s.MaxSeconds)
			if bin == bins-1 {
				high = s.MaxSeconds
			}
			return low + (high-low)*rank/float64(n)
		}
		rank -= float64(n)
	}
	return 0
}
