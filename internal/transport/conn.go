package transport

import (
	"errors"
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
		if n, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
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
