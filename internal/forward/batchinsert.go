package forward

import (
	"cmp"
	"slices"
	"time"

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
	probed     *request        // by the latest probe, or nil
	probeTook  time.Duration   // of the last one that has not blocked
	lostProbes int             // in a row
	kills      int             // that have named the batch's session, for one of its clients
}

func (b *batch) inserted(reply *command.Reply) {
	g, rt, outcome := b.group, b.group.member.router, b.history.Last
	result, whole := merge.ReadInserted(reply, b.count)
	whole = whole && outcome == route.Answered
	ranNone := !b.history.MayHaveRun() && (outcome != route.Answered || reply.RefusesBatch())
	g.user.Sessions[rt.index].Return(b.number, !whole && !ranNone || b.kills > 0)
	b.unanswered = b.history.Unanswered
	switch {
	case whole:
		b.end(true)
		b.answer(&result)
	case ranNone:
		b.end(outcome != route.Answered)
		b.disband()
	case reply.OK && !merge.Blocked(reply) && !merge.Killed(reply): // all have run, and it is their write concern that has taken long or failed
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
	case b.requests.Len() == 0 || b.requests.Len() == 1 && b.sharing == 0:
		b.repeatAll()
	case b.sharing == 0 || b.requests.Front().Value.merge.expiredProbes == 0: // the blocked ones come last, and would keep the session from the repeats
		b.probe(b.requests.Front().Value)
	}
}

// maxLostProbes is how often one is sent again before the inserts are left to find a primary each by itself.
const maxLostProbes = 4

// probe waits for a primary and a connection as its insert would. Its bound counts only at the server.
func (b *batch) probe(r *request) {
	rt := r.router
	searchUntil, limit := rt.loop.Now()+rt.view.HoldLimit(), earliest(merge.ProbeTime(r.merge.expiredProbes, b.probeShare(), b.probeTook), r.timeLeft())
	b.probed = r
	b.carry(merge.Probe(b.group.template, &r.merge.part, r.merge.index, b.number, limit), nil, nil, func(reply *command.Reply) {
		b.unanswered = append(b.unanswered, b.history.Unanswered...)
		lost := b.history.Last != route.Answered || merge.Killed(reply)
		refused := !reply.OK && !b.history.Tried()
		switch {
		case b.probeIsObsolete() && !refused:
		case refused || lost && b.lostProbes == maxLostProbes:
			for other := range b.requests.All() { // the probe's search has been theirs
				other.wait.searchUntil = searchUntil
			}
			b.repeatAll()
			return
		case lost:
			b.lostProbes++
		case merge.Blocked(reply):
			b.lostProbes = 0
			r.merge.expiredProbes++
			r.node.Remove()
			b.requests.PushBack(&r.node)
		default:
			b.lostProbes, b.probeTook = 0, b.took
			r.contain(func() { b.repeat(r) })
		}
		b.sortOut()
	})
}

// probeShare returns the time that leaves each insert two more turns before any has to end, or 0 if none has to.
func (b *batch) probeShare() (least time.Duration) {
	for r := range b.requests.All() {
		least = earliest(least, r.timeLeft())
	}
	return least / time.Duration(2*b.requests.Len())
}

// probeIsObsolete reports whether the probe's insert has ended meanwhile, and so must not be sent. b may be nil.
func (b *batch) probeIsObsolete() bool {
	return b != nil && b.probed != nil && b.probed.merge.batch != b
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

// killing returns the session in which a merged insert runs, for a kill that is about to name it.
func (m *merging) killing() (session [16]byte, isMerged bool) {
	b := cmp.Or(m.batch, m.shares)
	if b == nil || b.group.kind != merge.Inserts {
		return session, false
	}
	b.kills++
	return b.number.Session, true
}

// killedForAnother reports whether a repeat has been ended by a kill that was meant for another in its session.
func (m *merging) killedForAnother(reply *command.Reply) bool {
	return m.shares != nil && m.killsOutlasted < m.shares.kills && !m.r.number.retired && m.r.resendable() && merge.Killed(reply)
}
