package session

import (
	"encoding/binary"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

// Sweeps is how many calls of Expire visit every entry.
const Sweeps = 16

// Tables are one cluster's cursors, and each session's latest transaction, for all loops and client connections.
//
// Without replay, a cursor that has no entry is found by asking, and a transaction by its hash. What goes with an entry is
// the knowledge that a batch or a statement was lost, so an entry outlasts the server's own limit. With replay, such work is refused.
type Tables struct {
	cursors      table[int64, Cursor]
	transactions table[route.SessionKey, Transaction]
	numbers      route.Numbers
	dead         deadCounts
	budget       atomic.Int64 // the bytes that the logs keep
	next         int          // the stripe that Expire visits next
}

// NewTables returns empty ones.
func NewTables() *Tables {
	t := new(Tables)
	t.cursors.hash = func(id int64) uint64 { return uint64(id) }
	t.transactions.hash = func(k route.SessionKey) uint64 { return binary.LittleEndian.Uint64(k.Session[8:]) }
	return t
}

// LoggedBytes returns how much is kept for replay.
func (t *Tables) LoggedBytes() int64 { return t.budget.Load() }

// Expire drops unused entries from a part of each table, so that no call takes long. One goroutine calls it.
func (t *Tables) Expire(now, cursorTimeout, transactionTimeout time.Duration) {
	for range stripes / Sweeps {
		t.next = (t.next + 1) % stripes
		t.cursors.stripes[t.next].drop(func(c *Cursor) bool { return c.expire(now, cursorTimeout) })
		t.transactions.stripes[t.next].drop(func(x *Transaction) bool { return x.expire(now, transactionTimeout) })
	}
	if t.next == 0 {
		t.dead.swept()
	}
}

// Transactions yields each one. The loop's body must not use the tables.
func (t *Tables) Transactions(yield func(*Transaction) bool) {
	t.transactions.all(func(_ route.SessionKey, x *Transaction) bool { return yield(x) })
}

// OpenTransactions counts those that a pause waits for.
func (t *Tables) OpenTransactions() (n int) {
	for x := range t.Transactions {
		if x.Describe().State.AtServer() {
			n++
		}
	}
	return n
}

// Elected closes the transactions of earlier primaries, and counts those that their clients will find lost.
func (t *Tables) Elected(election bson.ObjectID) (lost int64) {
	for x := range t.Transactions {
		isLost := x.elected(election)
		if isLost {
			lost++
		}
	}
	return lost
}

// sessionsKilled keeps a replay from bringing back what a user's command has ended, or may have.
func (t *Tables) sessionsKilled(kill *command.Kill, by uint64) {
	for key, x := range t.transactions.all {
		if kill.MayEnd(key.Session, key.Owner == by) {
			x.killed()
		}
	}
	for _, c := range t.cursors.all {
		if kill.MayEnd(c.session, c.owner == by) {
			c.killed()
		}
	}
}

// KillingCursors keeps a replay from bringing back those of a user's cursors that it is about to kill, also if their members cannot be told.
func (t *Tables) KillingCursors(ids []int64, by uint64) {
	for _, id := range ids {
		if c := t.CursorOf(by, id); c != nil {
			c.killed()
		}
	}
}

// CursorKilled takes the result of any user's killCursors. Another's can say "not found" of a cursor that it has named wrongly.
// It returns what the other instances must hear, or nil.
func (t *Tables) CursorKilled(id, serverID int64, by uint64, fate command.Fate) (news *News) {
	c := t.cursors.get(id)
	if fate == command.Alive || c == nil && fate == command.NotFound {
		return nil
	}
	if c == nil || c.isReleased() {
		news = &News{Cursors: []CursorNews{{Owner: by, ID: id, Ended: fate.Gone(), Fate: fate}}}
	}
	if c == nil {
		return news
	}
	c.killed()
	if fate == command.Killed || fate == command.NotFound && c.owner == by {
		t.CursorGone(id, serverID)
	} else if x := t.transactions.get(route.SessionKey{Owner: c.owner, Session: c.session}); x != nil && c.inTransaction && c.owner != by {
		x.killed() // its replay would open the cursor again
	}
	return news
}

// claim is for a numbered write that is about to go to a standalone.
func (t *Tables) claim(key route.SessionKey, number int64) Verdict {
	err := t.numbers.Claim(key, number)
	if err != nil {
		return refuse(err)
	}
	return Verdict{}
}

// CountCursors counts those that are open on a server, or on any if that is empty.
func (t *Tables) CountCursors(server string) (n int) {
	for _, c := range t.cursors.all {
		state, place := c.locate()
		if state.usable() && (server == "" || server == place.Server) {
			n++
		}
	}
	return n
}

// Unfinished reports whether a client is in the middle of a transaction, or of a cursor that has an end.
func (t *Tables) Unfinished() bool {
	for _, c := range t.cursors.all {
		if state, _ := c.locate(); state.usable() && !c.traits.Waits && !c.isReleased() {
			return true
		}
	}
	return t.OpenTransactions() > 0
}

// ChangeStreams returns the ids of their cursors.
func (t *Tables) ChangeStreams() map[int64]bool {
	ids := map[int64]bool{}
	for id, c := range t.cursors.all {
		if c.traits.ChangeStream {
			ids[id] = true
		}
	}
	return ids
}

// PlaceOf returns where a cursor is, or the zero value if that is not known.
func (t *Tables) PlaceOf(id int64) (place route.CursorPlace) {
	if c := t.cursors.get(id); c != nil {
		_, place = c.locate()
	}
	return place
}

// CursorOf returns one of a user's cursors, or nil.
func (t *Tables) CursorOf(owner uint64, id int64) *Cursor {
	if c := t.cursors.get(id); c != nil && c.owner == owner {
		return c
	}
	return nil
}

// CursorGone takes a server's word that it has no cursor serverID, which stood for id.
func (t *Tables) CursorGone(id, serverID int64) {
	t.changeCursor(id, func(c *Cursor) CursorState { return c.gone(serverID) })
}

// changeCursor applies an event, and drops the cursor if that has ended it.
func (t *Tables) changeCursor(id int64, event func(*Cursor) CursorState) {
	t.cursors.update(id, func(c *Cursor) *Cursor {
		if c == nil {
			return nil
		}
		state := event(c)
		if state == CursorEnded {
			return nil
		}
		return c
	})
}

func (t *Tables) forgetCursor(id int64) { t.cursors.update(id, func(*Cursor) *Cursor { return nil }) }

// moveCursor lets a client's id stand for the cursor that a replay has opened.
func (t *Tables) moveCursor(id int64, to route.CursorPlace, home process) {
	t.forgetCursor(to.ID)
	t.changeCursor(id, func(c *Cursor) CursorState { return c.moved(to, home) })
}
