package transport

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/binary"
	"errors"
	"io"
	"math/big"
	"net"
	"os"
	"testing"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/opmsg"
)

// echo sends each message back, and reads no more while its peer does not.
type echo struct {
	conn     Conn
	messages int
	before   func()
	ended    chan error
	closed   chan struct{}
}

func (e *echo) Message(m buffer.Ref) {
	if e.messages++; e.before != nil {
		e.before()
	}
	if e.conn.Send(m); e.conn.Backlogged() {
		e.conn.Hold()
	}
}
func (e *echo) Drained()        { e.conn.Resume() }
func (e *echo) Ended(err error) { e.ended <- err }
func (e *echo) Closed()         { close(e.closed) }

type rig struct {
	testing.TB
	engine  *Engine
	buffers *buffer.Pool
	secure  bool
}

func newRig(t testing.TB) *rig { return newLoggingRig(t, zap.NewNop()) }

func newLoggingRig(t testing.TB, log *zap.Logger) *rig {
	r := &rig{TB: t, buffers: new(buffer.Pool)}
	var err error
	r.engine, err = Start(2, r.buffers, log)
	r.must(err)
	t.Cleanup(func() {
		if r.engine.Stop(); r.buffers.InUse() != 0 {
			t.Errorf("%d bytes were never released", r.buffers.InUse())
		}
	})
	return r
}

func plainAndTLS(t *testing.T, test func(*rig)) {
	for name, secure := range map[string]bool{"plain": false, "TLS": true} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.secure = secure
			test(r)
		})
	}
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) pair() (peer, ours net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	defer listener.Close()
	peer, err = net.Dial("tcp", listener.Addr().String())
	r.must(err)
	r.Cleanup(func() { _ = peer.Close() })
	r.must(peer.SetDeadline(time.Now().Add(2 * time.Minute)))
	ours, err = listener.Accept()
	r.must(err)
	return peer, ours
}

func unixPair(t testing.TB) (peer, ours net.Conn) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM, 0)
	if err != nil {
		t.Fatal(err)
	}
	var ends [2]net.Conn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		ends[i], err = net.FileConn(file)
		if err := errors.Join(err, file.Close()); err != nil {
			t.Fatal(err)
		}
	}
	return ends[0], ends[1]
}

func (r *rig) serverConfig() *tls.Config {
	public, private, err := ed25519.GenerateKey(nil)
	r.must(err)
	template := &x509.Certificate{SerialNumber: big.NewInt(1)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	r.must(err)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
}

// securedPair is pair, with TLS if the rig has it.
func (r *rig) securedPair() (peer, ours net.Conn) {
	peer, ours = r.pair()
	if r.secure {
		client := tls.Client(peer, &tls.Config{InsecureSkipVerify: true})
		go client.Handshake() //nolint:errcheck // its first use reports the error
		secured, err := Secure(r.Context(), ours, tls.Server, r.serverConfig())
		r.must(err)
		peer, ours = client, secured
	}
	return peer, ours
}

func (r *rig) connect() (net.Conn, *echo) {
	peer, ours := r.securedPair()
	e := &echo{ended: make(chan error, 1), closed: make(chan struct{})}
	r.must(r.engine.loops[0].Enroll(Socket{Conn: ours}, func(c Conn) Handler { e.conn = c; return e }))
	return peer, e
}

func (r *rig) on(loop int, task func()) {
	done := make(chan struct{})
	r.engine.loops[loop].Post(func() { defer close(done); task() })
	<-done
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for deadline, met := time.Now().Add(time.Minute), false; !met; time.Sleep(time.Millisecond) {
		if r.on(0, func() { met = condition() }); time.Now().After(deadline) {
			r.Fatalf("waited in vain until %s", what)
		}
	}
}

func messages(sizes ...int) (all []byte) {
	for _, size := range sizes {
		m := make([]byte, size)
		_, _ = rand.Read(m)
		binary.LittleEndian.PutUint32(m, uint32(size))
		binary.LittleEndian.PutUint32(m[12:], uint32(opmsg.OpMsg))
		all = append(all, m...)
	}
	return all
}

func (r *rig) expect(peer net.Conn, want []byte) {
	r.Helper()
	got := make([]byte, len(want))
	if _, err := io.ReadFull(peer, got); err != nil || !bytes.Equal(got, want) {
		r.Errorf("what came back differs; error %v", err)
	}
}

func TestMessagesArriveWholeFromAnyPieces(t *testing.T) {
	plainAndTLS(t, func(r *rig) {
		peer, e := r.connect()
		sent := messages(16, 17, 70_000, 100, 3<<20, 16, 64<<10, 200_000)
		go func() {
			for rest, n := sent, 1; len(rest) > 0; n = n*3%100_003 + 1 {
				written, _ := peer.Write(rest[:min(n, len(rest))])
				rest = rest[max(written, 1):]
			}
		}()
		r.expect(peer, sent)
		r.until("eight messages were counted", func() bool { return e.messages == 8 })
	})
}

func TestAPeerThatDoesNotReadIsSlowedAndLosesNothing(t *testing.T) {
	plainAndTLS(t, func(r *rig) {
		peer, e := r.connect()
		sent := bytes.Repeat(messages(1000, 50_000, 300), 800)
		go peer.Write(sent) //nolint:errcheck // expect notices
		r.until("reading stopped", func() bool { return e.conn.(*conn).watched == nil })
		if used := r.buffers.InUse(); used > 1<<20 {
			r.Errorf("%d bytes are buffered", used)
		}
		r.expect(peer, sent)
	})
}

func TestWhatCameWholeBeforeTheEndIsStillDelivered(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	r.on(0, e.conn.Hold)
	_, err := peer.Write(messages(20, 20, 20)[:50])
	r.must(errors.Join(err, peer.Close()))
	if err := <-e.ended; !errors.Is(err, io.EOF) {
		t.Errorf("ended with %v", err)
	}
	r.on(0, e.conn.Resume)
	if <-e.closed; e.messages != 2 {
		t.Errorf("%d messages were delivered", e.messages)
	}
}

func TestWhatWaitsInTheKernelOutlastsThePeer(t *testing.T) {
	for name, linger := range map[string]int{"close": -1, "reset": 0} {
		t.Run(name, func(t *testing.T) {
			plainAndTLS(t, func(r *rig) {
				peer, e := r.connect()
				c, first, second := e.conn.(*conn), bytes.Repeat(messages(1024), readChunk/1024), messages(100, 200, 300)
				r.on(0, c.Hold)
				_, err := peer.Write(first)
				r.must(err)
				r.until("reading stopped", func() bool { return c.watched == nil })
				_, err = peer.Write(second)
				r.must(err)
				r.until("the rest reached the kernel", func() bool {
					n, _, _ := unix.Recvfrom(int(c.fd), make([]byte, readChunk), unix.MSG_PEEK)
					return n >= len(second)
				})
				if secured, ok := peer.(*tls.Conn); ok {
					peer = secured.NetConn()
				}
				r.must(errors.Join(peer.(*net.TCPConn).SetLinger(linger), peer.Close()))
				r.until("the peer was gone", c.PeerGone)
				r.on(0, c.Resume)
				if <-e.closed; e.messages != readChunk/1024+3 {
					r.Errorf("%d messages were delivered", e.messages)
				}
			})
		})
	}
}

func TestLargeMessagesTakeTurnsWhenMemoryIsShort(t *testing.T) {
	r := newRig(t)
	const size, peers = 4 << 20, 8
	r.buffers.SetLimit(size / 2)
	sent, done, peak := messages(size), make(chan struct{}), int64(0)
	for range peers {
		peer, e := r.connect()
		r.on(0, func() { e.before = func() { peak = max(peak, r.buffers.InUse()) } })
		go peer.Write(sent) //nolint:errcheck // expect notices
		go func() { r.expect(peer, sent); done <- struct{}{} }()
	}
	for range peers {
		<-done
	}
	r.on(0, func() {
		if peak > size/2+size+peers*2*readChunk {
			t.Errorf("%d bytes were in use", peak)
		}
	})
}

func TestAPromisedLengthCostsNoMemoryAndTimesOut(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	_, err := peer.Write(messages(opmsg.MaxMessageSize)[:1000])
	r.must(err)
	r.until("the start was stored in a small block", func() bool { in := e.conn.(*conn).in.B; return len(in) == 1000 && cap(in) < 2000 })
	r.engine.SetMessageTimeout(time.Millisecond)
	_, err = peer.Write([]byte{0})
	r.must(err)
	if err := <-e.ended; !errors.Is(err, ErrHalfSent) {
		t.Errorf("ended with %v", err)
	}
}

func TestAPanicCostsOneConnection(t *testing.T) {
	r := newRig(t)
	doomed, e := r.connect()
	other, _ := r.connect()
	r.on(0, func() { e.before = func() { panic("planted") } })
	r.buffers.SetLimit(1)
	_, err := doomed.Write(messages(1 << 20)) // its block, and the overdraft, must come back
	if r.must(err); !errors.Is(<-e.ended, panics.Err) {
		t.Error("the panic was not reported")
	}
	sent := messages(1 << 20)
	go other.Write(sent) //nolint:errcheck // expect notices
	r.expect(other, sent)
}

func TestTheWrongProtocolIsNamed(t *testing.T) {
	r := newRig(t)
	peer, e := r.connect()
	go tls.Client(peer, &tls.Config{InsecureSkipVerify: true}).Handshake() //nolint:errcheck // it is meant to fail
	if err := <-e.ended; !errors.Is(err, ErrTLSOnPlain) {
		t.Errorf("TLS to a plain port: %v", err)
	}
	for _, size := range []int{100, 0x80} { // crypto/tls takes the second for SSLv2
		peer, ours := r.pair()
		_, err := peer.Write(messages(size))
		r.must(err)
		if _, err := Secure(t.Context(), ours, tls.Server, r.serverConfig()); !errors.Is(err, ErrPlainOnTLS) {
			t.Errorf("%d bytes of plain text to a TLS port: %v", size, err)
		}
	}
}

func TestManySocketsThatAreReadyAtOnceAreAllServed(t *testing.T) {
	r := newRig(t)
	sent, peers := messages(20), make([]net.Conn, 300)
	for i := range peers {
		peers[i], _ = r.connect()
	}
	r.on(0, func() {
		for _, peer := range peers {
			_, _ = peer.Write(sent) // expect notices
		}
	})
	for _, peer := range peers {
		r.expect(peer, sent)
	}
}

func TestATLSConnectionClosesWithAnAlert(t *testing.T) {
	r := newRig(t)
	r.secure = true
	peer, e := r.connect()
	sent := messages(20)
	_, err := peer.Write(sent)
	r.must(err)
	r.expect(peer, sent)
	r.on(0, e.conn.Close)
	if rest, err := io.ReadAll(peer.(*tls.Conn).NetConn()); err != nil || len(rest) == 0 {
		t.Errorf("%d bytes came before the end; error %v", len(rest), err)
	}
	if _, err := peer.Read(sent); !errors.Is(err, io.EOF) {
		t.Errorf("then came %v", err)
	}
}

func TestRecordsThatAPeerNeverReadsAreBounded(t *testing.T) {
	r := newRig(t)
	r.secure = true
	_, e := r.connect()
	r.on(0, func() {
		c := e.conn.(*conn)
		c.backlog().cipher = make([]byte, maxCipher+1) // Go's client cannot be made to ask for key updates
		c.decrypt(nil)
	})
	if err := <-e.ended; !errors.Is(err, errUnreadRecords) {
		t.Errorf("ended with %v", err)
	}
}
