package forward

import (
	"errors"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/session"
)

// This file has requests wait for other instances.

// abortPatience is how long a statement's error is kept back for the abort of its transaction.
const abortPatience = 2 * time.Second

var errUnheard = errors.New("the proxy has failed a request, and cannot reach a peer that might go on with its transaction or cursor")

// claim has the peers release the request's transaction or cursor, before the rules look at it.
func (r *request) claim(work *session.Claim) {
	rt, w := r.router, r.waitForCallback()
	rt.cluster.Claim(rt.index, work, func(answer session.ClaimResult) {
		w.end(func() {
			r.work.Answered(answer)
			r.shape = rt.shapeOf(r)
			r.rules.apply()
		})
	})
}

// tell keeps a statement's error back until no instance would commit the rest of its transaction. An error
// promises that. So if a peer is out of reach the client is closed, which promises nothing.
func (r *request) tell(news *session.News, abort *session.Abort, then func()) {
	rt, w := r.router, r.waitForCallback()
	both := afterBoth(func(unheard error) {
		w.end(func() {
			if unheard != nil {
				r.hangUp(unheard)
			} else if rt.instance.HasPeers() {
				r.work.Told()
			}
			then()
		})
	})
	aborted := sync.OnceFunc(func() { both(nil) })
	timer := transport.AfterAwake(rt.loop, abortPatience, aborted)
	rt.cluster.Abort(rt.index, abort, func(error) {
		timer.Stop()
		aborted()
	})
	if rt.instance.HasPeers() {
		rt.cluster.Tell(rt.index, news, func(heard bool) { both(errorIf(!heard, errUnheard)) })
	} else {
		both(nil)
	}
}

// tellLater is for news that no request waits for, which may be nil.
func (rt *Router) tellLater(news *session.News) {
	if news != nil && rt.instance.HasPeers() {
		rt.cluster.Tell(rt.index, news, nil)
	}
}

// Count adds what has happened off the loops.
func (rt *Router) Count(tallies []replay.Tally) {
	for _, t := range tallies {
		rt.countReplay(t)
	}
}

// Killed follows a kill that went through another instance.
func (rt *Router) Killed(kill *command.Kill, by uint64) {
	rt.listed.Each(func(r *request) { r.mayBeKilled(kill, by) })
}
