package pool

import "time"

// This file lets the limits that nobody has chosen grow with the time on the wire, which is no load on the server.

const (
	// Each millisecond of a round trip adds places for 20,000 requests a second, and
	// for about 500 new connections a second, each of which takes four round trips or more.
	placesPerMillisecond, dialsPerMillisecond = 20, 2
	// maxRoundTrip bounds that growth.
	maxRoundTrip = 200 * time.Millisecond
	// A sample counts for one or two of these.
	sampleAge = 5 * time.Second
)

// distance is the shortest round trip of late. A longer one has waited for the server, or for the proxy.
type distance struct {
	current, previous time.Duration // 0 for none
	since             time.Duration
}

func (d *distance) observe(sample, now time.Duration) {
	if now-d.since >= sampleAge {
		d.previous, d.current, d.since = d.current, 0, now
	}
	if d.current == 0 || sample < d.current {
		d.current = sample
	}
}

func (d *distance) roundTrip() time.Duration {
	shortest := d.current
	if d.previous != 0 {
		shortest = min(shortest, d.previous)
	}
	return min(shortest, maxRoundTrip).Round(time.Millisecond)
}

func (l *Limits) allowFor(roundTrip time.Duration) {
	l.roundTrip = roundTrip
	ms := int(roundTrip.Milliseconds())
	if l.MaxGrows && l.Max[Ordinary] != 0 {
		l.Max[Ordinary] += ms * placesPerMillisecond
	}
	if l.ConnectingGrows && l.Connecting != 0 {
		l.Connecting += ms * dialsPerMillisecond
	}
}

// ObserveRoundTrip takes the time of a check or of a request, which must not be 0. Any loop may call it.
func (m *Member) ObserveRoundTrip(sample, now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.distance.observe(sample, now)
	m.applyLimits()
}

// RoundTrip returns the time that a request spends on the wire. Any goroutine may call it.
func (m *Member) RoundTrip() time.Duration { return m.limits.Load().roundTrip }
