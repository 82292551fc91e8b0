// Package reads keeps what it takes to spread reads safely: how far the writes have
// got, how far each member has, and how fast it is. It has no I/O and no clock. Any loop
// may use a Mark or a Progress. A History or a Pace belongs to one.
package reads

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// Position is a place in a replica set's history.
type Position struct {
	Term int64
	At   command.Timestamp
}

// PositionOf returns a server's last write.
func PositionOf(s *sdam.Server) Position {
	return Position{s.OpTime.Term, command.TimestampFrom(s.OpTime.Timestamp)}
}

// After goes by the term first, since a deposed primary's clock can be ahead of writes that it lacks.
func (p Position) After(other Position) bool {
	return p.Term > other.Term || p.Term == other.Term && p.At > other.At
}

// Mark is the latest write that has been acknowledged. Its term is 0 until a primary has been seen.
type Mark struct {
	mu   sync.Mutex
	term atomic.Int64 // stored after at, and loaded before it
	at   atomic.Uint64
}

// Get returns the mark.
func (m *Mark) Get() Position { return Position{m.term.Load(), command.Timestamp(m.at.Load())} }

// Raise never lowers it.
func (m *Mark) Raise(p Position) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p.After(m.Get()) {
		m.at.Store(uint64(p.At))
		m.term.Store(p.Term)
	}
}

// Level is how much a read's concern may leave out of what its member has applied. Each includes those before it.
type Level uint8

// The levels.
const (
	Local    Level = iota
	Majority       // or snapshot
	Levels
)

// LevelOf reports false for a read that only the primary may serve.
func LevelOf(r *command.Request, byDefault Level) (_ Level, ok bool) {
	switch level := string(bsonwalk.Lookup(r.ReadConcern, "level").Text()); {
	case level == "" && r.ReadsDocuments():
		return byDefault, true
	case level == "", level == "local":
		return Local, true
	case level == "majority", level == "snapshot":
		return Majority, r.ReadsDocuments()
	}
	return Local, false
}

// Progress is what one member is known to have.
type Progress struct {
	mu      sync.Mutex
	term    atomic.Int64 // of its last write; stored after visible, and loaded before it
	visible [Levels]atomic.Uint64

	// Behind is set where a wait for it has run out, and Silent while it does not answer at all.
	Behind [Levels]atomic.Bool
	Silent atomic.Bool

	// missing is when the oldest write that it lacks was first seen. 0 is unknown.
	missing atomic.Int64
}

// Term returns that of the member's last write, or an earlier one.
func (p *Progress) Term() int64 { return p.term.Load() }

// Covers reports whether a read at that level would see all up to want.
func (p *Progress) Covers(want Position, level Level) bool {
	return want.Term != 0 && p.term.Load() >= want.Term && p.visible[level].Load() >= uint64(want.At)
}

// Observe takes the member's last write. A new term voids what was known, since that may have been rolled back.
func (p *Progress) Observe(last Position) {
	p.mu.Lock()
	if last.Term > p.term.Load() {
		p.reset(last.Term, 0)
	}
	p.mu.Unlock()
	p.Raise(last, Local)
}

// Reconnect takes the last write from a new connection's handshake. The member may have restarted with less.
func (p *Progress) Reconnect(last Position) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if last.Term != p.term.Load() {
		last.At = 0
	}
	p.reset(last.Term, last.At)
}

func (p *Progress) reset(term int64, most command.Timestamp) {
	for i := range p.visible {
		p.visible[i].Store(min(p.visible[i].Load(), uint64(most)))
	}
	p.term.Store(term)
}

// Raise takes a time that a read has seen, with the Term from before that read was sent. A reply's
// operationTime shows the level Local alone: it can be the member's last write, whatever the read's level.
func (p *Progress) Raise(seen Position, level Level) {
	if uint64(seen.At) <= p.visible[level].Load() {
		return
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	for i := Local; i <= level && seen.Term == p.term.Load(); i++ {
		p.visible[i].Store(max(p.visible[i].Load(), uint64(seen.At)))
	}
}

// Freshness is what a read asks of a secondary, beyond its read preference.
type Freshness struct {
	ReadYourWrites bool
	MaxLag         time.Duration // 0 for any
}
