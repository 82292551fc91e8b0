package session

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
)

const (
	laterFind = "'find': 'c', 'txnNumber': {'$numberLong': '1'}, 'autocommit': false"
	firstFind = laterFind + ", 'startTransaction': true"
	aCommit   = "'commitTransaction': 1, 'txnNumber': {'$numberLong': '1'}, 'autocommit': false"
)

var aRefusal = command.Errorf(command.BadValue, "no")

// inSession returns a request like model, in the session with this number.
func inSession(model *Work, session int) *Work {
	work, cmd, history := *model, *model.cmd, *model.history
	binary.LittleEndian.PutUint64(cmd.Session[8:], uint64(session))
	work.cmd, work.history = &cmd, &history
	return &work
}

func (w *world) sends(work *Work, reply Reply) {
	admit(work)
	work.Sending(w.a, w.Now(), new(command.Edits))
	work.Replied(reply)
	work.Left(false)
}

func fails(work *Work) Verdict {
	defer work.Left(false)
	return work.Failed(aRefusal)
}

func (w *world) entries() (n int) {
	for range w.Tables.Transactions {
		n++
	}
	return n
}

func TestAFloodOfMadeUpTransactionsIsBoundedAndLeavesOthersAlone(t *testing.T) {
	refused := func(w *world) Reply { return replyFrom(w.a, "{'ok': 0, 'code': 251}") }
	for name, c := range map[string]struct {
		fields string
		flood  func(*world, *Work, Reply)
	}{
		"first statements that the proxy refuses": {firstFind, func(_ *world, work *Work, _ Reply) { fails(work) }},
		"later statements that the proxy refuses": {laterFind, func(_ *world, work *Work, _ Reply) { fails(work) }},
		"first statements that are abandoned":     {firstFind, func(_ *world, work *Work, _ Reply) { admit(work); work.Left(true) }},
		"first statements that a server refuses":  {firstFind, (*world).sends},
		"later statements that a server refuses":  {laterFind, (*world).sends},
		"commits that a server refuses":           {aCommit, (*world).sends},
	} {
		for _, replays := range []bool{false, true} {
			const open, dead, deadElsewhere, waiting, flooded = 1, 2, 3, 4, 5
			w := newWorld(replays)
			first, later, commit := w.request(owner, firstFind), w.request(owner, laterFind), w.request(owner, aCommit)
			w.sends(inSession(first, open), replyFrom(w.a, done))
			w.sends(inSession(first, dead), replyFrom(w.a, done))
			fails(inSession(later, dead))
			fails(inSession(later, deadElsewhere))
			held := inSession(first, waiting)
			admit(held)

			model, reply := w.request(owner, c.fields), refused(w)
			for i := range 2 * roomyTable {
				c.flood(w, inSession(model, flooded+i), reply)
			}
			if n := w.entries(); n > roomyTable+stripes*roomSample {
				t.Errorf("%s: %d entries are kept", name, n)
			}
			for session, want := range map[int]State{open: Open, dead: Dead, deadElsewhere: Dead, waiting: Unsent} {
				work := inSession(commit, session)
				v := admit(work)
				if got := work.Transaction().Describe().State; got != want || (v.Action == Refuse) != (want == Dead) {
					t.Errorf("%s: transaction %d is %v, and its commit gets %v; want %v", name, session, got, v.Action, want)
				}
			}
			if v := admit(inSession(first, 0)); v.Action != Proceed {
				t.Errorf("%s: a new transaction gets %v", name, v.Action)
			}
			w.keepsNothingOnceExpired(t, name)
			if len(w.Tables.dead.kept) != 0 {
				t.Errorf("%s: %v are still counted", name, w.Tables.dead.kept)
			}
		}
	}
}

func TestAFailureThatCannotBeRememberedClosesItsClientAndAborts(t *testing.T) {
	w := newWorld(false)
	later := w.request(owner, laterFind)
	for i := range maxUnconfirmedDead {
		if v := fails(inSession(later, i)); v.HangUp != nil || (v.Abort() != nil) != (i < maxUnconfirmedAborts) {
			t.Fatalf("failure %d: %+v", i, v)
		}
	}
	for range Sweeps {
		w.Tables.Expire(w.Now(), time.Minute, time.Minute)
	}
	if v := fails(inSession(later, -1)); v.HangUp == nil || v.Abort() == nil {
		t.Errorf("over the limit: %+v", v)
	}
	if v := fails(inSession(w.request(stranger, laterFind), -1)); v.HangUp != nil {
		t.Errorf("another user: %v", v.HangUp)
	}
	w.sends(inSession(w.request(owner, firstFind), -2), replyFrom(w.a, done))
	if v := fails(inSession(later, -2)); v.HangUp != nil {
		t.Errorf("a transaction that a server has: %v", v.HangUp)
	}
	next := inSession(w.request(owner, firstFind), 0)
	next.cmd.TxnNumber, next.history.Class = 2, route.FirstStatement
	admit(next)
	if v := fails(inSession(later, -3)); v.HangUp != nil {
		t.Errorf("once a session has gone on: %v", v.HangUp)
	}
}
