package session

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
)

const (
	cursorID  = 7
	getMore   = "'getMore': {'$numberLong': '7'}, 'collection': 'c'"
	batch     = "{'ok': 1, 'cursor': {'id': {'$numberLong': '7'}, 'ns': 'd.c', 'nextBatch': [{}]}}"
	lastBatch = "{'ok': 1, 'cursor': {'id': {'$numberLong': '0'}, 'ns': 'd.c', 'nextBatch': [{}]}}"
)

// open returns a cursor on a, whose collection is known.
func (w *world) open() *Cursor {
	find := w.request(owner, "'find': 'c'")
	find.Traits.Shape = new(shape.Shape)
	for _, chore := range find.Replied(replyFrom(w.a, batch)).Chores {
		chore.(*Identify).Found(1)
	}
	return w.Tables.CursorOf(owner, cursorID)
}

func reopenEnds(result replay.Result, id int64) func(*world, *Work) Verdict {
	return func(_ *world, r *Work) Verdict {
		r.script = &replay.Reopen{Result: result, Server: "b", ID: id}
		return r.ScriptEnded()
	}
}

func killedBy(user uint64, serverID int64, fate command.Fate) func(*world, *Work) Verdict {
	return func(w *world, _ *Work) Verdict {
		w.Tables.CursorKilled(cursorID, serverID, user, fate)
		return Verdict{}
	}
}

func heardOfCursor(n CursorNews) func(*world, *Work) Verdict {
	return func(w *world, _ *Work) Verdict {
		n.ID = cursorID
		w.Tables.Hear(&News{Cursors: []CursorNews{n}}, w.Now())
		return Verdict{}
	}
}

const (
	usable     = "open, replaying: "
	cursorLost = usable + "lost + kill + unprotect"
	cursorGone = usable + "ended + unprotect; lost: dead"
	givenUp    = usable + "lost + refuse + kill + unprotect; *: refuse"
)

// Each happens to one of its owner's getMores, which has its turn.
var cursorEvents = []struct {
	name    string
	happen  func(*world, *Work) Verdict
	effects string
}{
	{"a getMore arrives", arrives(getMore), usable + "queue; *: refuse"},
	{"another user's getMore arrives", func(w *world, _ *Work) Verdict { return w.request(stranger, getMore).Admit() }, "lost, dead: refuse"},
	{"a batch is given", answered(batch), ""},
	{"the last batch is given", answered(lastBatch), usable + "ended + unprotect"},
	{"its server does not know it", answered("{'ok': 0, 'code': 43}"), usable + "ended + unprotect"},
	{"a batch reaches nobody", func(_ *world, r *Work) Verdict { return r.BatchLost("a") }, cursorLost},
	{"another user's batch reaches nobody", func(w *world, _ *Work) Verdict { return w.request(stranger, getMore).BatchLost("a") }, ""},
	{"a client leaves a getMore that may have run", func(_ *world, r *Work) Verdict { r.history.Record(route.Unknown); return r.Left(true) }, cursorLost},
	{"a client leaves one that has not", func(_ *world, r *Work) Verdict { return r.Left(true) }, ""},

	{"its owner is about to kill it", func(w *world, _ *Work) Verdict { w.Tables.KillingCursors([]int64{cursorID}, owner); return Verdict{} }, usable + "unprotect"},
	{"its owner has killed it", killedBy(owner, cursorID, command.Killed), cursorGone},
	{"its owner's kill has not found it", killedBy(owner, cursorID, command.NotFound), cursorGone},
	{"another user has killed it", killedBy(stranger, cursorID, command.Killed), cursorGone},
	{"another user's kill has not found it", killedBy(stranger, cursorID, command.NotFound), usable + "unprotect"},
	{"another user's kill is refused", killedBy(stranger, cursorID, command.Alive), ""},
	{"the one that it has replaced is gone", func(w *world, _ *Work) Verdict { w.Tables.CursorGone(cursorID, 6); return Verdict{} }, ""},
	{"its session may have been killed", ranAs(owner, "'killSessions': ["+lsid+"]"), usable + "news + unprotect; *: news"},
	{"a peer claims it", func(w *world, _ *Work) Verdict {
		w.Tables.Release(&Claim{Owner: owner, Cursors: []int64{cursorID}})
		return Verdict{}
	}, "open: unprotect"},
	{"a peer claims it for another user", func(w *world, _ *Work) Verdict {
		w.Tables.Release(&Claim{Owner: stranger, Cursors: []int64{cursorID}})
		return Verdict{}
	}, ""},
	{"a peer has lost a batch", heardOfCursor(CursorNews{Owner: owner, Lost: true}), usable + "dead + unprotect"},
	{"a peer has read to its end", heardOfCursor(CursorNews{Owner: owner, Ended: true}), usable + "ended + unprotect"},
	{"another user may have killed it through a peer", heardOfCursor(CursorNews{Owner: stranger}), usable + "unprotect"},
	{"it expires", func(w *world, _ *Work) Verdict { w.expire(); return Verdict{} }, usable + "ended + unprotect; *: ended"},

	{"its member is up", func(_ *world, r *Work) Verdict { return r.Planning(false) }, ""},
	{"its member is down", func(w *world, r *Work) Verdict { w.a.Pool.Ready = false; return r.Planning(false) }, "open: replaying + run; replaying: run"},
	{"its member has restarted", func(w *world, r *Work) Verdict { w.a.Pool.Generation++; return r.Planning(false) }, "open: replaying + run; replaying: run"},
	{"a getMore is cut off", func(_ *world, r *Work) Verdict { return r.Interrupted(route.Unknown) }, "open: replaying + run; replaying: run"},
	{"it is cut off once too often", func(_ *world, r *Work) Verdict { r.replays = replay.MaxReplays; return r.Interrupted(route.Unknown) },
		usable + "lost + refuse + kill + unprotect"},
	{"a replay succeeds", reopenEnds(replay.Replayed, 8), "replaying: open + restart + kill; *: restart + kill"},
	{"a replay finds nothing left", reopenEnds(replay.Replayed, 0), usable + "ended + answer + kill + unprotect; *: answer + kill"},
	{"a replay is cut off", reopenEnds(replay.Interrupted, 0), "open: replaying + run; replaying: run; *: refuse"},
	{"a replay finds a change", reopenEnds(replay.Changed, 0), givenUp},
}

func TestACursorInEachStateAtEachEvent(t *testing.T) {
	for _, event := range cursorEvents {
		for state := range CursorEnded {
			w := newWorld(true)
			c, r := w.open(), w.request(owner, getMore)
			c.state, r.hasTurn = state, true
			if !state.usable() {
				c.unprotect(replay.Over)
			}
			v := event.happen(w, r)
			if got, want := effect(state, c.state, v, state.usable() && !c.protected()), expected(event.effects, state); got != want {
				t.Errorf("%s, when it is %v: got %q, want %q", event.name, state, got, want)
			}
			if known := w.Tables.CursorOf(owner, cursorID) != nil; known == (c.state == CursorEnded) {
				t.Errorf("%s: it is %v, and in the table: %v", event.name, c.state, known)
			}
			w.keepsNothingOnceExpired(t, event.name)
		}
	}
}

func TestALostCursorIsRefusedUntilItsServerCannotHaveIt(t *testing.T) {
	w := newWorld(false)
	w.open()
	w.request(owner, getMore).BatchLost("a")
	refusedAfterAnHour := func() bool {
		for range Sweeps {
			w.Tables.Expire(w.Now()+time.Hour, time.Minute, time.Minute)
		}
		return w.request(owner, getMore).Admit().Action == Refuse
	}
	if !refusedAfterAnHour() {
		t.Error("it was forgotten before its kill was confirmed")
	}
	w.Tables.CursorGone(cursorID, cursorID)
	if refusedAfterAnHour() {
		t.Error("it is still kept")
	}
}

func TestACursorThatIsNotKnownIsSoughtOnlyWithoutReplay(t *testing.T) {
	for replays, want := range map[bool]Action{false: Proceed, true: Refuse} {
		r := newWorld(replays).request(owner, getMore)
		if v := r.Admit(); v.Action != want || r.seeks == replays {
			t.Errorf("with replay %v: got %+v", replays, v)
		}
	}
}
