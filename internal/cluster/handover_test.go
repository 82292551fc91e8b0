package cluster

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/sdam"
)

func TestOnlyAnElectableSecondaryThatIsNotExcludedMaySucceed(t *testing.T) {
	a, b, c := primary("a:1", 1), secondary("b:1"), secondary("c:1")
	all, passive := replicaSet(a, b, c), replicaSet(a, b, secondary("d:1"))
	for name, test := range map[string]struct {
		set              *sdam.Description
		excluded, avoid  []string
		to               string
		wanted, unwanted []string
		err              string
	}{
		"any secondary":               {set: all, wanted: []string{"b:1", "c:1"}},
		"the named one":               {set: all, to: "C", wanted: []string{"c:1"}, unwanted: []string{"b:1"}},
		"not an excluded one":         {set: all, excluded: []string{"b:1"}, wanted: []string{"c:1"}, unwanted: []string{"b:1"}},
		"nor another instance's":      {set: all, avoid: []string{"b:1"}, wanted: []string{"c:1"}, unwanted: []string{"b:1"}},
		"not one that is down":        {set: replicaSet(a, unknown("b:1"), c), wanted: []string{"c:1"}},
		"not one with no priority":    {set: passive, wanted: []string{"b:1"}},
		"one with none is named":      {set: passive, to: "d:1", err: "d:1 cannot take over"},
		"an excluded one is named":    {set: all, excluded: []string{"b:1"}, to: "b:1", err: "b:1 cannot take over"},
		"the primary is named":        {set: all, to: "a", err: "the primary already"},
		"a stranger is named":         {set: all, to: "z:1", err: "no such member"},
		"none is left":                {set: all, excluded: []string{"b:1", "c:1"}, err: "no member can take over"},
		"there is no primary":         {set: replicaSet(b, c), err: "needs a replica set with a primary"},
		"the URI names a lone member": {set: &sdam.Description{Type: sdam.Single, Servers: []sdam.Server{a}}, err: "needs a replica set with a primary"},
	} {
		t.Run(name, func(t *testing.T) {
			wanted, unwanted, err := successors(&View{Description: test.set, Discovered: test.set, excluded: test.excluded}, switchover.Options{To: test.to, Avoid: test.avoid})
			wantError(t, err, test.err)
			if err == nil && (!slices.Equal(wanted, test.wanted) || !slices.Equal(unwanted, test.unwanted)) {
				t.Errorf("%v are wanted, and %v are not", wanted, unwanted)
			}
		})
	}
}

// step runs one step of a switchover. answer gives each command's reply, or nil for none. The commands that change a member are returned.
func (r *rig) step(step string, o switchover.Options, answer func(call) bson.M) (result switchover.Result, changes []string, err error) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		result, err = r.Switchover(r.Ctx, step, o)
	}()
	for {
		for _, c := range r.takeCalls() {
			if c.name() != "currentOp" {
				changes = append(changes, fmt.Sprintf("%s %s %d", c.server, c.name(), c.body.Index(0).Value().AsInt64()))
			}
			if reply := answer(c); reply != nil {
				c.reply(reply)
			}
		}
		select {
		case <-done:
			return result, changes, err
		case <-time.After(10 * time.Millisecond):
		}
	}
}

func agree(call) bson.M { return bson.M{"ok": 1} }

func TestASwitchoverFreezesTheSecondariesThatMustNotOrCannotWin(t *testing.T) {
	locked := bson.M{"ok": 1, "fsyncLock": true}
	for name, test := range map[string]struct {
		to      string
		fitness map[string]bson.M // where it is not a plain yes
		changes []string
		err     string
	}{
		"none, if any may win":         {},
		"all but the named one":        {to: "b:1", changes: []string{"c:1 replSetFreeze 6", "b:1 replSetFreeze 0"}},
		"a locked one":                 {fitness: map[string]bson.M{"b:1": locked}, changes: []string{"b:1 replSetFreeze 6"}},
		"not a silent one":             {fitness: map[string]bson.M{"b:1": nil}},
		"none, if the named is locked": {to: "b:1", fitness: map[string]bson.M{"b:1": locked}, err: "b:1 cannot take over: it is under fsyncLock"},
		"none, if no one is fit":       {fitness: map[string]bson.M{"b:1": locked, "c:1": nil}, err: "c:1 cannot take over: it did not answer"},
	} {
		scenario(t, name, setURI, func(r *rig) {
			_, changes, err := r.step(switchover.Prepare, switchover.Options{To: test.to}, func(c call) bson.M {
				if reply, special := test.fitness[c.server]; special && c.name() == "currentOp" {
					return reply
				}
				return agree(c)
			})
			wantError(r.T, err, test.err)
			if !slices.Equal(changes, test.changes) {
				r.Errorf("the members got %q", changes)
			}
		})
	}
}

func TestAHandOverSucceedsOnlyIfAWantedMemberIsElected(t *testing.T) {
	for name, test := range map[string]struct{ to, excluded, winner, err string }{
		"any other member wins":   {winner: "c:1"},
		"the named one wins":      {to: "b", winner: "b:1"},
		"another than it wins":    {to: "b", winner: "c:1", err: "b:1 was not elected, and the primary is now c:1"},
		"an excluded one wins":    {excluded: "c:1", winner: "c:1", err: "b:1 was not elected"},
		"the old primary is back": {winner: "a:1", err: "b:1 or c:1 was not elected"},
		"the secondaries lag":     {},
	} {
		scenario(t, name, setURI, func(r *rig) {
			if test.excluded != "" {
				r.setExcluded(test.excluded, true)
			}
			o := switchover.Options{To: test.to}
			_, _, err := r.step(switchover.Hold, o, agree)
			wantError(r.T, err, "")
			result, _, err := r.step(switchover.HandOver, o, func(c call) bson.M {
				if c.name() == "replSetStepDown" && test.winner == "" {
					return bson.M{"ok": 0, "code": 262, "errmsg": "no electable secondaries caught up"}
				} else if c.name() == "replSetStepDown" {
					members := []sdam.Server{secondary("a:1"), secondary("b:1"), secondary("c:1")}
					members[test.winner[0]-'a'] = primary(test.winner, 2)
					r.discover(members...)
				}
				return agree(c)
			})
			wantError(r.T, err, test.err)
			if result.From != "a:1" || result.To != test.winner {
				r.Errorf("it went from %q to %q", result.From, result.To)
			}
		})
	}
}

func TestASwitchoversHoldHasOneOwnerAndAnEnd(t *testing.T) {
	held := func(name string, test func(*rig)) {
		scenario(t, name, setURI, func(r *rig) {
			_, _, err := r.step(switchover.Hold, switchover.Options{}, agree)
			if err != nil || !r.View().OnlySwitching() {
				r.Fatalf("requests are not held: %v", err)
			}
			test(r)
		})
	}
	held("a second is refused", func(r *rig) {
		_, _, err := r.step(switchover.Hold, switchover.Options{}, agree)
		wantError(r.T, err, "under way already")
	})
	held("it lapses if its leader has gone, and no step-down follows", func(r *rig) {
		r.pass(10 * time.Second)
		_, changes, err := r.step(switchover.HandOver, switchover.Options{}, agree)
		wantError(r.T, err, "the hold has ended")
		if r.View().Paused() || changes != nil {
			r.Errorf("held: %v; the members got %q", r.View().Paused(), changes)
		}
	})
	held("its release leaves an operator's pause", func(r *rig) {
		r.SetPaused(true)
		_, _, err := r.step(switchover.Release, switchover.Options{}, agree)
		if v := r.View(); err != nil || !v.Paused() || v.switching {
			r.Errorf("paused: %v; switching: %v; %v", v.Paused(), v.switching, err)
		}
	})
	held("a resume leaves it", func(r *rig) {
		r.SetPaused(false)
		if !r.View().Paused() {
			r.Error("requests are no longer held")
		}
	})
}
