package forward

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/opmsg"
)

// compression is one side's choice. The zero value sends messages as they are.
type compression struct {
	on         bool
	compressor opmsg.Compressor
	zlibLevel  int8
}

// offer lets the client use these compressors for good, so that a reload does not take one away.
func (c *client) offer(names []string) {
	for _, name := range names {
		compressor, _ := opmsg.ParseCompressor(name) // the config has checked it
		c.offered |= 1 << compressor
	}
}

// mayUse looks at the config only for a compressor that no hello has offered.
func (c *client) mayUse(compressor opmsg.Compressor) bool {
	if c.offered&(1<<compressor) == 0 {
		c.offer(c.listener.Config.Load().Compressors)
	}
	return compressor == opmsg.Noop || c.offered&(1<<compressor) != 0
}

// negotiateCompression picks the first of ours that the server has too.
func negotiateCompression(ours, theirs []string, zlibLevel int) compression {
	for _, name := range ours {
		if compressor, known := opmsg.ParseCompressor(name); known && slices.Contains(theirs, name) {
			return compression{true, compressor, int8(zlibLevel)}
		}
	}
	return compression{}
}

// deflation is the compressing of one message, which may come in two parts.
type deflation struct {
	compression
	head, tail  buffer.Ref
	joined, out buffer.Ref
}

func (d *deflation) length() int { return len(d.head.B) + len(d.tail.B) }

// reserve takes the memory for run, if that can be had now.
func (d *deflation) reserve(buffers *buffer.Pool) (ok bool) {
	n := d.length()
	d.out, ok = buffers.Try(n+n/64+128, buffer.ShareOf(n))
	if ok && d.tail.B != nil {
		d.joined, ok = buffers.Try(n, buffer.ShareOf(n))
	}
	return ok
}

func (d *deflation) run() {
	message := d.head.B
	if d.tail.B != nil {
		message = append(append(d.joined.B, message...), d.tail.B...)
	}
	d.out.B = opmsg.AppendCompressed(d.out.B, message, d.compressor, int(d.zlibLevel))
}

// send sends the message as it came if there was no memory to compress it. A peer reads either form.
func (d *deflation) send(conn transport.Conn) {
	if len(d.out.B) > 0 {
		conn.Send(d.out)
		return
	}
	conn.Send(d.head)
	if d.tail.B != nil {
		conn.Send(d.tail)
	}
}

func (d *deflation) release() {
	d.joined.Release()
	d.out.Release()
}

// compressNow is for a message that is too short to be offloaded.
func (l *Loop) compressNow(d deflation, conn transport.Conn) {
	defer d.release()
	reserved := d.reserve(l.instance.Buffers)
	if reserved {
		d.run()
	}
	d.send(conn)
}

// compressLater compresses off the loop, unless nobody wants the result by the time its turn comes.
func (l *Loop) compressLater(d *deflation, wanted func() bool, then func()) {
	buffers := l.instance.Buffers
	d.head = buffers.Keep(d.head)
	if d.tail.B != nil {
		d.tail = buffers.Keep(d.tail)
	}
	l.offload(d.length(), &job{
		start: func() func() {
			if !wanted() || !d.reserve(buffers) {
				return nil
			}
			return d.run
		},
		done: func(error) { // after a panic there is no output, and the message goes as it came
			defer d.head.Release()
			defer d.tail.Release()
			defer d.release()
			then()
		},
	})
}

// outbox has the messages that wait, in order, behind one that is being compressed.
type outbox struct{ waiting []buffer.Ref }

// write sends one whole message.
func (c *client) write(message buffer.Ref) {
	switch {
	case c.outbox != nil:
		c.outbox.waiting = append(c.outbox.waiting, c.router.instance.Buffers.Keep(message))
	case !c.compression.on:
		c.conn.Send(message)
	case len(message.B) < offloaded:
		c.router.compressNow(deflation{compression: c.compression, head: message}, c.conn)
	default:
		d := &deflation{compression: c.compression, head: message}
		c.outbox = new(outbox)
		c.router.compressLater(d, func() bool { return !c.gone }, func() { c.sendCompressed(d) })
	}
}

func (c *client) sendCompressed(d *deflation) {
	defer c.contain()
	waiting := c.outbox.waiting
	c.outbox = nil
	for _, message := range waiting {
		defer message.Release()
	}
	d.send(c.conn)
	for _, message := range waiting {
		c.write(message)
	}
	if !c.isClosed() {
		c.Drained()
	}
}

// write sends one message, which may have a tail apart from its head.
func (u *upstream) write(head, tail buffer.Ref) {
	d := deflation{compression: u.compression, head: head, tail: tail}
	switch {
	case !u.mayCompress():
		d.send(u.conn)
	case d.length() < offloaded:
		u.router.compressNow(d, u.conn)
	default:
		u.compressLater(d)
	}
}

// mayCompress says no while memory is short. The server then answers in kind,
// and only such a reply can be passed on in pieces.
func (u *upstream) mayCompress() bool {
	return u.compression.on && !u.request.cmd.Info.ManagesUsers && // a password's length must not show through
		!u.router.instance.Buffers.Exceeds(buffer.Half)
}

func (u *upstream) compressLater(d deflation) {
	u.compressing = true
	u.router.compressLater(&d, func() bool { return !u.closed }, func() {
		u.compressing = false
		if !u.closed {
			u.request.contain(func() { d.send(u.conn) })
		}
	})
}
