package transport

import (
	"errors"
	"net"
	"syscall"

	"github.com/panjf2000/gnet/v2"

	"github.com/mongoroute/mongoroute/opmsg"
)

// enrolment is gnet's context for a socket that is on its way onto a loop. That loop owns it.
type enrolment struct {
	open              func(gnet.Conn)
	opened, cancelled bool
}

func (l *loop) Enroll(socket Socket, open func(Conn) Handler) error {
	c := &conn{loop: l, server: socket.Server, limit: opmsg.MaxMessageSize}
	raw := socket.Conn
	if s, ok := raw.(*Secured); ok {
		c.tls, raw = s, s.records.Conn
	}
	if !l.running.TryRLock() {
		return errors.Join(errStopped, raw.Close())
	}
	defer l.running.RUnlock()
	return l.register(raw, &enrolment{open: func(g gnet.Conn) {
		l.runTasks() // gnet's queue can overtake what the caller posted earlier
		c.start(g, open)
	}})
}

// register closes raw, of which gnet keeps a duplicate, and waits for the loop.
func (l *loop) register(raw net.Conn, e *enrolment) error {
	if raw.RemoteAddr() == nil { // gnet would panic
		return errors.Join(syscall.ECONNRESET, raw.Close())
	}
	_, err := l.client.EnrollContext(raw, e)
	if err == nil && !e.opened {
		return errors.New("the event loop could not watch the socket")
	}
	return err
}

func (l *loop) OnOpen(g gnet.Conn) ([]byte, gnet.Action) {
	e := g.Context().(*enrolment)
	e.opened = true
	if e.cancelled {
		return nil, gnet.Close
	}
	e.open(g)
	return nil, gnet.None
}

func (c *conn) start(g gnet.Conn, open func(Conn) Handler) {
	defer c.contain()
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

// unwatch closes gnet's descriptor, if there is one.
func (c *conn) unwatch() {
	if g := c.watched; g != nil {
		c.watched = nil
		g.SetContext(nil)
		_ = g.EventLoop().Close(g)
	}
}
