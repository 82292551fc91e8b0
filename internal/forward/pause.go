package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file says which requests a pause or a switchover holds, and which it waits for.

// stopsAtPause reports whether the request is new work for a paused cluster. A switchover holds only what it would harm.
func (r *request) stopsAtPause() bool {
	v := r.router.view
	return v.Paused() && r.client != nil && !r.underWay() && !r.unblocksOthers() &&
		(!v.OnlySwitching() || r.origin.isClients() && r.harmedByStepDown())
}

// harmedByStepDown reports whether a step-down that met the request would be an error for its client.
func (r *request) harmedByStepDown() bool {
	switch class := r.history.Class; {
	case class == route.Read || class == route.GetMore || class == route.Abort || class == route.IndexBuild:
		return false
	case class == route.NumberedWrite || r.number.wanted():
		return r.origin.kind == translated && r.outlivesClient // its getLastError cannot vouch for it after an election
	}
	onSecondary := r.server != nil && r.server.Type == sdam.RSSecondary && r.cmd.Kind != command.Output
	return !onSecondary && !r.cmd.Controls && r.cmd.Kind != command.KillCursors
}

func (r *request) underWay() bool {
	parent := r.origin.parent()
	return r.running || parent != nil && parent.underWay()
}

func (r *request) setRunning(running bool) {
	switch {
	case running == r.running:
	case running:
		r.router.running++
	default:
		r.router.running--
	}
	r.running = running
}
