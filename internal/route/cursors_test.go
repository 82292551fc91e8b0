package route

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestCursorsAreSoughtOnEveryMemberThatCouldHaveOne(t *testing.T) {
	d := describe(sdam.ReplicaSetWithPrimary, 25, sdam.Unknown, sdam.RSSecondary, sdam.RSPrimary, sdam.RSArbiter, sdam.Unknown)
	d.Servers[2].Arbiters = []string{"d:1", "e:1"}
	if got, want := cursorHolders(d), []string{"c:1", "b:1", "a:1"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestASearchSaysNotFoundOnlyIfEveryMemberDid(t *testing.T) {
	found := script.Result{Body: command.Success()}
	missing := script.Result{Body: command.Errorf(command.CursorNotFound, "no").Document()}
	down := script.Result{Body: command.Errorf(command.HostUnreachable, "down").Document()}
	lost := script.Result{Body: down.Body, MayHaveRun: true}
	for name, c := range map[string]struct {
		results []script.Result
		failure string // or else the last result is passed on
	}{
		"on the first":                {results: []script.Result{found}},
		"behind one that is down":     {results: []script.Result{down, found}},
		"on none":                     {results: []script.Result{missing, missing}},
		"a batch may be lost":         {results: []script.Result{lost}},
		"perhaps on one that is down": {[]script.Result{down, missing}, "may be on a:1"},
	} {
		s, step := SearchCursor(nil, describe(sdam.ReplicaSetWithPrimary, 25, sdam.RSPrimary, sdam.RSSecondary))
		for i, result := range c.results {
			if want := []string{"a:1", "b:1"}[i]; len(step.Commands) != 1 || step.Commands[0].Server != want {
				t.Fatalf("%s: %+v does not ask %s", name, step, want)
			}
			step = s.Continue(result)
		}
		if step.Commands != nil || step.Pass != (c.failure == "") || !step.Pass && !strings.Contains(step.Error.Message, c.failure) {
			t.Errorf("%s: it ends with %+v", name, step)
		}
	}
}

func TestKillCursorsGoesToEachCursorsServerAndIsAnsweredOnce(t *testing.T) {
	d := describe(sdam.ReplicaSetWithPrimary, 25, sdam.RSPrimary, sdam.RSSecondary)
	placeOf := func(id int64) CursorPlace { return map[int64]CursorPlace{1: {"b:1", 7}}[id] } // it has been replayed
	var gone []int64
	kill := request(t, `{'killCursors':'c','cursors':[{'$numberLong':'1'},{'$numberLong':'2'}]}`)
	s, step := KillCursors(kill, placeOf, d, func(id, _ int64, fate command.Fate) {
		if fate.Gone() {
			gone = append(gone, id)
		}
	})
	for i, want := range [][]int64{{2}, {2, 7}} {
		var part command.Request
		if err := part.Parse(step.Commands[i].Message); err != nil || !slices.Equal(part.CursorIDs(), want) {
			t.Errorf("%s is asked to kill %v (%v), not %v", step.Commands[i].Server, part.CursorIDs(), err, want)
		}
	}
	killed := request(t, `{'cursorsKilled':[{'$numberLong':'7'}],'cursorsNotFound':[{'$numberLong':'2'}],'ok':1}`).Body
	if step = s.Continue(script.Result{Index: 1, Body: killed}); step.Answer != nil {
		t.Error("it was answered before every server had")
	}
	step = s.Continue(script.Result{Body: command.Errorf(command.HostUnreachable, "down").Document()})
	if !bytes.Contains(step.Answer, []byte("cursorsUnknown")) || !slices.Equal(gone, []int64{1}) {
		t.Errorf("the answer is %q, and %v are gone", step.Answer, gone)
	}
}
