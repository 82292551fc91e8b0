package transport

import (
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mongoroute/mongoroute/internal/buffer"
	"github.com/mongoroute/mongoroute/opmsg"
)

// backlog is what a socket has not taken yet. It is written here rather than
// by gnet, which would copy it and never say when it has gone.
type backlog struct {
	cipher []byte       // encrypted already, so it goes first
	queue  []buffer.Ref // plain text
}

func (c *conn) Backlogged() bool { return c.out != nil }

func (c *conn) Send(message buffer.Ref) {
	if c.ended {
		return
	}
	if c.out == nil {
		if message.B = message.B[c.writeSome(message.B):]; len(message.B) == 0 {
			return
		}
	}
	out := c.backlog()
	out.queue = append(out.queue, c.loop.engine.buffers.Keep(message))
}

// backlog returns the backlog, starting one if there is none.
func (c *conn) backlog() *backlog {
	if c.out == nil {
		c.out = new(backlog)
		c.loop.Post(c.flush)
	}
	return c.out
}

// writeSome writes up to one turn's worth of b, and returns how much that was.
func (c *conn) writeSome(b []byte) int {
	b = b[:min(len(b), bulkChunk)]
	if c.tls != nil {
		c.encrypt(b)
		return len(b)
	}
	return c.writeRaw(b)
}

// writeRaw counts bytes that a broken socket refuses as written, and leaves it
// to the reading side to report the end: received messages come first.
func (c *conn) writeRaw(b []byte) int {
	n, err := write(int(c.fd), b)
	switch {
	case err == nil:
		return n
	case errors.Is(err, unix.EAGAIN), errors.Is(err, unix.EINTR):
		return 0
	}
	_ = unix.Shutdown(int(c.fd), unix.SHUT_RDWR)
	return len(b)
}

// flush takes one turn at the backlog, and arranges the next.
func (c *conn) flush() {
	defer c.Contain()
	out := c.out
	if out == nil {
		return
	}
	full := c.flushOnce(out)
	switch {
	case len(out.cipher) == 0 && len(out.queue) == 0:
		c.out = nil
		c.dropSpare()
		c.handler.Drained()
	case full:
		c.awaitWritable()
	default:
		c.loop.Post(c.flush)
	}
}

// flushOnce reports whether the socket is full.
func (c *conn) flushOnce(out *backlog) bool {
	if len(out.cipher) > 0 {
		out.cipher = out.cipher[c.writeRaw(out.cipher):]
		return len(out.cipher) > 0
	}
	head := &out.queue[0]
	n := c.writeSome(head.B)
	if head.B = head.B[n:]; len(head.B) > 0 {
		return n < bulkChunk || len(out.cipher) > 0
	}
	head.Release()
	out.queue = out.queue[1:]
	return len(out.cipher) > 0
}

// awaitWritable borrows the runtime's poller, since gnet reports writability
// only to itself.
func (c *conn) awaitWritable() {
	if err := c.duplicate(); err != nil {
		c.end(err)
		return
	}
	var patience time.Duration
	if !c.server {
		patience = time.Duration(c.loop.engine.messageTimeout.Load())
	}
	go func(l *loop, spare *os.File) {
		err := waitWritable(spare, patience)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			l.Post(c.stalled)
		} else {
			l.Post(c.flush)
		}
	}(c.loop, c.spare)
}

func waitWritable(file *os.File, patience time.Duration) error {
	var deadline time.Time
	if patience > 0 {
		deadline = time.Now().Add(patience)
	}
	raw, err := file.SyscallConn()
	if err = errors.Join(err, file.SetWriteDeadline(deadline)); err != nil {
		return err
	}
	return raw.Write(func(fd uintptr) bool { return ready(int(fd), unix.POLLOUT) })
}

// stalled lets a client that has stopped reading be, unless others need the memory.
func (c *conn) stalled() {
	defer c.Contain()
	if c.loop.engine.buffers.Fits(opmsg.MaxMessageSize) {
		c.flush()
	} else {
		c.end(ErrNotReading)
	}
}

func (c *conn) dropBacklog() {
	if c.out == nil {
		return
	}
	for _, ref := range c.out.queue {
		ref.Release()
	}
	c.out = nil
}
