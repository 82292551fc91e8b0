package selector_test

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

func TestForwardSendsWhatTheChosenServerNeeds(t *testing.T) {
	for _, test := range []struct {
		topology           sdam.TopologyType
		server             sdam.ServerType
		primary, secondary string
	}{
		{sdam.Single, sdam.Standalone, "nothing", "nothing"},
		{sdam.Single, sdam.Mongos, "nothing", "secondary"},
		{sdam.Single, sdam.RSSecondary, "primaryPreferred", "secondary"},
		{sdam.Single, sdam.RSPrimary, "primaryPreferred", "secondary"},
		{sdam.Sharded, sdam.Mongos, "nothing", "secondary"},
		{sdam.LoadBalanced, sdam.LoadBalancer, "nothing", "secondary"},
		{sdam.ReplicaSetWithPrimary, sdam.RSPrimary, "nothing", "secondary"},
	} {
		for mode, want := range map[selector.Mode]string{selector.Primary: test.primary, selector.Secondary: test.secondary} {
			got := "nothing"
			if rp, send := selector.Forward(test.topology, test.server, selector.ReadPreference{Mode: mode}); send {
				got = rp.String()
			}
			if got != want {
				t.Errorf("%v to %v in %v: got %s, want %s", mode, test.server, test.topology, got, want)
			}
		}
	}
}

func TestReadableAndWritableFollowSelection(t *testing.T) {
	headless := &sdam.Description{Type: sdam.ReplicaSetNoPrimary, Servers: description.Servers[1:]}
	incompatible := &sdam.Description{Type: description.Type, Servers: description.Servers, Incompatible: errors.New("too old")}
	silent := &sdam.Description{Type: sdam.Single, Servers: []sdam.Server{{Address: "a:1"}}}
	for d, want := range map[*sdam.Description]string{
		description: "true true true", headless: "false false true", incompatible: "false false false", silent: "false false false",
	} {
		got := fmt.Sprint(selector.HasWritableServer(d), selector.HasReadableServer(d, selector.ReadPreference{}),
			selector.HasReadableServer(d, selector.ReadPreference{Mode: selector.Secondary}))
		if got != want {
			t.Errorf("%v: got %s, want %s", d, got, want)
		}
	}
}

func TestPickNeverTakesTheBusiestAndDoesNotAllocate(t *testing.T) {
	rng, loads := rand.New(rand.NewPCG(1, 2)), []int{3, 9, 1, 4}
	var picks [4]int
	allocations := testing.AllocsPerRun(1000, func() { picks[selector.Pick(len(loads), func(i int) int { return loads[i] }, rng)]++ })
	if allocations != 0 || picks[1] != 0 || picks[2] <= picks[0] || picks[0] <= picks[3] || picks[3] == 0 {
		t.Errorf("%v allocations, and the picks %v", allocations, picks)
	}
}

var anyTags = rapid.MapOfN(rapid.SampledFrom([]string{"dc", "rack"}), rapid.SampledFrom([]string{"", "1"}), 0, 2)

// drawSet makes a replica set in which every member's lag is -LastWrite.Unix().
func drawSet(t *rapid.T) *sdam.Description {
	d := &sdam.Description{Type: sdam.ReplicaSetWithPrimary, HeartbeatFrequency: 10 * time.Second}
	types := rapid.SampledFrom([]sdam.ServerType{sdam.RSSecondary, sdam.RSSecondary, sdam.RSArbiter, sdam.RSOther, sdam.RSGhost, sdam.PossiblePrimary, sdam.Unknown})
	for i := range rapid.IntRange(1, 6).Draw(t, "members") {
		d.Servers = append(d.Servers, sdam.Server{
			Address: fmt.Sprint("m", i), Type: types.Draw(t, "type"), Tags: anyTags.Draw(t, "tags"),
			RTT:       time.Duration(rapid.IntRange(0, 8).Draw(t, "rtt")) * 5 * time.Millisecond,
			LastWrite: time.Unix(-rapid.SampledFrom([]int64{0, 80, 81, 500}).Draw(t, "lag"), 0),
		})
	}
	d.Servers[0].Type, d.Servers[0].LastWrite = sdam.RSPrimary, time.Unix(0, 0)
	if rapid.Bool().Draw(t, "headless") {
		d.Type, d.Servers[0].Type = sdam.ReplicaSetNoPrimary, sdam.RSSecondary
	}
	return d
}

func drawCriteria(t *rapid.T) selector.Criteria {
	c := selector.Criteria{
		Write:          rapid.IntRange(0, 5).Draw(t, "write") == 5,
		LocalThreshold: selector.DefaultLocalThreshold,
		Deprioritized:  rapid.SliceOfN(rapid.SampledFrom([]string{"m0", "m1", "m2"}), 0, 2).Draw(t, "deprioritized"),
	}
	if rp := &c.ReadPreference; rapid.IntRange(0, 4).Draw(t, "primary") < 4 {
		rp.Mode = selector.Mode(rapid.IntRange(1, 4).Draw(t, "mode"))
		rp.TagSets = rapid.SliceOfN(anyTags, 0, 2).Draw(t, "tag sets")
		rp.MaxStaleness = rapid.SampledFrom([]time.Duration{0, 90 * time.Second}).Draw(t, "staleness")
	}
	return c
}

// rank states selection another way: a server's place in the order of
// preference, lowest first, or false if it may not be used at all.
func rank(s *sdam.Server, c selector.Criteria) (place int, usable bool) {
	rp := c.ReadPreference
	if c.Write {
		rp = selector.ReadPreference{}
	}
	if slices.Contains(c.Deprioritized, s.Address) {
		place = 100
	}
	switch {
	case s.Type == sdam.RSPrimary && rp.Mode == selector.SecondaryPreferred:
		return place + 50, true
	case s.Type == sdam.RSPrimary && rp.Mode != selector.Nearest:
		return place - 1, rp.Mode != selector.Secondary
	case s.Type != sdam.RSPrimary && (s.Type != sdam.RSSecondary || rp.Mode == selector.Primary):
		return 0, false
	case rp.MaxStaleness > 0 && -s.LastWrite.Unix() > 80:
		return 0, false
	}
	i := slices.IndexFunc(rp.TagSets, func(set map[string]string) bool {
		for key, value := range set {
			if got, ok := s.Tags[key]; !ok || got != value {
				return false
			}
		}
		return true
	})
	return place + max(i, 0), i >= 0 || len(rp.TagSets) == 0
}

func best(d *sdam.Description, c selector.Criteria) (addresses []string) {
	for i := range d.Servers {
		s := &d.Servers[i]
		place, usable := rank(s, c)
		beaten := slices.ContainsFunc(d.Servers, func(other sdam.Server) bool {
			otherPlace, ok := rank(&other, c)
			return ok && (otherPlace < place || otherPlace == place && s.RTT > other.RTT+c.LocalThreshold)
		})
		if usable && !beaten {
			addresses = append(addresses, s.Address)
		}
	}
	return addresses
}

func TestExactlyTheSuitableServersAreChosenAndTheExplanationAgrees(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		d := drawSet(t)
		for range 20 {
			c := drawCriteria(t)
			candidates, err := c.Candidates(d)
			var got []string
			for _, s := range candidates {
				got = append(got, s.Address)
			}
			if want := best(d, c); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%+v in %v: got %v and the error %v, want %v", c, d, got, err, want)
			}
			explained, steps, _ := c.Explain(d)
			if !slices.Equal(explained, candidates) || !slices.Equal(steps[len(steps)-1].Kept, got) {
				t.Fatalf("%v is explained as %v, by %v", got, explained, steps)
			}
		}
	})
}
