package cluster

import (
	"slices"
	"syscall"
	"testing"
	"time"
)

func TestAReplacedPrimaryLosesItsWorkOnlyWhileItIsSilent(t *testing.T) {
	const some, all = "evacuate a:1, all: false", "evacuate a:1, all: true"
	nothing, answers := func(*rig) {}, func(r *rig) { r.servers.probes[0](nil) }
	monitored := func(r *rig) { r.discover(secondary("a:1"), primary("b:1", 2)) }
	for name, test := range map[string]struct {
		atOnce, afterMove func(*rig)
		want              []string
	}{
		"it stays silent":             {nothing, nothing, []string{some, all}},
		"it refuses the probe":        {func(r *rig) { r.servers.probes[0](syscall.ECONNREFUSED) }, nothing, []string{some, all}},
		"it answers the probe":        {answers, nothing, nil},
		"it answers the probe late":   {nothing, answers, []string{some}},
		"it answers its monitor":      {monitored, nothing, nil},
		"it answers its monitor late": {nothing, monitored, []string{some}},
	} {
		scenario(t, name, setURI, func(r *rig) {
			r.discover(unknown("a:1"), secondary("b:1"))
			r.discover(unknown("a:1"), primary("b:1", 2))
			test.atOnce(r)
			r.pass(moveAfter)
			test.afterMove(r)
			r.pass(silentAfter)
			r.wantTold(test.want...)
			if slices.Contains(r.servers.interrupted, "a:1") != slices.Contains(test.want, all) {
				r.Errorf("discovery has interrupted %v", r.servers.interrupted)
			}
		})
	}
	scenario(t, "a distant one has time for its round trips", setURI, func(r *rig) {
		distant := primary("a:1", 1)
		distant.RTT = 100 * time.Millisecond
		r.discover(distant, secondary("b:1"))
		r.discover(unknown("a:1"), primary("b:1", 2))
		r.pass(4 * distant.RTT)
		r.wantTold()
		r.pass(moveAfter)
		r.wantTold(some)
	})
	for name, change := range map[string]func(*rig){
		"one that has stepped down is not probed": monitored,
		"nor one that has no successor yet":       func(r *rig) { r.discover(unknown("a:1"), secondary("b:1")) },
	} {
		scenario(t, name, setURI, func(r *rig) {
			change(r)
			r.pass(time.Minute)
			r.wantTold()
			if len(r.servers.probes) > 0 {
				r.Error("it was probed")
			}
		})
	}
}
