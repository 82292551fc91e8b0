package cluster

import (
	"errors"
	"testing"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

func TestAMemberIsNamedByItsAddressOrByAHostThatNoOtherHas(t *testing.T) {
	v := &View{Discovered: replicaSet(primary("a:1", 1), secondary("b:1"), secondary("b:2"), secondary("[::1]:1")), excluded: []string{"a:1", "gone:1"}}
	for name, want := range map[string]string{"b:2": "b:2", "B:2": "b:2", "a": "a:1", "::1": "[::1]:1", "gone": "gone:1", "b": "", "a:2": "", "": ""} {
		if got, err := v.memberNamed(name); got != want || errors.Is(err, ErrNoMember) != (want == "") {
			t.Errorf("%q names %q: %v", name, got, err)
		}
	}
}

func (r *rig) selects(address string) bool {
	s, _ := r.View().Selectable.Server(address)
	return s.Type.DataBearing()
}

func TestExcludingAMemberWaitsForItsWorkAndLeavesAnotherToServe(t *testing.T) {
	request := func(member, stage string) func(*rig) {
		return func(r *rig) { r.routers[1].requests = []status.Request{{Member: member, Stage: stage}} }
	}
	for name, test := range map[string]struct {
		member   string
		prepare  func(*rig)
		err      string
		excluded bool
	}{
		"another has a request":     {"b:1", request("c:1", "sent"), "", true},
		"a held one was once there": {"b:1", request("b:1", "held"), "", true},
		"it has a request":          {"b:1", request("b:1", "sent"), "b:1 stays excluded", true},
		"it has a cursor":           {"b:1", func(r *rig) { r.openCursor("b:1") }, "1 open cursors", true},
		"it is the primary":         {"a:1", func(*rig) {}, "switch over first", false},
		"no other is up":            {"b:1", func(r *rig) { r.discover(unknown("a:1"), secondary("b:1")) }, "the only member", false},
		"the other is excluded": {"b:1", func(r *rig) {
			r.setExcluded("c:1", true)
			r.discover(unknown("a:1"), secondary("b:1"), secondary("c:1"))
		}, "the only member", false},
	} {
		scenario(t, name, setURI, func(r *rig) {
			test.prepare(r)
			wantError(r.T, r.Exclude(r.briefly(), test.member), test.err)
			if r.selects(test.member) == test.excluded {
				r.Errorf("requests choose among %v", r.View().Selectable)
			}
		})
	}
}

func TestAnExcludedMemberServesOnlyAsThePrimaryOrOnceIncluded(t *testing.T) {
	scenario(t, "b:1", setURI, func(r *rig) {
		wantError(r.T, r.Exclude(r.briefly(), "b"), "")
		r.discover(secondary("a:1"), primary("b:1", 2))
		elected := r.selects("b:1")
		r.discover(primary("a:1", 3), secondary("b:1"))
		deposed := r.selects("b:1")
		wantError(r.T, r.Include("b"), "")
		if included := r.selects("b:1"); !elected || deposed || !included {
			r.Errorf("it serves when elected: %v, when deposed: %v, when included: %v", elected, deposed, included)
		}
	})
}
