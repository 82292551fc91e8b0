package forward

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// maxCopiedTail is the size up to which a copy costs less than a second write.
const maxCopiedTail = 64 << 10

// editRoom is more than a tag, a number and a time limit add to a message.
const editRoom = 1 << 10

var primaryOnly = bsoncore.NewDocumentBuilder().AppendString("mode", "primary").Build()

// send writes the request to a borrowed connection.
func (r *request) send(u *upstream) {
	defer u.reclaim()
	var edits command.Edits
	if r.waited && !r.stillWanted(u, &edits) {
		return
	}
	if r.fresh.guarded {
		if r.fresh.term = r.member.Progress.Term(); r.needsCatchUp(r.member, r.server) { // a handshake has shown less
			u.slot.Release()
			r.retry()
			return
		}
	}
	if r.history.Tried() {
		r.countRetry()
	}
	r.deployment = r.member.Deployment
	if dead := r.noteSending(); dead != nil {
		u.slot.Release()
		r.reject(dead)
		return
	}
	r.upstream = u
	r.enter(sent)
	r.adapt(&edits)
	r.shortenAwait(&edits)
	r.applySettings(&edits)
	if edits.None() {
		u.write(r.message, buffer.Ref{})
	} else {
		r.sendEdited(u, &edits)
	}
}

// applySettings adds a rule's time limit and the tag, if the message has room for them.
func (r *request) applySettings(edits *command.Edits) {
	if len(r.message.B)+edits.Growth()+editRoom > opmsg.MaxMessageSize {
		return
	}
	edits.Comment = r.tag()
	if r.maxTime != 0 && !r.keepsTime() {
		edits.MaxTime = earliest(edits.MaxTime, r.cmd.MaxTime, r.maxTime)
	}
}

// stillWanted is for a request that has waited. It takes that time off
// maxTimeMS, or else gives the connection back and ends the request.
func (r *request) stillWanted(u *upstream, edits *command.Edits) bool {
	// A client that gave up may have written something newer since. Asking the
	// kernel closes the gap between its leaving and the loop's seeing that.
	left := r.waitedForServer && !r.outlivesClient && r.client != nil && r.client.peerGone()
	if r.cmd.MaxTime != 0 {
		edits.MaxTime = r.deadline() - r.router.loop.Now()
	}
	if !left && (r.cmd.MaxTime == 0 || edits.MaxTime > 0) {
		return true
	}
	if u.slot.Release(); left {
		r.finish()
	} else {
		r.fail(command.MaxTimeMSExpired, "operation exceeded time limit while it waited for a server")
	}
	return false
}

// adapt fits the request to its server.
func (r *request) adapt(edits *command.Edits) {
	rt, h := r.router, &r.history
	edits.ReadPreference = r.cmd.DefaultPreference
	rt.planner.Adapt(&r.cmd, h, r.server.Type, edits)
	if h.Class == route.OtherWrite && r.mayNumber() {
		r.number, h.Class, h.OwnNumber = r.user.Sessions[rt.index].Take(), route.NumberedWrite, true
		r.keepSessionAlive()
	}
	edits.Number = r.number
	if r.fresh.guarded && r.server.Type == sdam.Mongos && r.cmd.ReadPreference.Present() {
		edits.ReadPreference = primaryOnly
	}
	if clock := r.member.Deployment.Clock; clock != nil {
		clock.Adapt(&r.cmd, edits)
	}
	if r.fresh.guarded && r.fresh.level == reads.Majority && r.server.Type == sdam.RSPrimary {
		if at := reads.TimeToAwait(&r.cmd, r.server); edits.StripTime || at > reads.TimeAskedFor(&r.cmd) {
			edits.After = at
		}
	}
	r.atMajority = h.NeedsMajority()
	if r.txn != nil && !r.own && h.Class == route.Commit {
		r.atMajority = r.txn.Commit() || r.atMajority
	} else if r.txn != nil && !r.own && h.Class == route.FirstStatement {
		r.txn.Begin(r.server.ElectionID)
	}
	r.atMajority, r.ownConcern = r.atMajority && !r.ownConcern, false
	edits.Majority, edits.CursorID = r.atMajority, r.serverCursor
	if r.versioned {
		edits.Extra = wire.APIVersion
	}
	if h.Class == route.Commit && r.server.Type == sdam.Mongos {
		edits.RecoveryToken = r.recoveryToken()
	}
}

func (r *request) mayNumber() bool {
	return r.router.view.Config.ExactlyOnce && !r.numberRefused && route.MayNumber(&r.cmd, r.server) &&
		len(r.message.B)+new(command.Edits).Growth() <= opmsg.MaxMessageSize
}

func (r *request) sendEdited(u *upstream, edits *command.Edits) {
	tail, size := r.cmd.Tail(r.message.B), len(r.message.B)+edits.Growth()
	separate := len(tail) > maxCopiedTail
	if separate {
		size -= len(tail)
	}
	head := r.router.instance.Buffers.Get(size)
	defer head.Release()
	head.B = r.cmd.AppendEdited(head.B, r.message.B, edits)
	if separate {
		u.write(head, r.message.With(tail))
	} else {
		u.write(head.With(append(head.B, tail...)), buffer.Ref{})
	}
}

// The least that a getMore is left of its wait. Less would only make its client ask again sooner.
const minAwait = 10 * time.Millisecond

// shortenAwait lets more waiting cursors take turns than there are connections for.
// The time in the queue counts as waiting, so the server is asked no more often than directly.
func (r *request) shortenAwait(edits *command.Edits) {
	if r.cmd.AwaitsData && r.cmd.Await > minAwait && !r.cmd.MayStream() && r.upstream.slot.Crowded() {
		edits.MaxTime = max(min(r.cmd.Await, command.DefaultAwait)-(r.sentAt-r.arrived), minAwait)
	}
}
