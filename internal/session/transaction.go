package session

import (
	"cmp"
	"sync"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// State is a transaction's.
type State uint8

// The states. From Committing on, a commit has been sent, and only a server can say what became of it.
const (
	Unsent    State = iota // no server has seen it
	Open                   // its server has it
	Lost                   // an election has ended it there, and a replay may bring it back
	Replaying              // its server may have some statements and not all, so it must get no commit
	Ended                  // it is not known to be open, and its server answers for it
	Foreign                // another instance has begun it, and may replay it without what goes through this one
	Rejected               // the proxy has failed its first statement before any server saw it, so it may start again
	Dead                   // the proxy has failed a statement, and a server would commit the rest
	Committing
	InDoubt // no commit is under way, and none has had an answer that decides it
	Decided
)

func (s State) String() string {
	return [...]string{"unsent", "open", "lost", "replaying", "ended", "foreign", "rejected", "dead", "committing", "in doubt", "decided"}[s]
}

// AtServer reports whether a server holds the transaction's locks, as far as is known.
func (s State) AtServer() bool { return s == Open || s == Committing }

func (s State) commitSent() bool { return s >= Committing }

func (s State) refused() bool { return s == Rejected || s == Dead }

// Transaction is a session's latest one. The fields before mu never change.
type Transaction struct {
	number command.Number
	began  time.Duration

	mu    sync.Mutex
	state State
	used  time.Duration
	// These are from its first request here. Until that, it is unused, and only a peer has told of it.
	client Client
	id     uint64
	api    string // the fields that its abort must repeat
	unused bool

	origin   origin
	released bool // any instance may go on with it
	told     bool // every instance knows that it is dead
	// requests counts those that have joined it and not left.
	requests int
	// confirmed says that a server has run one of its statements, and so keeps a session for it too.
	confirmed bool
	// counted is where it counts against maxUnconfirmedDead, or nil.
	counted *deadCounts
	// home is where it was last begun. Only a primary has an election.
	home          replay.Primary
	cause         *command.Error  // the answer while it is Rejected or Dead
	recoveryToken string          // lets another mongos find the outcome, for a driver that keeps none
	log           *transactionLog // nil unless replay was on when it began
}

// Description is what an operator, and the housekeeping, may know of a transaction.
type Description struct {
	ID      uint64
	Client  Client
	Session [16]byte
	State   State
	// Unfinished says that its client may yet go on with it, if only through a replay.
	Unfinished  bool
	Home        replay.Primary
	Began, Used time.Duration
}

// Describe returns the present state.
func (t *Transaction) Describe() Description {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Description{t.id, t.client, t.number.Session, t.state, t.unfinished(), t.home, t.began, t.used}
}

func (t *Transaction) unfinished() bool {
	return t.state.AtServer() || t.protected() && !t.state.commitSent()
}

func (t *Transaction) protected() bool { return t.log != nil && t.log.ended == "" }

// unprotect is the one place where a transaction's log ends. It is called under mu.
func (t *Transaction) unprotect(why replay.Result) replay.Tally {
	if t.log == nil {
		return replay.Tally{}
	}
	t.log.Record = replay.Record{}
	return t.log.end(replay.OfTransaction, why)
}

// close notes that the server no longer has it open. It is called under mu.
func (t *Transaction) close() {
	switch t.state {
	case Open, Lost, Unsent:
		t.state = Ended
	case Committing:
		t.state = InDoubt
	}
}

// kill has the proxy refuse what follows, and has a server that may know of it abort it. It is called under mu.
func (t *Transaction) kill(cause *command.Error, servers *sdam.Description) Verdict {
	t.cause = cmp.Or(t.cause, route.Aborted(cause))
	t.unprotect(replay.Over)
	if t.state == Unsent || t.state == Rejected {
		t.state = Rejected
		return Verdict{}
	}
	t.state = Dead
	return t.abort(servers)
}

func (t *Transaction) abort(servers *sdam.Description) Verdict {
	abort := &Abort{User: t.client.User, Mongos: t.home.Election.IsZero(), Command: command.AbortTransaction(t.number, t.api)}
	if servers.Type == sdam.Sharded {
		abort.Server = t.home.Address
	}
	return Verdict{Chores: []Chore{abort}}
}

// admit is the first event of each of a client's requests.
func (t *Transaction) admit(w *Work) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case w.history.Class == route.Abort:
		t.unprotect(replay.Over)
	case w.cmd.StartsTransaction && t.state != Dead:
		t.start(w)
	case t.state == Dead && t.released && w.history.Class == route.Commit: // an earlier one may have gone through another instance
		return run(replay.ForeignCommit(w.cmd, *w.message, t.cause.Cause))
	case t.state.refused():
		return refuse(t.cause)
	case t.state == Foreign, t.needsRelease() && w.claimed.Strict && (t.origin == elsewhere || w.claimed.Open):
		return refuseForeign(w)
	}
	if t.log != nil && !w.hasTurn {
		return Verdict{Action: Queue, Turn: &t.log.turn}
	}
	return Verdict{Server: t.routerFor(w)}
}

func (t *Transaction) start(w *Work) {
	t.origin = max(t.origin, tried)
	switch {
	case w.hasTurn: // it has been here before
	case t.state.AtServer(): // which refuses a second start
		t.unprotect(replay.Over)
	case t.state == Rejected || t.state == Unsent && t.log == nil:
		t.state, t.cause, t.log = Unsent, nil, nil
		if w.cluster.Replaying().Transactions && !t.released {
			t.log = &transactionLog{began: w.arrived}
			t.log.open(&w.tables.budget)
		}
	}
}

// routerFor returns the mongos that began the transaction, if the request must go there. In a
// replica set the primary is the only place to go, and one that does not know the transaction says so.
func (t *Transaction) routerFor(w *Work) string {
	if w.cluster.Servers.Type != sdam.Sharded || w.cmd.StartsTransaction {
		return ""
	}
	router, present := w.cluster.Servers.Server(t.home.Address)
	if !present || !router.Type.Known() && !w.isStatement() { // another can recover the outcome of a commit
		return ""
	}
	return t.home.Address
}

// refuseForeign never continues the transaction: a replay on the instance that began it would leave this part out.
func refuseForeign(w *Work) Verdict {
	cause := "this instance did not begin the transaction, and " + w.advice()
	v := refuse(lostError(cause))
	if w.history.Class == route.Commit {
		v = run(replay.ForeignCommit(w.cmd, *w.message, cause))
	}
	v.Tally = replay.Outcome(replay.OfTransaction, replay.Foreign)
	return v
}

func lostError(cause string) *command.Error {
	h := route.History{Class: route.LaterStatement}
	h.Record(route.Unknown)
	return route.Failure(&h, command.NoSuchTransaction, cause)
}

// sending is the last look before an attempt leaves.
func (t *Transaction) sending(w *Work, to *sdam.Server, now time.Duration, edits *command.Edits) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	class := w.history.Class
	if t.state.refused() && class != route.Abort {
		return refuse(t.cause)
	}
	t.used = now
	if w.isStatement() && t.log != nil && t.log.changes != nil {
		t.log.changes.Add(w.cmd)
	}
	switch {
	case class == route.Commit:
		t.commit(w, to, edits)
	case class == route.FirstStatement && t.state <= Ended:
		t.state, t.home = Open, replay.PrimaryOf(to)
	}
	return Verdict{}
}

func (t *Transaction) commit(w *Work, to *sdam.Server, edits *command.Edits) {
	if w.hasTurn {
		w.history.Commit.Protect(t.state.commitSent())
	}
	if t.state == Open {
		t.state = Committing
	} else if !t.state.commitSent() {
		t.state = InDoubt
	}
	if to.Type == sdam.Mongos && !w.cmd.HasRecoveryToken() {
		edits.RecoveryToken = t.recoveryToken
	}
}

// notBegun follows the refusal of a first statement, which may be sent again.
func (t *Transaction) notBegun() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.close()
}

// replied takes the reply that the client is about to get.
func (t *Transaction) replied(w *Work, reply *command.Reply, outcome route.Outcome, from *sdam.Server) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	class := w.history.Class
	switch {
	case class == route.Commit && (reply.Clean() || reply.DeniesTransaction()):
		t.unprotect(replay.Over)
		if t.state.commitSent() {
			t.state = Decided
		}
	case class == route.Commit:
		t.close()
	case class == route.Abort && t.state.refused() && reply.Code == command.NoSuchTransaction: // the proxy's own has come first
		return Verdict{Action: Answer, Reply: command.Success()}
	case w.isStatement() && t.state == Open && t.log != nil && t.log.changes != nil && reply.MayRefuseSnapshot():
		return t.blameSnapshot(w)
	case class == route.FirstStatement && outcome == route.Overloaded: // its driver may begin it again, through any instance
		t.close()
	case class == route.Abort || !reply.Clean() && outcome != route.Overloaded: // a server aborts a transaction at any error in it
		t.unprotect(replay.Over)
		t.close()
	default:
		return t.continued(w, reply, from)
	}
	return Verdict{}
}

// continued follows a statement that has left the transaction open, also one that another instance has begun.
func (t *Transaction) continued(w *Work, reply *command.Reply, from *sdam.Server) Verdict {
	t.confirmed = true
	if w.cmd.StartsTransaction {
		t.origin = here
	}
	if t.state <= Ended {
		t.state, t.home = Open, replay.PrimaryOf(from)
	}
	if token := reply.RecoveryToken(); token != nil && t.recoveryToken != string(token) {
		t.recoveryToken = string(token)
	}
	if !w.hasTurn || !t.protected() || !reply.Clean() {
		return Verdict{}
	}
	return t.record(w, reply, from)
}

// failed follows a statement that the proxy has failed. The server knows of no error.
func (t *Transaction) failed(w *Work, cause *command.Error) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.state.refused() || t.state.commitSent() {
		return t.tell(w, Verdict{})
	}
	if t.state == Unsent && !w.cmd.StartsTransaction { // it may have begun through another instance
		t.state = Ended
	}
	if !t.confirmed && (t.state == Ended || t.state == Foreign) {
		return t.tell(w, t.killUnconfirmed(w, cause))
	}
	return t.tell(w, t.kill(cause, w.cluster.Servers))
}

// left follows the end of a request, however that came.
func (t *Transaction) left(w *Work, abandoned bool) Verdict {
	if abandoned && w.cutOffAt != 0 { // its server may have run what the log lacks
		return t.failed(w, lostError("a statement was cut off, and its client has left")).Later()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if w.replaying {
		return t.kill(lostError("its replay was cut short"), w.cluster.Servers)
	}
	if abandoned && w.history.Class == route.Commit && t.state == Committing {
		t.close()
	}
	if !t.shared() || w.isStatement() {
		return Verdict{}
	}
	return Verdict{Chores: []Chore{&News{Transactions: []TransactionNews{{Owner: t.client.Owner, Number: t.number, Ended: true}}}}}
}

// Cancel ends a transaction for an operator. It returns its abort if a server has to hear of that, and its
// news if other instances do. It leaves one whose commit has been sent for its server to decide.
func (t *Transaction) Cancel(servers *sdam.Description) (abort *Abort, news *News, cancelled bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.unfinished() || t.state.commitSent() {
		return nil, nil, false
	}
	abort = t.kill(command.Errorf(command.Interrupted, "an operator cancelled it"), servers).Abort()
	if t.shared() && t.state == Dead {
		news = new(t.news())
	}
	return abort, news, true
}

// killed follows anything but an election that has ended the transaction on its server, or may have.
func (t *Transaction) killed() { t.unprotectFor(replay.Over) }

func (t *Transaction) unprotectFor(why replay.Result) replay.Tally {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.unprotect(why)
}

// elected follows a new primary, and reports whether the transaction's client has lost it to that.
func (t *Transaction) elected(election bson.ObjectID) (lost bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.state.AtServer() || t.home.Election == election {
		return false
	}
	if t.state == Open && t.protected() {
		t.state = Lost
		return false
	}
	t.close()
	return t.state == Ended
}

// Vanished takes its primary's word that it has no such transaction, unless that has been used since the given time.
func (t *Transaction) Vanished(idleSince time.Duration) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.used > idleSince {
		return
	}
	if !t.state.commitSent() {
		t.unprotect(replay.Over)
	}
	t.close()
}

func (t *Transaction) expire(now, timeout time.Duration) (expired bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if now-t.used < timeout {
		return false
	}
	t.forget()
	return true
}
