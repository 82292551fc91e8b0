package session

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// Work is one request's part in its transaction and its cursor, if it has either. It passes each event on to them.
type Work struct {
	// Traits are those of a getMore's cursor. For another request, the path sets those that a cursor of its would have.
	Traits Traits

	cluster *Cluster
	tables  *Tables // of the cluster that it was begun for
	client  Client
	serial  uint64
	arrived time.Duration
	// These are the request's own. The message is nil once it has been shed.
	cmd     *command.Request
	message *[]byte
	history *route.History

	joins        bool         // it is a client's request in a transaction
	transaction  *Transaction // nil until it has been looked up, or if its session has gone on to a later one
	cursor       *Cursor      // of a getMore, if that is known
	serverCursor int64        // the cursor's id on its server, if that is not the client's
	busy         bool         // that cursor has had data lately
	succeeded    bool
	claimed      ClaimResult
	seeks        bool // it is a getMore whose cursor is not known

	hasTurn   bool          // of its transaction's log if it has one, and else of its cursor's
	replays   int           // that it has started
	replaying bool          // the latest of them has not put everything back
	script    script.Script // of that one
	cutOffAt  time.Duration // when a failover cut its statement off, or 0
}

// Request is what a Work knows of its request, all of which must outlast it.
type Request struct {
	Client  Client
	Serial  uint64
	Arrived time.Duration
	Command *command.Request
	Message *[]byte
	History *route.History
	// FromClient is false for the proxy's own commands, which take no part in a client's transaction.
	FromClient bool
}

// Begin starts on a request that has been parsed. It changes no transaction or cursor.
func (w *Work) Begin(c *Cluster, r Request) {
	w.cluster, w.tables, w.client, w.serial, w.arrived = c, c.Tables, r.Client, r.Serial, r.Arrived
	w.cmd, w.message, w.history = r.Command, r.Message, r.History
	w.joins = r.FromClient && w.cmd.InTransaction && w.cmd.Kind != command.KillCursors
	if w.cmd.Kind == command.GetMore && r.FromClient {
		w.findCursor()
	}
}

func (w *Work) findCursor() {
	w.cursor = w.tables.cursors.get(w.cmd.CursorID)
	if w.cursor == nil {
		return
	}
	w.setTraits(w.cursor.traits)
	if w.cursor.owner != w.client.Owner {
		w.Traits.Shape = nil
	}
}

func (w *Work) setTraits(t Traits) {
	w.Traits, w.history.ChangeStream = t, t.ChangeStream
	w.cmd.AwaitsData, w.cmd.Controls = t.AwaitsData, t.Controls
}

// join returns the request's transaction, which it makes if need be, unless the session has gone on to a later one.
func (w *Work) join() *Transaction {
	if !w.joins || w.hasTurn {
		return w.transaction
	}
	number := command.Number{Session: w.cmd.Session, Transaction: w.cmd.TxnNumber}
	key := w.key()
	s := w.tables.transactions.lock(key)
	defer s.Unlock()
	t := s.entries[key]
	switch {
	case t == nil:
		makeRoom(s)
	case t.number.Transaction < number.Transaction:
		t.replaced()
		t = nil
	case t.number != number:
		w.hold(nil)
		return nil
	}
	if t == nil {
		t = &Transaction{number: number, began: w.arrived, used: w.arrived, state: w.firstState(), unused: true}
		s.put(key, t)
	}
	t.usedBy(w)
	w.hold(t)
	return t
}

func (t *Transaction) usedBy(w *Work) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.unused {
		t.client, t.id, t.api, t.unused = w.client, w.serial, w.cmd.APIFields(), false
	}
}

func (w *Work) firstState() State {
	switch {
	case w.cmd.StartsTransaction:
		return Unsent
	case w.cluster.replayingElsewhere().Transactions:
		return Foreign
	}
	return Ended
}

func (w *Work) key() route.SessionKey {
	return route.SessionKey{Owner: w.client.Owner, Session: w.cmd.Session}
}

func (w *Work) isStatement() bool {
	return w.joins && (w.history.Class == route.FirstStatement || w.history.Class == route.LaterStatement)
}

// Transaction returns the one that the request has been admitted to, or nil.
func (w *Work) Transaction() *Transaction { return w.transaction }

// FollowsPrimary reports whether the request's transaction has a log, and so is tied to no member.
func (w *Work) FollowsPrimary() bool { return w.hasTurn && w.joins }

// Busy reports whether a getMore's cursor has had data lately, so that its wait is likely to be short.
func (w *Work) Busy() bool { return w.busy }

// TimeLeft returns what the latest Reply has left for a getMore's cursor.
func (w *Work) TimeLeft() time.Duration {
	if w.cursor == nil || w.cursor.owner != w.client.Owner {
		return 0
	}
	w.cursor.mu.Lock()
	defer w.cursor.mu.Unlock()
	return w.cursor.timeLeft
}

// CursorAge returns how long this instance has known a getMore's cursor, or 0 if that is not its user's.
func (w *Work) CursorAge() time.Duration {
	if w.cursor == nil || w.cursor.owner != w.client.Owner {
		return 0
	}
	return w.arrived - w.cursor.known
}

// Seeks reports whether the request is a getMore whose cursor must be looked for.
func (w *Work) Seeks() bool { return w.seeks }

// Aliased reports whether a getMore's server knows its cursor by another id than its client does.
func (w *Work) Aliased() bool { return w.serverCursor != 0 }

// Admit is the first event of a client's request that no rule has stopped.
func (w *Work) Admit() Verdict {
	if w.tables != w.cluster.Tables { // the cluster has moved while the request waited
		w.hold(nil)
		*w = Work{Traits: w.Traits, cluster: w.cluster, tables: w.cluster.Tables, client: w.client, serial: w.serial, arrived: w.arrived,
			cmd: w.cmd, message: w.message, history: w.history, joins: w.joins}
	}
	w.cutOffAt, w.serverCursor = 0, 0
	v := w.admitToTransaction()
	if v.Action != Proceed || w.cmd.Kind != command.GetMore {
		return v
	}
	if !w.hasTurn || w.joins {
		w.findCursor()
	}
	switch {
	case w.cursor != nil:
		return w.cursor.admit(w)
	case w.cluster.FormerStreams.Has(w.cmd.CursorID):
		return refuse(route.StreamMoved())
	case w.cmd.InTransaction: // asking another member would abort the transaction
		return v
	case w.cluster.replayingElsewhere().Cursors || w.claimed.Strict:
		return refuseForeignCursor(w)
	}
	w.seeks = true
	w.setTraits(Traits{Waits: true, ChangeStream: true, AnyMember: true}) // for all that is known
	return Verdict{}
}

func (w *Work) admitToTransaction() Verdict {
	if t := w.join(); t != nil {
		return t.admit(w)
	}
	switch class := w.history.Class; {
	case w.joins && class != route.Abort && class != route.FirstStatement && w.cluster.replayingElsewhere().Transactions:
		return refuseForeign(w)
	case class == route.NumberedWrite && w.cluster.Replaying().Transactions: // at which a server aborts the session's open transaction
		if t := w.tables.transactions.get(w.key()); t != nil && t.number.Transaction < w.cmd.TxnNumber {
			t.killed()
		}
	}
	return Verdict{}
}

// WithTransaction stands for Admit, for a killCursors that must go where its transaction is.
func (w *Work) WithTransaction() Verdict {
	t := w.tables.transactions.get(w.key())
	if !w.cmd.InTransaction || t == nil || t.number.Transaction != w.cmd.TxnNumber {
		return Verdict{}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return Verdict{Server: t.routerFor(w)}
}

// TookTurn follows a verdict of Queue, once the turn is the request's. It keeps that to its end.
func (w *Work) TookTurn() { w.hasTurn = true }

// Planning comes before each choice of a server. paused says that the request may not start anything now.
func (w *Work) Planning(paused bool) Verdict {
	switch {
	case w.tables != w.cluster.Tables && (w.joins || w.seeks):
		return Verdict{Action: Restart}
	case w.seeks:
		search, first := route.SearchCursor(*w.message, w.cluster.Servers)
		if search == nil || paused {
			return Verdict{Action: Wait}
		}
		return run(search, first)
	case w.hasTurn && !w.joins && !paused:
		return w.cursor.planning(w, w.cluster.Now())
	}
	return Verdict{}
}

// Chosen follows that choice.
func (w *Work) Chosen(server *sdam.Server) Verdict {
	if !w.FollowsPrimary() || w.history.Class == route.Abort {
		return Verdict{}
	}
	return w.transaction.chosen(w, server, w.cluster.Now())
}

// Sending is the last look before an attempt leaves. It adds what the attempt needs to edits.
func (w *Work) Sending(to *sdam.Server, now time.Duration, edits *command.Edits) Verdict {
	edits.CursorID = w.serverCursor
	if w.transaction != nil {
		return w.transaction.sending(w, to, now, edits)
	}
	if w.cursor == nil { // the cluster may have moved while it waited
		w.tables = w.cluster.Tables
	}
	if to.Type == sdam.Standalone && w.history.Class == route.NumberedWrite && !w.history.MayHaveRun() {
		return w.tables.claim(w.key(), w.cmd.TxnNumber)
	}
	return Verdict{}
}

// Unanswered follows an attempt whose member may yet run it.
func (w *Work) Unanswered(member string) {
	if w.FollowsPrimary() {
		w.transaction.unanswered(member, w.cmd.StartsTransaction)
	}
}

// Interrupted follows an attempt that a failover may have ended, if the request could be sent again.
func (w *Work) Interrupted(outcome route.Outcome) Verdict {
	switch {
	case !w.hasTurn || w.history.Spent || w.history.Streamed:
	case !w.joins:
		return w.cursor.interrupted(w, w.cluster.Now())
	case w.isStatement():
		return w.transaction.interrupted(w, outcome, w.cluster.Now())
	}
	return Verdict{}
}

// AttemptFailed follows a reply that has an error, before anything is made of it.
func (w *Work) AttemptFailed(outcome route.Outcome, reply *command.Reply, from *sdam.Server, resendable bool) Verdict {
	if outcome == route.Refused && w.transaction != nil && w.history.Class == route.FirstStatement {
		w.transaction.notBegun()
	}
	primary, known := w.cluster.Servers.Primary()
	switch {
	case !resendable:
	case outcome == route.Refused || outcome == route.Unknown:
		return w.Interrupted(outcome)
	case !w.FollowsPrimary() || reply.Code != command.NoSuchTransaction:
	case w.history.Commit.AtMajority() && reply.DeniesTransaction():
		return w.transaction.denied(from)
	case known && primary.ElectionID != from.ElectionID: // there has been an election since it was sent
		return w.Interrupted(route.Unknown)
	}
	return Verdict{}
}

func (w *Work) follow(s script.Script, first script.Step) Verdict {
	w.script = s
	return run(s, first)
}

// ScriptEnded follows a verdict of Run.
func (w *Work) ScriptEnded() (v Verdict) {
	now := w.cluster.Now()
	switch s := w.script.(type) {
	case *replay.Rerun:
		v = w.transaction.rerun(w, s, now)
		for id, serverID := range s.Cursors {
			w.tables.moveCursor(id, route.CursorPlace{Server: s.Primary.Address, ID: serverID}, process{})
		}
	case *replay.IndexCheck:
		v = w.transaction.indexesChecked(w, s.Result)
	case *replay.Reopen:
		v = w.cursor.reopened(w, s, now)
		if s.Result == replay.Replayed {
			w.tables.moveCursor(w.cmd.CursorID, route.CursorPlace{Server: s.Server, ID: s.ID}, w.processAt(s.Server))
		}
	}
	return v
}

func (w *Work) processAt(address string) process {
	if s, present := w.cluster.Servers.Server(address); present {
		return processOf(s)
	}
	return process{}
}

// Reply is a server's, with what has become of it.
type Reply struct {
	*command.Reply
	Outcome   route.Outcome
	From      *sdam.Server
	Abandoned bool          // it reaches nobody
	TimeLeft  time.Duration // of a rule's maxTime that the proxy keeps for the cursor: 0 if none, negative once spent
}

// Replied takes a reply that is about to be passed on.
func (w *Work) Replied(reply Reply) (v Verdict) {
	w.succeeded = reply.OK
	switch {
	case w.cmd.Kind == command.GetMore:
		v = w.batchReplied(reply, w.cluster.Now())
	case reply.CursorID != 0:
		v = w.opened(reply, w.cluster.Now())
	}
	if w.transaction != nil {
		return w.transaction.replied(w, reply.Reply, reply.Outcome, reply.From).and(v)
	}
	return v
}

func (w *Work) newCursor(id int64, server string, now time.Duration) *Cursor {
	return &Cursor{id: id, owner: w.client.Owner, session: w.cmd.Session, traits: w.Traits, inTransaction: w.cmd.InTransaction, known: now, used: now,
		noTimeout: w.cmd.NoTimeout && w.cluster.Replaying().Cursors, place: route.CursorPlace{Server: server, ID: id}}
}

// opened follows a reply that has a new cursor.
func (w *Work) opened(reply Reply, now time.Duration) (v Verdict) {
	c := w.newCursor(reply.CursorID, reply.From.Address, now)
	t := &c.traits
	t.Waits, t.AwaitsData, t.ChangeStream = w.cmd.Tailable, w.cmd.AwaitsData, w.cmd.ChangeStream
	t.Controls = w.cmd.Controls
	c.delivered(reply, now)
	if reply.Abandoned {
		db, collection := reply.CursorNamespace()
		v.Chores = []Chore{newKill(db, collection, c.id, c.place)}
	} else if t.Shape != nil && w.cluster.Replaying().Cursors && replay.SuitsCursor(w.cmd) {
		v = c.startLog(w, reply.Reply, reply.From)
	}
	w.tables.cursors.update(c.id, func(other *Cursor) *Cursor {
		if other != nil {
			other.killed()
		}
		return c
	})
	return v
}

func (w *Work) batchReplied(reply Reply, now time.Duration) Verdict {
	if reply.Outcome == route.Unknown || reply.Abandoned && reply.CursorID != 0 {
		return w.BatchLost(reply.From.Address)
	}
	c := w.ownCursor(reply.From.Address, reply.CursorID != 0, now)
	if c == nil {
		return Verdict{}
	}
	if w.transaction.isShared() { // and with it, its cursors
		c.share()
	}
	state, v := c.replied(w, reply, now)
	if state == CursorEnded {
		w.tables.forgetCursor(c.id)
	}
	return v
}

// ownCursor returns a getMore's cursor, unless that is another user's. If it is not known, and may be on the server, it is added.
func (w *Work) ownCursor(server string, mayExist bool, now time.Duration) *Cursor {
	c := w.tables.cursors.update(w.cmd.CursorID, func(c *Cursor) *Cursor {
		if c == nil && mayExist { // it may have expired while the getMore ran
			c = w.newCursor(w.cmd.CursorID, server, now)
			c.place.ID = cmp.Or(w.serverCursor, c.id)
		}
		return c
	})
	if c == nil || c.owner != w.client.Owner {
		return nil
	}
	return c
}

// BatchLost follows an attempt on that server whose reply, if it is a getMore's, may have reached nobody.
func (w *Work) BatchLost(server string) Verdict {
	if w.cmd == nil || w.cmd.Kind != command.GetMore {
		return Verdict{}
	}
	now := w.cluster.Now()
	c := w.ownCursor(server, true, now)
	if c == nil {
		return Verdict{}
	}
	return c.lost(w, now)
}

// Failed follows an error that the proxy gives in place of a server's reply.
func (w *Work) Failed(cause *command.Error) Verdict {
	switch {
	case w.cluster == nil || w.tables != w.cluster.Tables:
		return Verdict{}
	case !w.isStatement():
		return w.cursor.tellOfLoss(w)
	}
	t := w.join()
	if t == nil {
		return Verdict{}
	}
	return t.failed(w, cause)
}

// Unprotect keeps the request's transaction or cursor from being replayed.
func (w *Work) Unprotect(why replay.Result) Verdict {
	switch {
	case !w.hasTurn:
		return Verdict{}
	case w.joins:
		return Verdict{Tally: w.transaction.unprotectFor(why)}
	}
	return Verdict{Tally: w.cursor.unprotectFor(why)}
}

// Left is the last event of every request.
func (w *Work) Left(abandoned bool) Verdict {
	defer w.transaction.addRequests(-1)
	switch {
	case w.cmd != nil && w.cmd.Kills() && (w.succeeded || w.history.MayHaveRun()):
		kill := w.cmd.Kill()
		w.tables.sessionsKilled(kill, w.client.Owner)
		return Verdict{Chores: []Chore{&News{Kill: kill, KilledBy: w.client.Owner}}}
	case w.transaction != nil && w.tables == w.cluster.Tables:
		return w.transaction.left(w, abandoned)
	case w.hasTurn && !w.joins && (w.replaying || abandoned && w.history.MayHaveRun()):
		return w.cursor.lost(w, w.cluster.Now())
	}
	return Verdict{}
}
