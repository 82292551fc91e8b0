// Package transporttest has a connection with no socket, for tests that choose
// every delay themselves. The transport's contract test runs against it too.
//
// Like a real one, a Conn belongs to its loop. So do the peer's actions on it.
package transporttest

import (
	"errors"
	"io"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	readAhead    = 64 << 10               // at which a held connection stops being read
	socketBuffer = 128 << 10              // what the kernel takes beyond that
	hangUpDelay  = 250 * time.Millisecond // until a hang-up is reported while reads are paused
)

// Conn is a transport.Conn whose peer is the test. It starts when Handler is set.
type Conn struct {
	Loop    transport.Loop
	Handler transport.Handler
	// OnMessage and OnClose, if set, tell the peer of each whole message and of the close.
	OnMessage func(message []byte)
	OnClose   func()
	// PieceSize, if set, makes memory short: a Splitter is offered each message
	// of more than transport.LargeMessage. It is at least that much.
	PieceSize int

	unread, stored queue  // messages from the peer, before and after the loop has read them
	unsent         []byte // to the peer: a backlog, or the start of a message
	splitting      []byte // what has come of a message that is being delivered in pieces
	unsplit        int    // what is left of that message
	limit          int

	peerStalled, peerGone      bool
	held, delivering, detached bool
	backlogged                 bool
	ended, released, closed    bool // each implies those before it
}

type queue [][]byte

func (q queue) bytes() (n int) {
	for _, message := range q {
		n += len(message)
	}
	return n
}

func (q *queue) pop() []byte {
	first := (*q)[0]
	*q = (*q)[1:]
	return first
}

// PeerSends sends one message, which the Conn then owns. Only the last before PeerCloses may be cut short.
func (c *Conn) PeerSends(message []byte) {
	if !c.peerGone {
		c.unread = append(c.unread, message)
		c.wake()
	}
}

// PeerCloses hangs up, behind what the peer has sent.
func (c *Conn) PeerCloses() {
	c.peerGone = true
	c.wake()
}

// PeerStalls stops the peer's reading, as if the socket were full, until PeerReads.
func (c *Conn) PeerStalls() { c.peerStalled = true }

// PeerReads undoes PeerStalls.
func (c *Conn) PeerReads() {
	c.peerStalled = false
	c.wake()
}

// PeerClosed reports whether PeerCloses has been called, which PeerGone cannot always see.
func (c *Conn) PeerClosed() bool { return c.peerGone }

// MidMessage reports whether the peer has been sent part of a message.
func (c *Conn) MidMessage() bool { return len(c.unsent) > 0 }

// IsOpen reports whether the connection has started and not closed.
func (c *Conn) IsOpen() bool { return c.Handler != nil && !c.closed }

func (c *Conn) wake() { c.Loop.Post(c.task(c.turn)) }

// task returns run in a form that does nothing once the connection has left
// this loop, and in which a panic ends the connection.
func (c *Conn) task(run func()) func() {
	loop := c.Loop
	return func() {
		defer func() {
			if loop.Recovered(recover()) {
				c.abort(panics.Err)
			}
		}()
		if c.IsOpen() && !c.detached && c.Loop == loop {
			run()
		}
	}
}

func (c *Conn) paused() bool { return c.held && (c.stored.bytes() >= readAhead || c.unsplit > 0) }

func (c *Conn) turn() {
	if c.backlogged && !c.peerStalled {
		c.backlogged = false
		c.flush()
		c.Handler.Drained()
	}
	for len(c.unread) > 0 && !c.paused() && !c.closed {
		c.stored = append(c.stored, c.unread.pop())
		c.deliver()
	}
	switch {
	case !c.peerGone || c.released:
	case !c.paused():
		c.released = true
		c.reportEnd(io.EOF)
		c.deliver()
	case c.PeerGone():
		c.Loop.After(hangUpDelay, c.task(func() { c.reportEnd(io.EOF) }))
	}
}

func (c *Conn) deliver() {
	if c.delivering {
		return
	}
	c.delivering = true
	for len(c.stored)+len(c.splitting) > 0 && !c.held && !c.closed {
		if len(c.splitting) > 0 {
			c.deliverPiece()
		} else {
			c.deliverMessage(c.stored.pop())
		}
	}
	c.delivering = false
	if c.released && !c.held {
		c.Close()
	}
}

func (c *Conn) deliverMessage(message []byte) {
	length, _ := opmsg.Length(message)
	splitter, splits := c.Handler.(transport.Splitter)
	switch {
	case c.limit > 0 && length > c.limit:
		c.refuse(message)
	case splits && c.PieceSize > 0 && len(message) > transport.LargeMessage && splitter.Splits(message[:transport.LargeMessage]):
		c.splitting, c.unsplit = message, length
	case length <= len(message):
		c.Handler.Message(buffer.Borrow(message))
		clear(message) // as the loop's next read would
	}
}

func (c *Conn) deliverPiece() {
	n := min(len(c.splitting), c.PieceSize)
	piece := c.splitting[:n:n]
	c.splitting, c.unsplit = c.splitting[n:], c.unsplit-n
	c.Handler.(transport.Splitter).Piece(buffer.Borrow(piece), c.unsplit == 0)
	clear(piece)
}

func (c *Conn) refuse(message []byte) {
	if refuser, ok := c.Handler.(transport.Refuser); ok {
		header, _ := opmsg.ParseHeader(message)
		refuser.Refuse(header, transport.ErrTooLarge)
	}
	c.abort(transport.ErrTooLarge)
}

func (c *Conn) abort(cause error) {
	c.unread, c.stored, c.splitting, c.released = nil, nil, nil, true
	c.reportEnd(cause)
	c.Close()
}

func (c *Conn) reportEnd(cause error) {
	if !c.ended {
		c.ended, c.backlogged = true, false
		c.Handler.Ended(cause)
	}
}

// Send implements transport.Conn.
func (c *Conn) Send(message buffer.Ref) {
	switch {
	case c.detached:
		panic("a detached connection was written to")
	case c.ended:
	case c.peerGone: // its system answers with a reset, and drops what it could not send
		for c.unread.bytes() > socketBuffer {
			c.unread = c.unread[:len(c.unread)-1]
		}
		c.wake()
	default:
		c.unsent = append(c.unsent, message.B...)
		c.backlogged = c.backlogged || c.peerStalled
		if !c.backlogged {
			c.flush()
		}
	}
}

func (c *Conn) flush() {
	for len(c.unsent) >= opmsg.HeaderSize && !c.peerGone {
		length, _ := opmsg.Length(c.unsent)
		if length > len(c.unsent) {
			return
		}
		length = max(length, opmsg.HeaderSize) // the peer is left to object to a bad length
		message := slices.Clone(c.unsent[:length])
		c.unsent = c.unsent[length:]
		if c.OnMessage != nil {
			c.OnMessage(message)
		}
	}
}

// Backlogged implements transport.Conn.
func (c *Conn) Backlogged() bool { return c.backlogged }

// Hold implements transport.Conn.
func (c *Conn) Hold() { c.held = true }

// Resume implements transport.Conn.
func (c *Conn) Resume() {
	if c.paused() {
		c.wake()
	}
	c.held = false
	c.deliver()
}

// PeerGone implements transport.Conn.
func (c *Conn) PeerGone() bool { return c.ended || c.peerGone && c.unread.bytes() <= socketBuffer }

// LimitMessages implements transport.Conn.
func (c *Conn) LimitMessages(size int) { c.limit = size }

// Detach implements transport.Conn.
func (c *Conn) Detach() error {
	if c.ended || c.backlogged || len(c.stored)+c.unsplit > 0 {
		return errors.New("the connection is not idle")
	}
	c.detached = true
	return nil
}

// Attach implements transport.Conn.
func (c *Conn) Attach(loop transport.Loop) {
	c.Loop, c.detached = loop, false
	c.wake()
}

// Close implements transport.Conn.
func (c *Conn) Close() {
	if c.closed {
		return
	}
	c.ended, c.released, c.closed, c.backlogged = true, true, true, false
	if c.OnClose != nil {
		c.OnClose()
	}
	if c.Handler != nil {
		c.Handler.Closed()
	}
}
