package session

import (
	"testing"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
)

// through admits a request on w, after a claim to which holder has answered, or nobody if that is nil.
func (w *world) through(holder *world, fields string) (*Work, Verdict) {
	r := w.request(owner, fields)
	if claim := r.Claim(); claim != nil {
		var h Handover
		if holder != nil {
			h = holder.Tables.Release(claim)
		}
		w.Tables.Hear(&h.News, w.Now())
		r.Answered(ClaimResult{Strict: true, Open: holder == nil || h.Busy || h.Kept})
	}
	return r, admit(r)
}

func TestOnlyAReleaseLetsAnotherInstanceGoOnWithATransaction(t *testing.T) {
	for name, c := range map[string]struct {
		arrange func(*world, *Transaction) (holder *world)
		want    Action
	}{
		"it is open":           {func(w *world, _ *Transaction) *world { return w }, Proceed},
		"its owner is silent":  {func(*world, *Transaction) *world { return nil }, Refuse},
		"no peer has it":       {func(*world, *Transaction) *world { return newWorld(true) }, Refuse},
		"it has a request":     {func(w *world, x *Transaction) *world { x.requests++; return w }, Refuse},
		"it is half replayed":  {func(w *world, x *Transaction) *world { x.state = Replaying; return w }, Refuse},
		"it has been replayed": {func(w *world, x *Transaction) *world { x.log.changes = new(replay.Changes); return w }, Refuse},
		"it may start again":   {func(w *world, x *Transaction) *world { x.log.noteUnanswered("b", true); return w }, Refuse},
		"it is dead":           {func(w *world, _ *Transaction) *world { fails(w.request(owner, statement)); return w }, Refuse},
	} {
		for _, replays := range []bool{true, false} { // the other's own setting does not matter
			first := newWorld(true)
			x := first.begin()
			x.requests = 0
			_, v := newWorld(replays).through(c.arrange(first, x), statement)
			if v.Action != c.want || x.released != (c.want == Proceed) || x.released && x.protected() {
				t.Errorf("%s, with replay %v: got %v; its owner has released it: %v", name, replays, v.Action, x.released)
			}
		}
	}
}

func TestAStatementThatAnotherInstanceFailsKeepsItsOwnerFromCommitting(t *testing.T) {
	first, second := newWorld(true), newWorld(true)
	first.begin()
	v := fails(second.request(owner, statement))
	if v.Action != Tell || v.Abort() == nil {
		t.Fatalf("got %+v", v)
	}
	first.Tables.Elected(first.b.ElectionID)
	first.Tables.Hear(v.News, first.Now())
	if v := admit(first.request(owner, commit)); v.Action != Refuse || first.Tables.LoggedBytes() != 0 {
		t.Errorf("its commit gets %+v", v)
	}
}

func TestAReleasedCursorGoesOnWhereItsReplayHasPutIt(t *testing.T) {
	first, second := newWorld(true), newWorld(true)
	first.open()
	reopenEnds(replay.Replayed, 8)(first, &Work{cluster: &first.Cluster, tables: first.Tables, cursor: first.Tables.CursorOf(owner, cursorID), cmd: first.request(owner, getMore).cmd})
	if _, v := newWorld(true).through(nil, getMore); v.Action != Refuse {
		t.Errorf("with no release: got %+v", v)
	}

	r, v := second.through(first, getMore)
	var edits command.Edits
	r.Sending(second.b, second.Now(), &edits)
	if v.Action != Proceed || v.Server != "b" || edits.CursorID != 8 || first.Tables.LoggedBytes() != 0 {
		t.Fatalf("got %+v, for the id %d", v, edits.CursorID)
	}
	for _, chore := range r.BatchLost("b").Chores {
		if news, ok := chore.(*News); ok {
			first.Tables.Hear(news, first.Now())
		}
	}
	if v := admit(first.request(owner, getMore)); v.Action != Refuse {
		t.Errorf("after the other has lost a batch: got %+v", v)
	}
}
