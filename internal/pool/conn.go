package pool

import (
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// Link is the socket behind a Conn. It is called on the Conn's loop.
type Link interface {
	// Close closes the socket, or gives up the dial. The pool has forgotten the
	// Conn by then, and ignores further calls on it.
	Close(cause error)
	// Detach takes the socket off its loop; Attach follows on the new one.
	Detach() error
	Attach(loop int)
}

type state uint8

const (
	dialing state = iota
	idle
	lent
	moving
	gone
)

// Conn is a place in a pool.
type Conn struct {
	Link       Link
	Generation uint64 // the server's pool generation when the dial began

	node      list.Node[*Conn]
	shard     *Shard
	permit    permit        // while a borrower has it
	idleSince time.Duration // 0 until a sweep has seen it idle
	state     state
	fresh     bool // it has not served its loop yet, so it is not taken away

	kept    bool // it is idle, and kept for an application
	keptFor string
}

// Loop returns the index of the loop that c is on.
func (c *Conn) Loop() int { return c.shard.index }

// User returns whom c is, or is to be, logged in as.
func (c *Conn) User() User { return c.shard.pool.user }

// Lent reports whether c is a borrower's to give back.
func (c *Conn) Lent() bool { return c.state == lent }

// Connected reports that the dial has succeeded.
func (c *Conn) Connected() {
	if c.state != dialing {
		return
	}
	s := c.shard
	s.dialing--
	c.state, c.fresh = lent, true
	s.pool.dialAfter.Store(0)
	s.pool.dialEnded()
	c.Release()
	s.fill()
}

// DialFailed reports that the dial has failed. The loop's waiters fail with it,
// unless there are other connections to wait for.
func (c *Conn) DialFailed(cause error) {
	if c.state != dialing {
		return
	}
	s, p := c.shard, c.shard.pool
	p.dialAfter.Store(int64(s.loop.Now() + dialPause))
	c.Discard()
	if p.open.Load() <= p.connecting.Load() {
		s.refuseWaiters(cause)
	}
}

// Release returns a connection that has no reply outstanding.
func (c *Conn) Release() {
	if c.state != lent {
		return
	}
	s := c.shard
	c.returnPermit(true)
	if s.stale(c) {
		c.close(ErrCleared)
	} else {
		s.place(c)
	}
	if s.unserved.Len() > 0 {
		s.serve()
	}
}

func (c *Conn) returnPermit(serves bool) {
	if c.permit.flow == nil {
		return
	}
	s, m := c.shard, c.shard.pool.member
	if c.permit.stalled {
		s.stalled--
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	a := c.permit.flow.app
	c.permit.giveBack()
	if serves {
		s.keepFor(a, c)
	}
	m.admitWaiters(s, serves)
}

// Stall takes a lent connection out of its lane, so that another request can have
// its place there. It reports whether c is out, which Limits.Stalled may forbid.
func (c *Conn) Stall() bool {
	s, t := c.shard, &c.permit
	if t.stalled {
		return true
	}
	m := s.pool.member
	m.mu.Lock()
	defer m.mu.Unlock()
	if t.flow.queue.lane == LongWait || s.pool.stalled >= m.limits.Load().Stalled {
		return false
	}
	t.count(-1)
	t.stalled = true
	t.count(1)
	s.stalled++
	m.admitWaiters(nil, false)
	return true
}

// Needed reports whether a request waits for a place that the lent connection takes.
func (c *Conn) Needed() bool {
	m := c.shard.pool.member
	m.mu.Lock()
	defer m.mu.Unlock()
	home := c.permit.flow.queue
	for q := range m.queues.All() {
		if m.limits.Load().Total > 0 || !c.permit.stalled && q.pool == home.pool && q.lane == home.lane {
			return true
		}
	}
	return false
}

// Crowded reports whether the long wait that has c must be a short turn, so that others get theirs.
func (c *Conn) Crowded() bool {
	p := c.shard.pool
	m, limits := p.member, p.member.limits.Load()
	m.mu.Lock()
	defer m.mu.Unlock()
	return limits.Max[LongWait] > 0 && p.permits[LongWait].all > limits.Max[LongWait] ||
		limits.Total > 0 && m.permits[LongWait].all > limits.Total/3
}

// Discard forgets a connection whose socket has closed, in whatever state.
func (c *Conn) Discard() {
	s := c.shard
	switch c.state {
	case gone:
		return
	case dialing:
		s.dialing--
		s.pool.dialEnded()
	case idle:
		s.idle = slices.DeleteFunc(s.idle, func(other *Conn) bool { return other == c })
		s.spare.Store(len(s.idle) > 0)
	}
	s.unkeep(c)
	c.state = gone
	c.node.Remove()
	s.pool.unreserve()
	c.returnPermit(false)
}

func (c *Conn) close(cause error) {
	if c.state != gone {
		c.Discard()
		c.Link.Close(cause)
	}
}

// moveTo passes c to another loop. It leaves in a task of its own, because its
// handler may be on the stack now.
func (c *Conn) moveTo(to *Shard) {
	c.state = moving
	to.incoming.Add(1)
	c.shard.loop.Post(func() {
		if c.state == moving {
			err := c.Link.Detach()
			if err == nil {
				c.node.Remove()
				to.loop.Post(func() { c.arrive(to) })
				return
			}
			c.close(err)
		}
		to.incoming.Add(-1)
		to.notify()
	})
}

func (c *Conn) arrive(at *Shard) {
	at.incoming.Add(-1)
	at.conns.PushBack(&c.node)
	c.shard, c.state, c.fresh = at, lent, true
	c.Link.Attach(at.index)
	c.Release()
	at.supply()
}
