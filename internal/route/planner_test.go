package route

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
)

func describe(topology sdam.TopologyType, wire int, types ...sdam.ServerType) *sdam.Description {
	d := &sdam.Description{Type: topology, HeartbeatFrequency: 10 * time.Second}
	for i, t := range types {
		d.Servers = append(d.Servers, sdam.Server{Address: fmt.Sprintf("%c:1", 'a'+i), Type: t, MaxWireVersion: wire})
	}
	return d
}

func plannerOf(d *sdam.Description) *Planner {
	p := NewPlanner(rand.New(rand.NewPCG(1, 2)), new(idleMembers))
	p.Use(d, 15*time.Millisecond)
	return p
}

func TestWhatMustReachThePrimaryDoesSoWhateverItPrefers(t *testing.T) {
	const primary, secondary = 0, 1
	for _, c := range []struct {
		fields     string
		wire, want int
	}{
		{`'find':'c'`, 25, secondary},
		{`'neverHeardOf':1`, 25, secondary},
		{`'insert':'c'`, 25, primary},
		{`'create':'c'`, 25, primary},
		{`'find':'c','autocommit':false`, 25, primary},
		{`'find':'c','readConcern':{'level':'linearizable'}`, 25, primary},
		{`'aggregate':'c','pipeline':[{'$out':'d'}]`, 13, secondary},
		{`'aggregate':'c','pipeline':[{'$out':'d'}]`, 12, primary},
	} {
		p := plannerOf(describe(sdam.ReplicaSetWithPrimary, c.wire, sdam.RSPrimary, sdam.RSSecondary))
		if got, err := p.Choose(request(t, `{`+c.fields+`,'$readPreference':{'mode':'secondary'}}`), &Constraints{}); got != c.want || err != nil {
			t.Errorf("%s at wire version %d went to %d (%v), want %d", c.fields, c.wire, got, err, c.want)
		}
	}
}

func TestTheCacheFollowsTheDescriptionAndStaysBounded(t *testing.T) {
	r := request(t, `{'find':'c','$readPreference':{'mode':'secondary'}}`)
	p := plannerOf(describe(sdam.ReplicaSetWithPrimary, 25, sdam.RSPrimary, sdam.RSSecondary))
	before, _ := p.Choose(r, &Constraints{})
	p.Use(describe(sdam.ReplicaSetWithPrimary, 25, sdam.RSSecondary, sdam.RSPrimary), 0)
	if now, _ := p.Choose(r, &Constraints{}); before != 1 || now != 0 {
		t.Errorf("chose %d, then %d", before, now)
	}
	for i := range 2 * maxCached {
		_, _ = p.Choose(request(t, fmt.Sprintf(`{'find':'c','$readPreference':{'mode':'nearest','tags':[{'n':'%d'}]}}`, i)), &Constraints{})
	}
	if len(p.cache) > maxCached {
		t.Errorf("%d read preferences are cached", len(p.cache))
	}
}

func TestAStandaloneGetsNoNumberAndSoNoRepeat(t *testing.T) {
	r, edits := request(t, `{'insert':'c','txnNumber':1}`), command.Edits{}
	h := after(Classify(r))
	plannerOf(describe(sdam.Single, 25, sdam.Standalone)).Adapt(r, h, sdam.Standalone, &edits)
	if h.Class != OtherWrite || !h.LostNumber || !edits.StripNumber {
		t.Errorf("history %+v, edits %+v", h, edits)
	}
}

func TestARepeatKeepsItsNumberOnAMemberThatCameBackAsAStandalone(t *testing.T) {
	r, edits := request(t, `{'insert':'c','txnNumber':1}`), command.Edits{}
	h := after(Classify(r), Unknown)
	plannerOf(describe(sdam.Single, 25, sdam.Standalone)).Adapt(r, h, sdam.Standalone, &edits)
	if h.Class != NumberedWrite || edits.StripNumber {
		t.Errorf("history %+v, edits %+v", h, edits)
	}
}

func TestRendezvousSpreadsSessionsAndMovesOnlyThoseOfALostRouter(t *testing.T) {
	all := describe(sdam.Sharded, 25, sdam.Mongos, sdam.Mongos, sdam.Mongos)
	fewer := describe(sdam.Sharded, 25, sdam.Mongos, sdam.Mongos, sdam.Unknown)
	var counts [3]int
	for i := range 3000 {
		session := [16]byte{byte(i), byte(i >> 8)}
		chosen := rendezvous(all, session, nil)
		counts[chosen]++
		if then := rendezvous(fewer, session, nil); chosen != 2 && then != chosen || then != rendezvous(all, session, []string{"c:1"}) {
			t.Fatalf("session %d moved from %d to %d", i, chosen, then)
		}
	}
	if slices.Min(counts[:]) < 900 {
		t.Errorf("sessions for each router: %v", counts)
	}
}

func TestASessionServesOneWriteAtATimeAndIsRetiredAfterAnUnknownOutcome(t *testing.T) {
	var s Sessions
	first, second := s.Take(), s.Take()
	s.Return(first, after(NumberedWrite, Refused).MayHaveRun())
	s.Return(second, after(NumberedWrite, Unknown).MayHaveRun())
	again, fresh := s.Take(), s.Take()
	if again != (command.Number{Session: first.Session, Transaction: 2}) || first.Session == second.Session || fresh.Session == second.Session {
		t.Errorf("got %v and %v after %v and %v", again, fresh, first, second)
	}
}

// idleMembers have no requests.
type idleMembers [64]reads.Pace

func (*idleMembers) Load(int) int                  { return 0 }
func (m *idleMembers) Pace(server int) *reads.Pace { return &m[server] }
