// Package pool lends connections to one server, across event loops and users.
//
// A borrower first needs a permit, which says that the limits leave it a place
// and that it is its turn. Permits are counted for all loops under one lock. With
// its permit it takes a connection from its loop's Shard of the user's pool, or
// waits for a new one or for another loop's. A Shard and its connections belong
// to their loop. The package does no I/O and has no clock of its own.
package pool

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// Lane separates requests that must not use up each other's permits.
type Lane uint8

// The lanes. The last two are used only when the ordinary one has no place.
const (
	Ordinary Lane = iota
	LongWait      // waits for data by design
	Reserve       // goes on with work that others may be blocked on
	Control       // lets an operator look at a jam and end it
	lanes
)

// User is whom a pool's connections are logged in as.
type User interface {
	// ID is unique among users, for good.
	ID() uint64
}

// Loop is the event loop that a shard belongs to.
type Loop interface {
	Post(task func())
	Now() time.Duration
}

// Limits bound a Member. Zero means no bound.
type Limits struct {
	Min        int        // connections kept open for each user
	Max        [lanes]int // in use, for each user
	Stalled    int        // that have left their lanes, for each user; zero lets none
	Total      int        // for all users and lanes
	Connecting int        // for each user
	MaxIdle    time.Duration
	Adaptive   bool // see governor
	// These let Max[Ordinary] and Connecting grow with the round trip.
	MaxGrows, ConnectingGrows bool

	roundTrip time.Duration
	lowered   bool // Total is an allowance, which nobody has chosen
}

// places returns the size of a lane. Long waits get a fifth more, on which those
// beyond Max take short turns: the others may wait for hours.
func (l *Limits) places(lane Lane) int {
	if n := l.Max[lane]; lane == LongWait && n > 0 {
		return n + max(n/5, 3)
	}
	return l.Max[lane]
}

// Reasons for which a waiter fails or a Link is closed.
var (
	ErrCleared = errors.New("the server's connections were cleared")
	ErrClosed  = errors.New("the pool was closed")
	errIdle    = errors.New("idle for too long")
	errEvicted = errors.New("its place is needed by another pool")
)

// Member is all the connections to one server. A method that takes a loop's
// index must be called on that loop.
type Member struct {
	loops  []Loop
	dial   func(*Conn) Link
	limits atomic.Pointer[Limits] // configured, grown with the distance, and with Total lowered to allowed
	local  []local

	mu         sync.Mutex
	configured Limits
	distance   distance
	allowed    int // 0 until Allow is called
	pools      map[uint64]*pool
	permits    [lanes]usage // of all users, the stalled too
	reads      readCounts
	apps       int               // in all pools
	queues     list.List[*queue] // those that have waiters
	open       int               // connections, including those being made
	starved    []*pool           // those that only Total keeps from dialling, longest first
	// starving says, without the lock, whether starved has any.
	starving atomic.Bool
}

// local is one loop's side of a Member.
type local struct {
	byUser     map[uint64]*Shard
	shards     []*Shard
	generation uint64
	ready      bool
	closed     bool
	evicting   atomic.Bool // a task to evict is posted; any loop may set it
}

// NewMember returns a Member with no connections. dial starts to connect c, on
// c's loop; the Link must then call Connected or DialFailed there, once.
func NewMember(loops []Loop, limits Limits, dial func(c *Conn) Link) *Member {
	m := &Member{loops: loops, dial: dial, local: make([]local, len(loops)), pools: map[uint64]*pool{}}
	for i := range m.local {
		m.local[i].byUser = map[uint64]*Shard{}
	}
	m.SetLimits(limits)
	return m
}

// Shard returns the loop's part of the user's pool.
func (m *Member) Shard(loop int, user User) *Shard {
	id, l := user.ID(), &m.local[loop]
	if s := l.byUser[id]; s != nil && !s.pool.closed.Load() {
		return s
	}
	m.mu.Lock()
	p := m.pools[id]
	if p == nil {
		p = newPool(m, user)
		m.pools[id] = p
	}
	m.mu.Unlock()
	s := p.shards[loop]
	l.byUser[id], l.shards = s, append(l.shards, s)
	return s
}

// Sync tells the loop's shards of the server's pool state. Connections of an
// earlier generation are closed, those in use when they come back. No waiter
// is called, so several members can be brought up to date before any is used.
func (m *Member) Sync(loop int, generation uint64, ready bool) {
	l := &m.local[loop]
	cleared := generation > l.generation
	l.generation, l.ready = generation, ready
	if cleared {
		m.closeStale(loop, ErrCleared)
	}
}

// Close ends the loop's side for good. Connections in use finish their work.
func (m *Member) Close(loop int) {
	m.local[loop].closed = true
	m.closeStale(loop, ErrClosed)
	m.RefuseWaiters(loop, ErrClosed)
}

func (m *Member) closeStale(loop int, cause error) {
	for _, s := range slices.Clone(m.local[loop].shards) {
		s.closeStale(cause)
	}
}

// RefuseWaiters fails the loop's waiters.
func (m *Member) RefuseWaiters(loop int, cause error) {
	for _, s := range slices.Clone(m.local[loop].shards) {
		s.refuseWaiters(cause)
	}
}

// Drop closes a user's pool. Any goroutine may call it.
func (m *Member) Drop(user User) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if p := m.pools[user.ID()]; p != nil {
		delete(m.pools, user.ID())
		p.close()
	}
}

// Sweep closes connections that have been idle too long and opens those that
// Min asks for. Call it every so often on each loop.
func (m *Member) Sweep(loop int) {
	l := &m.local[loop]
	for _, s := range slices.Clone(l.shards) {
		s.sweep()
	}
	l.shards = slices.DeleteFunc(l.shards, func(s *Shard) bool {
		gone := s.pool.closed.Load() && s.conns.Len() == 0 && s.incoming.Load() == 0
		if id := s.pool.user.ID(); gone && l.byUser[id] == s {
			delete(l.byUser, id)
		}
		return gone
	})
	m.mu.Lock()
	defer m.mu.Unlock()
	m.admitWaiters(nil, false)
}

// Busy returns the loop's connections that are lent.
func (m *Member) Busy(loop int) []*Conn {
	var conns []*Conn
	for _, s := range m.local[loop].shards {
		for c := range s.conns.All() {
			if c.state == lent {
				conns = append(conns, c)
			}
		}
	}
	return conns
}

// Counts describe a loop's side of a Member. The stalled are among the busy.
type Counts struct{ Idle, Busy, Stalled, Connecting, Waiting int }

// Counts returns the loop's counts.
func (m *Member) Counts(loop int) (n Counts) {
	for _, s := range m.local[loop].shards {
		n.Idle += len(s.idle)
		n.Connecting += s.dialing
		n.Busy += s.conns.Len() - len(s.idle) - s.dialing
		n.Stalled += s.stalled
		n.Waiting += s.waiters.Len()
	}
	return n
}

// Open returns the number of connections on all loops. Any goroutine may call it.
func (m *Member) Open() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.open
}
