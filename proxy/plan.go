package proxy

import (
	"fmt"
	"slices"

	"github.com/mongoroute/mongoroute/internal/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// plan chooses a server, or holds the request until there is one.
func (r *request) plan() {
	rt := r.router
	if r.deployment != nil && r.deployment != rt.view.deployment {
		r.fail(command.HostUnreachable, "the cluster's URI was changed")
		return
	}
	if r.user.void.Load() {
		r.fail(command.AuthenticationFailed, "the user was dropped or its password changed; log in again")
		return
	}
	if r.stopsAtPause() {
		r.hold(0)
		return
	}
	index, err := r.choose()
	switch {
	case err != nil:
		r.reject(err)
	case index == route.None && r.cmd.Is("endSessions"): // only a hint, and it must not delay a client's exit
		r.answer(command.Success())
	case index == route.None:
		r.hold(0)
	case r.backingOff(index):
		r.hold(r.retryAt)
	default:
		r.unhold()
		r.acquire(index)
	}
}

func (r *request) choose() (int, *command.Error) {
	rt := r.router
	if r.search != nil && r.bound == "" && !r.beginSearch() {
		return route.None, nil
	}
	if r.bound == "" {
		return rt.planner.Choose(&r.cmd, &r.aim)
	}
	// A bound request goes whatever its server's role is now: a cursor
	// survives a step-down, and the server knows best what else does.
	d := rt.view.description
	index := route.IndexOf(d, r.bound)
	if index == route.None {
		return index, route.Failure(&r.history, command.HostUnreachable, r.bound+" has left the deployment")
	}
	if d.Type == sdam.ReplicaSetWithPrimary && r.cmd.InTransaction && d.Servers[index].Type != sdam.RSPrimary && r.cmd.Kind != command.KillCursors {
		return index, route.Failure(&r.history, command.HostUnreachable, r.bound+" is no longer the primary")
	}
	return index, nil
}

func (r *request) backingOff(index int) bool {
	return r.retryAt != 0 && r.router.loop.Now() < r.retryAt &&
		(r.pauseAll || slices.Contains(r.aim.Avoid, r.router.view.members[index].address))
}

// unserved says what the request has waited for in vain.
func (r *request) unserved() string {
	rt := r.router
	if r.stopsAtPause() {
		return "the cluster is paused"
	}
	wanted := r.bound
	if wanted == "" {
		wanted = "a server for " + rt.planner.Wanted(&r.cmd, &r.aim)
	}
	text := fmt.Sprintf("could not reach %s in time; the topology is %v", wanted, rt.view.description)
	if r.cause != nil {
		text += fmt.Sprintf("; the last attempt: %v", r.cause)
	}
	return text
}
