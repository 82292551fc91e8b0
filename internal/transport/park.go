package transport

import (
	"cmp"
	"os"

	"github.com/panjf2000/gnet/v2"
	"golang.org/x/sys/unix"
)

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
