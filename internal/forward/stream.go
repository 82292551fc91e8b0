package forward

import (
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// relay passes on one reply of an exhaust stream, as fast as the client reads.
func (r *request) relay(message buffer.Ref, reply *command.Reply) {
	r.beginStream(replay.Unsuitable)
	r.learn(reply)
	r.obey(r.work.Replied(r.sessionReply(reply, route.Answered)))
	switch {
	case r.abandoned:
		r.upstream.interrupt(errClientGone)
		return
	case r.pieces != nil:
		r.pieces.sendTail()
	default:
		r.stats.bytesOut += len(message.B)
		r.client.forward(message)
	}
	r.pace()
}

// beginStream marks the point from which the request cannot be sent again, nor its work be replayed.
func (r *request) beginStream(why replay.Result) {
	r.obey(r.work.Unprotect(why))
	if r.stage != streaming {
		r.history.Streamed = true
		r.enter(streaming)
	}
}

// pace reads on from the server only if the client has taken what it was sent.
func (r *request) pace() {
	now := r.router.loop.Now()
	if !r.client.behind() {
		r.askedAt = now
		return
	}
	r.askedAt = 0
	r.upstream.conn.Hold()
	if r.pieces != nil {
		r.pieces.behindSince = now
		r.upstream.slot.Stall() // under a hard cap too: the server is not working for it
	}
}

// resume goes on after the client has taken a backlog.
func (r *request) resume() {
	if r.delegate != nil {
		r.delegate.resume()
		return
	}
	if r.stage != streaming {
		return
	}
	r.client.checkPeer()
	if r.client.gone { // a broken socket drops its backlog, which looks like reading
		r.upstream.interrupt(errClientGone)
		return
	}
	r.askedAt = r.router.loop.Now()
	if r.pieces != nil {
		r.pieces.behindSince = 0
	}
	r.upstream.readOn()
}

// readOn lets the next reply in, unless an earlier one is still on its way to the client.
func (u *upstream) readOn() {
	if r := u.request; !u.inflating && (r == nil || r.stage != streaming || !r.client.behind()) {
		u.conn.Resume()
	}
}
