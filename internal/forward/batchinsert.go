package forward

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// This file ends a batch of inserts. If its reply leaves any in doubt, each is repeated by itself under the batch's number, as the
// statement that it was, and the server drops those that it has applied. They share one session, which a blocked one would keep from
// the others. So bounded probes first find those that do not block, and the last one left goes once the others have ended.

// insertBatch is a batch's state for that.
type insertBatch struct {
	number     command.Number
	unanswered []route.Process // may yet run an attempt
	sharing    int             // how many are being repeated
}

func (b *batch) inserted(reply *command.Reply) {
	g, rt, outcome := b.group, b.group.member.router, b.history.Last
	result, whole := merge.ReadInserted(reply, b.count)
	ranNone := !b.history.MayHaveRun() && (outcome != route.Answered || reply.RefusesBatch())
	g.user.Sessions[rt.index].Return(b.number, !whole && !ranNone)
	b.unanswered = b.history.Unanswered
	switch {
	case whole && outcome == route.Answered:
		b.end(true)
		b.answer(&result)
	case ranNone:
		b.end(outcome != route.Answered)
		b.requests.Each(func(r *request) {
			r.history = route.History{Class: r.history.Class}
			r.contain(r.merge.goAlone)
		})
	case reply.OK && !merge.Blocked(reply): // all have run, and it is their write concern that has taken long or failed
		g.Judge(outcome != route.Answered, rt.loop.Now())
		b.repeatAll()
	default:
		g.Judge(outcome != route.Answered, rt.loop.Now())
		b.sortOut()
	}
}

func (b *batch) answer(result *merge.Inserted) {
	var success *command.Reply // is the same for all
	b.requests.Each(func(r *request) {
		reply, index := success, r.merge.index
		if reply == nil || result.Failed(index) {
			reply = command.ReplyOf(result.Reply(index))
		}
		if !result.Failed(index) {
			success = reply
		}
		r.history = route.History{Class: r.history.Class}
		r.contain(func() { r.merge.pass(buffer.Ref{}, reply) })
	})
}

// sortOut sends the next probe, unless a command is out.
func (b *batch) sortOut() {
	switch {
	case b.carrier != nil:
	case b.requests.Len() > 1:
		b.probe(b.requests.Front().Value)
	case b.sharing == 0 || b.requests.Len() == 0:
		b.repeatAll()
	case !b.requests.Front().Value.merge.blocked:
		b.probe(b.requests.Front().Value)
	}
}

func (b *batch) probe(r *request) {
	b.carry(merge.Probe(b.group.template, &r.merge.part, r.merge.index, b.number), nil, nil, func(reply *command.Reply) {
		b.unanswered = append(b.unanswered, b.history.Unanswered...)
		switch {
		case b.history.Last != route.Answered || !reply.OK && !merge.Blocked(reply):
			b.repeatAll()
			return
		case r.merge.batch != b: // it has ended meanwhile
		case merge.Blocked(reply):
			r.merge.blocked = true
			r.node.Remove()
			b.requests.PushBack(&r.node)
		default:
			r.contain(func() { b.repeat(r) })
		}
		b.sortOut()
	})
}

func (b *batch) repeatAll() {
	b.node.Remove()
	b.requests.Each(func(r *request) { r.contain(func() { b.repeat(r) }) })
}

// repeat leaves it to the request's own path what a repeat's reply is worth.
func (b *batch) repeat(r *request) {
	b.sharing++
	r.enter(local)
	r.merge.shares = b
	r.number.inherit(b.number, merge.Statement(r.merge.index))
	r.history.Unanswered, r.history.Cause = slices.Clone(b.unanswered), errBatchLost
	r.retry()
}
