package pool

import (
	"slices"
	"time"
)

// This file keeps one idle connection to a far server for each application that is between two requests on a loop, as its own driver
// would. Another application's burst opens its own, so that it does not make this one wait for a new connection.

const (
	// farAway is the round trip from which a new connection takes long enough for that.
	farAway = 5 * time.Millisecond
	// keptPatience is how long a request waits for a new connection before it takes one that is kept for another application.
	keptPatience = time.Second
)

// canDialAround reports whether a waiter can expect a new connection in place of a kept one. It is called under Member.mu.
func (p *pool) canDialAround() bool {
	return p.room(p.member.limits.Load()) > 0 && !p.member.full() && p.dialAfter.Load() == 0
}

// keepFor marks a connection that an application has just given back, unless that has other requests or one is kept for it.
// It is called under Member.mu.
func (s *Shard) keepFor(a *app, c *Conn) {
	p := s.pool
	if p.member.RoundTrip() >= farAway && a != p.housekeeping && a.requests == 0 && s.kept[a.name] == nil && len(s.kept) < maxRememberedApps {
		s.kept[a.name], c.keptFor, c.kept = c, a.name, true
	}
}

func (s *Shard) unkeep(c *Conn) {
	if c.kept {
		delete(s.kept, c.keptFor)
		c.kept = false
	}
}

// idleFor returns the idle connection that an application's request may take, or nil. It is called under Member.mu.
func (s *Shard) idleFor(a *app, since time.Duration) *Conn {
	p := s.pool
	switch c := s.unkept(); {
	case c != nil, len(s.idle) == 0:
		return c
	case a != p.housekeeping && s.kept[a.name] != nil:
		return s.kept[a.name]
	case a == p.housekeeping || !p.canDialAround() || s.loop.Now()-since >= keptPatience:
		return s.idle[0]
	}
	return nil
}

// unkept returns the latest idle connection that is kept for nobody, or nil.
func (s *Shard) unkept() *Conn {
	for _, c := range slices.Backward(s.idle) {
		if !c.kept {
			return c
		}
	}
	return nil
}

// idleForWaiter is idleFor for the first waiter of a shard, which may be another loop's. It takes the lock only if every idle connection is kept.
func (s *Shard) idleForWaiter(of *Shard) *Conn {
	if c := s.unkept(); c != nil || len(s.idle) == 0 {
		return c
	}
	m := s.pool.member
	m.mu.Lock()
	defer m.mu.Unlock()
	return s.idleFor(of.firstApp.Load(), time.Duration(of.since.Load()))
}
