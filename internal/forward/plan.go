package forward

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
)

// plan chooses a server, or holds the request until there is one.
func (r *request) plan() {
	v := r.router.view
	r.merge.leave(false)
	switch {
	case r.deployment != nil && !r.deployment.SameServers(v.Deployment):
		r.reject(route.Moved(&r.history))
	case v.Deployment.FormerStreams.Refuses(&r.cmd):
		r.reject(route.StreamMoved())
	case r.user.Revoked():
		r.failRevoked()
	default:
		verdict := r.work.Planning(r.stopsAtPause())
		r.obey(verdict)
		if verdict.Action == session.Proceed {
			r.place(r.choose())
		}
	}
}

func (r *request) choose() (int, *command.Error) {
	rt := r.router
	r.constraints.Skip = 0
	if r.stopsAtPause() {
		return route.None, nil
	}
	if r.pinned != "" {
		return route.Pinned(rt.view.Description, r.pinned, &r.cmd, &r.history)
	}
	if clock := rt.view.Deployment.Clock; clock != nil && clock.NeedsPrimary(&r.cmd) {
		r.constraints.NeedsPrimary = true
	}
	return r.fresh.choose()
}

// place acts on a choice.
func (r *request) place(index int, err *command.Error) {
	rt := r.router
	switch {
	case err != nil:
		r.reject(err)
	case index == route.None && r.cmd.Is("endSessions"): // only a hint, and it must not delay a client's exit
		r.answer(command.Success())
	case index == route.None && r.constraints.Skip != 0: // no view will say when a member has caught up
		r.hold(rt.loop.Now() + aliveInterval)
	case index == route.None:
		r.hold(0)
	case r.client != nil && r.client.barredFrom(r.user, &rt.view.Description.Servers[index]):
		r.client.refuseServer(r, &rt.view.Description.Servers[index])
	case r.notBefore(rt.members[index]) != 0:
		r.hold(r.notBefore(rt.members[index]))
	default:
		r.approach(index)
	}
}

// approach lets each feature have its say on a server that suits.
func (r *request) approach(index int) {
	server := &r.router.view.Description.Servers[index]
	verdict := r.work.Chosen(server)
	r.obey(verdict)
	switch {
	case verdict.Action != session.Proceed:
	case r.wrap.applies(server):
		r.wrap.protect(index)
	case r.number.mustCheckCollection(server):
		r.number.checkCollection(index)
	case r.fresh.mustAsk(server):
		r.fresh.ask(index)
	case r.fresh.mustWait(r.router.members[index], server):
		r.fresh.await(index)
	default:
		r.merge.acquire(index)
	}
}

// notBefore returns the time until which the request keeps away from a member, or 0 if it need not.
func (r *request) notBefore(m *member) (at time.Duration) {
	if r.wait.backOffAll || slices.Contains(r.constraints.Avoid, m.Address) {
		at = r.wait.retryAt
	}
	if r.pinned == "" && route.WaitsOutComeback(&r.history) {
		at = max(at, m.trustedAt)
	}
	if at == 0 || r.router.loop.Now() >= at {
		return 0
	}
	return at
}

func (r *request) pin(server string) {
	r.pinned, r.deployment = server, cmp.Or(r.deployment, r.router.view.Deployment)
}

// failRevoked ends a request whose login no longer holds. A driver repeats a read or
// a numbered write after a hang-up, with a new login, but not after a refusal.
func (r *request) failRevoked() {
	if r.client != nil {
		r.client.closing = true
	}
	h := &r.history
	if r.origin.kind == fromClient && !h.Sent() && (h.Class == route.Read || h.Class == route.NumberedWrite && !h.OwnNumber) {
		r.finish()
		return
	}
	r.fail(command.AuthenticationFailed, "the user was dropped or its password changed; log in again")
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
	if r.pinned == "" && r.fresh.lacksPrimary() {
		text += "; with readYourWrites, a read needs a primary to say what it must see"
	}
	if advice := rt.view.Deployment.Advice(); advice != "" {
		text += "; " + advice
	}
	if r.history.Cause != nil {
		text += fmt.Sprintf("; the last attempt: %v", r.history.Cause)
	}
	return text
}
