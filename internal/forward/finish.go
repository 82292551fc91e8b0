package forward

import (
	"errors"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// pass ends the request with a server's reply.
func (r *request) pass(message buffer.Ref, parsed *command.Reply, outcome route.Outcome) {
	if outcome == route.Unknown && r.cmd.Kind == command.GetMore {
		r.loseCursor()
	} else {
		r.noteCursor(parsed)
	}
	r.noteTransaction(parsed, outcome)
	if r.cmd.Info.ManagesUsers {
		r.router.cluster.Directory.InvalidateAll()
	}
	if clock := r.deployment.Clock; clock != nil {
		clock.Learn(parsed.Body)
	}
	r.noteResumeTokens(parsed)
	if c := r.client; c != nil && c.loadBalanced {
		c.hasPinnedWork = r.pinsConnection(parsed)
	}
	r.countReply(parsed, outcome)
	r.deployment.Pins.Latest.Learn(parsed) // first, since a probe for the write needs its $clusterTime
	r.noteProgress(parsed)
	if body := r.maskReply(parsed, outcome); body != nil {
		r.answer(body)
	} else {
		r.deliver(reply{parsed.Body, message})
	}
}

// maskReply returns the reply's body without the traces of a failover, or nil if it has none.
func (r *request) maskReply(reply *command.Reply, outcome route.Outcome) (body []byte) {
	switch {
	case reply.Clean():
	case reply.LacksRecoveryToken() && r.history.Class == route.Commit:
		return route.Unrecoverable().Document()
	case reply.Code == command.NoSuchTransaction && r.history.Class == route.Abort && r.abortedAlready():
		return command.Success()
	case reply.Code == command.CommandNotFound && r.cmd.Info.ForRouter && r.presentsMissingRouter():
		return command.InPlaceOfRouter(r.cmd.Info, r.client.listener.Address)
	default:
		body = reply.Masked(route.MaskFor(&r.history, outcome))
	}
	return r.asFirstReply(reply, body)
}

// presentsMissingRouter reports whether the client was told of a mongos where there is none.
func (r *request) presentsMissingRouter() bool {
	return r.client != nil && r.client.listener.Identity(r.router.view) == cluster.Mongos && r.server.Type != sdam.Mongos
}

// fail ends a request that was on its way, with an error that says how far it got.
func (r *request) fail(code command.Code, cause string) {
	if r.cmd.InTransaction && r.abandoned && !r.isStatement() {
		r.closeTransaction()
	}
	r.reject(route.Failure(&r.history, code, cause))
}

func (r *request) reject(err *command.Error) {
	err = r.blameTime(err)
	if r.isStatement() {
		r.abortTransaction(err)
	}
	if r.cmd.Unacknowledged() && r.client != nil {
		r.client.log().Warn("gave up on a write whose client asked for no reply", zap.Error(err))
	}
	r.failedFor(status.RefusalOf(err.Code))
	r.answer(err.Document())
}

// answer ends the request with a body that the proxy made or changed.
func (r *request) answer(body []byte) { r.deliver(reply{body: body}) }

// deliver ends the request with a reply, for whoever still waits for one.
func (r *request) deliver(reply reply) {
	if r.isChangeStream() {
		reply = r.streamReply(reply)
	}
	if r.stats.outcome == status.Cancelled { // the default, until there is an answer
		r.stats.outcome = status.OK
	}
	if r.pieces == nil {
		r.stats.bytesOut += len(reply.body)
	}
	switch callback := r.callback; {
	case callback != nil:
		r.finish()
		callback(reply.body)
	case r.abandoned || r.cmd.Unacknowledged():
		r.finish()
	case r.parent != nil:
		r.parent.continueWith(r, reply)
	case r.pieces != nil:
		r.endPieces(reply)
		r.finish()
	default:
		r.client.reply(reply)
		r.finish()
	}
}

// finish ends a request that has nothing more to tell anyone, and goes on with whatever waited for that.
func (r *request) finish() {
	c := r.client
	if parent := r.parent; parent != nil {
		parent.dropped = true
		parent.remove(r)
		return
	}
	if r.enter(done); c == nil {
		return
	}
	if c.request = nil; c.legacy != nil && c.legacy.Idle() {
		c.legacy = nil
	}
	c.proceed()
}

var errClientGone = errors.New("its client has left")

// abandon deals with the client's leaving. A request that has been sent is never
// sent again, and soon loses its connection: see watch.go.
func (r *request) abandon() {
	if r.outlivesClient || r.abandoned {
		return
	}
	r.abandoned = true
	switch {
	case r.script != nil:
		r.abandonScript()
	case r.lookingUp: // it keeps its client's place meanwhile, so the limits on clients bound the look-ups too
	case r.stage < sent:
		r.finish()
	case r.stage == streaming:
		r.upstream.interrupt(errClientGone)
	}
}
