package transport

import (
	"cmp"
	"os"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/buffer"
)

// conn is kept small, because every idle client has one.
//
// gnet cannot pause reads, so a conn that must not be read is parked: its
// socket lives on in a duplicate descriptor, and gnet's is closed.
type conn struct {
	loop    *loop
	handler Handler
	watched gnet.Conn  // nil while parked, and after the end
	tls     *Secured   // nil for plain text
	in      buffer.Ref // received and not delivered; empty means no block is held
	timer   Timer      // for a half-sent message, or for the wait for memory
	out     *backlog   // nil unless sent bytes are waiting
	spare   *os.File   // the duplicate: held while parked or backlogged
	fd      int32      // gnet's descriptor, or the spare's while parked
	limit   int32      // of a message's length

	server     bool
	held       bool
	delivering bool // a Message call is on the stack
	unparking  bool // a goroutine is using spare
	starved    bool // timer waits for memory
	ended      bool // nothing more is read or written
	closed     bool
}

func (c *conn) start(g gnet.Conn, open func(Conn) Handler) {
	defer c.Contain()
	c.watch(g)
	if c.tls != nil {
		c.tls.records.conn = c
	}
	c.handler = open(c)
	if c.closed {
		c.handler.Closed()
	} else if c.tls != nil {
		c.decrypt(nil) // the handshake may have read ahead
	}
}

func (c *conn) watch(g gnet.Conn) {
	g.SetContext(c)
	c.watched, c.fd = g, int32(g.Fd())
}

func (c *conn) unwatch() {
	if g := c.watched; g != nil {
		c.watched = nil
		g.SetContext(nil)
		_ = g.EventLoop().Close(g)
	}
}

func (c *conn) LimitMessages(size int) { c.limit = int32(size) }

func (c *conn) PeerGone() bool {
	return c.ended || ready(int(c.fd), pollHangUp)
}

// ready reports whether one of events, or an error, is pending on fd.
func ready(fd int, events int16) bool {
	for fds := []unix.PollFd{{Fd: int32(fd), Events: events}}; ; {
		if n, err := unix.Poll(fds, 0); err != unix.EINTR { //nolint:errorlint // a bare errno
			return n > 0
		}
	}
}

// duplicate makes sure that there is a spare descriptor.
func (c *conn) duplicate() error {
	if c.spare != nil {
		return nil
	}
	fd, err := unix.FcntlInt(uintptr(c.fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("dup", err)
	}
	c.spare = os.NewFile(uintptr(fd), "socket")
	return nil
}

// dropSpare closes the spare descriptor once nothing needs it.
func (c *conn) dropSpare() {
	if c.spare != nil && !c.unparking && (c.ended || c.watched != nil && c.out == nil) {
		_ = c.spare.Close()
		c.spare = nil
	}
}

func (c *conn) park() error {
	if c.watched == nil {
		return nil
	}
	if err := c.duplicate(); err != nil {
		return err
	}
	c.unwatch()
	raw, err := c.spare.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { c.fd = int32(fd) })
}

func (c *conn) unpark() {
	if c.watched != nil || c.unparking || c.ended {
		return
	}
	c.unparking = true
	go func(l *loop, spare *os.File) {
		e := &enrolment{opened: c.unparked}
		if err := l.registerFile(spare, e); !e.done {
			l.Post(func() { c.unparkFailed(err) })
		}
	}(c.loop, c.spare)
}

func (c *conn) unparked(g gnet.Conn) {
	c.unparking = false
	if c.watch(g); c.ended {
		c.unwatch()
	}
	c.dropSpare()
}

// unparkFailed reads a socket that gnet cannot take back, such as one that has
// been reset: what came before the reset is still in the kernel. It reads one
// turn's worth, and comes here again when regulate asks for more.
func (c *conn) unparkFailed(cause error) {
	defer c.Contain()
	c.unparking = false
	if c.ended {
		c.dropSpare()
		return
	}
	chunk := c.loop.engine.buffers.Get(readChunk)
	defer chunk.Release()
	if n, _ := read(int(c.fd), chunk.B[:readChunk]); n > 0 {
		c.traffic(chunk.B[:n])
	} else {
		c.end(cmp.Or(cause, errStopped))
	}
}

func (c *conn) Detach() error {
	if c.unparking || c.ended || c.out != nil || len(c.in.B) > 0 {
		return errBusy
	}
	return c.park()
}

func (c *conn) Attach(to Loop) {
	c.loop = to.(*loop)
	c.unpark()
}

// shut lets go of the socket.
func (c *conn) shut() {
	c.ended = true
	c.stopTimer()
	c.unwatch()
	c.dropBacklog()
	c.dropSpare()
}

// end reports the end of the socket, and closes once all is delivered.
func (c *conn) end(cause error) {
	if c.ended {
		return
	}
	c.shut()
	c.handler.Ended(cause)
	c.regulate()
}

// abort is end for a connection whose undelivered bytes are of no use.
func (c *conn) abort(cause error) {
	c.in.Release()
	c.in = buffer.Ref{}
	c.end(cause)
}

func (c *conn) Close() {
	if c.closed {
		return
	}
	c.closed = true
	c.shut()
	c.in.Release()
	c.in = buffer.Ref{}
	if c.handler != nil {
		c.handler.Closed()
	}
}

func (c *conn) Contain() {
	if cause := recover(); cause != nil {
		c.loop.logPanic(cause)
		c.loop.run(func() { c.abort(ErrPanic) })
		c.loop.run(c.Close)
	}
}

func (c *conn) startTimer(delay time.Duration, task func()) {
	c.timer = c.loop.After(delay, func() {
		defer c.Contain()
		task()
	})
}

func (c *conn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer, c.starved = nil, false
	}
}
