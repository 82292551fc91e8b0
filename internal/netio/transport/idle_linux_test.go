package transport

import (
	"bytes"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
)

func rigWithProcessors(t *testing.T, n int) *rig {
	before := runtime.GOMAXPROCS(n)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
	return newRig(t)
}

// awaitLoopIn gives the loops work until both then wait in an epoll_wait that this function has called.
func (r *rig) awaitLoopIn(function string) {
	r.Helper()
	for deadline, stacks := time.Now().Add(20*time.Second), make([]byte, 1<<20); time.Now().Before(deadline); {
		r.on(0, func() {})
		r.on(1, func() {})
		time.Sleep(time.Millisecond)
		waiting := 0
		for _, callers := range bytes.Split(stacks[:runtime.Stack(stacks, true)], []byte("unix.EpollWait("))[1:] {
			if bytes.Contains(bytes.SplitN(callers, []byte("\n"), 4)[2], []byte(function)) {
				waiting++
			}
		}
		if waiting == len(r.engine.loops) {
			return
		}
	}
	r.Fatalf("the loops do not wait in %s", function)
}

// This fails if a new version of gnet has renamed the fields that idleWait needs.
func TestAnIdleLoopWaitsBeforeGnetYields(t *testing.T) {
	rigWithProcessors(t, 3).awaitLoopIn("endTurn")
}

func TestLoopsThatHaveEveryProcessorLeaveWaitingToGnet(t *testing.T) {
	rigWithProcessors(t, 2).awaitLoopIn("Polling")
}

func TestAnIdleLoopTakesNewSockets(t *testing.T) {
	r := rigWithProcessors(t, 3)
	r.awaitLoopIn("endTurn")
	peer, _ := r.connect()
	sent := messages(20)
	_, err := peer.Write(sent)
	r.must(err)
	r.expect(peer, sent)
}

func TestASocketIsEnrolledWhenItsSignalComesInOneBatchWithTheLastTraffic(t *testing.T) {
	r := rigWithProcessors(t, 3)
	l := r.engine.loops[0]
	first, _ := r.connect()
	_, ours := r.pair()
	enrolled := make(chan error)
	r.on(0, func() {
		go func() {
			enrolled <- l.Enroll(Socket{Conn: ours}, func(c Conn) Handler {
				return &echo{conn: c, ended: make(chan error, 1), closed: make(chan struct{})}
			})
		}()
		for atomic.LoadInt32(l.idle.signalled) == 0 {
			runtime.Gosched()
		}
		_, _ = first.Write(messages(20))
		l.idle.turnsLeft = 2 // this one, and that message's
	})
	select {
	case err := <-enrolled:
		r.must(err)
	case <-time.After(20 * time.Second):
		t.Error("the loop waited with a task of gnet's still to run")
	}
}
