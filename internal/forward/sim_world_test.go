package forward

import (
	"container/heap"
	"math/rand/v2"
	"runtime/debug"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/transporttest"
	"github.com/mongoroute/mongoroute/opmsg"
)

// world is a clock, loops and sockets on one goroutine. A seed decides every
// delay and every interleaving, so a failure can be run again.
type world struct {
	*testing.T
	seed   uint64
	random *rand.Rand
	now    time.Duration
	events events
	order  int
	loops  []*simLoop
	history

	shortOfMemory bool // large replies are offered in pieces
	plantsPanics  bool // panics are planted
	panics        int
}

type event struct {
	at    time.Duration
	order int
	run   func()
}

type events []event

func (a events) Len() int      { return len(a) }
func (a events) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *events) Push(e any)   { *a = append(*a, e.(event)) }
func (a events) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].order < a[j].order
}

func (a *events) Pop() any {
	e := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return e
}

func (w *world) after(delay time.Duration, run func()) {
	w.order++
	heap.Push(&w.events, event{w.now + max(delay, 0), w.order, run})
}

// within runs something at a random moment up to limit from now.
func (w *world) within(limit time.Duration, run func()) {
	w.after(time.Duration(w.random.Int64N(int64(limit))), run)
}

func (w *world) oneIn(n int) bool { return w.random.IntN(n) == 0 }

func oneOf[T any](w *world, values ...T) T { return values[w.random.IntN(len(values))] }

type plantedPanic struct{}

// mayPanic panics now and then, as a bug at that place would.
func (w *world) mayPanic(rarity int) {
	if w.plantsPanics && w.oneIn(rarity) {
		w.panics++
		panic(plantedPanic{})
	}
}

func (w *world) Recovered(cause any) bool {
	if cause != nil && cause != (plantedPanic{}) {
		w.fail("%v\n%s", cause, debug.Stack())
	}
	return cause != nil
}

func (w *world) runUntil(done func() bool) {
	for !done() {
		if w.now > time.Hour {
			w.fail("the run does not end")
		}
		e := heap.Pop(&w.events).(event)
		w.now = e.at
		e.run()
	}
}

func (w *world) runFor(d time.Duration) {
	over := false
	w.after(d, func() { over = true })
	w.runUntil(func() bool { return over })
}

func (w *world) fail(format string, args ...any) {
	w.Helper()
	w.Fatalf("seed %d at %v: "+format, append([]any{w.seed, w.now}, args...)...)
}

// simLoop runs its tasks in order, but lags behind the other loops at random.
type simLoop struct {
	*world
	tasks []func()
}

func (l *simLoop) Now() time.Duration { return l.now }

func (l *simLoop) Post(task func()) {
	l.tasks = append(l.tasks, task)
	l.within(300*time.Microsecond, func() {
		first := l.tasks[0]
		l.tasks = l.tasks[1:]
		first()
	})
}

func (l *simLoop) Offload(work func(), done func(error)) {
	l.within(5*time.Millisecond, func() {
		work()
		l.Post(func() { done(nil) })
	})
}

type simTimer struct{ stopped bool }

func (t *simTimer) Stop() { t.stopped = true }

func (l *simLoop) After(delay time.Duration, task func()) transport.Timer {
	t := new(simTimer)
	l.after(delay, func() {
		l.Post(func() {
			if !t.stopped {
				task()
			}
		})
	})
	return t
}

func (*simLoop) Enroll(transport.Socket, func(transport.Conn) transport.Handler) error {
	panic("a simulation has no sockets")
}

// simConn is the proxy's end of a socket, with the faults that the seed decides.
type simConn struct {
	transporttest.Conn
	world      *world
	slow       bool // the peer is slow to read at times
	compressed bool // and compresses what it sends

	// By which a server lists it.
	id   int
	name string
}

func (c *simConn) sendAsAgreed(message []byte) {
	if c.compressed {
		message = opmsg.AppendCompressed(nil, message, opmsg.Snappy, 0)
	}
	c.PeerSends(message)
}

// inflate returns the message in its plain form, and whether it was compressed.
func (w *world) inflate(message []byte) ([]byte, bool) {
	if header, _ := opmsg.ParseHeader(message); header.OpCode != opmsg.OpCompressed {
		return message, false
	}
	inner, err := opmsg.ParseCompressed(message)
	if err == nil {
		message, err = inner.AppendInflated(nil)
	}
	if err != nil {
		w.fail("the proxy sent a message that does not inflate: %v", err)
	}
	return message, true
}

func (l *simLoop) newConn(onMessage func([]byte), onClose func()) *simConn {
	return &simConn{Conn: transporttest.Conn{Loop: l, OnMessage: onMessage, OnClose: onClose}, world: l.world}
}

func (c *simConn) Send(message buffer.Ref) {
	c.world.mayPanic(50)
	defer c.world.mayPanic(50)
	if c.slow && !c.Backlogged() && c.world.oneIn(4) {
		c.PeerStalls()
		c.world.within(20*time.Millisecond, c.PeerReads)
	}
	c.Conn.Send(message)
}

func (c *simConn) PeerGone() bool {
	c.world.mayPanic(20)
	return c.Conn.PeerGone()
}
