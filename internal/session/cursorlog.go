package session

import (
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file has a cursor's events that only replay needs.

// cursorLog is a query, and how much of its result the client has been given.
type cursorLog struct {
	protection
	query replay.Query
	home  process
}

// process tells a member that has restarted from one that has not.
type process struct {
	id         bson.ObjectID // zero before MongoDB 4.4
	generation uint64        // of its pool, which must do there
}

func processOf(s *sdam.Server) process { return process{route.ProcessOf(s).ID, s.Pool.Generation} }

func (p process) replacedBy(now process) bool {
	return now.id != p.id || p.id.IsZero() && now.generation != p.generation
}

// startLog takes the first batch of a cursor that is in no table yet.
func (c *Cursor) startLog(w *Work, first *command.Reply, from *sdam.Server) Verdict {
	c.log = &cursorLog{home: processOf(from)}
	c.log.open(&w.tables.budget)
	why := replay.NoMemory // the proxy has not seen the batch, or has let go of the query
	if *w.message != nil && !w.history.Streamed {
		why = c.log.reserve(len(w.cmd.Body), w.cluster.Settings)
	}
	if why != "" {
		return Verdict{Tally: c.unprotect(why)}
	}
	c.log.query = replay.NewQuery(w.cmd, first)
	return Verdict{Chores: []Chore{&Identify{Server: from.Address, LookUp: replay.NewLookUp(w.cmd, true), Found: c.identified}}}
}

// identified says what the query's collections were when it began.
func (c *Cursor) identified(collections replay.Collections) replay.Tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	if collections == 0 {
		return c.unprotect(replay.UnknownCollection)
	}
	c.log.query.Collections = collections
	return replay.Tally{}
}

// planning replays a protected cursor whose member is down or gone.
func (c *Cursor) planning(w *Work, now time.Duration) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	server, present := w.cluster.Servers.Server(c.place.Server)
	alive := present && server.Pool.Ready && (!server.Type.Known() || !c.log.home.replacedBy(processOf(server)))
	if alive || !c.protected() {
		return Verdict{}
	}
	return c.reopen(w, now)
}

// interrupted follows an attempt at a getMore that a failover may have ended.
func (c *Cursor) interrupted(w *Work, now time.Duration) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.protected() {
		return Verdict{Tally: replay.Outcome(replay.OfCursor, c.log.ended)}
	}
	return c.reopen(w, now)
}

// reopen is called under mu.
func (c *Cursor) reopen(w *Work, now time.Duration) Verdict {
	switch {
	case !c.protected():
		return c.giveUp(w, c.log.ended, now)
	case c.log.query.Collections == 0:
		return c.giveUp(w, replay.UnknownCollection, now)
	case w.replays >= replay.MaxReplays:
		return c.giveUp(w, replay.Interrupted, now)
	}
	c.state = CursorReplaying
	w.replays++
	w.replaying = true
	return w.follow(replay.NewReopen(c.log.query, w.cluster.Settings.MaxCursorTime, c.whyUnprotected))
}

func (c *Cursor) whyUnprotected() replay.Result {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.log.ended
}

// reopened takes the end of a replay. After one that has succeeded, the caller moves the cursor.
func (c *Cursor) reopened(w *Work, r *replay.Reopen, now time.Duration) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch r.Result {
	case replay.Interrupted:
		return c.reopen(w, now)
	case replay.Replayed:
	default:
		return c.giveUp(w, r.Result, now)
	}
	w.replaying = false
	v := Verdict{Action: Restart, Tally: replay.Outcome(replay.OfCursor, replay.Replayed)}
	if r.ID == 0 {
		v.Action, v.Reply = Answer, w.cmd.LastBatch()
	}
	return v.and(c.killAt(w, c.place))
}

// giveUp is called under mu.
func (c *Cursor) giveUp(w *Work, why replay.Result, now time.Duration) Verdict {
	w.history.Record(route.Unknown)
	v := refuse(route.Failure(w.history, command.HostUnreachable, fmt.Sprintf("the cursor was lost on %s, and was not replayed (%s)", c.place.Server, why)))
	v.Tally = replay.Outcome(replay.OfCursor, why)
	return v.and(c.lose(w, now))
}

// refuseForeignCursor never continues the cursor: a replay on the instance that opened it would give this batch again.
func refuseForeignCursor(w *Work) Verdict {
	id := w.cmd.CursorID
	v := refuse(command.Errorf(command.CursorNotFound, "cursor id %d not found: it has ended, or another instance opened it and %s", id, w.advice()))
	if w.claimed.Open {
		v.Chores = []Chore{&News{Cursors: []CursorNews{{Owner: w.client.Owner, ID: id, Lost: true}}}}
	}
	v.Tally = replay.Outcome(replay.OfCursor, replay.Foreign)
	for _, s := range w.cluster.Servers.Servers {
		if s.Type.DataBearing() {
			v.Chores = append(v.Chores, newKill(w.cmd.DB, w.cmd.Collection(), id, route.CursorPlace{Server: s.Address, ID: id}))
		}
	}
	return v
}
