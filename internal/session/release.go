package session

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
)

// This file has the events by which a transaction or a cursor passes from one instance to others.

// origin says where a transaction has begun.
type origin uint8

const (
	elsewhere origin = iota
	tried            // its first statement came here, and no server has run that
	here
)

// shared reports whether another instance may go on with it. It is called under mu.
func (t *Transaction) shared() bool { return t.origin != here || t.released }

// isShared is shared for a transaction that may be nil.
func (t *Transaction) isShared() bool {
	if t == nil {
		return false
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.shared()
}

// needsRelease reports whether another instance may be protecting it. It is called under mu.
func (t *Transaction) needsRelease() bool {
	return t.origin != here && !t.released && (t.state == Foreign || t.state == Ended || t.state == Rejected)
}

// news is called under mu.
func (t *Transaction) news() News {
	n := TransactionNews{Owner: t.client.Owner, Number: t.number, Released: t.released, Home: t.home, RecoveryToken: t.recoveryToken}
	if t.state.refused() {
		n.Cause = t.cause
	}
	return News{Transactions: []TransactionNews{n}}
}

// release answers another instance's claim.
func (t *Transaction) release() (h Handover) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.state == Dead, t.released:
	case t.origin != here:
		return h
	case t.log == nil:
		t.released = true
	case t.requests > 0 || t.state == Replaying:
		return Handover{Busy: true}
	case len(t.log.mayStart) > 0, t.log.changes != nil && !t.state.commitSent(): // its commit needs checks that only this instance can make
		return Handover{Kept: true}
	default:
		h.Tallies = []replay.Tally{t.unprotect(replay.Released)}
		t.released, t.log = true, nil
		if t.state == Lost {
			t.state = Ended
		}
	}
	h.News = t.news()
	return h
}

// hear takes another instance's news.
func (t *Transaction) hear(n *TransactionNews, now time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.unprotect(replay.Over)
	if t.log != nil { // a commit may go through another instance, so only a server can say that there is none
		t.log.ended = replay.Over
	}
	t.used, t.confirmed = now, t.confirmed || n.Released || n.Cause != nil
	if n.Released && !t.released {
		t.released, t.home, t.recoveryToken = true, cmp.Or(t.home, n.Home), cmp.Or(t.recoveryToken, n.RecoveryToken)
		if t.state == Foreign || t.state == Rejected {
			t.state, t.cause = Ended, nil
		}
	}
	switch {
	case n.Cause != nil && !t.state.commitSent() && t.state != Dead:
		t.state, t.cause, t.told = Dead, n.Cause, true
	case n.Ended && t.state != Committing:
		t.close()
	}
}

// tell has a statement's failure wait until no other instance would commit the rest. It is called under mu.
func (t *Transaction) tell(w *Work, v Verdict) Verdict {
	if !t.state.refused() || !t.shared() || t.told || w.cmd.StartsTransaction || v.HangUp != nil {
		return v
	}
	v.Action, v.News = Tell, new(t.news())
	mayBeReplayed := w.claimed.Strict || w.cluster.replayingElsewhere().Transactions
	if w.cluster.HasPeers() && mayBeReplayed && t.origin == elsewhere && !t.released && !w.claimed.Accounted {
		v.HangUp = errNoOwner
	}
	return v
}

var errNoOwner = errors.New("the proxy has failed a statement of a transaction that no peer has begun, so an instance that is not among them might commit the rest")

// Told follows a verdict of Tell, once every instance has heard.
func (w *Work) Told() {
	if w.transaction == nil {
		return
	}
	w.transaction.mu.Lock()
	defer w.transaction.mu.Unlock()
	w.transaction.told = true
}

// Claim returns what the request needs released before it is admitted, or nil.
func (w *Work) Claim() *Claim {
	switch {
	case w.cmd.Kind == command.KillCursors:
		unknown := slices.DeleteFunc(w.cmd.CursorIDs(), func(id int64) bool { return w.tables.cursors.get(id) != nil })
		if len(unknown) > 0 && !w.cmd.InTransaction {
			return &Claim{Owner: w.client.Owner, Cursors: unknown}
		}
	case w.joins && !w.cmd.StartsTransaction && w.cmd.Kind != command.Abort: // an abort is safe anywhere
		if w.lacksTransaction() {
			return &Claim{Owner: w.client.Owner, Transaction: &command.Number{Session: w.cmd.Session, Transaction: w.cmd.TxnNumber}}
		}
	case w.cmd.Kind == command.GetMore && !w.cmd.InTransaction && (w.cursor == nil || w.cursor.countsElsewhere()):
		return &Claim{Owner: w.client.Owner, Cursors: []int64{w.cmd.CursorID}}
	}
	return nil
}

func (w *Work) lacksTransaction() bool {
	t := w.tables.transactions.get(w.key())
	if t == nil || t.number.Transaction < w.cmd.TxnNumber {
		return true
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.number.Transaction == w.cmd.TxnNumber && t.needsRelease()
}

// Answered follows the Claim, whose news the tables have heard.
func (w *Work) Answered(a ClaimResult) {
	w.claimed = a
	if w.cmd.Kind == command.GetMore {
		w.findCursor()
	}
}

// advice says why work that another instance has begun cannot go on here.
func (w *Work) advice() string {
	if w.cluster.HasPeers() {
		return "no peer has released it"
	}
	return "with replay on, it can go on here only if peers lists every instance's admin port"
}

func (c *Cursor) share() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.released = true
}

func (c *Cursor) isReleased() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.released
}

// tellOfLoss has a getMore's failure wait until no other instance would go on behind the lost batch. c may be nil.
func (c *Cursor) tellOfLoss(w *Work) Verdict {
	if c == nil || !w.cluster.HasPeers() || !w.history.MayHaveRun() {
		return Verdict{}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.released || c.state != CursorLost {
		return Verdict{}
	}
	return Verdict{Action: Tell, News: &News{Cursors: []CursorNews{{Owner: c.owner, ID: c.id, Lost: true}}}}
}

// countsElsewhere reports whether another instance may have a later Progress.
func (c *Cursor) countsElsewhere() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.released && c.progress != Progress{}
}

// release answers another instance's claim.
func (c *Cursor) release() (h Handover) {
	c.mu.Lock()
	defer c.mu.Unlock()
	news := CursorNews{Owner: c.owner, ID: c.id, Lost: !c.state.usable(),
		Released: &ReleasedCursor{c.session, c.traits, c.inTransaction, c.noTimeout, c.place, c.timeLeft, c.progress}}
	if c.log != nil {
		if running, _ := c.log.turn.Counts(); c.state == CursorReplaying || c.protected() && running > 0 {
			return Handover{Busy: true}
		}
		h.Tallies = []replay.Tally{c.unprotect(replay.Released)}
	}
	c.released, h.Cursors = true, []CursorNews{news}
	return h
}

// adopted returns the entry for a cursor that another instance has released. c is the one that there is, or nil.
func adopted(c *Cursor, n *CursorNews, now time.Duration) *Cursor {
	if r := n.Released; c == nil {
		c = &Cursor{id: n.ID, owner: n.Owner, session: r.Session, traits: r.Traits, inTransaction: r.InTransaction, noTimeout: r.NoTimeout,
			place: r.Place, timeLeft: r.TimeLeft, progress: r.Progress, known: now, released: true}
	}
	c.hear(n, now)
	return c
}

// hear takes another instance's news.
func (c *Cursor) hear(n *CursorNews, now time.Duration) CursorState {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.used = now
	c.unprotect(replay.Over)
	switch {
	case n.Fate == command.Killed && c.place.ID == c.id, n.Ended && n.Owner == c.owner && c.state.usable():
		c.state = CursorEnded
	case n.Lost && n.Owner == c.owner && c.state.usable(): // whoever lost it kills it
		c.state = CursorDead
	case n.Released != nil && n.Released.Progress.Position > c.progress.Position:
		c.progress = n.Released.Progress
	}
	return c.state
}

// tell returns the chore that has the other instances hear of the cursor, if they may have it. It is called under mu.
func (c *Cursor) tell(n CursorNews) Verdict {
	if !c.released {
		return Verdict{}
	}
	n.Owner, n.ID = c.owner, c.id
	return Verdict{Chores: []Chore{&News{Cursors: []CursorNews{n}}}}
}
