package session

import (
	"cmp"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file has a transaction's events that only replay needs. Each is for the request that has the log's turn.

// stepDownTime is how long after cutting a statement off a primary may still say that it is the primary.
const stepDownTime = 500 * time.Millisecond

// transactionLog is the statements of a transaction that this instance has begun, and what its client was told of each.
type transactionLog struct {
	protection
	replay.Record
	// changes is nil unless it has been replayed, and so reads at a time that its client has not asked for. It outlasts the protection.
	changes *replay.Changes
	began   time.Duration
	// unanswered are the members that may yet run one of its requests. A delayed commit would commit half of a replay.
	unanswered []string
	// mayStart are those of them where that is its first statement. A commit could then find that alone.
	mayStart []string
}

// record adds a statement that has succeeded. It is called under mu.
func (t *Transaction) record(w *Work, reply *command.Reply, from *sdam.Server) Verdict {
	why := replay.Unsuitable
	switch {
	case *w.message == nil:
		why = replay.NoMemory
	case w.cmd.Ordinary():
		why = t.log.reserve(len(*w.message), w.cluster.Settings)
	}
	if why != "" {
		return Verdict{Tally: t.unprotect(why)}
	}
	if len(t.log.Statements) == 0 {
		t.log.Snapshot = replay.SnapshotOf(w.cmd, reply, t.home)
	}
	t.log.Statements = append(t.log.Statements, replay.NewStatement(w.cmd, *w.message, reply))
	if w.cmd.Kind == command.GetMore || !slices.ContainsFunc(w.cluster.Servers.Servers, missesDrops) {
		return Verdict{}
	}
	return t.noteUse(replay.NewLookUp(w.cmd, false), from.Address)
}

// missesDrops reports whether a member is older than MongoDB 8.0, and so reads a snapshot of whichever collection has a name now.
func missesDrops(s sdam.Server) bool { return s.Type.DataBearing() && s.MaxWireVersion < 25 }

// noteUse finds out which collections a statement has locked, unless an earlier one had the same. It is called under mu.
func (t *Transaction) noteUse(lookUp *replay.LookUp, server string) Verdict {
	key, index := lookUp.Key(), len(t.log.Used)
	if lookUp.Empty() || slices.ContainsFunc(t.log.Used, func(u replay.Used) bool { return u.Key == key }) {
		return Verdict{}
	}
	t.log.Used = append(t.log.Used, replay.Used{Key: key, LookUp: lookUp.Again()})
	found := func(collections replay.Collections) replay.Tally {
		t.mu.Lock()
		defer t.mu.Unlock()
		switch {
		case !t.protected():
		case collections == 0:
			return t.unprotect(replay.UnknownCollection)
		default:
			t.log.Used[index].Collections = collections
		}
		return replay.Tally{}
	}
	return Verdict{Chores: []Chore{&Identify{Server: server, LookUp: lookUp, Found: found}}}
}

// blameSnapshot takes over a statement that may have failed only because of a replay. It is called under mu.
func (t *Transaction) blameSnapshot(w *Work) Verdict {
	err := lostError("the transaction has been replayed on its snapshot, where this statement may not be able to run")
	return refuse(err).and(t.kill(err, w.cluster.Servers))
}

// unanswered notes a request that a member may yet run.
func (t *Transaction) unanswered(member string, starts bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.log.noteUnanswered(member, starts)
}

func (l *transactionLog) noteUnanswered(member string, starts bool) {
	if starts && !slices.Contains(l.mayStart, member) {
		l.mayStart = append(l.mayStart, member)
	}
	if !slices.Contains(l.unanswered, member) {
		l.unanswered = append(l.unanswered, member)
	}
}

// interrupted follows an attempt at a statement that a failover may have ended.
func (t *Transaction) interrupted(w *Work, outcome route.Outcome, now time.Duration) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case !t.protected():
		return Verdict{Tally: replay.Outcome(replay.OfTransaction, t.log.ended)}
	case outcome == route.Unknown || outcome == route.Refused && !w.cmd.StartsTransaction:
		w.cutOffAt = now
		return Verdict{Action: Retry}
	}
	return Verdict{}
}

// denied takes a majority's word that no commit has happened.
func (t *Transaction) denied(by *sdam.Server) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.state.commitSent() || by.ElectionID == t.home.Election || t.log.ended == replay.Over {
		return Verdict{}
	}
	t.state = Lost
	return Verdict{Action: Restart}
}

// chosen decides what becomes of a request that is about to go to a primary.
func (t *Transaction) chosen(w *Work, primary *sdam.Server, now time.Duration) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.state.refused():
		return refuse(t.cause)
	case primary.ElectionID != t.home.Election:
		return t.afterElection(w, primary, now)
	case t.state == Replaying:
		return t.giveUp(w, cmp.Or(t.log.ended, replay.Interrupted))
	case w.history.Class == route.Commit && !t.state.commitSent() && t.log.changes.Any():
		return w.follow(replay.CheckIndexes(t.log.changes, t.home))
	case w.cutOffAt == 0:
		return Verdict{}
	case now < w.cutOffAt+stepDownTime:
		return Verdict{Action: Wait, Until: w.cutOffAt + stepDownTime}
	}
	return t.giveUp(w, "") // only its connection was lost
}

func (t *Transaction) afterElection(w *Work, primary *sdam.Server, now time.Duration) Verdict {
	log, commits, cutOff, inDoubt := t.log, w.history.Class == route.Commit, w.cutOffAt != 0, t.state.commitSent()
	mayBeAlone := commits && slices.Contains(log.mayStart, primary.Address)
	switch {
	case mayBeAlone && inDoubt:
		v := run(replay.ForeignCommit(w.cmd, *w.message, "the new primary may have had the transaction's first statement alone"))
		v.Tally = replay.Outcome(replay.OfTransaction, replay.Unanswered)
		return v
	case mayBeAlone:
		return t.giveUp(w, replay.Unanswered)
	case !cutOff && (inDoubt || log.ended == replay.Over): // the server says whether there is such a transaction
		return Verdict{}
	case log.ended != "":
		return t.giveUp(w, log.ended)
	case inDoubt, commits && len(log.Statements) == 0:
		return t.giveUp(w, replay.Over)
	case !cutOff && len(log.Statements) == 0:
		return Verdict{}
	}
	if why := log.obstacle(w, t.home.Address, primary, now); why != "" {
		return t.giveUp(w, why)
	}
	t.state, t.home = Replaying, replay.PrimaryOf(primary)
	record := log.Record
	record.Used = slices.Clone(record.Used)
	log.Snapshot.Term = command.TermOf(primary.ElectionID)
	if len(log.Statements) > 0 {
		log.changes = replay.ChangesOf(log.Statements)
	}
	w.replays++
	w.replaying = true
	return w.follow(replay.NewRerun(record, t.home, t.whyUnprotected))
}

// obstacle says why the transaction must not be replayed on that primary, if so.
func (l *transactionLog) obstacle(w *Work, former string, primary *sdam.Server, now time.Duration) replay.Result {
	switch {
	case slices.Contains(l.unanswered, primary.Address):
		return replay.Unanswered
	case now-l.began >= w.cluster.Settings.MaxTransactionAge:
		return replay.TooOld
	case w.replays >= replay.MaxReplays:
		return replay.Interrupted
	case len(l.Statements) > 0 && !w.cluster.Terms.Clear(l.Snapshot, former, primary):
		return replay.NoSnapshot
	case slices.ContainsFunc(l.Used, func(u replay.Used) bool { return u.Collections == 0 }):
		return replay.UnknownCollection
	}
	return ""
}

func (t *Transaction) whyUnprotected() replay.Result {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.log.ended
}

// rerun takes the end of a replay.
func (t *Transaction) rerun(w *Work, r *replay.Rerun, now time.Duration) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.home = r.Primary
	if r.Unanswered {
		t.log.noteUnanswered(r.Primary.Address, r.MayStart)
	}
	switch {
	case t.state != Replaying:
		return refuse(cmp.Or(t.cause, lostError("it was ended during its replay")))
	case r.Result == replay.Replayed:
		t.state, t.used, w.replaying = Open, now, false
		return Verdict{Action: Restart, Tally: replay.Outcome(replay.OfTransaction, replay.Replayed)}
	case r.Result == replay.Interrupted:
		w.cutOffAt = now
		return Verdict{Action: Retry}
	case r.Taken && !w.isStatement(): // something else has run it there, and may have committed it
		t.state, w.replaying = Foreign, false
		t.unprotect(replay.Over)
		return Verdict{Action: Refuse, Error: replay.Undecided("the new primary has run this transaction's number already"),
			Tally: replay.Outcome(replay.OfTransaction, replay.Refused)}
	}
	return t.giveUp(w, r.Result)
}

// indexesChecked takes the end of the check that comes before a replayed transaction's commit.
func (t *Transaction) indexesChecked(w *Work, result replay.Result) Verdict {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.state.refused():
		return refuse(t.cause)
	case result == replay.Replayed:
		t.log.changes = new(replay.Changes)
		return Verdict{Action: Restart}
	case result == replay.Interrupted && w.replays < replay.MaxReplays:
		w.replays++
		return Verdict{Action: Restart}
	}
	return t.giveUp(w, result)
}

// giveUp gives the error that the client would have had without replay. It is called under mu.
func (t *Transaction) giveUp(w *Work, why replay.Result) Verdict {
	cause := "the transaction was lost with its primary"
	if why != "" && why != replay.Over {
		cause += ", and was not replayed (" + string(why) + ")"
	}
	v := Verdict{Action: Refuse, Error: lostError(cause), Tally: replay.Outcome(replay.OfTransaction, why)}
	if w.isStatement() && w.history.Sent() && w.history.Cause != nil {
		v.Error = route.Failure(w.history, command.HostUnreachable, cause+": "+w.history.Cause.Error())
	}
	if t.state.commitSent() {
		return v
	}
	w.replaying = false
	return v.and(t.kill(v.Error, w.cluster.Servers))
}
