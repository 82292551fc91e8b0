package transport

import (
	"encoding/binary"
	"errors"
	"fmt"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

const (
	// checkedGnet is the version against which idleWait was checked. Before changing it, read that
	// version's Poller.Polling and Poller.Trigger: fields of the same names may be used in another way.
	gnetModule, checkedGnet = "github.com/panjf2000/gnet/v2", "v2.9.7"

	// yieldInterval is under the time after which Go's runtime preempts a goroutine, which costs far more than a yield.
	yieldInterval = 5 * time.Millisecond
	// With busyBatch sockets ready, the loop is unlikely to run dry in the next busyBatches batches.
	busyBatch, busyBatches = 16, 8
)

// idleWait waits for the next event at the end of a batch, before gnet would. A gnet loop that finds
// nothing to do calls runtime.Gosched, which wakes a second thread: a cost that a lone client pays on every request.
// The wait only looks. The sockets are level-triggered, so gnet finds them ready and serves them.
type idleWait struct {
	epollFD, eventFD int
	// signalled is gnet's flag, set from before it writes to eventFD until it has run its own tasks.
	// It is nil if open has failed.
	signalled *int32

	events    []unix.EpollEvent
	turnsLeft int // a wrong count costs a yield or a wait that returns at once, and nothing else
	yieldedAt time.Duration
	crowded   bool // other goroutines have no processor of their own, and need gnet's yields
}

// readBuildInfo is a variable because a test binary's own does not list its modules.
var readBuildInfo = debug.ReadBuildInfo

var errCrowded = errors.New("GOMAXPROCS leaves no processor beside the event loops: raise it above their number")

func checkGnetVersion() error {
	info, ok := readBuildInfo()
	if !ok {
		return errors.New("the program has no build information, which would give gnet's version")
	}
	i := slices.IndexFunc(info.Deps, func(m *debug.Module) bool { return m.Path == gnetModule })
	switch {
	case i < 0:
		return errors.New("the program's build information does not list gnet")
	case info.Deps[i].Replace != nil:
		return fmt.Errorf("the gnet module is replaced, and only its release %s was checked", checkedGnet)
	case info.Deps[i].Version != checkedGnet:
		return fmt.Errorf("gnet is %s, and only %s was checked", info.Deps[i].Version, checkedGnet)
	}
	return nil
}

// open finds what gnet does not export. After an error, all waiting is left to gnet.
func (w *idleWait) open(loop gnet.EventLoop) error {
	err := checkGnetVersion()
	if err != nil {
		return err
	}
	poller := reflect.Indirect(reflect.ValueOf(loop).Elem().FieldByName("poller"))
	epollFD, eventFD, signalled := poller.FieldByName("fd"), poller.FieldByName("efd"), poller.FieldByName("wakeupCall")
	if !epollFD.CanInt() || !eventFD.CanInt() || signalled.Kind() != reflect.Int32 {
		return errors.New("gnet was built with another poller, as by the tag poll_opt")
	}
	*w = idleWait{epollFD: int(epollFD.Int()), eventFD: int(eventFD.Int()),
		signalled: (*int32)(signalled.Addr().UnsafePointer()), events: make([]unix.EpollEvent, 256)}
	return nil
}

// endTurn follows each socket's turn, and returns at once while any socket is ready.
func (w *idleWait) endTurn(l *loop) {
	w.turnsLeft--
	if w.turnsLeft > 0 || w.signalled == nil {
		return
	}
	now := l.Now()
	if now-w.yieldedAt >= yieldInterval {
		w.yieldedAt, w.crowded = now, runtime.GOMAXPROCS(0) <= int(runningLoops.Load())
		if w.crowded {
			l.engine.logNoIdleWait(errCrowded)
		}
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
