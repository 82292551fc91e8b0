package transport

import (
	"encoding/binary"
	"reflect"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

const (
	// yieldInterval is under the time after which Go's runtime preempts a goroutine, which costs far more than a yield.
	yieldInterval = 5 * time.Millisecond
	// With busyBatch sockets ready, the loop is unlikely to run dry in the next busyBatches batches.
	busyBatch, busyBatches = 16, 8
)

// idleWait waits for the next event at the end of a batch, before gnet would. A gnet loop that finds
// nothing to do calls runtime.Gosched, which wakes a second thread: a third of a lone request's CPU.
// The wait only looks. The sockets are level-triggered, so gnet finds them ready and serves them.
type idleWait struct {
	epollFD, eventFD int
	// signalled is gnet's flag, set from before it writes to eventFD until it has run its own tasks.
	// It is nil if gnet's poller is not the one that this was written for.
	signalled *int32

	events    []unix.EpollEvent
	turnsLeft int // a wrong count costs a yield or a wait that returns at once, and nothing else
	yieldedAt time.Duration
	crowded   bool // other goroutines have no processor of their own, and need gnet's yields
}

// open finds what gnet does not export.
func (w *idleWait) open(loop gnet.EventLoop) {
	poller := reflect.Indirect(reflect.ValueOf(loop).Elem().FieldByName("poller"))
	if poller.Kind() != reflect.Struct {
		return
	}
	epollFD, eventFD, signalled := poller.FieldByName("fd"), poller.FieldByName("efd"), poller.FieldByName("wakeupCall")
	if epollFD.CanInt() && eventFD.CanInt() && signalled.Kind() == reflect.Int32 {
		*w = idleWait{epollFD: int(epollFD.Int()), eventFD: int(eventFD.Int()),
			signalled: (*int32)(signalled.Addr().UnsafePointer()), events: make([]unix.EpollEvent, 256)}
	}
}

// endTurn follows each socket's turn, and returns at once while any socket is ready.
func (w *idleWait) endTurn(l *loop) {
	w.turnsLeft--
	if w.turnsLeft > 0 || w.signalled == nil {
		return
	}
	if now := l.Now(); now-w.yieldedAt >= yieldInterval {
		w.yieldedAt, w.crowded = now, runtime.GOMAXPROCS(0) <= int(runningLoops.Load())
		runtime.Gosched()
	}
	if w.crowded || atomic.LoadInt32(w.signalled) != 0 {
		return
	}
	ready, _ := unix.EpollWait(w.epollFD, w.events, -1) // after an error, gnet waits in its own way
	if atomic.LoadInt32(w.signalled) != 0 {
		_, _ = unix.Write(w.eventFD, binary.NativeEndian.AppendUint64(make([]byte, 0, 8), 1)) // it is edge-triggered, so the wait may have taken its event
	}
	if ready == len(w.events) { // epoll has put those behind the rest, which must not become a habit
		w.events = make([]unix.EpollEvent, 4*ready)
	}
	w.turnsLeft = ready
	if ready >= busyBatch {
		w.turnsLeft *= busyBatches
	}
}
