package sdam

import (
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// EventKind is one of the specification's nine events.
type EventKind uint8

// The kinds of event, with the fields that each sets.
const (
	TopologyOpening    EventKind = iota // always the first
	TopologyChanged                     // Previous, Description
	TopologyClosed                      // always the last
	ServerOpening                       // Address
	ServerChanged                       // Address, PreviousServer, Server
	ServerClosed                        // Address, and Err unless the topology is closing
	HeartbeatStarted                    // Address, Awaited
	HeartbeatSucceeded                  // Address, Awaited, Duration, Reply
	HeartbeatFailed                     // Address, Awaited, Duration, Err
)

func (k EventKind) String() string {
	return enumName(k, "TopologyOpening", "TopologyChanged", "TopologyClosed", "ServerOpening",
		"ServerChanged", "ServerClosed", "HeartbeatStarted", "HeartbeatSucceeded", "HeartbeatFailed")
}

// Event is one step in a topology's life. What it points to must not be changed.
type Event struct {
	Kind       EventKind
	TopologyID uint64 // unique in the process; zero in a Machine's Effects
	Address    string

	Previous, Description  *Description
	PreviousServer, Server *Server

	Awaited  bool // the server was asked to wait for a change, so Duration is no RTT
	Duration time.Duration
	Reply    bson.Raw
	Err      error

	// Missed counts the events that were dropped just before this one, because
	// the subscriber had fallen behind.
	Missed int
}

// A subscriber that falls behind loses heartbeats first, and changes later.
const (
	heartbeatBacklog = 512
	changeBacklog    = 1024
)

// subscriber runs one callback on a goroutine that lives while there is a backlog.
type subscriber struct {
	callback func(Event)

	mu       sync.Mutex
	backlog  []Event
	draining bool
	missed   int
	checking map[string]bool // by address: whether the HeartbeatStarted was queued
}

func (s *subscriber) offer(e Event) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.admit(e) {
		return
	}
	e.Missed, s.missed = s.missed, 0
	s.backlog = append(s.backlog, e)
	if !s.draining {
		s.draining = true
		go s.drain()
	}
}

// admit keeps or drops a heartbeat's two events together.
func (s *subscriber) admit(e Event) (admitted bool) {
	switch e.Kind {
	case HeartbeatStarted:
		admitted = len(s.backlog) < heartbeatBacklog
		s.checking[e.Address] = admitted
	case HeartbeatSucceeded, HeartbeatFailed:
		var seen bool
		admitted, seen = s.checking[e.Address]
		if !seen {
			return false // it began before the subscription
		}
		delete(s.checking, e.Address)
	default:
		admitted = len(s.backlog) < changeBacklog || e.Kind == TopologyClosed
	}
	if !admitted {
		s.missed++
	}
	return admitted
}

func (s *subscriber) drain() {
	for e, ok := s.next(); ok; e, ok = s.next() {
		s.callback(e)
	}
}

func (s *subscriber) next() (e Event, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.backlog) == 0 {
		s.backlog, s.draining = nil, false
		return e, false
	}
	e, s.backlog[0] = s.backlog[0], Event{}
	s.backlog = s.backlog[1:]
	return e, true
}

func (s *subscriber) discard() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.backlog = nil
}
