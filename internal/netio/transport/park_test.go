package transport

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/panjf2000/gnet/v2/pkg/logging"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
)

// descriptors counts the open ones. It turns the collector off, whose finalizers would hide a leak.
func descriptors(t testing.TB) int {
	percent := debug.SetGCPercent(-1)
	t.Cleanup(func() { debug.SetGCPercent(percent) })
	open, err := os.ReadDir("/dev/fd")
	if err != nil {
		t.Fatal(err)
	}
	return len(open)
}

// denyDescriptors lets the process open no more for the rest of the test.
func (r *rig) denyDescriptors() {
	var limit syscall.Rlimit
	r.must(syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit))
	r.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &syscall.Rlimit{Cur: 1, Max: limit.Max})) // poll needs 1
	r.Cleanup(func() { r.must(syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)) })
}

// parked returns a held connection that has stopped reading, and what it has been sent.
func (r *rig) parked() (net.Conn, *echo, []byte) {
	peer, e := r.connect()
	sent := bytes.Repeat(messages(1024), readChunk/1024)
	r.on(0, e.conn.Hold)
	_, err := peer.Write(sent)
	r.must(err)
	r.until("reading stopped", func() bool { return e.conn.(*conn).watched == nil })
	return peer, e, sent
}

func TestStopClosesEverySocketAndLeavesNoDescriptor(t *testing.T) {
	_, ours := unixPair(t) // the runtime's poller takes its own descriptors at first use
	_ = ours.Close()
	before, r := descriptors(t), newRig(t)
	peers, handlers := map[string]net.Conn{}, map[string]*echo{}
	for _, name := range []string{"idle", "held", "backlogged", "detached", "arriving"} {
		peers[name], handlers[name] = r.connect()
	}
	peers["parked"], handlers["parked"], _ = r.parked()
	r.on(0, func() {
		handlers["held"].conn.Hold()
		handlers["backlogged"].conn.Send(buffer.Borrow(messages(16 << 20)))
		r.must(errors.Join(handlers["detached"].conn.Detach(), handlers["arriving"].conn.Detach()))
	})
	r.until("the backlog waited", func() bool { return handlers["backlogged"].conn.(*conn).spare != nil })
	r.engine.loops[1].Post(func() { handlers["arriving"].conn.Attach(r.engine.loops[1]) })
	r.engine.Stop()

	delete(handlers, "detached") // it has no loop to be told on
	for name, e := range handlers {
		if len(e.ended) == 0 || !errors.Is(<-e.ended, errStopped) {
			t.Fatalf("the %s connection was not told of the stop", name)
		}
		<-e.closed
	}
	peers["late"], ours = r.pair()
	if err := r.engine.loops[0].Enroll(Socket{Conn: ours}, nil); !errors.Is(err, errStopped) {
		t.Errorf("enrolling on a stopped loop: %v", err)
	}
	if left := descriptors(t) - before - len(peers); left != 0 {
		t.Errorf("%d descriptors are left", left)
	}
	for name, peer := range peers {
		if _, err := io.Copy(io.Discard, peer); err != nil {
			t.Errorf("the %s socket: %v", name, err)
		}
	}
}

func TestEnrolmentsThatRaceWithStopAreAllAnswered(t *testing.T) {
	for range 20 {
		r, group := newRig(t), new(sync.WaitGroup)
		for range 10 {
			peer, ours := r.pair()
			group.Go(func() {
				_ = r.engine.loops[0].Enroll(Socket{Conn: ours}, func(c Conn) Handler { return &collector{conn: c.(*conn)} })
				if _, err := peer.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
					t.Errorf("the socket was not closed: %v", err)
				}
			})
		}
		r.engine.Stop()
		group.Wait()
	}
}

func TestEnrolmentDoesNotWaitForAnotherLoop(t *testing.T) {
	r := newRig(t)
	unblock, enrolled := make(chan struct{}), make(chan error)
	r.engine.loops[1].Post(func() { <-unblock })
	_, ours := r.pair()
	go func() {
		enrolled <- r.engine.loops[1].Enroll(Socket{Conn: ours}, func(Conn) Handler { return new(collector) })
	}()
	peer, _ := r.connect()
	sent := messages(20)
	_, err := peer.Write(sent)
	r.expect(peer, sent)
	close(unblock)
	r.must(errors.Join(err, <-enrolled))
}

func TestAConnectionCanMoveOrCloseWhileItIsStillArriving(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	before, sent := descriptors(t), messages(20)
	r.on(0, func() { r.must(e.conn.Detach()) })
	for turn := range 100 {
		r.on(turn%2, func() {
			e.conn.Attach(r.engine.loops[turn%2])
			e.conn.Send(buffer.Borrow(sent))
			r.must(e.conn.Detach())
		})
		r.expect(peer, sent)
	}
	r.on(0, func() { e.conn.Attach(r.engine.loops[0]); e.conn.Close() })
	if _, err := peer.Read(sent); !errors.Is(err, io.EOF) {
		t.Errorf("the socket was not closed: %v", err)
	}
	r.until("every descriptor of the socket was closed", func() bool { return descriptors(t) == before-1 })
}

func TestASlowReaderThatIsHeldKeepsOneDescriptor(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	before, sent := descriptors(t), messages(16<<20)
	_, err := peer.Write(sent)
	r.must(err)
	r.until("the backlog waited", func() bool { return e.messages == 1 && e.conn.(*conn).spare != nil && descriptors(t) == before })
	r.expect(peer, sent)
}

func TestWithNoDescriptorToSpareNothingIsLost(t *testing.T) {
	plainAndTLS(t, func(r *rig) {
		watched, e := r.connect()
		parked, resumed, first := r.parked()
		r.on(0, e.conn.Hold)
		r.denyDescriptors()

		sent := messages(100, 16<<20, 100, 70_000)
		_, err := watched.Write(sent)
		r.must(err)
		r.on(0, e.conn.Resume)
		r.until("a backlog waited", e.conn.Backlogged)
		r.expect(watched, sent)

		r.on(0, resumed.conn.Resume)
		r.expect(parked, first)
		_, err = parked.Write(first)
		r.must(err)
		r.expect(parked, first)
	})
}

func TestAClientThatCannotBePausedIsEndedWhenMemoryRunsOutToo(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	r.on(0, e.conn.Hold)
	r.buffers.SetLimit(1 << 20)
	r.denyDescriptors()
	go peer.Write(bytes.Repeat(messages(1024), 4096)) //nolint:errcheck // it is meant to be cut off
	if err := <-e.ended; !errors.Is(err, unix.EMFILE) {
		t.Errorf("ended with %v", err)
	}
	r.on(0, e.conn.Close)
}

func TestAPeerThatLeavesWhileItsMessageWaitsForMemoryIsReleasedUnlessItCameWhole(t *testing.T) {
	plainAndTLS(t, func(r *rig) {
		r.buffers.SetLimit(1)
		taken, _ := r.buffers.Admit(1<<20, &r.engine.requestOverdraft, 1)
		small, _ := r.buffers.Admit(80_000, &r.engine.requestOverdraft, 1)
		send := func(data []byte) *echo {
			peer, e := r.connect()
			_, err := peer.Write(data[:LargeMessage+1])
			r.must(err)
			r.until("it waited for memory", func() bool { return e.conn.(*conn).needsMemory })
			_, err = peer.Write(data[LargeMessage+1:])
			r.must(errors.Join(err, peer.Close()))
			return e
		}
		whole, part := send(messages(80_000)), send(messages(1 << 20)[:80_000])
		r.until("the incomplete message was given up", func() bool { return part.conn.(*conn).closed })
		taken.Release()
		small.Release()
		if <-whole.closed; whole.messages != 1 {
			r.Error("the whole message was lost")
		}
	})
}

func TestGnetLogsNothingInOrdinaryUseAndKeepsItsOwnLogger(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	own, r := logging.GetDefaultLogger(), &rig{TB: t, buffers: new(buffer.Pool)}
	var err error
	r.engine, err = Start(1, r.buffers, zap.New(core))
	r.must(err)
	first, a := r.connect()
	second, b := r.connect()
	r.on(0, func() { // both are ready in one turn, and whichever comes first closes the other
		a.before, b.before = b.conn.Close, a.conn.Close
		_, _ = first.Write(messages(20))
		_, _ = second.Write(messages(20))
	})
	r.until("one was served", func() bool { return a.messages+b.messages == 1 })
	r.engine.Stop()
	logs = logs.Filter(func(line observer.LoggedEntry) bool { return !strings.Contains(line.Message, "idle wait") }) // that one is not gnet's
	if logs.Len() != 0 || logging.GetDefaultLogger() != own {
		t.Errorf("it logged %v, and its logger is a %T", logs.All(), logging.GetDefaultLogger())
	}
}
