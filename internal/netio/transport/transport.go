// Package transport moves messages between sockets and handlers on gnet's
// event loops. It owns the loops, framing, back-pressure and the TLS record layer.
//
// A Conn, and its Handler, belong to one Loop: only code running on that loop
// may touch them. Any goroutine may call a Loop's Post, Now and Enroll.
package transport

import (
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Loop runs handlers, tasks and timers one at a time.
type Loop interface {
	// Post runs task on the loop, after those posted before it.
	Post(task func())
	// After runs task on the loop once delay has passed. Call it on the loop.
	After(delay time.Duration, task func()) Timer
	// Offload runs work on a goroutine of its own, and then done on the loop,
	// with panics.Err if work panicked.
	Offload(work func(), done func(error))
	// Now reads a monotonic clock that all loops share. It is never zero.
	Now() time.Duration
	// Enroll takes over a socket and calls open on the loop. It blocks until
	// then, but for no other loop, and must not be called on one. After an
	// error, open has not run and the socket is closed.
	Enroll(socket Socket, open func(Conn) Handler) error
	// Recovered takes what recover returned, and logs and reports a panic.
	Recovered(cause any) bool
}

// Timer is a task that waits for its time.
type Timer interface {
	// Stop, called on the loop, ensures that the task does not run from now on.
	Stop()
}

// Socket is a connection whose set-up is done.
type Socket struct {
	Conn net.Conn // TCP or Unix, or the result of Secure
	// Server marks the peer as a database server, whose messages have no time
	// limit and whose stated lengths are believed.
	Server bool
}

// Conn is a socket on a loop. Only Resume and Close call back into its Handler.
type Conn interface {
	// Send writes message, keeping what the socket does not take at once. A
	// failure shows as Ended.
	Send(message buffer.Ref)
	// Backlogged reports whether sent bytes are waiting; Drained follows.
	Backlogged() bool
	// Hold stops the delivery of messages. The peer is slowed if it goes on sending.
	Hold()
	// Resume undoes Hold, and delivers the messages that came meanwhile.
	Resume()
	// PeerGone asks the kernel whether the peer has hung up, which Ended may
	// not have reported yet.
	PeerGone() bool
	// LimitMessages ends the connection at a message of more than size bytes.
	LimitMessages(size int)
	// Detach takes an idle connection off its loop. Call it from a task, not
	// from the connection's own handler, and then call Attach on the new loop.
	Detach() error
	// Attach makes a detached connection usable on loop.
	Attach(loop Loop)
	// Close drops whatever is unsent or undelivered, and calls Closed.
	Close()
}

// Handler receives what happens on a Conn.
type Handler interface {
	// Message delivers one whole message, which the handler may change in
	// place. It must Keep what it needs after the call.
	Message(message buffer.Ref)
	// Drained reports the end of a backlog.
	Drained()
	// Ended reports that the peer will send nothing more, and why, even while the
	// connection is held. What is unsent is dropped. Messages that came whole
	// are still delivered, as Hold allows; then the connection closes.
	Ended(cause error)
	// Closed is the last call, and is made exactly once.
	Closed()
}

// Refuser is a Handler that wants a last word before ErrTooLarge or ErrHalfSent ends it.
type Refuser interface {
	Refuse(header opmsg.Header, cause error)
}

// Throttler is a Handler that can leave a message of more than buffer.Small unread.
type Throttler interface {
	// Admits is asked before the message gets more memory, and again shortly after a no.
	Admits(length int) bool
}

// Splitter is a server's Handler that can take a message in pieces, when memory is too short to have it whole.
type Splitter interface {
	// Splits is shown at least LargeMessage bytes from the start of a message. If it
	// agrees, all of the message comes through Piece, and the first piece has all of head.
	Splits(head []byte) bool
	// Piece is like Message, and Hold stops the next one. The connection may end before the last.
	Piece(piece buffer.Ref, last bool)
}

// Causes that Ended can report, besides the socket's own errors, opmsg.ErrMalformed and panics.Err.
var (
	ErrTooLarge   = errors.New("message too large")
	ErrHalfSent   = errors.New("a half-sent message was not completed in time")
	ErrNotReading = errors.New("the peer does not read its replies, and another message needs the memory")
	ErrCutOff     = errors.New("in the middle of a reply") // it comes with the socket's own error
	ErrTLSOnPlain = errors.New("the peer speaks TLS on a plain-text connection")
)

var (
	errStopped = errors.New("the event loop has stopped")
	errBusy    = errors.New("the connection is not idle")

	errSenderStalled = fmt.Errorf("%w: it has stopped coming, and another message needs the memory", ErrHalfSent)
)
