package pool

import (
	"sync/atomic"
	"time"
)

// pool is the connections of one user, on all loops. This file keeps the books
// that the loops share.
type pool struct {
	member *Member
	user   User
	shards []*Shard

	// Guarded by member.mu.
	apps         map[string]*app
	housekeeping *app // the proxy itself, which is not among apps
	queues       [lanes][2]queue
	permits      [lanes]usage // without the stalled
	stalled      int

	// Written under member.mu. A connection counts as open from the start of its dial.
	open, connecting atomic.Int32
	closed           atomic.Bool

	waitingShards atomic.Int32 // how many shards have unserved waiters
	dialAfter     atomic.Int64 // no dial before this time, after one has failed
}

func newPool(m *Member, user User) *pool {
	p := &pool{member: m, user: user, apps: map[string]*app{}}
	for i, loop := range m.loops {
		p.shards = append(p.shards, &Shard{pool: p, index: i, loop: loop, local: &m.local[i], kept: map[string]*Conn{}})
	}
	for lane := range lanes {
		for kind := range p.queues[lane] {
			q := &p.queues[lane][kind]
			q.pool, q.lane, q.mayBlock, q.node.Value = p, lane, kind == 1, q
		}
	}
	p.housekeeping = p.newApp("")
	return p
}

// close is called under member.mu.
func (p *pool) close() {
	p.closed.Store(true)
	p.sweepApps(0)
	p.member.unstarve(p)
	for _, s := range p.shards {
		s.loop.Post(func() {
			s.closeStale(ErrClosed)
			s.refuseWaiters(ErrClosed)
		})
	}
}

// room returns how many more connections the pool may have, under member.mu:
// the ordinary lane's, and one for each permit beyond them.
func (p *pool) room(limits *Limits) int {
	if limits.Max[Ordinary] == 0 {
		return 1
	}
	allowed := max(limits.Max[Ordinary], p.permits[Ordinary].all) + p.stalled
	for _, lane := range p.permits[Ordinary+1:] {
		allowed += lane.all
	}
	return allowed - int(p.open.Load())
}

// reserve claims the place for a new connection. A pool that has waiters and
// is held back by Total alone joins the queue of starved pools.
func (p *pool) reserve(waiters bool) bool {
	m, limits := p.member, p.member.limits.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	if !waiters && int(p.open.Load()) >= limits.Min { // another loop has filled the pool meanwhile
		return false
	}
	if p.closed.Load() || p.room(limits) <= 0 || limits.Connecting > 0 && int(p.connecting.Load()) >= limits.Connecting {
		m.unstarve(p)
		return false
	}
	if m.full() || len(m.starved) > 0 && m.starved[0] != p {
		if waiters {
			m.starve(p)
		}
		return false
	}
	m.open++
	p.open.Add(1)
	p.connecting.Add(1)
	m.unstarve(p)
	return true
}

// dialEnded frees a place among the connections being made.
func (p *pool) dialEnded() {
	p.member.mu.Lock()
	p.connecting.Add(-1)
	p.member.mu.Unlock()
	p.wake()
}

// unreserve gives back a connection's place.
func (p *pool) unreserve() {
	m := p.member
	m.mu.Lock()
	m.open--
	p.open.Add(-1)
	m.wakeStarved()
	m.mu.Unlock()
	p.wake()
}

// wake has each shard with unserved waiters try again to find connections for them.
func (p *pool) wake() {
	for _, s := range p.shards {
		if s.waiting.Load() > 0 {
			s.notify()
		}
	}
}

// sweep returns how many connections the pool has beyond what a near server's would keep, and how many the member has beyond Total.
func (p *pool) sweep(now time.Duration) (surplus, overTotal int) {
	m, limits := p.member, p.member.limits.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	p.sweepApps(now)
	if limits.Total > 0 {
		overTotal = m.open - limits.Total
	}
	return -p.room(&m.configured), overTotal
}
