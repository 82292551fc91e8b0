package pool

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// While connections are being opened, a flow that has more than a few permits
// lets the others go first, for at most floodDelay.
const (
	fewPermits = 4
	floodDelay = time.Second
)

// Borrower is told the end of a wait, on the loop where it waited.
type Borrower interface {
	Granted(*Conn)
	Refused(error)
}

// Waiter is a Borrower's wait, first for a permit and then for a connection. It can be used again.
type Waiter struct {
	borrower Borrower
	shard    *Shard             // nil unless it waits
	node     list.Node[*Waiter] // in shard.waiters
	limited  bool

	// Until turn is in shard.unserved, Member.mu guards these.
	turn   list.Node[*Waiter] // in its flow, then in shard.admitted, then in shard.unserved
	since  time.Duration
	flow   *flow
	permit permit
}

// Borrow returns a connection, or else nil, and then b waits in w. Its answer
// comes later, never during the call.
func (s *Shard) Borrow(claim Claim, w *Waiter, b Borrower) *Conn {
	m := s.pool.member
	m.mu.Lock()
	f := s.pool.flowFor(&claim)
	admitted := m.admits(f) && (claim.Lane != f.queue.lane || !m.reads.holdsBack(f) && f.waiting == 0)
	if c := s.idleFor(f.app, claim.Since); admitted && c != nil {
		c.permit = f.take()
		m.mu.Unlock()
		return s.take(c)
	}
	w.borrower, w.shard, w.since, w.flow, w.node.Value, w.turn.Value = b, s, claim.Since, f, w, w
	s.waiters.PushBack(&w.node)
	w.limited = !admitted
	if admitted {
		w.admit()
		s.awaitConn(w)
	} else {
		f.enqueue(w)
	}
	m.mu.Unlock()
	if s.local.closed || s.pool.closed.Load() {
		s.loop.Post(func() { s.refuseWaiters(ErrClosed) })
	} else {
		s.supply()
		if len(s.idle) > 0 { // they are kept no more if that dial has taken the last place
			s.notify()
		}
	}
	return nil
}

// Limited reports whether the wait began for a permit, and not only for a connection.
func (w *Waiter) Limited() bool { return w.limited }

// admit gives w its permit, under Member.mu.
func (w *Waiter) admit() {
	w.permit = w.flow.take()
	if w.flow.permits > fewPermits {
		w.since += floodDelay
	}
}

// Cancel ends the wait, if w waits. It calls no other waiter.
func (w *Waiter) Cancel() {
	s := w.shard
	if s == nil {
		return
	}
	m := s.pool.member
	m.mu.Lock()
	if w.permit.flow == nil {
		w.flow.dequeue(w)
		s.pool.endRequest(w.flow.app)
	} else {
		w.turn.Remove()
		w.permit.giveBack()
	}
	m.admitWaiters(s, false)
	m.mu.Unlock()
	w.end()
}

func (w *Waiter) end() {
	w.node.Remove()
	w.shard.publishUnserved()
	w.shard, w.flow = nil, nil
}

// grant lends c to a waiter that has its permit.
func (w *Waiter) grant(c *Conn) {
	c.state, c.fresh, c.permit, w.permit = lent, false, w.permit, permit{}
	w.turn.Remove()
	w.end()
	w.borrower.Granted(c)
}

// refuseWaiters fails those who wait now. They may queue again at once.
func (s *Shard) refuseWaiters(cause error) {
	s.waiters.Each(func(w *Waiter) {
		w.Cancel()
		w.borrower.Refused(cause)
	})
}
