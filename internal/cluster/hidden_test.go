package cluster

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/sdam"
)

func TestADroppedSecondaryIsKeptOnlyForItsCursors(t *testing.T) {
	a, b := primary("a:1", 1), secondary("b:1")
	wantKept := func(r *rig, after time.Duration, want bool) {
		r.Helper()
		r.pass(after)
		r.onLoop(0, r.ReleaseHidden)
		v := r.View()
		s, kept := v.Selectable.Server("c:1")
		if kept != want || kept && s.Type != sdam.RSOther || len(v.Members) != len(v.Description.Servers) {
			r.Errorf("%d members, in %v", len(v.Members), v.Selectable)
		}
	}
	scenario(t, "until the last is closed", setURI, func(r *rig) {
		closeCursor := r.openCursor("c:1")
		r.discover(a, b)
		wantKept(r, time.Minute, true)
		closeCursor()
		wantKept(r, 0, false)
	})
	scenario(t, "for a second in which a loop may yet pin one", setURI, func(r *rig) {
		r.discover(a, b)
		wantKept(r, 999*time.Millisecond, true)
		wantKept(r, time.Millisecond, false)
	})
	scenario(t, "not if it was down", setURI, func(r *rig) {
		r.openCursor("c:1")
		r.discover(a, b, unknown("c:1"))
		r.discover(a, b)
		wantKept(r, 0, false)
	})
	scenario(t, "with its pool, if it comes back", setURI, func(r *rig) {
		member := r.View().Members[2]
		r.discover(a, b)
		r.discover(a, b, secondary("c:1"))
		if v := r.View(); len(v.Members) != 3 || v.Members[2] != member || v.Selectable.Servers[2].Type != sdam.RSSecondary {
			r.Errorf("the members are %v, in %v", v.Members, v.Selectable)
		}
	})
}
