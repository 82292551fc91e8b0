package rules

import (
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
)

// maxWaitingBytes keeps one rule's queue from taking the memory that others' requests need.
const maxWaitingBytes = 32 << 20

// Limits are a rule's. Zero is no limit, except for Waiting.
type Limits struct {
	Concurrent, PerSecond, Waiting int
	// JamTime, unless 0, opens a spare turn once all turns have been held for so long by requests that may block.
	// They may be waiting for a transaction whose owner needs a turn before it commits.
	JamTime time.Duration
}

// Limiter lets requests in by order of arrival, but for the spare turn. Only the first in each of its
// queues ever asks again, and it does so on its own loop, so nothing is granted to a request that has gone.
type Limiter struct {
	mu       sync.Mutex
	limits   Limits
	running  int           // at most one more than Concurrent, unless that has been lowered
	blockers int           // those of them that may block
	since    time.Duration // when the latest of those was admitted
	due      time.Duration // when the requests so far would have ended, at an even rate
	queue    list.List[*Ticket]
	passers  list.List[*Ticket] // those of queue that may take the spare turn
	bytes    int
}

// Ticket is a place in the queue.
type Ticket struct {
	// Wake has the ticket's owner call Retry soon. It is called from any goroutine, under the limiter's lock.
	Wake  func()
	Bytes int
	// MayBlock is set for a request that can wait for a transaction's locks.
	MayBlock bool
	// Carried is set for one that had a place before a reload. No queue is too full for it.
	Carried      bool
	node, passer list.Node[*Ticket]
}

// Configure changes the limits, for those who wait too.
func (l *Limiter) Configure(limits Limits) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if limits.PerSecond != l.limits.PerSecond {
		l.due = 0
	}
	l.limits = limits
	l.wakeFirst()
}

func (l *Limiter) wakeFirst() {
	first, passer := l.queue.Front(), l.passers.Front()
	if first != nil {
		first.Value.Wake()
	}
	if passer != nil && passer.Value != first.Value && l.onlyBlockersRun() {
		passer.Value.Wake()
	}
}

func (l *Limiter) full() bool { return l.limits.Concurrent != 0 && l.running >= l.limits.Concurrent }

func (l *Limiter) onlyBlockersRun() bool {
	return l.limits.JamTime != 0 && l.full() && l.blockers == l.running
}

// take admits a request to an ordinary turn if it is first, or else to the spare one. If only time must pass for that,
// it says until when. A tenth of a second's requests may come at once.
func (l *Limiter) take(now time.Duration, first, mayBlock bool) (ok bool, until time.Duration) {
	switch {
	case first && !l.full():
	case mayBlock || !l.onlyBlockersRun():
		return false, 0
	case now < l.since+l.limits.JamTime:
		return false, l.since + l.limits.JamTime
	}
	if rate := time.Duration(l.limits.PerSecond); rate != 0 {
		interval := time.Second / rate
		until = l.due - max(rate/10-1, 0)*interval
		if now < until {
			return false, until
		}
		l.due = max(l.due, now) + interval
	}
	l.running++
	if mayBlock {
		l.blockers, l.since = l.blockers+1, now
	}
	return true, 0
}

// Enter admits a request that need not wait. Leave must follow.
func (l *Limiter) Enter(now time.Duration, mayBlock bool) (ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.passers.Len() == 0 {
		ok, _ = l.take(now, l.queue.Len() == 0, mayBlock)
	}
	return ok
}

// Join queues a ticket, unless the queue is full. One that may take the spare turn has a spare place too.
func (l *Limiter) Join(t *Ticket) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	crowded := l.queue.Len() >= l.limits.Waiting || l.queue.Len() > 0 && l.bytes+t.Bytes > maxWaitingBytes
	mayPass := !t.MayBlock && l.limits.Waiting > 0 && l.passers.Len() == 0 && l.onlyBlockersRun()
	if crowded && !t.Carried && !mayPass {
		return false
	}
	t.node.Value, t.passer.Value = t, t
	l.queue.PushBack(&t.node)
	if !t.MayBlock {
		l.passers.PushBack(&t.passer)
	}
	l.bytes += t.Bytes
	return true
}

// Retry is Enter for a ticket. If until is not 0, the owner must ask again then, unwoken.
func (l *Limiter) Retry(t *Ticket, now time.Duration) (ok bool, until time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.leads(t) {
		return false, 0
	}
	ok, until = l.take(now, l.queue.Front() == &t.node, t.MayBlock)
	if ok {
		l.remove(t)
	}
	return ok, until
}

func (l *Limiter) leads(t *Ticket) bool {
	return l.queue.Front() == &t.node || l.passers.Front() == &t.passer
}

// Withdraw takes a ticket out of the queue, if it is in it.
func (l *Limiter) Withdraw(t *Ticket) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.node.Listed() {
		l.remove(t)
	}
}

func (l *Limiter) remove(t *Ticket) {
	led := l.leads(t)
	t.node.Remove()
	t.passer.Remove()
	l.bytes -= t.Bytes
	if led {
		l.wakeFirst()
	}
}

// Leave ends a request that was admitted, with the mayBlock that it had then.
func (l *Limiter) Leave(mayBlock bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running--
	if mayBlock {
		l.blockers--
	}
	if l.limits.Concurrent != 0 {
		l.wakeFirst()
	}
}

// Counts returns how many requests have been admitted and not ended, and how many wait.
func (l *Limiter) Counts() (running, waiting int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.running, l.queue.Len()
}
