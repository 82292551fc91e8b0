package forward

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/session"
)

// This file does the work that verdicts leave for servers and peers, which no request waits for.

func (rt *Router) startChore(chore session.Chore, as *cluster.User, d *cluster.Deployment) {
	switch chore := chore.(type) {
	case *session.Abort:
		rt.cluster.Abort(rt.index, chore, func(error) {})
	case *session.Kill:
		rt.loop.Post((&orphan{router: rt, user: as, deployment: d, Kill: chore}).kill)
	case *session.News:
		rt.tellLater(chore)
	case *session.Identify:
		rt.identify(chore, as)
	}
}

const (
	orphanAttempts = 6
	orphanPause    = 5 * time.Second
)

// orphan is a cursor that no client can use any more.
type orphan struct {
	*session.Kill
	router     *Router
	user       *cluster.User
	deployment *cluster.Deployment
	attempts   int
}

func (o *orphan) kill() {
	rt := o.router
	if !o.deployment.SameServers(rt.view.Deployment) {
		return
	}
	o.attempts++
	rt.Call(o.user, o.Command, o.Place.Server, func(reply []byte) {
		var kills command.KillResults
		kills.Add(command.CursorIDs{o.Place.ID: o.ID}, reply)
		if kills.Fate(o.ID).Gone() {
			o.deployment.Memory.Sessions.CursorGone(o.ID, o.Place.ID)
		} else if o.attempts < orphanAttempts {
			rt.loop.After(orphanPause, o.kill)
		}
	})
}

// knownCollections is what a loop has lately found namespaces to be. Whatever was found before a query
// began is safe to hold it to: a collection that is the same afterwards was the same in between.
type knownCollections map[string]knownCollection

type knownCollection struct {
	replay.Collections
	asked time.Duration
}

const (
	maxKnownCollections = 1024
	// lookUpInterval bounds the look-ups of a namespace that has many cursors.
	lookUpInterval = 100 * time.Millisecond
)

func (rt *Router) identify(chore *session.Identify, as *cluster.User) {
	lookUp, key, now := chore.LookUp, chore.LookUp.Key(), rt.loop.Now()
	known := rt.collections[key]
	if known.Collections != 0 {
		chore.Found(known.Collections)
		if now-known.asked < lookUpInterval {
			return
		}
	}
	var ask func()
	ask = func() {
		rt.Call(as, lookUp.Command(), chore.Server, func(reply []byte) {
			found, done := lookUp.Take(reply)
			switch {
			case !done:
				ask()
			case found != 0:
				rt.remember(key, knownCollection{found, now})
				chore.Found(found)
			case known.Collections == 0:
				rt.countReplay(chore.Found(0))
			}
		})
	}
	rt.loop.Post(ask)
}

func (rt *Router) remember(key string, c knownCollection) {
	if rt.collections == nil || len(rt.collections) >= maxKnownCollections {
		rt.collections = knownCollections{}
	}
	rt.collections[key] = c
}
