package forward

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// busyCursorTime is how long after its last documents a cursor's wait is expected to be short.
const busyCursorTime = 3 * time.Second

// continueCursor sends a getMore to its cursor's server.
func (r *request) continueCursor() {
	pin, pinned := r.router.view.Deployment.Pins.Cursors.Get(r.cmd.CursorID)
	switch {
	case pinned && pin.Lost:
		r.reject(command.Errorf(command.CursorNotFound, "cursor id %d not found: it was closed because a batch may have been lost", r.cmd.CursorID))
	case pinned && pin.ChangeStream && pin.Owner == r.user.Owner && r.router.view.Excludes(pin.Server): // it would never finish there
		r.killOn(pin.Server, r.router.view.Deployment, r.cmd.DB, r.cmd.Collection(), r.cmd.CursorID)
		r.history.ChangeStream = true
		r.fail(command.HostUnreachable, pin.Server+" is excluded, so the change stream must resume on another member")
	case pinned && r.joinCursor(&pin):
	case pinned:
		if pin.Owner == r.user.Owner {
			r.serverCursor = pin.ServerID
		}
		if r.txn == nil { // a protected transaction follows the primary
			r.pin(pin.Server)
		}
		r.longWait, r.history.ChangeStream = pin.Waits, pin.ChangeStream
		r.cmd.AwaitsData, r.cmd.Controls = pin.AwaitsData, pin.Controls
		r.cursorWrites, r.fresh.Freshness = pin.Writes, pin.Freshness
		r.busyCursor = pin.LastData != 0 && r.arrived-pin.LastData < busyCursorTime
		r.plan()
	case r.router.view.Deployment.FormerStreams.Has(r.cmd.CursorID):
		r.reject(route.StreamMoved())
	case r.cmd.InTransaction: // asking another member would abort the transaction
		r.continueTransaction()
	case r.router.mayBeReplaying().Cursors:
		r.refuseForeignCursor()
	default:
		r.seeksCursor = true
		r.longWait, r.history.ChangeStream = true, true // for all that is known
		r.plan()
	}
}

// noteCursor keeps the pins in step with a reply.
func (r *request) noteCursor(reply *command.Reply) {
	id, isGetMore := reply.CursorID, r.cmd.Kind == command.GetMore
	if isGetMore {
		id = r.cmd.CursorID
	}
	if id == 0 {
		return
	}
	now := r.router.loop.Now()
	r.chargeTime(now)
	var log *replay.Cursor
	switch {
	case !isGetMore:
		log = r.newCursorLog(reply)
	case r.cursor != nil && reply.Clean() && reply.CursorID != 0 && r.cursor.Ended() == "":
		r.cursor.Record(reply)
	case !reply.Overloaded():
		r.cursor.End(replay.Over)
	}
	r.deployment.Pins.Cursors.Update(id, now, func(pin route.Cursor, found bool) (route.Cursor, bool) {
		switch {
		case found && (pin.Lost || pin.Owner != r.user.Owner):
			log.End(replay.Over)
			return pin, true
		case !isGetMore || !found && reply.CursorID != 0:
			pin, found = r.newCursorPin(), true
			pin.Log, pin.ServerID = log, r.serverCursor
		}
		if r.keepsTime() && !pin.AwaitsData {
			pin.TimeLeft = r.maxTime
		}
		if pin.Waits && reply.HasDocuments() {
			pin.LastData = now
		}
		if reply.EndsCursor() {
			pin.Log.End(replay.Over)
		}
		return pin, found && !reply.EndsCursor()
	})
	switch {
	case !r.abandoned || reply.CursorID == 0:
	case isGetMore: // the batch reached nobody
		r.loseCursor()
	default:
		db, collection := reply.CursorNamespace()
		r.kill(r.member.Address, db, collection, id)
	}
}

func (r *request) newCursorPin() route.Cursor {
	return route.Cursor{Server: r.member.Address, Owner: r.user.Owner, Waits: r.cmd.Tailable || r.longWait, AwaitsData: r.cmd.AwaitsData,
		ChangeStream: r.isChangeStream(), Controls: r.cmd.Controls, Shape: r.shape,
		Writes: r.cmd.Kind == command.Output, Freshness: r.fresh.Freshness, AnyMember: r.cmd.Kind == command.GetMore || r.admitsSecondaries(),
		NoTimeout: r.cmd.NoTimeout && r.router.replaying().Cursors}
}

// loseCursor ends the cursor of a getMore whose batch may have been lost.
func (r *request) loseCursor() {
	own, server := true, r.pinned
	if r.member != nil && r.cursor == nil {
		server = r.member.Address
	}
	r.deployment.Pins.Cursors.Update(r.cmd.CursorID, r.router.loop.Now(), func(pin route.Cursor, found bool) (route.Cursor, bool) {
		if own = !found || pin.Owner == r.user.Owner; !own {
			return pin, true
		}
		pin.Log.End(replay.Over)
		return route.Cursor{Server: server, Owner: r.user.Owner, Lost: true, ServerID: pin.ServerID}, true
	})
	if own {
		r.kill(server, r.cmd.DB, r.cmd.Collection(), r.cmd.CursorID)
	}
}

func (r *request) kill(server string, db, collection []byte, id int64) {
	r.killOn(server, r.deployment, db, collection, cmp.Or(r.serverCursor, id))
}

func (r *request) killOn(server string, d *cluster.Deployment, db, collection []byte, id int64) {
	k := &orphan{router: r.router, user: r.user, deployment: d, server: server, id: id, pin: cmp.Or(r.cmd.CursorID, id)}
	k.command = command.KillCursor(db, collection, id)
	r.router.loop.Post(k.kill)
}

const (
	orphanAttempts = 6
	orphanPause    = 5 * time.Second
)

// orphan is a cursor that no client can use any more.
type orphan struct {
	router     *Router
	user       *cluster.User
	deployment *cluster.Deployment
	server     string
	id         int64
	pin        int64 // the id that its client knows
	command    []byte
	attempts   int
}

func (o *orphan) kill() {
	rt := o.router
	if !o.deployment.SameServers(rt.view.Deployment) {
		return
	}
	rt.Call(o.user, o.command, o.server, func(reply []byte) {
		var kills command.KillResults
		kills.Add([]int64{o.id}, reply)
		if o.attempts++; kills.Gone(o.id) {
			rt.forgetCursor(o.deployment, o.user, o.pin, o.id)
		} else if o.attempts < orphanAttempts {
			rt.loop.After(orphanPause, o.kill)
		}
	})
}

// forgetCursor unpins a cursor that has been killed. A lost one goes on being refused for a while.
func (rt *Router) forgetCursor(d *cluster.Deployment, by *cluster.User, id, killed int64) {
	d.Pins.Cursors.Update(id, rt.loop.Now(), func(pin route.Cursor, found bool) (route.Cursor, bool) {
		if pin.Owner != by.Owner || pin.ServerID != 0 && pin.ServerID != killed { // it has moved on from the one that was killed
			return pin, found
		}
		pin.Log.End(replay.Over)
		pin.Killed = true
		return pin, pin.Lost
	})
}

// searchCursor asks the members in turn for the cursor, once any can be seen.
func (r *request) searchCursor() {
	v := r.router.view
	if s, first := route.SearchCursor(r.message.B, v.Description); s != nil && !r.stopsAtPause() {
		r.deployment = v.Deployment
		r.follow(s, first)
	} else {
		r.hold(0)
	}
}

// killCursors splits the request by server.
func (r *request) killCursors() {
	rt, v, as := r.router, r.router.view, r.user
	for _, id := range r.cmd.CursorIDs() {
		if pin, _ := v.Deployment.Pins.Cursors.Get(id); pin.Owner == as.Owner && r.cmd.Is("killCursors") {
			pin.Log.End(replay.Over) // also if its member cannot be told
		}
	}
	s, first := route.KillCursors(&r.cmd, v.Deployment.Pins, v.Description, func(id int64) {
		pin, _ := v.Deployment.Pins.Cursors.Get(id)
		rt.forgetCursor(v.Deployment, as, id, pin.ServerID)
	})
	if s != nil {
		r.follow(s, first)
	} else {
		r.continueTransaction()
	}
}
