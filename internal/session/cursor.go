package session

import (
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// CursorState is a cursor's.
type CursorState uint8

// The states.
const (
	CursorOpen      CursorState = iota
	CursorReplaying             // its query is being run again
	CursorLost                  // a batch may have been lost, so going on would skip it. Its server may still have it
	CursorDead                  // the same, and its server has it no more
	CursorEnded                 // it has left the table
)

func (s CursorState) String() string {
	return [...]string{"open", "replaying", "lost", "dead", "ended"}[s]
}

func (s CursorState) usable() bool { return s <= CursorReplaying }

const (
	// lostCursorTimeout is how long an id stays refused if its kill is never confirmed.
	lostCursorTimeout = 24 * time.Hour
	// busyTime is how long after its last documents a cursor's wait is expected to be short.
	busyTime = 3 * time.Second
)

// Traits are what a getMore takes over from the query that opened its cursor.
type Traits struct {
	Waits        bool // the server may take its time by design
	AwaitsData   bool // it is known to wait for data, so maxTimeMS says for how long
	ChangeStream bool
	Controls     bool // it shows why work is stuck
	AnyMember    bool // a mongos may have opened it on the shards' secondaries
	Freshness    reads.Freshness
	Shape        *shape.Shape // nil unless a client has opened it through this instance
}

// Cursor is one that a client knows by its id. The fields before mu never change.
type Cursor struct {
	id            int64
	owner         uint64   // only this user's requests continue it
	session       [16]byte // that each getMore must name
	traits        Traits
	inTransaction bool
	known         time.Duration // since when
	// noTimeout keeps it as long as a lost one, since with replay on a cursor that is not known is refused.
	noTimeout bool

	mu       sync.Mutex
	state    CursorState
	place    route.CursorPlace // its id there is another once it has been replayed
	used     time.Duration
	lastData time.Duration // when one that waits last returned documents, or 0
	timeLeft time.Duration
	progress Progress
	released bool       // any instance may go on with it
	log      *cursorLog // nil unless replay was on when it was opened
}

// Progress is for the old opcodes: an OP_REPLY counts the documents before it, and an OP_KILL_CURSORS names only ids.
type Progress struct {
	Namespace string
	Position  int32
}

// Progress returns what was last set. c may be nil.
func (c *Cursor) Progress() Progress {
	if c == nil {
		return Progress{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.progress
}

// SetProgress does nothing if c is nil.
func (c *Cursor) SetProgress(p Progress) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.progress = p
}

func (c *Cursor) locate() (CursorState, route.CursorPlace) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.state, c.place
}

func (c *Cursor) protected() bool { return c.log != nil && c.log.ended == "" }

// unprotect is the one place where a cursor's log ends. It is called under mu.
func (c *Cursor) unprotect(why replay.Result) replay.Tally {
	if c.log == nil {
		return replay.Tally{}
	}
	c.log.query = replay.Query{}
	return c.log.end(replay.OfCursor, why)
}

// admit is the first event of a client's getMore.
func (c *Cursor) admit(w *Work) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	byOwner := c.owner == w.client.Owner
	switch {
	case c.state == CursorLost || c.state == CursorDead:
		return refuse(command.Errorf(command.CursorNotFound, "cursor id %d not found: it was closed because a batch may have been lost", c.id))
	case byOwner && c.traits.ChangeStream && w.cluster.Excludes(c.place.Server): // it would never finish there
		cause := c.place.Server + " is excluded, so the change stream must resume on another member"
		return refuse(route.Failure(w.history, command.HostUnreachable, cause)).and(c.killAt(w, c.place))
	case byOwner && c.log != nil && c.session == w.cmd.Session && !w.cmd.InTransaction && !w.hasTurn:
		return Verdict{Action: Queue, Turn: &c.log.turn}
	}
	if byOwner && c.place.ID != c.id {
		w.serverCursor = c.place.ID
	}
	w.busy = c.lastData != 0 && w.arrived-c.lastData < busyTime
	if w.FollowsPrimary() {
		return Verdict{}
	}
	return Verdict{Server: c.place.Server}
}

func (c *Cursor) killAt(w *Work, place route.CursorPlace) Verdict {
	return Verdict{Chores: []Chore{newKill(w.cmd.DB, w.cmd.Collection(), c.id, place)}}
}

func newKill(db, collection []byte, id int64, at route.CursorPlace) *Kill {
	return &Kill{ID: id, Place: at, Command: command.KillCursor(db, collection, at.ID)}
}

// replied takes the answer to one of its owner's getMores, and returns the state after it.
func (c *Cursor) replied(w *Work, reply Reply, now time.Duration) (_ CursorState, v Verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = now
	switch {
	case !c.state.usable():
	case reply.EndsCursor():
		c.state, v = CursorEnded, c.tell(CursorNews{Ended: true})
		c.unprotect(replay.Over)
	case reply.Overloaded() || !w.hasTurn:
	case reply.Clean() && c.protected():
		c.log.query.Record(reply.Reply)
	default:
		c.unprotect(replay.Over)
	}
	c.delivered(reply, now)
	return c.state, v
}

// delivered follows every batch. It is called under mu, or before the cursor is in a table.
func (c *Cursor) delivered(reply Reply, now time.Duration) {
	if c.traits.Waits && reply.HasDocuments() {
		c.lastData = now
	}
	if !c.traits.AwaitsData && reply.TimeLeft != 0 {
		c.timeLeft = reply.TimeLeft
	}
}

// lost follows one of its owner's getMores whose batch may have reached nobody.
func (c *Cursor) lost(w *Work, now time.Duration) Verdict {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.lose(w, now)
}

// lose is called under mu.
func (c *Cursor) lose(w *Work, now time.Duration) Verdict {
	w.replaying = false
	if !c.state.usable() {
		return Verdict{}
	}
	c.state, c.used = CursorLost, now
	c.unprotect(replay.Over)
	return c.killAt(w, c.place).and(c.tell(CursorNews{Lost: true}))
}

// killed follows anything but a failover that has ended the cursor on its server, or may have.
func (c *Cursor) killed() { c.unprotectFor(replay.Over) }

func (c *Cursor) unprotectFor(why replay.Result) replay.Tally {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unprotect(why)
}

// gone takes a server's word that it has no cursor serverID. A lost one goes on being refused for a while.
func (c *Cursor) gone(serverID int64) CursorState {
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case serverID != c.place.ID: // it has moved on from that one
	case c.state.usable():
		c.state = CursorEnded
		c.unprotect(replay.Over)
	case c.state == CursorLost:
		c.state = CursorDead
	}
	return c.state
}

// moved follows a replay. An id of 0 says that nothing is left to read.
func (c *Cursor) moved(to route.CursorPlace, home process) CursorState {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.state.usable() {
		return c.state
	}
	c.state, c.place = CursorOpen, to
	if c.log != nil {
		c.log.home = home
	}
	if to.ID == 0 {
		c.state = CursorEnded
		c.unprotect(replay.Over)
	}
	return c.state
}

func (c *Cursor) expire(now, timeout time.Duration) (expired bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.state == CursorLost || c.noTimeout && c.state.usable() {
		timeout = lostCursorTimeout
	}
	if now-c.used < timeout {
		return false
	}
	c.state = CursorEnded
	c.unprotect(replay.Over)
	return true
}
