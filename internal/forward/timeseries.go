package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// A mongos repeats a numbered write by itself when it loses a shard, and its reply does not show that. The repeat of an insert
// into a time series does not wait for its write concern. So such an insert gets no number there, and this file finds them.

const (
	// kindAge is how long a collection is taken to be what it was.
	kindAge = 10 * time.Second
	// maxKinds bounds a loop's collectionKinds to about 4 MB.
	maxKinds = 16_384
)

// collectionKinds is what a loop has lately found of each namespace.
type collectionKinds map[string]collectionKind

type collectionKind struct {
	ordinary bool
	asked    time.Duration
}

// mustCheckCollection reports whether the write's number depends on its collection's kind.
func (n *numbering) mustCheckCollection(server *sdam.Server) bool {
	return server.Type == sdam.Mongos && !n.collectionChecked && n.wanted() && route.MaySkipConcern(&n.r.cmd, server)
}

// checkCollection takes the request on, whose mongos is at index.
func (n *numbering) checkCollection(index int) {
	r, rt := n.r, n.r.router
	rt.scratch = r.cmd.AppendNamespace(rt.scratch[:0])
	kind, known := rt.kinds[string(rt.scratch)]
	n.collectionChecked, n.refused = true, !kind.ordinary
	if known && r.now()-kind.asked < kindAge {
		r.acquire(index)
		return
	}
	namespace := string(rt.scratch)
	if known { // others go by that meanwhile
		rt.kinds[namespace] = collectionKind{kind.ordinary, r.now()}
	}
	question, first := route.AskKind(&r.cmd, &rt.view.Description.Servers[index])
	(&scriptRun{r: r, script: question, then: func() {
		if question.Answered {
			n.refused = !question.Ordinary
			rt.noteKind(namespace, question.Ordinary)
		}
		r.wait.waited, r.wait.forServer = true, true
		if r.cancelled != notCancelled {
			r.rejectCancelled()
		} else {
			r.plan()
		}
	}}).follow(first)
}

func (rt *Router) noteKind(namespace string, ordinary bool) {
	if rt.kinds == nil || len(rt.kinds) >= maxKinds {
		rt.kinds = collectionKinds{}
	}
	rt.kinds[namespace] = collectionKind{ordinary, rt.loop.Now()}
}

// forgetKind follows a client's create.
func (rt *Router) forgetKind(namespace string) {
	for _, router := range rt.cluster.Routers {
		other := router.(*Router)
		other.loop.Post(func() { delete(other.kinds, namespace) })
	}
}
