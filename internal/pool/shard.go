package pool

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

const (
	// dialPause follows a failed dial.
	dialPause = 100 * time.Millisecond
	// A connection beyond the ordinary lane's is closed once it has been idle for this long, and so many round trips.
	surplusIdle, surplusRoundTrips = 10 * time.Second, 500
)

// Shard is one loop's part of a pool.
type Shard struct {
	pool  *pool
	index int
	loop  Loop
	local *local

	conns    list.List[*Conn]   // in every state
	idle     []*Conn            // the longest idle first
	kept     map[string]*Conn   // those of them that are, by application
	waiters  list.List[*Waiter] // all of them
	admitted list.List[*Waiter] // guarded by Member.mu: they have a permit, which the loop has yet to see
	unserved list.List[*Waiter] // they have a permit, and wait for a connection
	dialing  int
	stalled  int

	// For the other loops. Each side writes its own counter before it reads the
	// other's, so a waiter and an idle connection cannot miss each other.
	waiting  atomic.Int32        // how many are unserved
	spare    atomic.Bool         // there are idle connections
	since    atomic.Int64        // of the first unserved, or 0
	firstApp atomic.Pointer[app] // of the latest to have been the first
	incoming atomic.Int32        // connections on their way here
	notified atomic.Bool
}

// take looks from the end, where the connection nearly always is.
func (s *Shard) take(c *Conn) *Conn {
	i := len(s.idle) - 1
	for s.idle[i] != c {
		i--
	}
	s.idle = slices.Delete(s.idle, i, i+1)
	if len(s.idle) == 0 {
		s.spare.Store(false)
	}
	s.unkeep(c)
	c.state = lent
	return c
}

// awaitConn queues a waiter that has just got its permit. The caller goes on to supply.
func (s *Shard) awaitConn(w *Waiter) { s.unserved.Insert(&w.turn, earlier) }

func (s *Shard) publishUnserved() {
	if s.unserved.Len() == 0 && s.waiting.Load() == 0 {
		return
	}
	var since time.Duration
	if first := s.unserved.Front(); first != nil {
		since = first.Value.since
		s.firstApp.Store(first.Value.flow.app)
	}
	s.since.Store(int64(since))
	now := int32(s.unserved.Len())
	if before := s.waiting.Swap(now); before == 0 && now > 0 {
		s.pool.waitingShards.Add(1)
	} else if before > 0 && now == 0 {
		if m := s.pool.member; s.pool.waitingShards.Add(-1) == 0 && m.starving.Load() {
			m.satisfied(s.pool)
		}
	}
}

// collect takes over the waiters that were given permits elsewhere.
func (s *Shard) collect() {
	s.pool.member.mu.Lock()
	defer s.pool.member.mu.Unlock()
	for first := s.admitted.Front(); first != nil; first = s.admitted.Front() {
		first.Remove()
		s.awaitConn(first.Value)
	}
}

// serve gives the unserved waiters the idle connections, and looks for more.
func (s *Shard) serve() {
	for s.unserved.Len() > 0 && len(s.idle) > 0 {
		s.publishUnserved()
		c := s.idleForWaiter(s)
		if c == nil {
			break
		}
		s.unserved.Front().Value.grant(s.take(c))
	}
	s.supply()
}

// supply looks for connections for the unserved waiters: new ones, and other loops' idle ones.
func (s *Shard) supply() {
	s.publishUnserved()
	for s.unserved.Len() > s.dialing {
		if !s.dial(true) {
			break
		}
	}
	if !s.wants() {
		return
	}
	for _, other := range s.pool.shards {
		if other != s && other.spare.Load() {
			other.notify()
		}
	}
}

// wants reports, to any loop, whether one more connection would find a waiter.
func (s *Shard) wants() bool { return s.waiting.Load() > s.incoming.Load() }

// notify makes the shard's loop look at the pool again. Any loop may call it.
func (s *Shard) notify() {
	if s.notified.CompareAndSwap(false, true) {
		s.loop.Post(func() {
			s.notified.Store(false)
			s.collect()
			s.serve()
			s.share()
		})
	}
}

// share sends idle connections to the loops that want them.
func (s *Shard) share() {
	for len(s.idle) > 0 {
		to := s.neediestOther()
		if to == nil {
			return
		}
		c := s.idleForWaiter(to)
		if c == nil {
			return
		}
		s.take(c).moveTo(to)
	}
}

func (s *Shard) neediestOther() (neediest *Shard) {
	var earliest int64
	for _, other := range s.pool.shards {
		if other == s || !other.wants() {
			continue
		}
		if since := other.since.Load(); neediest == nil || since < earliest {
			neediest, earliest = other, since
		}
	}
	return neediest
}

// place finds the use for a connection that is free.
func (s *Shard) place(c *Conn) {
	first := s.unserved.Front()
	if first == nil || c.kept { // serve follows
		s.makeIdle(c)
		return
	}
	w := first.Value
	if s.pool.waitingShards.Load() > 0 && !c.fresh {
		if to := s.neediestOther(); to != nil && time.Duration(to.since.Load()) < w.since-loopSlack {
			c.moveTo(to)
			return
		}
	}
	w.grant(c)
}

func (s *Shard) makeIdle(c *Conn) {
	c.state, c.idleSince, c.fresh = idle, 0, false
	s.idle = append(s.idle, c)
	if len(s.idle) == 1 {
		s.spare.Store(true)
	}
	if s.pool.waitingShards.Load() > 0 {
		s.share()
	}
	s.pool.member.evictIdle(s.index)
}

func (s *Shard) dial(waiters bool) bool {
	p := s.pool
	if after := p.dialAfter.Load(); s.local.closed || after != 0 && s.loop.Now() < time.Duration(after) || !p.reserve(waiters) {
		return false
	}
	c := &Conn{Generation: s.local.generation, shard: s, state: dialing}
	c.node.Value = c
	s.conns.PushBack(&c.node)
	s.dialing++
	c.Link = p.member.dial(c)
	return true
}

func (s *Shard) stale(c *Conn) bool {
	return c.Generation < s.local.generation || s.local.closed || s.pool.closed.Load()
}

func (s *Shard) closeStale(cause error) {
	s.conns.Each(func(c *Conn) {
		if (c.state == idle || c.state == dialing) && s.stale(c) {
			c.close(cause)
		}
	})
}

// sweep stamps the idle connections, which spares the steady path a clock read.
func (s *Shard) sweep() {
	limits, now := s.pool.member.limits.Load(), s.loop.Now()
	surplus, overTotal := s.pool.sweep(now)
	for _, c := range slices.Clone(s.idle) {
		switch {
		case overTotal > 0, surplus > 0 && c.idleSince != 0 && now-c.idleSince >= surplusIdle+surplusRoundTrips*limits.roundTrip:
			surplus, overTotal = surplus-1, overTotal-1
			c.close(errEvicted)
		case c.idleSince == 0:
			c.idleSince = now
		case limits.MaxIdle > 0 && now-c.idleSince >= limits.MaxIdle:
			c.close(errIdle)
		case now-c.idleSince >= appMemory:
			s.unkeep(c)
		}
	}
	s.serve()
	s.fill()
}

// fill opens the connections that Min asks for.
func (s *Shard) fill() {
	p := s.pool
	for s.local.ready && int(p.open.Load()) < p.member.limits.Load().Min {
		if !s.dial(false) {
			return
		}
	}
}
