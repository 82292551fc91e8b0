package session

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

// This file has what instances tell each other of their work. None of it holds a statement or a document.

// Claim asks the other instances to release some work.
type Claim struct {
	Owner       uint64
	Transaction *command.Number
	Cursors     []int64
}

// ClaimResult is what has come of a Claim, beside the News that it has brought.
type ClaimResult struct {
	// Strict says that some instance replays such work, so that only a release lets it go on.
	Strict bool
	// Open says that an instance which may have the work has neither released it nor said that it has none.
	Open bool
	// Accounted says that a peer has the work, or that one which may have had it has stopped.
	Accounted bool
}

// News is what has become of some work. To hear it twice changes nothing.
type News struct {
	Transactions []TransactionNews
	Cursors      []CursorNews
	Kill         *command.Kill // of sessions or an operation, that may have taken effect
	KilledBy     uint64
}

// Weight counts the things that it names.
func (n *News) Weight() int {
	weight := len(n.Transactions) + len(n.Cursors)
	if n.Kill != nil {
		weight += 1 + len(n.Kill.Named)
	}
	return weight
}

func (n *News) add(other News) {
	n.Transactions, n.Cursors = append(n.Transactions, other.Transactions...), append(n.Cursors, other.Cursors...)
}

// TransactionNews ends the protection of a transaction, whatever else it says.
type TransactionNews struct {
	Owner  uint64
	Number command.Number

	Released      bool // any instance may go on with it
	Home          replay.Primary
	RecoveryToken string

	Ended bool           // a commit or an abort has been sent
	Cause *command.Error // why it is dead, or nil
}

// CursorNews ends the protection of a cursor, whatever else it says.
type CursorNews struct {
	Owner uint64 // or who has killed it
	ID    int64

	Released *ReleasedCursor
	Ended    bool // its server has it no more
	Lost     bool // a batch may have reached nobody
	Fate     command.Fate
}

// ReleasedCursor is all that another instance needs to go on with one.
type ReleasedCursor struct {
	Session       [16]byte
	Traits        Traits
	InTransaction bool
	NoTimeout     bool
	Place         route.CursorPlace
	TimeLeft      time.Duration
	Progress      Progress
}

// Handover is an instance's answer to a Claim.
type Handover struct {
	News
	Busy bool // a request of the work is under way, so it may be released later
	Kept bool // it never will be

	// Tallies are for the counters of the instance that answers.
	Tallies []replay.Tally
}

// Add joins another to it.
func (h *Handover) Add(other Handover) {
	h.add(other.News)
	h.Busy, h.Kept, h.Tallies = h.Busy || other.Busy, h.Kept || other.Kept, append(h.Tallies, other.Tallies...)
}

// Release gives up the protection of the work for good, if it can go on without.
func (t *Tables) Release(c *Claim) (h Handover) {
	if n := c.Transaction; n != nil {
		if x := t.transactions.get(route.SessionKey{Owner: c.Owner, Session: n.Session}); x != nil && x.number == *n {
			h = x.release()
		}
	}
	for _, id := range c.Cursors {
		if cursor := t.CursorOf(c.Owner, id); cursor != nil {
			h.Add(cursor.release())
		}
	}
	return h
}

// ReleaseAll is for an instance that is about to stop.
func (t *Tables) ReleaseAll() (h Handover) {
	for _, x := range t.transactions.all {
		if x.Describe().State != Decided { // a repeat of its commit needs no release
			h.Add(x.release())
		}
	}
	for _, c := range t.cursors.all {
		h.Add(c.release())
	}
	return h
}

// Hear takes another instance's news.
func (t *Tables) Hear(news *News, now time.Duration) {
	for i := range news.Transactions {
		t.hearOfTransaction(&news.Transactions[i], now)
	}
	for i := range news.Cursors {
		n := &news.Cursors[i]
		if n.Released != nil {
			t.cursors.update(n.ID, func(c *Cursor) *Cursor { return adopted(c, n, now) })
		} else {
			t.changeCursor(n.ID, func(c *Cursor) CursorState { return c.hear(n, now) })
		}
	}
	if news.Kill != nil {
		t.sessionsKilled(news.Kill, news.KilledBy)
	}
}

func (t *Tables) hearOfTransaction(n *TransactionNews, now time.Duration) {
	t.transactions.update(route.SessionKey{Owner: n.Owner, Session: n.Number.Session}, func(x *Transaction) *Transaction {
		if (n.Released || n.Cause != nil) && (x == nil || x.number.Transaction < n.Number.Transaction) {
			if x != nil {
				x.replaced()
			}
			x = &Transaction{number: n.Number, client: Client{Owner: n.Owner}, began: now, state: Ended, unused: true}
		}
		if x != nil && x.number == n.Number {
			x.hear(n, now)
		}
		return x
	})
}

// UnprotectAll is for an instance that may have missed some news.
func (t *Tables) UnprotectAll() {
	for x := range t.Transactions {
		x.killed()
	}
	for _, c := range t.cursors.all {
		c.killed()
	}
}
