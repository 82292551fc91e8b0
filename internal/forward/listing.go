package forward

import (
	"strconv"
	"strings"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
)

// list gives a request its shape, and shows it to operators.
func (rt *Router) list(r *request) {
	r.shape = rt.shapeOf(r)
	rt.listed.PushBack(&r.listed)
}

// shapeOf gives a getMore its query's.
func (rt *Router) shapeOf(r *request) *shape.Shape {
	if known := r.work.Traits.Shape; known != nil {
		return known
	}
	return rt.shapes.Of(&r.cmd)
}

func (rt *Router) describe(r *request, now time.Duration) status.Request {
	current := r.current()
	shown := status.Request{ID: strconv.FormatUint(r.serial, 10), Cluster: rt.cluster.Name, AgeSeconds: (now - r.arrived).Seconds(),
		Stage: current.stage.String(), Origin: rt.view.Describe(r.sender()), Member: current.stats.server,
		Command: strings.ToValidUTF8(string(r.cmd.CanonicalName()), "?"), Namespace: r.shape.Namespace, Shape: r.shape.ID, Query: r.shape.Text,
		Waits: r.stats.waitsByDesign(), Rule: r.rules.awaited(), Writes: r.cmd.MayWrite(), ClientLeft: current.abandoned}
	if r.stage == limited {
		shown.Stage = queued.String()
	} else if current.merge.batch != nil {
		shown.Stage = sent.String()
	}
	if t := r.work.Transaction(); t != nil {
		shown.Transaction = cluster.TransactionID(t.Describe().ID)
	}
	return shown
}

// Requests lists those that the filter admits.
func (rt *Router) Requests(f *status.Filter, harmed bool) (list []status.Request) {
	now := rt.loop.Now()
	if !harmed {
		_, list = rt.leftovers.list(f)
	}
	for r := range rt.listed.All() {
		if now-r.arrived < f.MinAge {
			break
		}
		if harmed && (!r.running || !r.harmedByStepDown()) {
			continue
		}
		if shown := rt.describe(r, now); f.Admits(shown.ID, shown.Origin, now-r.arrived) {
			list = append(list, shown)
		}
	}
	return list
}

// tag returns the comment that names a request's client on the server, or nil. It lasts until the next call.
func (rt *Router) tag(r *request) []byte {
	if !rt.view.Config.TagRequests || r.client == nil || !r.cmd.TakesComment(r.server.MaxWireVersion) {
		return nil
	}
	named := r
	for named.origin.kind == scriptStep {
		named = named.origin.parent()
	}
	text := append(append(rt.scratch[:0], "mongoroute app="...), r.client.metadata.Value().Application...)
	text = append(text, " client="...)
	if r.client.peer.IsValid() {
		text = r.client.peer.AppendTo(text)
	} else {
		text = append(text, "unix"...)
	}
	rt.scratch = strconv.AppendUint(append(text, " request="...), named.serial, 10)
	return rt.scratch
}
