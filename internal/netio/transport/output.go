package transport

import (
	"time"

	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
)

// backlog is what a socket has not taken yet. It is kept here, because gnet
// would copy it and never say when it has gone.
type backlog struct {
	cipher []byte        // encrypted already, so it goes first
	queue  []buffer.Ref  // plain text
	moved  time.Duration // when the socket last took some
	timer  Timer
}

func (c *conn) Backlogged() bool { return c.out != nil }

func (c *conn) Send(message buffer.Ref) {
	if c.ended || c.out == nil && c.writeFrom(&message) {
		return
	}
	out := c.backlog()
	out.queue = append(out.queue, c.loop.engine.buffers.Keep(message))
}

// backlog returns the backlog, starting one if there is none.
func (c *conn) backlog() *backlog {
	if c.out == nil {
		c.out = &backlog{moved: c.loop.Now()}
		c.loop.Post(c.contained(c.flush))
		if limit := c.stallLimit(); limit > 0 {
			c.watchReader(limit)
		}
	}
	return c.out
}

// writeFrom takes up to one turn's worth off message, and reports whether that was all.
func (c *conn) writeFrom(message *buffer.Ref) bool {
	n := min(len(message.B), bulkChunk)
	if c.tls != nil {
		c.encrypt(message.B[:n])
	} else {
		n = c.writeRaw(message.B[:n])
	}
	message.B = message.B[n:]
	return len(message.B) == 0
}

// writeRaw counts bytes that a broken socket refuses as written, and leaves it
// to the reading side to report the end: received messages come first.
func (c *conn) writeRaw(b []byte) int {
	n, err := write(int(c.fd), b)
	switch {
	case err == nil:
		return n
	case mustWait(err):
		return 0
	}
	_ = unix.Shutdown(int(c.fd), unix.SHUT_RDWR)
	return len(b)
}

// flush takes one turn at the backlog, and arranges the next.
func (c *conn) flush() {
	out := c.out
	if out == nil {
		return
	}
	if poll(int(c.fd), unix.POLLOUT) == 0 {
		c.awaitWritable()
		return
	}
	out.moved = c.loop.Now()
	if len(out.cipher) > 0 {
		out.cipher = out.cipher[c.writeRaw(out.cipher):]
	} else if head := &out.queue[0]; c.writeFrom(head) {
		head.Release()
		out.queue = out.queue[1:]
	}
	if len(out.cipher) > 0 || len(out.queue) > 0 {
		c.loop.Post(c.contained(c.flush))
		return
	}
	c.dropBacklog()
	c.dropSpare()
	c.handler.Drained()
}

// awaitWritable borrows the runtime's poller, since gnet reports writability only to itself.
func (c *conn) awaitWritable() {
	if c.duplicate() != nil {
		c.after(retryDelay, c.flush)
		return
	}
	if c.held {
		c.stopReading() // or each slow reader would keep two descriptors
	}
	l, file := c.loop, c.spare.file
	go func() {
		if raw, err := file.SyscallConn(); err == nil {
			_ = raw.Write(func(fd uintptr) bool { return poll(int(fd), unix.POLLOUT) != 0 }) // closing the spare ends the wait
		}
		l.Post(c.contained(c.flush))
	}()
}

func (c *conn) dropBacklog() {
	if c.out == nil {
		return
	}
	for _, ref := range c.out.queue {
		ref.Release()
	}
	if c.out.timer != nil {
		c.out.timer.Stop()
	}
	c.out = nil
}
