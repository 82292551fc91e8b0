package forward

import (
	"cmp"
	"errors"
	"time"

	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// slowChecks is for how many of its group's checks a batch of reads may hold its requests.
const slowChecks = 5

// batch is the command that stands for several requests. It is sent once, as one of the proxy's own. If it fails, each goes on by itself.
type batch struct {
	group    *group
	node     list.Node[*batch]
	place    place
	requests list.List[*request] // those that it still has
	count    int                 // that it began with
	carrier  *request            // nil once it has ended
	history  route.History       // of the last carrier, once it has
	took     time.Duration       // by that one, since it was sent
	checks   int

	insertBatch
}

// send uses a connection that the request has borrowed, for itself or for all that wait in its group.
func (m *merging) send(u *upstream) {
	defer u.reclaim()
	r, g := m.r, m.group
	if g == nil || g.waiting.Len() == 0 || u.demandsLogin || !g.proven || g.Paused(r.now()) || !m.mayBoard() || !g.waiting.Front().Value.merge.mayBoard() {
		r.send(u)
		return
	}
	rt := r.router
	b, parts, size := &batch{group: g, place: m.place}, &rt.parts, g.BatchSize(g.kind, g.member.Pool.RoundTrip())
	b.node.Value, m.place = b, place{}
	defer func() {
		if b.count == 0 { // a panic has cut the boarding short
			b.place.free()
			rt.loop.Post(b.disband)
		}
	}()
	parts.Reset()
	b.board(r)
	for g.waiting.Len() > 0 && !parts.Full(size) && g.waiting.Front().Value.merge.mayBoard() {
		b.board(g.waiting.Front().Value)
	}
	b.count = parts.Count
	rt.counters.Merged[g.kind].Commands++
	g.batches.PushBack(&b.node)
	g.keepChecking()
	if !g.due && g.waiting.Len() > 0 {
		rt.loop.Post(g.send)
	}
	if g.kind == merge.Reads {
		rt.scratch = parts.AppendFind(rt.scratch[:0], g.template)
		b.carry(rt.scratch, r.server, u, b.found)
	} else {
		b.number = g.user.Sessions[rt.index].Take()
		rt.scratch = parts.AppendInsert(rt.scratch[:0], g.template, b.number)
		b.carry(rt.scratch, r.server, u, b.inserted)
	}
}

// mayBoard leaves to the request's own send whatever that would act on.
func (m *merging) mayBoard() bool {
	r := m.r
	return !m.alone && !r.leftWhileWaiting() && !r.fresh.mustWait(r.member, r.server) && (r.cmd.MaxTime == 0 || r.router.loop.Now() < r.deadline())
}

func (b *batch) board(r *request) {
	rt, m := r.router, &r.merge
	r.enter(local)
	m.batch, m.index = b, rt.parts.Count
	rt.parts.Add(&m.part)
	rt.displace(r.user, r.cmd.Session)
	r.enter(merged)
	r.deployment, r.sentAt = r.member.Deployment, r.wait.since
	if b.group.kind == merge.Inserts { // for any error that it gets meanwhile
		r.history.Record(route.Unknown)
	}
	if r.cmd.MaxTime != 0 {
		r.wakeUp(r.deadline(), func() { r.fail(command.MaxTimeMSExpired, "operation exceeded time limit") })
	}
}

// disband has the requests go by themselves, since none has run.
func (b *batch) disband() {
	b.requests.Each(func(r *request) {
		r.history = route.History{Class: r.history.Class}
		r.contain(r.merge.goAlone)
	})
}

// carry sends a command for the batch, on a connection that is lent already unless that is nil.
func (b *batch) carry(body []byte, server *sdam.Server, u *upstream, then func(*command.Reply)) {
	g, rt := b.group, b.group.member.router
	message := rt.instance.Buffers.Get(opmsg.HeaderSize + 5 + len(body))
	defer message.Release()
	r := rt.begin(message.With(opmsg.AppendMsg(message.B, 0, 0, 0, body)), g.user, origin{kind: housekeeping, batch: b,
		callback: rt.guarded(func(reply []byte) {
			b.carrier = nil
			b.place.free()
			rt.sendDue() // first, so that the server works while the replies are passed on
			then(command.ReplyOf(reply))
		})})
	rt.housekeeping.PushBack(&r.listed)
	b.carrier, r.member, r.server, r.deployment, r.history.Spent = r, g.member, server, g.member.Deployment, true
	r.contain(func() { r.launch(u) })
}

// carried takes the carrier's end. b may be nil.
func (b *batch) carried(carrier *request) {
	if b != nil {
		b.history, b.took = carrier.history, carrier.router.loop.Now()-carrier.sentAt
	}
}

func (b *batch) check() {
	b.checks++
	switch {
	case b.group.kind == merge.Inserts:
		b.sortOut()
	case b.checks > slowChecks:
		b.end(false)
		b.group.member.router.loop.After(unwantedTime, b.abandon)
		b.requests.Each(func(r *request) { r.contain(r.merge.goAlone) })
	}
}

// unwantedTime is how long a batch that has let its reads go keeps its connection. Its reply may name a cursor to kill.
const unwantedTime = time.Second

func (b *batch) abandon() {
	if b.carrier != nil {
		b.carrier.abandon()
	}
}

func (b *batch) end(paid bool) {
	if b.node.Listed() {
		b.node.Remove()
		b.group.Judge(paid, b.group.member.router.loop.Now())
	}
}

// found gives each read its answer, or has it run alone.
func (b *batch) found(reply *command.Reply) {
	rt, found := b.group.member.router, new(merge.Found)
	if reply.CursorID != 0 {
		db, collection := reply.CursorNamespace()
		place := route.CursorPlace{Server: b.group.member.Address, ID: reply.CursorID}
		rt.startChore(&session.Kill{ID: place.ID, Place: place, Command: command.KillCursor(db, collection, place.ID)}, b.group.user, b.group.member.Deployment)
	}
	if usable := found.Read(reply, b.count); !usable {
		b.end(b.history.Last != route.Answered) // a failover says nothing of merging
		b.requests.Each(func(r *request) { r.contain(func() { b.giveBack(r) }) })
		return
	}
	for r := range b.requests.All() {
		found.Ask(&r.merge.part)
	}
	own, asked, answered := *reply, b.requests.Len(), 0
	own.CursorID = 0
	b.requests.Each(func(r *request) {
		document, sure := found.Answer(&r.merge.part)
		if !sure {
			r.contain(r.merge.goAlone)
			return
		}
		answered++
		message := rt.instance.Buffers.Get(opmsg.HeaderSize + 5 + found.ReplySize(document))
		defer message.Release()
		rt.scratch = found.AppendReply(rt.scratch[:0], document)
		message.B = opmsg.AppendMsg(message.B, 0, 0, 0, rt.scratch)
		own.Body = message.B[len(message.B)-len(rt.scratch):]
		r.contain(func() { r.merge.pass(message, &own) })
	})
	b.end(2*answered >= asked && len(reply.Body) <= answered*maxUsualDocument+maxUsualDocument)
}

// maxUsualDocument is the mean size beyond which a command's own cost no longer counts.
const maxUsualDocument = 16 << 10

// giveBack has a read run alone. The attempt counts as its own if it was lost, or one that crashes servers would get a further try.
func (b *batch) giveBack(r *request) {
	if !b.history.MayHaveRun() {
		r.merge.goAlone()
		return
	}
	r.enter(local)
	r.handleFailure(route.Unknown, cmp.Or(b.history.Cause, errBatchLost))
}

var errBatchLost = errors.New("the command that it was merged into has failed")

// pass ends the request with its part of a batch's reply.
func (m *merging) pass(message buffer.Ref, reply *command.Reply) {
	r := m.r
	r.enter(local)
	r.stats.merged(m.group.kind)
	r.pass(message, reply, route.Answered)
}
