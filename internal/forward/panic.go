package forward

import (
	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// This file makes a panic cost one client, or fail one of the proxy's own
// requests, and gives back whatever the request had borrowed.

func internalError() *command.Error { return command.Errorf(command.InternalError, "%v", panics.Err) }

// contain is deferred wherever work for the client begins.
func (c *client) contain() {
	if !c.router.loop.Recovered(recover()) {
		return
	}
	defer c.conn.Close()
	c.closing = true
	if r := c.request; r != nil {
		r.discard()
		r.finish()
	}
}

// contain runs a step of the request that its client has not set off.
func (r *request) contain(step func()) {
	switch {
	case r.panicked:
		return
	case r.client != nil:
		defer r.client.contain()
	default:
		defer r.router.containHousekeeping(r, r.id)
	}
	step()
}

func (rt *Router) containHousekeeping(r *request, id int32) {
	panicked := rt.loop.Recovered(recover())
	if panicked && r.id == id { // or it had finished
		r.discard()
		r.reject(internalError())
	}
}

// discard assumes the worst of a request that stopped anywhere along the path, and of its children.
func (r *request) discard() {
	r.panicked, r.abandoned = true, true
	if run := r.run(); run != nil {
		for _, child := range run.children {
			child.discard()
			child.enter(done)
		}
	}
	r.history.Record(route.Unknown)
	r.obey(r.work.Unprotect(replay.Over))
	if u := r.upstream; u != nil {
		r.enter(local)
		u.Close(panics.Err)
	}
	if r.member != nil {
		r.obey(r.work.BatchLost(r.member.Address))
	} else if r.pinned != "" {
		r.obey(r.work.BatchLost(r.pinned))
	}
}

// guarded gives callback an error in place of a reply that it panics on, since others may be waiting for it.
func (rt *Router) guarded(callback func(reply []byte)) func(reply []byte) {
	return func(reply []byte) {
		defer func() {
			if rt.loop.Recovered(recover()) {
				callback(internalError().Document())
			}
		}()
		callback(reply)
	}
}
