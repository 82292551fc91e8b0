package sdam

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

var lastTopologyID atomic.Uint64

// Topology follows a deployment with a background monitor for each server.
type Topology struct {
	id       uint64
	config   *Config
	snapshot atomic.Pointer[snapshot]
	ctx      context.Context // ends at Close
	cancel   context.CancelFunc
	workers  sync.WaitGroup

	// mu orders every change and its events. It is never held during I/O or a
	// subscriber's callback.
	mu          sync.Mutex
	started     bool
	machine     *Machine
	monitors    map[string]*monitor
	subscribers map[*subscriber]struct{}
}

type snapshot struct {
	description *Description
	superseded  chan struct{}
}

// New validates config. Nothing is dialled until Start.
func New(config Config) (*Topology, error) {
	machine, err := NewMachine(config)
	if err != nil {
		return nil, err
	}
	t := &Topology{
		id:          lastTopologyID.Add(1),
		config:      &machine.config,
		machine:     machine,
		monitors:    map[string]*monitor{},
		subscribers: map[*subscriber]struct{}{},
	}
	t.ctx, t.cancel = context.WithCancel(context.Background())
	t.snapshot.Store(&snapshot{machine.Description(), make(chan struct{})})
	return t, nil
}

// Start begins monitoring and returns at once. It does nothing a second time,
// or after Close.
func (t *Topology) Start() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.started || t.ctx.Err() != nil {
		return
	}
	t.started = true
	t.applyEffects(t.machine.Open())
	if t.machine.pollsSRV() {
		t.workers.Go(t.pollSRV)
	}
}

// Close empties the description, and returns when the monitors have closed
// their connections. Subscribers may still be receiving the last events.
func (t *Topology) Close() {
	t.mu.Lock()
	if t.running() {
		t.cancel()
		t.applyEffects(t.machine.Close())
	}
	t.cancel()
	t.mu.Unlock()
	t.workers.Wait()
}

// Description returns the current snapshot, at the cost of one atomic load.
func (t *Topology) Description() *Description { return t.snapshot.Load().description }

// Watch returns the current snapshot, and a channel that closes when there is a
// newer one. Every check makes one, even if only its times differ.
func (t *Topology) Watch() (*Description, <-chan struct{}) {
	s := t.snapshot.Load()
	return s.description, s.superseded
}

// RequestCheck has every server checked as soon as 500 ms have passed since its
// last check. A server that is streaming needs none: it reports its changes.
func (t *Topology) RequestCheck() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, m := range t.monitors {
		m.request(whenIdle)
	}
}

// ReportError applies an application's error as [Machine.ReportError] says, and
// has a server that it marks Unknown checked again within 500 ms. Description
// shows the result on return. It waits for neither I/O nor subscribers.
func (t *Topology) ReportError(e AppError) {
	t.update(func() Effects { return t.machine.ReportError(e) })
}

// ReportHandshake applies the hello reply of an application's connection that
// was begun in the given pool generation. It does not keep hello.
func (t *Topology) ReportHandshake(address string, generation uint64, hello bson.Raw) {
	outcome := ParseHello(address, hello)
	t.update(func() Effects {
		if m := t.monitors[address]; m != nil {
			m.rtt.stamp(&outcome, time.Now())
		}
		return t.machine.ReportHandshake(generation, outcome)
	})
}

// Interrupt is for a caller that has found a server unresponsive. It marks the
// server Unknown, clears its pool with interruption, cancels the check in
// progress and has another made.
func (t *Topology) Interrupt(address string, cause error) {
	t.update(func() Effects { return t.machine.Interrupt(address, cause) })
}

// Subscribe calls callback with every later event, in order and one at a time,
// on a goroutine of its own. Subscribe before Start to see them all. A callback
// that falls about a thousand events behind loses some: see [Event.Missed].
// cancel drops what is still queued, but does not wait for a call under way.
func (t *Topology) Subscribe(callback func(Event)) (cancel func()) {
	s := &subscriber{callback: callback, checking: map[string]bool{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.subscribers[s] = struct{}{}
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.subscribers, s)
		s.discard()
	}
}

// Select waits until choose finds servers or fails, asking for checks
// meanwhile. ctx carries the server selection timeout: when it ends, the error
// is a *SelectionError.
func (t *Topology) Select(ctx context.Context, choose SelectFunc) ([]*Server, error) {
	for {
		description, superseded := t.Watch()
		if t.ctx.Err() != nil {
			return nil, ErrClosed
		}
		if servers, err := choose(description); err != nil || len(servers) > 0 {
			return servers, err
		}
		t.RequestCheck()
		select {
		case <-superseded:
		case <-t.ctx.Done():
		case <-ctx.Done():
			return nil, &SelectionError{Description: description, Err: ctx.Err()}
		}
	}
}

// ErrClosed is the result of selecting from a closed Topology.
var ErrClosed = errors.New("sdam: the topology is closed")

// SelectFunc returns the servers of a description that suit an operation: none
// to wait for a better description, or an error to give up.
type SelectFunc func(*Description) ([]*Server, error)

// SelectionError reports that no server was suitable.
type SelectionError struct {
	Description *Description // the last that was tried
	Err         error        // the context's error; nil if a Scanner tried once
}

func (e *SelectionError) Error() string {
	if e.Err != nil {
		return "no suitable server (" + e.Err.Error() + ") in " + e.Description.String()
	}
	return "no suitable server in " + e.Description.String()
}

func (e *SelectionError) Unwrap() error { return e.Err }

func (t *Topology) running() bool { return t.started && t.ctx.Err() == nil }

// update gives the machine one input, unless the topology is not running.
func (t *Topology) update(input func() Effects) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running() {
		t.applyEffects(input())
	}
}

// applyEffects stores the snapshot first, so that a subscriber never finds a
// description older than its event. The caller holds mu.
func (t *Topology) applyEffects(effects Effects) {
	if old, d := t.snapshot.Load(), t.machine.Description(); d != old.description {
		t.snapshot.Store(&snapshot{d, make(chan struct{})})
		close(old.superseded)
	}
	for _, e := range effects.Events {
		if m := t.monitors[e.Address]; m != nil && e.Kind == ServerClosed {
			m.stop()
			delete(t.monitors, e.Address)
		}
		if m := t.monitors[e.Address]; m != nil && e.Kind == ServerChanged {
			m.followChange(e.Server)
		}
		t.publish(e)
		if e.Kind == ServerOpening && !t.config.LoadBalanced {
			t.monitors[e.Address] = t.startMonitor(e.Address)
		}
	}
	for _, address := range effects.Check {
		if m := t.monitors[address]; m != nil {
			m.request(effects.urgency)
		}
	}
}

// publish queues an event for every subscriber. The caller holds mu.
func (t *Topology) publish(e Event) {
	e.TopologyID = t.id
	for s := range t.subscribers {
		s.offer(e)
	}
}
