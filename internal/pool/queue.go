package pool

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// This file says whose turn it is. All of it runs under Member.mu.

const (
	// A loop serves its own waiters unless another loop's came this much
	// earlier. Strict order would move a connection for every other request.
	loopSlack = 20 * time.Millisecond
	// The same between users under Total, where a move costs a new login.
	userSlack = 200 * time.Millisecond
)

// queue is the flows of one user, lane and kind that wait for permits, in turn.
type queue struct {
	pool     *pool
	lane     Lane
	mayBlock bool
	flows    list.List[*flow]
	node     list.Node[*queue] // in Member.queues, while it has flows
}

func (f *flow) enqueue(w *Waiter) {
	q := f.queue
	if f.waiters == nil {
		f.waiters = make([]list.List[*Waiter], len(q.pool.shards))
	}
	f.waiters[w.shard.index].Insert(&w.turn, earlier)
	f.waiting++
	if f.waiting > 1 {
		return
	}
	q.flows.PushBack(&f.node)
	if q.flows.Len() == 1 {
		q.pool.member.queues.PushBack(&q.node)
	}
}

func earlier(a, b *Waiter) bool { return a.since < b.since }

func (f *flow) dequeue(w *Waiter) {
	w.turn.Remove()
	f.waiting--
	if f.waiting > 0 {
		return
	}
	f.node.Remove()
	if f.queue.flows.Len() == 0 {
		f.queue.node.Remove()
	}
}

// neediest returns the first of the flows that have the fewest permits.
func (q *queue) neediest() (neediest *flow) {
	for f := range q.flows.All() {
		if neediest == nil || f.permits < neediest.permits {
			neediest = f
		}
		if f.permits == 0 {
			break
		}
	}
	return neediest
}

// first returns the flow's next waiter, and when it counts as having come.
// Those who can use the connection that is free on from count as earlier.
func (f *flow) first(from *Shard) (first *Waiter, since time.Duration) {
	for i := range f.waiters {
		front := f.waiters[i].Front()
		if front == nil {
			continue
		}
		w, at := front.Value, front.Value.since
		if from != nil && w.shard.pool == from.pool {
			at -= userSlack
		}
		if w.shard == from {
			at -= loopSlack
		}
		if first == nil || at < since {
			first, since = w, at
		}
	}
	return first, since
}

// nextWaiter returns the one whose turn it is, among those that the limits admit, or nil.
func (m *Member) nextWaiter(from *Shard) (next *Waiter) {
	var earliest time.Duration
	for q := range m.queues.All() {
		f := q.neediest()
		if next != nil && f.permits > next.flow.permits || m.reads.holdsBack(f) || !m.admits(f) {
			continue
		}
		if w, since := f.first(from); next == nil || f.permits < next.flow.permits || since < earliest {
			next, earliest = w, since
		}
	}
	return next
}

// admitWaiters hands out the permits that are free, and follows each change that
// may free one. It tells each waiter's shard, except from if the caller will serve that.
func (m *Member) admitWaiters(from *Shard, serves bool) {
	for m.queues.Len() > 0 {
		w := m.nextWaiter(from)
		if w == nil {
			return
		}
		f := w.flow
		f.dequeue(w)
		if f.waiting > 0 {
			f.node.Remove()
			f.queue.flows.PushBack(&f.node)
		}
		w.admit()
		if serves && w.shard == from {
			from.awaitConn(w)
		} else {
			w.shard.admitted.PushBack(&w.turn)
			w.shard.notify()
		}
	}
}
