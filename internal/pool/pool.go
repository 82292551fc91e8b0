package pool

import (
	"slices"
	"sync/atomic"
	"time"
)

// pool is the connections of one user and lane, on all loops. This file keeps
// the books that the loops share.
type pool struct {
	member *Member
	user   User
	lane   Lane
	shards []*Shard

	// Written under member.mu. A connection counts as open from the start of its dial.
	open, connecting atomic.Int32
	closed           atomic.Bool

	waitingShards atomic.Int32 // how many shards have waiters
	dialAfter     atomic.Int64 // no dial before this time, after one has failed
}

func newPool(m *Member, user User, lane Lane) *pool {
	p := &pool{member: m, user: user, lane: lane}
	for i, loop := range m.loops {
		p.shards = append(p.shards, &Shard{pool: p, index: i, loop: loop, local: &m.local[i]})
	}
	return p
}

// close is called under member.mu.
func (p *pool) close() {
	p.closed.Store(true)
	p.member.unstarve(p)
	for _, s := range p.shards {
		s.loop.Post(func() {
			s.closeStale(ErrClosed)
			s.dismiss(ErrClosed)
		})
	}
}

func below(n *atomic.Int32, limit int) bool { return limit == 0 || int(n.Load()) < limit }

func (p *pool) hasRoom(limits *Limits) bool {
	return below(&p.open, limits.Max[p.lane]) && below(&p.connecting, limits.Connecting) && !p.closed.Load()
}

// reserve claims the place for a new connection. A pool that has waiters and
// is held back by Total alone joins the queue of starved pools.
func (p *pool) reserve(waiters bool) bool {
	m, limits := p.member, p.member.limits.Load()
	if !p.hasRoom(limits) {
		return false
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if !p.hasRoom(limits) {
		return false
	}
	fits := m.fits(p.lane, limits)
	if first := m.firstStarved(limits); !fits || first != nil && first != p && p.lane != Reserve {
		if waiters && (fits || m.evictionHelps(p.lane, limits)) {
			m.starve(p)
		}
		return false
	}
	m.open[p.lane]++
	p.open.Add(1)
	p.connecting.Add(1)
	m.unstarve(p)
	return true
}

// fits applies Total. Long waits may take half of it, and a tenth is kept for
// the reserve lane.
func (m *Member) fits(lane Lane, limits *Limits) bool {
	switch {
	case limits.Total == 0:
		return true
	case !m.evictionHelps(lane, limits):
		return false
	case lane == Reserve:
		return m.total() < limits.Total
	}
	kept := min(max(limits.Total/10, 1), limits.Total-1)
	return m.total() < limits.Total-max(kept-m.open[Reserve], 0)
}

// evictionHelps is false for a lane that has used up its own share of Total.
func (m *Member) evictionHelps(lane Lane, limits *Limits) bool {
	return lane != LongWait || limits.Total == 0 || m.open[LongWait] < max(limits.Total/2, 1)
}

// firstStarved returns the pool whose turn it is, passing over any that no
// longer want, or could not use, a place.
func (m *Member) firstStarved(limits *Limits) *pool {
	for len(m.starved) > 0 {
		p := m.starved[0]
		if p.waitingShards.Load() > 0 && p.hasRoom(limits) && m.evictionHelps(p.lane, limits) {
			return p
		}
		m.unstarve(p)
	}
	return nil
}

func (m *Member) starve(p *pool) {
	if slices.Contains(m.starved, p) {
		return
	}
	if m.starved = append(m.starved, p); len(m.starved) == 1 {
		m.announceNeediest()
	}
}

func (m *Member) unstarve(p *pool) {
	i := slices.Index(m.starved, p)
	if i < 0 {
		return
	}
	if m.starved = slices.Delete(m.starved, i, i+1); i == 0 {
		m.announceNeediest()
	}
}

// announceNeediest gives the first starved pool its turn, and has the loops make room for it.
func (m *Member) announceNeediest() {
	if len(m.starved) == 0 {
		m.neediest.Store(nil)
		return
	}
	m.neediest.Store(m.starved[0])
	m.starved[0].wake()
	for i, loop := range m.loops {
		loop.Post(func() { m.evictIdle(i) })
	}
}

// placeWanted returns the pool that needs another's connection closed, if any.
func (m *Member) placeWanted() *pool {
	m.mu.Lock()
	defer m.mu.Unlock()
	limits := m.limits.Load()
	if p := m.firstStarved(limits); p != nil && !m.fits(p.lane, limits) {
		return p
	}
	return nil
}

// evictIdle closes the loop's longest-idle connections until a starved pool fits.
func (m *Member) evictIdle(loop int) {
	for p := m.placeWanted(); p != nil; p = m.placeWanted() {
		var oldest *Conn
		for _, s := range m.local[loop].shards {
			if s.pool != p && len(s.idle) > 0 && (oldest == nil || s.idle[0].idleSince < oldest.idleSince) {
				oldest = s.idle[0]
			}
		}
		if oldest == nil {
			return
		}
		oldest.close(errEvicted)
	}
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
	m.open[p.lane]--
	p.open.Add(-1)
	first := m.firstStarved(m.limits.Load())
	m.mu.Unlock()
	if first != nil && first != p {
		first.wake()
	}
	p.wake()
}

// wake has each shard with waiters try again to find connections for them.
func (p *pool) wake() {
	for _, s := range p.shards {
		if s.waiting.Load() > 0 {
			s.nudge()
		}
	}
}

// waitingSince returns when the pool's first waiter came, or 0 if there is none.
func (p *pool) waitingSince() (since time.Duration) {
	for _, s := range p.shards {
		if t := time.Duration(s.since.Load()); t != 0 && (since == 0 || t < since) {
			since = t
		}
	}
	return since
}
