package transport

import (
	"errors"
	"fmt"
	"time"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/panics"
)

// conn is kept small, because every idle client has one.
type conn struct {
	loop    *loop
	handler Handler
	watched gnet.Conn  // nil while parked, and once released
	spare   *spare     // nil unless it is parked or waits to write
	tls     *Secured   // nil for plain text
	in      buffer.Ref // received and not delivered; empty means no block is held
	timer   Timer      // for a half-sent message, or for the wait for memory
	out     *backlog   // nil unless sent bytes are waiting
	fd      int32      // gnet's descriptor, or the spare's while parked
	limit   int32      // of a message's length
	unsplit int32      // what is left of a message that is being delivered in pieces

	server      bool
	held        bool
	delivering  bool // a Message or Piece call is on the stack
	needsMemory bool // timer waits for memory
	ended       bool // nothing more is written, and Ended is not called again
	released    bool // the socket is closed, so nothing more is read either
	closed      bool
}

func (c *conn) LimitMessages(size int) { c.limit = int32(size) }

func (c *conn) PeerGone() bool {
	return c.ended || poll(int(c.fd), unix.POLLIN|pollHangUp)&(pollHangUp|unix.POLLHUP|unix.POLLERR) != 0 // macOS reports no hang-up without POLLIN
}

// poll returns those of events, and the errors, that are pending on fd.
func poll(fd int, events int16) int16 {
	for fds := []unix.PollFd{{Fd: int32(fd), Events: events}}; ; {
		if _, err := unix.Poll(fds, 0); !errors.Is(err, unix.EINTR) {
			return fds[0].Revents
		}
	}
}

// release lets go of the socket.
func (c *conn) release() {
	c.released = true
	c.stopTimer()
	c.unwatch()
	c.dropBacklog()
	c.dropSpare()
}

// end reports the end of the socket, and closes once all is delivered.
func (c *conn) end(cause error) {
	if !c.released {
		if c.server && (len(c.in.B) > 0 || c.unsplit > 0) {
			cause = fmt.Errorf("%w, %w", cause, ErrCutOff)
		}
		c.release()
		c.reportEnd(cause)
		c.regulate()
	}
}

func (c *conn) reportEnd(cause error) {
	if !c.ended {
		c.ended = true
		c.dropBacklog()
		c.handler.Ended(cause)
	}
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
	c.sendCloseNotify()
	c.ended = true
	c.release()
	c.in.Release()
	c.in = buffer.Ref{}
	if c.handler != nil {
		c.handler.Closed()
	}
}

// terminate ends and closes the connection, even if it is held or its handler panics.
func (c *conn) terminate(cause error) {
	c.loop.run(func() { c.abort(cause) })
	c.loop.run(c.Close)
}

// contain, deferred, makes a panic end this connection and nothing else.
func (c *conn) contain() {
	if c.loop.Recovered(recover()) {
		c.terminate(panics.Err)
	}
}

// messageTimeout is how long the peer may take over one message; 0 is no bound.
func (c *conn) messageTimeout() time.Duration {
	if c.server {
		return 0
	}
	return time.Duration(c.loop.engine.messageTimeout.Load())
}

// contained returns task in a form for the loop to run.
func (c *conn) contained(task func()) func() {
	return func() {
		defer c.contain()
		task()
	}
}

func (c *conn) after(delay time.Duration, task func()) Timer {
	return c.loop.After(delay, c.contained(task))
}

func (c *conn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer, c.needsMemory = nil, false
	}
}
