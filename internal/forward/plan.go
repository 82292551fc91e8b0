package forward

import (
	"fmt"
	"slices"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// plan chooses a server, or holds the request until there is one.
func (r *request) plan() {
	rt := r.router
	if r.deployment != nil && !r.deployment.SameServers(rt.view.Deployment) {
		r.reject(route.Moved(&r.history))
		return
	}
	if rt.view.Deployment.FormerStreams.Refuses(&r.cmd) {
		r.reject(route.StreamMoved())
		return
	}
	if r.user.Revoked() {
		r.failRevoked()
		return
	}
	if r.seeksCursor {
		r.searchCursor()
		return
	}
	if r.cursor != nil && r.cursorIsLost() {
		r.replayCursor()
		return
	}
	index, err := r.choose()
	switch {
	case err != nil:
		r.reject(err)
	case index == route.None && r.cmd.Is("endSessions"): // only a hint, and it must not delay a client's exit
		r.answer(command.Success())
	case index == route.None && r.constraints.Skip != 0: // no view will say when a member has caught up
		r.hold(rt.loop.Now() + aliveInterval)
	case index == route.None:
		r.hold(0)
	case r.barredFrom(index):
		r.refuseServer(&rt.view.Description.Servers[index])
	case r.backingOff(index):
		r.hold(r.retryAt)
	case r.distrusts(rt.members[index]):
		r.hold(rt.members[index].trustedAt)
	case r.txn != nil && !r.own && r.history.Class != route.Abort && !r.passesReplay(index):
	case r.wraps(&rt.view.Description.Servers[index]):
	case r.needsCatchUp(rt.members[index], &rt.view.Description.Servers[index]):
		r.awaitCatchUp(index)
	default:
		r.enter(local)
		r.acquire(index)
	}
}

// failRevoked ends a request whose login no longer holds. A driver repeats a read or
// a numbered write after a hang-up, with a new login, but not after a refusal.
func (r *request) failRevoked() {
	if r.client != nil {
		r.client.closing = true
	}
	if class := r.history.Class; r.client != nil && r.parent == nil && !r.history.Sent() &&
		(class == route.Read || class == route.NumberedWrite && !r.history.OwnNumber) {
		r.finish()
		return
	}
	r.fail(command.AuthenticationFailed, "the user was dropped or its password changed; log in again")
}

func (r *request) choose() (int, *command.Error) {
	rt := r.router
	if r.constraints.Skip = 0; r.stopsAtPause() {
		return route.None, nil
	}
	if r.pinned == "" {
		if clock := rt.view.Deployment.Clock; clock != nil && clock.NeedsPrimary(&r.cmd) {
			r.constraints.NeedsPrimary = true
		}
		if r.fresh.Freshness != (route.Freshness{}) {
			return r.chooseFresh()
		}
		return rt.planner.Choose(&r.cmd, &r.constraints)
	}
	// A pinned request goes whatever its server's role is now: a cursor
	// survives a step-down, and the server knows best what else does.
	d := rt.view.Description
	index := route.IndexOf(d, r.pinned)
	if index == route.None {
		return index, route.Failure(&r.history, command.HostUnreachable, r.pinned+" has left the deployment")
	}
	if d.Type == sdam.ReplicaSetWithPrimary && r.cmd.InTransaction && d.Servers[index].Type != sdam.RSPrimary && r.cmd.Kind != command.KillCursors {
		return index, route.Failure(&r.history, command.HostUnreachable, r.pinned+" is no longer the primary")
	}
	return index, nil
}

// stopsAtPause reports whether the request is new work for a paused cluster. A switchover holds only what it would harm.
func (r *request) stopsAtPause() bool {
	v := r.router.view
	return v.Paused() && r.client != nil && !r.underWay() && !r.unblocksOthers() && (!v.OnlySwitching() || !r.own && r.harmedByStepDown())
}

// harmedByStepDown reports whether a step-down that met the request would be an error for its client.
func (r *request) harmedByStepDown() bool {
	switch r.history.Class {
	case route.Read, route.GetMore, route.Abort, route.IndexBuild:
		return false
	case route.NumberedWrite:
		return r.awaitsLastError()
	case route.OtherWrite:
		if r.router.view.Config.ExactlyOnce && !r.numberRefused && r.cmd.Numberable() {
			return r.awaitsLastError()
		}
	}
	onSecondary := r.server != nil && r.server.Type == sdam.RSSecondary && r.cmd.Kind != command.Output
	return !onSecondary && !r.cmd.Controls && r.cmd.Kind != command.KillCursors
}

// awaitsLastError reports whether the request stands for an old opcode, whose getLastError cannot vouch for it after an election.
func (r *request) awaitsLastError() bool { return r.parent != nil && r.outlivesClient }

func (r *request) underWay() bool { return r.running || r.parent != nil && r.parent.underWay() }

func (r *request) backingOff(index int) bool {
	return r.retryAt != 0 && r.router.loop.Now() < r.retryAt &&
		(r.backOffAll || slices.Contains(r.constraints.Avoid, r.router.members[index].Address))
}

// distrusts reports whether the request waits out a primary's comeback.
func (r *request) distrusts(m *member) bool {
	if m.trustedAt != 0 && r.router.loop.Now() >= m.trustedAt {
		m.trustedAt = 0
	}
	return m.trustedAt != 0 && r.pinned == "" && route.WaitsOutComeback(&r.history)
}

// describeWait says what the request has waited for in vain.
func (r *request) describeWait() string {
	rt := r.router
	if r.stopsAtPause() {
		return "the cluster is paused"
	}
	wanted := r.pinned
	if wanted == "" {
		wanted = "a server for " + rt.planner.Wanted(&r.cmd, &r.constraints)
	}
	text := fmt.Sprintf("could not reach %s in time; the topology is %v", wanted, rt.view.Selectable)
	if r.constraints.Skip != 0 {
		text += "; some members lack writes that the read must see"
	}
	if advice := rt.view.Deployment.Advice(); advice != "" {
		text += "; " + advice
	}
	if r.lastError != nil {
		text += fmt.Sprintf("; the last attempt: %v", r.lastError)
	}
	return text
}
