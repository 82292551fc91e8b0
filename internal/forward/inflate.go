package forward

import (
	"cmp"
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/opmsg"
)

const inflateRetry = 25 * time.Millisecond

// inflater is a connection that receives compressed messages. It is held while one is inflated.
type inflater interface {
	isClosed() bool
	// roomFor returns memory for the plain message, if it can be had now.
	roomFor(length int) (buffer.Ref, bool)
	// inflatedLater takes the result of inflateLater. plain lasts for the call.
	inflatedLater(plain buffer.Ref, header opmsg.Header, err error)
}

func inflatesQuickly(message []byte, inner opmsg.Compressed) bool {
	return max(len(message), int(inner.Header.Length)) < offloaded
}

// inflateNow is for a message that inflates quickly. The caller releases plain, also after an error.
func (l *Loop) inflateNow(inner opmsg.Compressed) (plain buffer.Ref, err error) {
	plain = l.instance.Buffers.Get(int(inner.Header.Length))
	plain.B, err = inner.AppendInflated(plain.B)
	return plain, err
}

// inflateLater waits for memory, and inflates off the loop. It takes over the claim on a message that is known to parse.
func (l *Loop) inflateLater(conn inflater, message buffer.Ref) {
	if conn.isClosed() {
		message.Release()
		return
	}
	inner, _ := opmsg.ParseCompressed(message.B)
	plain, ok := conn.roomFor(int(inner.Header.Length))
	if !ok {
		l.loop.After(inflateRetry, func() { l.inflateLater(conn, message) })
		return
	}
	var damage error
	l.offload(max(len(message.B), int(inner.Header.Length)), &job{
		start: func() func() {
			if conn.isClosed() {
				return nil
			}
			return func() { plain.B, damage = inner.AppendInflated(plain.B) }
		},
		done: func(err error) {
			defer plain.Release()
			message.Release()
			if !conn.isClosed() {
				conn.inflatedLater(plain, inner.Header, cmp.Or(err, damage))
			}
		},
	})
}

// inflate receives a compressed message. Its replies are compressed the same way.
func (c *client) inflate(message buffer.Ref) {
	inner, err := opmsg.ParseCompressed(message.B)
	if err == nil {
		err = c.mayInflate(inner)
	}
	if err != nil {
		c.refuseMessage(inner.Header, err)
		return
	}
	c.compression = compression{true, inner.Compressor, -1}
	c.inflating = !inflatesQuickly(message.B, inner)
	if c.inflating {
		c.router.inflateLater(c, c.router.instance.Buffers.Keep(message))
		return
	}
	plain, err := c.router.inflateNow(inner)
	defer plain.Release()
	c.inflated(plain, inner.Header, err)
}

func (c *client) mayInflate(inner opmsg.Compressed) error {
	if !c.mayUse(inner.Compressor) {
		return fmt.Errorf("%v is not among this listener's compressors", inner.Compressor)
	}
	if limit := c.messageLimit(); int(inner.Header.Length) > limit {
		return fmt.Errorf("a message of %d bytes before login, where the limit is %d", inner.Header.Length, limit)
	}
	return nil
}

func (c *client) isClosed() bool { return !c.node.Listed() }

func (c *client) roomFor(length int) (buffer.Ref, bool) {
	in := c.router.instance
	if length > buffer.Small && !c.Admits(length) {
		return buffer.Ref{}, false
	}
	return in.Buffers.Admit(length, &in.InflateRequest, c.router.loop.Now())
}

func (c *client) inflatedLater(plain buffer.Ref, header opmsg.Header, err error) {
	defer c.contain()
	c.inflating, c.pipelined = false, true // its hang-up may have come meanwhile
	c.inflated(plain, header, err)
}

func (c *client) inflated(plain buffer.Ref, header opmsg.Header, err error) {
	if err != nil {
		c.refuseMessage(header, err)
	} else {
		c.dispatch(plain, header)
	}
}

// refuseMessage answers a message that cannot be read. The client is closed,
// since the message may have been one that gets no reply.
func (c *client) refuseMessage(header opmsg.Header, cause error) {
	c.Refuse(header, cause)
	c.closeAfterReply(cause)
	c.proceed()
}

func (u *upstream) inflate(message buffer.Ref) {
	inner, err := opmsg.ParseCompressed(message.B)
	switch {
	case err != nil:
		u.inflated(buffer.Ref{}, err)
	case inflatesQuickly(message.B, inner):
		plain, err := u.router.inflateNow(inner)
		defer plain.Release()
		u.inflated(plain, err)
	default:
		u.inflating = true
		u.conn.Hold() // which keeps a stream's later replies behind this one
		u.router.inflateLater(u, u.router.instance.Buffers.Keep(message))
	}
}

func (u *upstream) isClosed() bool { return u.closed }

func (u *upstream) roomFor(length int) (buffer.Ref, bool) {
	in := u.router.instance
	return in.Buffers.Admit(length, &in.InflateReply, u.router.loop.Now())
}

func (u *upstream) inflatedLater(plain buffer.Ref, _ opmsg.Header, err error) {
	u.inflating = false
	u.request.contain(func() { u.inflated(plain, err) })
	if !u.closed {
		u.readOn()
	}
}

func (u *upstream) inflated(plain buffer.Ref, err error) {
	if err != nil {
		u.Ended(fmt.Errorf("the server's reply is damaged: %w", err))
	} else {
		u.Message(plain)
	}
}
