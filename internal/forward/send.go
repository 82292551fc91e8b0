package forward

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	// maxCopiedTail is the size up to which a copy costs less than a second write.
	maxCopiedTail = 64 << 10
	// editRoom is more than a tag, a number and a time limit add to a message.
	editRoom = 1 << 10
	// minAwait is the least that a getMore is left of its wait. Less would only make its client ask again sooner.
	minAwait = 10 * time.Millisecond
)

// send writes the request to a borrowed connection, unless a last look shows that it must not go.
func (r *request) send(u *upstream) {
	var edits command.Edits
	if r.wait.waited && r.cmd.MaxTime != 0 { // the time waited comes off
		edits.MaxTime = cmp.Or(r.deadline()-r.router.loop.Now(), -1)
	}
	switch {
	case r.leftWhileWaiting():
		u.slot.Release()
		r.finish()
	case r.origin.batch.probeIsObsolete():
		u.slot.Release()
		r.history.Record(route.NeverWritten) // or its batch would take this for a search that has failed
		r.fail(command.Interrupted, "its insert has ended")
	case r.mustLogInOn(u):
		u.slot.Release()
		r.reject(command.LoginRequired(r.cmd.Name))
	case edits.MaxTime < 0:
		u.slot.Release()
		r.fail(command.MaxTimeMSExpired, "operation exceeded time limit while it waited for a server")
	case r.fresh.mustWait(r.member, r.server): // a handshake has shown less
		u.slot.Release()
		r.retry()
	case !r.origin.election.IsZero() && r.origin.election != r.server.ElectionID:
		u.slot.Release()
		r.fail(command.HostUnreachable, "there has been an election")
	default:
		r.attempt(u, &edits)
	}
}

func (r *request) attempt(u *upstream, edits *command.Edits) {
	r.stats.attempt()
	r.deployment = r.member.Deployment
	verdict := r.work.Sending(r.server, r.now(), edits)
	if verdict.Action != session.Proceed {
		u.slot.Release()
		r.obey(verdict)
		return
	}
	r.upstream = u
	r.enter(sent)
	r.adapt(edits)
	if edits.None() {
		u.write(r.message, buffer.Ref{})
	} else {
		u.writeEdited(edits)
	}
}

// adapt fits the request to its server.
func (r *request) adapt(edits *command.Edits) {
	rt := r.router
	edits.ReadPreference, edits.StripComment = r.cmd.DefaultPreference, r.cmd.RepeatsComment() && hello.IsOverstated(r.server)
	rt.planner.Adapt(&r.cmd, &r.history, r.server.Type, edits)
	r.number.adapt(edits)
	if clock := r.deployment.Clock; clock != nil {
		clock.Adapt(&r.cmd, edits)
	}
	r.fresh.adapt(edits)
	r.history.AdaptCommit(rt.view.Description, edits)
	if r.origin.versioned {
		edits.Extra = wire.APIVersion
	}
	// More waiting cursors than there are connections for take turns. The time in the
	// queue counts as waiting, so the server is asked no more often than directly.
	if r.cmd.AwaitsData && r.cmd.Await > minAwait && !r.cmd.MayStream() && r.upstream.slot.Crowded() {
		edits.MaxTime = max(min(r.cmd.Await, command.DefaultAwait)-(r.sentAt-r.arrived), minAwait)
	}
	if len(r.message.B)+edits.Growth()+editRoom <= opmsg.MaxMessageSize {
		edits.Comment = rt.tag(r)
		r.rules.adapt(edits)
	}
}

func (u *upstream) writeEdited(edits *command.Edits) {
	r := u.request
	tail, size := r.cmd.Tail(r.message.B), len(r.message.B)+edits.Growth()
	separate := len(tail) > maxCopiedTail
	if separate {
		size -= len(tail)
	}
	head := u.router.instance.Buffers.Get(size)
	defer head.Release()
	head.B = r.cmd.AppendEdited(head.B, r.message.B, edits)
	if separate {
		u.write(head, r.message.With(tail))
	} else {
		u.write(head.With(append(head.B, tail...)), buffer.Ref{})
	}
}
