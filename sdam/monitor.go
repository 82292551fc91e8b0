package sdam

import (
	"context"
	"fmt"
	"time"
)

var errCancelled = fmt.Errorf("the check was cancelled: %w", context.Canceled)

// monitor checks one server for as long as it is in the topology.
type monitor struct {
	topology *Topology
	address  string
	streams  bool
	ctx      context.Context
	cancel   context.CancelFunc
	wake     chan struct{} // holds a request until the next check begins
	resample chan struct{} // holds a request for a round trip's sample

	// Only the monitor's goroutine touches these.
	probe     probe
	stopRTT   context.CancelFunc // nil unless the RTT connection is in use
	lastRetry time.Time

	// The topology's mutex guards these.
	current   *check    // nil between checks, and once the check is cancelled
	notBefore time.Time // no requested check begins before this
	urgency   urgency   // of the strongest request that no check has met
	rtt       rttStats
}

// check is one heartbeat. Whoever takes it out of monitor.current publishes its
// end, so that each start has exactly one.
type check struct {
	awaited bool
	start   time.Time
	cancel  context.CancelFunc
	expiry  *time.Timer // cancels an awaited check that a request cannot wait for
}

func (t *Topology) startMonitor(address string) *monitor {
	m := &monitor{
		topology: t,
		address:  address,
		streams:  t.config.streams(),
		wake:     make(chan struct{}, 1),
		resample: make(chan struct{}, 1),
		probe:    probe{config: t.config, address: address},
	}
	m.ctx, m.cancel = context.WithCancel(t.ctx)
	t.workers.Go(m.run)
	return m
}

func (m *monitor) run() {
	defer m.probe.close()
	for {
		ctx, c := m.begin()
		if c == nil {
			return
		}
		a := m.probe.run(ctx, c.awaited)
		wasKnown, applied := m.finish(c, a)
		switch {
		case !applied:
			m.probe.close()
			m.sleep()
		case a.server.Err == nil:
			m.measureRTT(m.canStream())
			if !m.canStream() {
				m.sleep()
			}
		case a.reply == nil && wasKnown:
			m.pauseBeforeRetry()
		default:
			m.sleep()
		}
	}
}

func (m *monitor) canStream() bool { return m.streams && m.probe.version != nil }

// begin returns a nil check once the monitor is stopped.
func (m *monitor) begin() (context.Context, *check) {
	t := m.topology
	t.mu.Lock()
	if m.urgency == reconnect {
		m.urgency = cancelAwait
		t.mu.Unlock()
		m.probe.close()
		return m.begin()
	}
	defer t.mu.Unlock()
	if m.ctx.Err() != nil {
		return nil, nil
	}
	select {
	case <-m.wake:
	default:
	}
	ctx, cancel := context.WithCancel(m.ctx)
	m.current = &check{awaited: m.canStream(), start: time.Now(), cancel: cancel}
	t.publish(Event{Kind: HeartbeatStarted, Address: m.address, Awaited: m.current.awaited})
	if !m.current.awaited {
		m.notBefore = m.current.start.Add(minHeartbeatFrequency)
	} else if m.urgency == cancelAwait {
		m.request(cancelAwait)
	}
	return ctx, m.current
}

// finish applies a check's outcome, unless the check was cancelled.
func (m *monitor) finish(c *check, a checkResult) (wasKnown, applied bool) {
	t := m.topology
	t.mu.Lock()
	defer t.mu.Unlock()
	if m.current != c {
		return false, false
	}
	if a.server.Err != nil {
		m.end(Event{Kind: HeartbeatFailed, Duration: a.elapsed, Err: a.server.Err})
	} else {
		m.end(Event{Kind: HeartbeatSucceeded, Duration: a.elapsed, Reply: a.reply})
	}
	old, _ := t.machine.Description().Server(m.address)
	wasKnown = old.Type.Known()
	now := time.Now()
	m.notBefore, m.urgency = now.Add(minHeartbeatFrequency), whenIdle
	t.applyEffects(t.machine.ReportCheck(m.rtt.record(a, c.awaited, now)))
	return wasKnown, true
}

// end publishes the end of the current check. The caller holds the mutex.
func (m *monitor) end(e Event) {
	c := m.current
	m.current = nil
	c.cancel()
	if c.expiry != nil {
		c.expiry.Stop()
	}
	e.Address, e.Awaited = m.address, c.awaited
	m.topology.publish(e)
}

// abort cancels the check in progress, if any. The caller holds the mutex.
func (m *monitor) abort() {
	if m.current != nil {
		m.end(Event{Kind: HeartbeatFailed, Duration: time.Since(m.current.start), Err: errCancelled})
	}
}

// stop ends the monitor, which publishes nothing more. The caller holds the mutex.
func (m *monitor) stop() {
	m.abort()
	m.cancel()
}

// request asks for a check. The caller holds the mutex.
func (m *monitor) request(u urgency) {
	m.urgency = max(m.urgency, u)
	select {
	case m.wake <- struct{}{}:
	default:
	}
	switch c := m.current; {
	case u == reconnect:
		m.abort()
	case u == cancelAwait && c != nil && c.awaited && c.expiry == nil:
		// No new check could begin before the floor, so until then the stream
		// is the quickest way to hear of a change.
		c.expiry = time.AfterFunc(time.Until(m.notBefore), func() { m.expire(c) })
	}
}

func (m *monitor) expire(c *check) {
	m.topology.mu.Lock()
	defer m.topology.mu.Unlock()
	if m.current == c {
		m.abort()
	}
}

// sleep waits for the next heartbeat, or for a request and then the floor.
func (m *monitor) sleep() {
	select {
	case <-m.ctx.Done():
	case <-time.After(m.topology.config.HeartbeatFrequency):
	case <-m.wake:
		m.topology.mu.Lock()
		notBefore := m.notBefore
		m.topology.mu.Unlock()
		pause(m.ctx, time.Until(notBefore))
	}
}

// pauseBeforeRetry lets a retry go at once, unless one just did: a server that
// accepts each handshake and drops each stream must not be dialled in a loop.
func (m *monitor) pauseBeforeRetry() {
	pause(m.ctx, time.Until(m.lastRetry.Add(minHeartbeatFrequency)))
	m.lastRetry = time.Now()
}

// measureRTT starts or stops the second connection, which a streaming monitor
// needs because its own replies are delayed on purpose.
func (m *monitor) measureRTT(on bool) {
	switch {
	case on && m.stopRTT == nil:
		ctx, cancel := context.WithCancel(m.ctx)
		m.stopRTT = cancel
		m.topology.workers.Go(func() { m.sampleRTT(ctx) })
	case !on && m.stopRTT != nil:
		m.stopRTT()
		m.stopRTT = nil
	}
}

// sampleRTT ignores failures: only the monitor's own checks judge a server.
func (m *monitor) sampleRTT(ctx context.Context) {
	t := m.topology
	p := probe{config: t.config, address: m.address}
	defer p.close()
	for ctx.Err() == nil {
		t.mu.Lock()
		starts := m.rtt.starts
		t.mu.Unlock()
		if a := p.run(ctx, false); a.server.Err == nil && !a.suspended {
			t.update(func() Effects { return m.takeSample(a.elapsed, starts) })
		}
		select {
		case <-ctx.Done():
		case <-m.resample:
		case <-time.After(t.config.HeartbeatFrequency):
		}
	}
}

// takeSample drops a sample that an outage has touched, and publishes the first after one. The caller holds the mutex.
func (m *monitor) takeSample(sample time.Duration, starts int) Effects {
	machine := m.topology.machine
	if s, ok := machine.Description().Server(m.address); !ok || !s.Type.Known() || starts != m.rtt.starts {
		return Effects{}
	}
	m.rtt.add(sample)
	if len(m.rtt.recent) > 1 {
		return Effects{}
	}
	return machine.reportFirstRTT(m.address, sample)
}

// followChange clears the average when the server is lost, and asks for a sample
// if it is back by a reply that gave none. The caller holds the mutex.
func (m *monitor) followChange(s *Server) {
	if s.Type.Known() && len(m.rtt.recent) > 0 {
		return
	}
	m.rtt.restart()
	if s.Type.Known() {
		select {
		case m.resample <- struct{}{}:
		default:
		}
	}
}

// pause waits for d, and reports whether ctx is still alive.
func pause(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}
