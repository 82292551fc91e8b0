package forward

import (
	"errors"
	"fmt"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file passes a large reply on in pieces, at its client's pace, when memory
// is short. The tail is held back while the reply's skeleton takes the usual path,
// so the client never has all of a reply that the proxy has not accounted for.

// pieces is a reply that has begun to leave. While a request has one, the messages
// that reach handleReply are skeletons: only passPiece has seen the documents.
type pieces struct {
	command.Skeleton
	length, left int           // of the reply, and what is still to come of it
	behindSince  time.Duration // while the client has a backlog
}

var (
	errCutShort      = errors.New("a reply that was being passed on in pieces cannot be completed")
	errNeedsMasking  = errors.New("it reports a failover")
	errStalledReader = errors.New("its client does not read, and other requests need the connection")
)

// Splits is the one place that decides to pass a reply on in pieces.
func (u *upstream) Splits(head []byte) bool {
	r := u.request
	header, _ := opmsg.ParseHeader(head)
	if r == nil || u.compressing || header.ResponseTo != u.expect || !r.takesPieces() {
		return false
	}
	skeleton, ok := command.SkeletonOf(head)
	if ok {
		r.chargeTime(r.router.loop.Now())
		r.pieces = &pieces{Skeleton: skeleton, length: int(header.Length), left: int(header.Length)}
		r.beginStream()
		r.unprotect(replay.NoMemory)
		r.stopRunning() // the server has done its work, and a pause must not wait for a client
	}
	return ok
}

// takesPieces reports whether the reply goes straight to a client, with no edit that can be foreseen.
func (r *request) takesPieces() bool {
	if r.client == nil || r.parent != nil || r.serverCursor != 0 || r.abandoned || r.outlivesClient || r.mayBeRepeat() {
		return false
	}
	return r.cmd.Kind == command.Read || r.cmd.Kind == command.GetMore || r.cmd.Is("findAndModify")
}

func (u *upstream) Piece(piece buffer.Ref, last bool) {
	r := u.request
	skeleton := r.pieces
	r.contain(func() { r.passPiece(piece) })
	if last && !u.closed {
		u.Message(buffer.Borrow(skeleton.Message))
	}
}

// passPiece sends a piece, but for what it has of the tail.
func (r *request) passPiece(piece buffer.Ref) {
	p, c := r.pieces, r.client
	if p.left == p.length {
		c.address(piece.B)
	}
	n := min(len(piece.B), max(p.left-p.Tail, 0))
	p.left -= len(piece.B)
	p.Message = append(p.Message, piece.B[n:]...)
	r.member.quietSweeps = 0
	r.stats.bytesOut += len(piece.B)
	if n > 0 {
		c.conn.Send(piece.With(piece.B[:n]))
	}
	if p.left > 0 { // or the connection may be about to serve another
		r.pace()
	}
}

// sendTail completes the reply.
func (r *request) sendTail() {
	p := r.pieces
	r.client.conn.Send(buffer.Borrow(p.Message[len(p.Message)-p.Tail:]))
	r.pieces = nil
}

// endPieces ends the request with its skeleton. Any other reply is too late to be sent.
func (r *request) endPieces(reply reply) {
	if reply.message.B != nil {
		r.sendTail()
		return
	}
	cause := r.lastError
	if r.history.Last != route.Unknown || cause == nil {
		if cause = errNeedsMasking; r.cmd.Kind == command.GetMore {
			r.loseCursor()
		}
	}
	r.client.closeAfterReply(fmt.Errorf("%w: %w", errCutShort, cause))
}

// blocksOthers reports whether a client that has stopped reading keeps a connection that others wait for.
func (r *request) blocksOthers(now time.Duration) bool {
	p := r.pieces
	return p != nil && p.behindSince != 0 &&
		now-p.behindSince >= min(transport.StallLimit, r.router.instance.Config.Load().Limits.MessageTimeout) && r.upstream.slot.Needed()
}
