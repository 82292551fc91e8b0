// Package reads keeps what it takes to spread reads safely: what a read must see, how
// far each member has got, and how fast it is. It has no I/O and no clock. Any loop
// may use a Progress. A History or a Pace belongs to one.
package reads

import (
	"sync"
	"sync/atomic"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// Position is a place in a replica set's history.
type Position struct {
	Term int64
	At   command.Timestamp
}

// PositionOf returns a server's last write.
func PositionOf(s *sdam.Server) Position { return PointsOf(s).Last }

// After goes by the term first, since a deposed primary's clock can be ahead of writes that it lacks.
func (p Position) After(other Position) bool {
	return p.Term > other.Term || p.Term == other.Term && p.At > other.At
}

func inOrder(a, b Position) (earlier, later Position) {
	if a.After(b) {
		return b, a
	}
	return a, b
}

// Points are how far a member's reads see: those at the level local, and those at majority.
type Points struct{ Last, Majority Position }

// PointsOf returns those of a server's hello.
func PointsOf(s *sdam.Server) Points {
	return Points{
		Last:     Position{s.OpTime.Term, command.TimestampFrom(s.OpTime.Timestamp)},
		Majority: Position{s.MajorityOpTime.Term, command.TimestampFrom(s.MajorityOpTime.Timestamp)},
	}
}

// Progress is what one member is known to have.
type Progress struct {
	mu     sync.Mutex
	points Points

	// Behind is set where a wait for it has run out, and Silent while it does not answer at all.
	Behind [Levels]atomic.Bool
	Silent atomic.Bool

	// missing is when the oldest write that it lacks was first seen. 0 is unknown.
	missing atomic.Int64
}

// Covers reports whether the member has got as far as want.
func (p *Progress) Covers(want Points) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return !want.Last.After(p.points.Last) && !want.Majority.After(p.points.Majority)
}

// Observe takes an answer to hello, which a newer one may have overtaken.
func (p *Progress) Observe(seen Points) {
	p.mu.Lock()
	defer p.mu.Unlock()
	_, p.points.Last = inOrder(p.points.Last, seen.Last)
	_, p.points.Majority = inOrder(p.points.Majority, seen.Majority)
}

// Reconnect takes a new connection's handshake. The member may have restarted with less.
func (p *Progress) Reconnect(seen Points) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.points.Last, _ = inOrder(p.points.Last, seen.Last)
	p.points.Majority, _ = inOrder(p.points.Majority, seen.Majority)
}
