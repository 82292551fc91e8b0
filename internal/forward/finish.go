package forward

import (
	"cmp"
	"errors"
	"slices"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// pass ends the request with a server's reply.
func (r *request) pass(message buffer.Ref, parsed *command.Reply, outcome route.Outcome) {
	r.stats.reply(parsed, outcome)
	r.learn(parsed)
	r.fresh.replied(parsed)
	r.merge.replied(parsed)
	verdict := r.work.Replied(r.sessionReply(parsed, outcome))
	r.obey(verdict)
	if verdict.Action != session.Proceed {
		return
	}
	result := reply{body: parsed.Body, message: message}
	if body := r.number.asFirstReply(parsed, r.mask(parsed, outcome)); body != nil {
		result = reply{body: body}
	}
	if !parsed.Clean() {
		result.cause = string(parsed.FirstFault().Message)
	}
	r.deliver(result)
}

// learn takes from a reply what holds beyond its request.
func (r *request) learn(reply *command.Reply) {
	d := r.deployment
	d.Memory.Latest.Learn(reply)
	if d.Clock != nil {
		d.Clock.Learn(reply.Body)
	}
	if r.cmd.ChangeStream || r.history.ChangeStream {
		d.FormerStreams.Learn(reply)
	}
	if r.cmd.Is("create") && r.server.Type == sdam.Mongos {
		r.router.forgetKind(string(r.cmd.AppendNamespace(nil)))
	}
	if r.cmd.Info.ManagesUsers {
		r.router.cluster.Directory.InvalidateAll(false)
	}
	if r.client != nil {
		r.client.notePinning(r, reply)
	}
}

// mask returns the reply's body without the traces of a failover, or nil if it has none.
func (r *request) mask(reply *command.Reply, outcome route.Outcome) []byte {
	switch {
	case reply.Clean():
		return nil
	case reply.LacksRecoveryToken() && r.history.Class == route.Commit:
		return route.Unrecoverable().Document()
	case reply.Code == command.CommandNotFound && r.cmd.Info.ForRouter && r.server.Type != sdam.Mongos &&
		r.client != nil && r.client.listener.Identity(r.router.view) == cluster.Mongos:
		return command.InPlaceOfRouter(r.cmd.Info, r.client.listener.Address)
	}
	m := route.MaskFor(&r.history, outcome)
	if label := route.MissingLabel(&r.history, reply, r.server); label != "" && !slices.Contains(m.Add, label) {
		m.Add = append(m.Add, label)
	}
	return reply.Masked(m)
}

// fail ends a request that was on its way, with an error that says how far it got.
func (r *request) fail(code command.Code, cause string) {
	r.reject(route.Failure(&r.history, code, cause))
}

// reject ends the request with an error of the proxy's.
func (r *request) reject(err *command.Error) {
	verdict := r.work.Failed(err)
	if verdict.Action == session.Tell && verdict.HangUp == nil && !r.abandoned && r.pieces == nil {
		r.tell(verdict.News, verdict.Abort(), func() { r.giveError(err) })
		return
	}
	r.obey(verdict.Later())
	if verdict.HangUp != nil {
		r.hangUp(verdict.HangUp)
	}
	r.giveError(err)
}

// hangUp has the client closed with no reply.
func (r *request) hangUp(cause error) {
	r.client.closeAfterReply(cause)
	r.abandoned = true
}

func (r *request) giveError(err *command.Error) {
	if r.cmd.Unacknowledged() && r.client != nil {
		r.client.log().Warn("gave up on a write whose client asked for no reply", zap.Error(err))
	}
	r.stats.fail(status.RefusalOf(err.Code))
	r.deliver(reply{body: err.Document(), cause: cmp.Or(err.Cause, err.Message)})
}

// answer ends the request with a body that the proxy made or changed.
func (r *request) answer(body []byte) { r.deliver(reply{body: body}) }

// deliver ends the request with a reply, for whoever still waits for one.
func (r *request) deliver(reply reply) {
	if r.cmd.ChangeStream || r.history.ChangeStream {
		reply = reply.forChangeStream(r)
	}
	r.stats.answer(reply.body)
	switch from := r.origin; {
	case from.kind == housekeeping:
		from.batch.carried(r)
		r.finish()
		from.callback(reply.body)
	case r.abandoned || r.cmd.Unacknowledged():
		r.finish()
	case from.run != nil:
		from.run.continueWith(r, reply)
	case r.pieces != nil:
		r.pieces.end(reply)
		r.finish()
	default:
		r.client.reply(reply)
		r.finish()
	}
}

// finish ends a request that has nothing more to tell anyone, and goes on with whatever waited for that.
func (r *request) finish() {
	c := r.client
	if run := r.origin.run; run != nil {
		run.drop(r)
		return
	}
	r.enter(done)
	if c != nil {
		c.requestEnded()
	}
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
	case r.delegate != nil:
		r.delegate.abandon()
	case r.stage < sent:
		r.finish()
	case r.stage == streaming:
		r.upstream.interrupt(errClientGone)
	}
}
