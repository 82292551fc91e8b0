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

// pieces passes a large reply on at its client's pace, when memory is short. The tail is held back while the
// reply's skeleton takes the usual path, so the client never has all of a reply that the proxy has not accounted for.
// While a request has one, the messages that reach handleReply are skeletons: only pass has seen the documents.
type pieces struct {
	r *request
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
	if r == nil || u.compressing || header.ResponseTo != u.expect || !goesStraight(r) {
		return false
	}
	skeleton, ok := command.SkeletonOf(head)
	if ok {
		r.rules.chargeTime()
		r.pieces = &pieces{r: r, Skeleton: skeleton, length: int(header.Length), left: int(header.Length)}
		r.beginStream(replay.NoMemory)
		r.setRunning(false) // the server has done its work, and a pause must not wait for a client
	}
	return ok
}

// goesStraight reports whether the request's reply goes to a client, with no edit that can be foreseen.
func goesStraight(r *request) bool {
	if r.origin.kind != fromClient || r.work.Aliased() || r.abandoned || r.outlivesClient || r.number.mayBeRepeat() {
		return false
	}
	return r.cmd.Kind == command.Read || r.cmd.Kind == command.GetMore || r.cmd.Is("findAndModify")
}

func (u *upstream) Piece(piece buffer.Ref, last bool) {
	p := u.request.pieces
	p.r.contain(func() { p.pass(piece) })
	if last && !u.closed {
		u.Message(buffer.Borrow(p.Message))
	}
}

// pass sends a piece, but for what it has of the tail.
func (p *pieces) pass(piece buffer.Ref) {
	r := p.r
	if p.left == p.length {
		r.client.address(piece.B)
	}
	n := min(len(piece.B), max(p.left-p.Tail, 0))
	p.left -= len(piece.B)
	p.Message = append(p.Message, piece.B[n:]...)
	r.member.quietSweeps = 0
	r.stats.bytesOut += len(piece.B)
	if n > 0 {
		r.client.conn.Send(piece.With(piece.B[:n]))
	}
	if p.left > 0 { // or the connection may be about to serve another
		r.pace()
	}
}

// sendTail completes the reply.
func (p *pieces) sendTail() {
	p.r.client.conn.Send(buffer.Borrow(p.Message[len(p.Message)-p.Tail:]))
	p.r.pieces = nil
}

// end takes what the request ends with. Any reply but the skeleton is too late to be sent.
func (p *pieces) end(reply reply) {
	if reply.message.B != nil {
		p.sendTail()
		return
	}
	r := p.r
	cause := r.history.Cause
	if r.history.Last != route.Unknown || cause == nil {
		cause = errNeedsMasking
		r.obey(r.work.BatchLost(r.member.Address))
	}
	r.client.closeAfterReply(fmt.Errorf("%w: %w", errCutShort, cause))
}

// blocksOthers reports whether a client that has stopped reading keeps a connection that others wait for. p may be nil.
func (p *pieces) blocksOthers(now time.Duration) bool {
	return p != nil && p.behindSince != 0 &&
		now-p.behindSince >= min(transport.StallLimit, p.r.router.instance.Config.Load().Limits.MessageTimeout) && p.r.upstream.slot.Needed()
}
