package session

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

const (
	inTransaction = ", 'txnNumber': {'$numberLong': '1'}, 'autocommit': false"
	statement     = "'insert': 'c'" + inTransaction
	start         = statement + ", 'startTransaction': true"
	commit        = "'commitTransaction': 1" + inTransaction
	abort         = "'abortTransaction': 1" + inTransaction
	noSuch        = "{'ok': 0, 'code': 251}"
)

// begin returns a transaction whose first statement has run on a.
func (w *world) begin() *Transaction {
	first := w.request(owner, start)
	admit(first)
	first.Sending(w.a, w.Now(), new(command.Edits))
	first.Replied(replyFrom(w.a, done))
	return first.Transaction()
}

// transactionIn has a log that is protected in every state that can have one.
func (w *world) transactionIn(state State) *Transaction {
	x := w.begin()
	x.state = state
	switch {
	case state.refused():
		x.cause = lostError("it is a test")
		x.unprotect(replay.Over)
	case state == Ended || state == Decided || state == Foreign:
		x.unprotect(replay.Over)
	}
	return x
}

// transactionEvent happens to a request that has been admitted, and has its turn.
type transactionEvent struct {
	name, request string
	happen        func(*world, *Work) Verdict
	effects       string
}

func sentToA(w *world, r *Work) Verdict { return r.Sending(w.a, w.Now(), new(command.Edits)) }

func answered(reply string) func(*world, *Work) Verdict {
	return func(w *world, r *Work) Verdict { return r.Replied(replyFrom(w.a, reply)) }
}

func arrives(fields string) func(*world, *Work) Verdict {
	return func(w *world, _ *Work) Verdict { return w.request(owner, fields).Admit() }
}

func ranAs(by uint64, fields string) func(*world, *Work) Verdict {
	return func(w *world, _ *Work) Verdict {
		r := w.request(by, fields)
		r.history.Record(route.Unknown)
		return r.Left(false)
	}
}

func claimed(requests int) func(*world, *Work) Verdict {
	return func(w *world, r *Work) Verdict {
		r.transaction.requests = requests
		w.Tables.Release(&Claim{Owner: owner, Transaction: &r.transaction.number})
		return Verdict{}
	}
}

func heard(n TransactionNews) func(*world, *Work) Verdict {
	return func(w *world, r *Work) Verdict {
		n.Owner, n.Number = owner, r.transaction.number
		w.Tables.Hear(&News{Transactions: []TransactionNews{n}}, w.Now())
		return Verdict{}
	}
}

func replayEnds(result replay.Result) func(*world, *Work) Verdict {
	return func(w *world, r *Work) Verdict {
		r.script = &replay.Rerun{Result: result, Primary: replay.PrimaryOf(w.b)}
		return r.ScriptEnded()
	}
}

const (
	protected      = "unsent, open, lost, replaying, committing, in doubt"
	unprotected    = protected + ": unprotect"
	killedAnywhere = protected + ": news + unprotect; *: news"
	closed         = "unsent, open, lost: ended + unprotect; committing: in doubt + unprotect; " + unprotected
)

var transactionEvents = []transactionEvent{
	{"a first statement arrives", start, arrives(start), "rejected: unsent + queue; open, committing: queue + unprotect; dead: refuse; *: queue"},
	{"a statement arrives", statement, arrives(statement), "rejected, dead, foreign: refuse; *: queue"},
	{"a commit arrives", commit, arrives(commit), "rejected, dead: refuse; foreign: run; *: queue"},
	{"an abort arrives", abort, arrives(abort), protected + ": queue + unprotect; *: queue"},
	{"its session starts another", statement, arrives("'insert': 'c', 'txnNumber': {'$numberLong': '2'}, 'autocommit': false, 'startTransaction': true"),
		protected + ": queue + unprotect; *: queue"},
	{"its session numbers a write", statement, arrives("'insert': 'c', 'documents': [{}], 'txnNumber': {'$numberLong': '2'}"), unprotected},

	{"a first statement is sent", start, sentToA, "unsent, lost, replaying, ended: open; rejected, dead: refuse"},
	{"a statement is sent", statement, sentToA, "rejected, dead: refuse"},
	{"a commit is sent", commit, sentToA, "open: committing; rejected, dead: refuse; committing, in doubt, decided:; *: in doubt"},
	{"an abort is sent", abort, sentToA, ""},

	{"a first statement is refused", start, func(w *world, r *Work) Verdict {
		return r.AttemptFailed(route.Refused, command.ReplyOf(body("{'ok': 0, 'code': 10107}")), w.a, true)
	}, "unsent, open, lost: ended; committing: in doubt"},
	{"a statement succeeds", statement, answered(done), "unsent, lost, replaying, ended: open"},
	{"a statement has an error", statement, answered("{'ok': 1, 'writeErrors': [{'code': 11000}]}"), closed},
	{"a commit succeeds", commit, answered(done), "committing, in doubt: decided + unprotect; " + unprotected},
	{"a commit is denied", commit, answered(noSuch), "committing, in doubt: decided + unprotect; " + unprotected},
	{"a commit misses its concern", commit, answered("{'ok': 1, 'writeConcernError': {'code': 64}}"), "unsent, open, lost: ended; committing: in doubt"},
	{"an abort finds nothing", abort, answered(noSuch), "rejected, dead: answer; " + closed},

	{"the proxy fails a statement", statement, func(_ *world, r *Work) Verdict { return r.Failed(lostError("it is a test")) },
		"unsent, open, lost, replaying: dead + abort + unprotect; ended, foreign: dead + abort"},
	{"the proxy fails a first statement", start, func(_ *world, r *Work) Verdict { return r.Failed(lostError("it is a test")) },
		"unsent: rejected + unprotect; open, lost, replaying: dead + abort + unprotect; ended, foreign: dead + abort"},
	{"a client leaves its commit", commit, func(_ *world, r *Work) Verdict { return r.Left(true) }, "committing: in doubt"},
	{"a client leaves a statement that was cut off", statement, func(_ *world, r *Work) Verdict { r.cutOffAt = 1; return r.Left(true) },
		"unsent, open, lost, replaying: dead + abort + unprotect; ended, foreign: dead + abort"},
	{"an operator cancels it", statement, func(w *world, r *Work) (v Verdict) {
		if abort, _, _ := r.transaction.Cancel(w.Servers); abort != nil {
			v.Chores = []Chore{abort}
		}
		return v
	}, "unsent: rejected + unprotect; open, lost, replaying: dead + abort + unprotect"},
	{"its session may have been killed", statement, ranAs(owner, "'killSessions': ["+lsid+"]"), killedAnywhere},
	{"all sessions may have been killed", statement, ranAs(stranger, "'killAllSessions': []"), killedAnywhere},
	{"another user kills a session with the same id", statement, ranAs(stranger, "'killSessions': ["+lsid+"]"), "*: news"},
	{"its primary no longer lists it", statement, func(w *world, r *Work) Verdict { r.transaction.Vanished(w.Now()); return Verdict{} },
		"unsent, open, lost: ended + unprotect; replaying: unprotect; committing: in doubt"},
	{"it expires", statement, func(w *world, _ *Work) Verdict { w.expire(); return Verdict{} }, unprotected},

	{"another member is elected", statement, func(w *world, _ *Work) Verdict { w.Tables.Elected(w.b.ElectionID); return Verdict{} },
		"open: lost; committing: in doubt"},
	{"a statement is cut off", statement, func(_ *world, r *Work) Verdict { return r.Interrupted(route.Unknown) }, protected + ": retry"},
	{"a statement is bound for its own primary", statement, func(w *world, r *Work) Verdict { return r.Chosen(w.a) },
		"replaying: dead + refuse + abort + unprotect; rejected, dead: refuse"},
	{"one that was cut off is bound for the same primary", statement, func(w *world, r *Work) Verdict { r.cutOffAt = w.Now(); return r.Chosen(w.a) },
		"replaying: dead + refuse + abort + unprotect; rejected, dead: refuse; *: wait"},
	{"that primary has not stepped down", statement, func(w *world, r *Work) Verdict { r.cutOffAt = time.Second; return r.Chosen(w.a) },
		"unsent: rejected + refuse + unprotect; open, lost, replaying: dead + refuse + abort + unprotect; ended, foreign: dead + refuse + abort; *: refuse"},
	{"a statement is bound for a new primary", statement, func(w *world, r *Work) Verdict { return r.Chosen(w.b) },
		"unsent, open, lost: replaying + run; replaying: run; rejected, dead: refuse"},
	{"a commit is bound for a new primary", commit, func(w *world, r *Work) Verdict { return r.Chosen(w.b) },
		"unsent, open, lost: replaying + run; replaying: run; rejected, dead: refuse"},
	{"a new primary's majority denies its commit", commit, func(w *world, r *Work) Verdict { return r.transaction.denied(w.b) },
		"committing, in doubt: lost + restart"},
	{"its own primary's majority denies its commit", commit, func(w *world, r *Work) Verdict { return r.transaction.denied(w.a) }, ""},
	{"a replay succeeds", statement, replayEnds(replay.Replayed), "replaying: open + restart; *: refuse"},
	{"a replay is cut off", statement, replayEnds(replay.Interrupted), "replaying: retry; *: refuse"},
	{"a replayed one's commit is bound for its primary", commit, func(w *world, r *Work) Verdict {
		r.transaction.log.changes = new(replay.Changes)
		r.transaction.log.changes.Add(w.request(owner, statement).cmd)
		return r.Chosen(w.a)
	}, "replaying: dead + refuse + abort + unprotect; rejected, dead: refuse; committing, in doubt, decided:; *: run"},
	{"it has added no unique key", commit, func(_ *world, r *Work) Verdict { return r.transaction.indexesChecked(r, replay.Replayed) }, "rejected, dead: refuse; *: restart"},
	{"it may have added one", commit, func(_ *world, r *Work) Verdict { return r.transaction.indexesChecked(r, replay.UniqueIndex) },
		"unsent: rejected + refuse + unprotect; open, lost, replaying: dead + refuse + abort + unprotect; ended, foreign: dead + refuse + abort; *: refuse"},
	{"a peer claims it", statement, claimed(0), "unsent, open, committing, in doubt: unprotect; lost: ended + unprotect"},
	{"a peer claims it during a request", statement, claimed(1), ""},
	{"a peer has failed one of its statements", statement, heard(TransactionNews{Cause: lostError("it is a test")}),
		"unsent, open, lost, replaying: dead + unprotect; ended, foreign, rejected: dead; committing, in doubt: unprotect"},
	{"a peer has sent its commit or abort", statement, heard(TransactionNews{Ended: true}), "unsent, open, lost: ended + unprotect; " + unprotected},
	{"a peer has released it", statement, heard(TransactionNews{Released: true}), "foreign, rejected: ended; " + unprotected},
	{"a replay finds a change", commit, replayEnds(replay.Changed), "replaying: dead + refuse + abort + unprotect; *: refuse"},
}

func TestATransactionInEachStateAtEachEvent(t *testing.T) {
	for _, event := range transactionEvents {
		for state := range Decided + 1 {
			w := newWorld(true)
			x, r := w.transactionIn(state), w.request(owner, event.request)
			r.transaction, r.hasTurn = x, true
			wasProtected := x.protected()
			v := event.happen(w, r)
			if got, want := effect(state, x.state, v, wasProtected && !x.protected()), expected(event.effects, state); got != want {
				t.Errorf("%s, when it is %v: got %q, want %q", event.name, state, got, want)
			}
			w.keepsNothingOnceExpired(t, event.name)
		}
	}
}

func TestWithoutReplayATransactionTakesNoTurnsAndEndsWithItsPrimary(t *testing.T) {
	w := newWorld(false)
	x := w.begin()
	if v := w.request(owner, statement).Admit(); v.Action != Proceed || w.Tables.OpenTransactions() != 1 || w.Tables.LoggedBytes() != 0 {
		t.Errorf("got %+v, with %d bytes kept", v, w.Tables.LoggedBytes())
	}
	if v := w.request(stranger, statement).Admit(); v.Action != Proceed {
		t.Errorf("one that another instance has begun: got %+v", v)
	}
	if lost := w.Tables.Elected(w.b.ElectionID); lost != 1 || x.state != Ended {
		t.Errorf("%d were lost, and it is %v", lost, x.state)
	}
}

func TestWhatKeepsATransactionFromBeingReplayed(t *testing.T) {
	for want, arrange := range map[replay.Result]func(*world, *Work){
		replay.Unanswered:        func(_ *world, r *Work) { r.Unanswered("b") },
		replay.TooOld:            func(w *world, _ *Work) { w.Now = func() time.Duration { return 2 * time.Hour } },
		replay.Interrupted:       func(_ *world, r *Work) { r.replays = replay.MaxReplays },
		replay.NoSnapshot:        func(w *world, _ *Work) { w.Terms = new(replay.Terms) },
		replay.UnknownCollection: func(w *world, r *Work) { w.b.MaxWireVersion = 13; r.Replied(replyFrom(w.a, done)) },
		replay.NoMemory:          func(w *world, r *Work) { w.Settings.MaxBytes = 1; r.Replied(replyFrom(w.a, done)) },
		replay.TooLarge:          func(w *world, r *Work) { w.Settings.MaxTransactionBytes = 1; r.Replied(replyFrom(w.a, done)) },
	} {
		w := newWorld(true)
		x, r := w.begin(), w.request(owner, statement)
		admit(r)
		arrange(w, r)
		if v := r.Chosen(w.b); v.Action != Refuse || v.Tally.Result != want || x.state != Dead || w.Tables.LoggedBytes() != 0 {
			t.Errorf("want %s, and got %+v; it is %v", want, v, x.state)
		}
	}
}
