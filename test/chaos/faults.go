package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/proxy"
	"github.com/mongoroute/mongoroute/test/mongotest"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

// fault is one kind of trouble. cause returns once it has been undone.
type fault struct {
	name  string
	cause func(context.Context, *faultEnv) error
}

var faults = []fault{
	{"step-down", stepDown},
	{"kill", kill},
	{"freeze", freeze},
	{"restart", restart},
	{"reconfigure", reconfigure},
	{"cut", cut},
	{"lose-replies", loseReplies},
	{"half-open", halfOpen},
	{"cut-clients", cutClients},
	{"reload", reload},
	{"pause", pause},
	{"switchover", switchover},
	{"restart-proxies", restartProxies},
	{"kill-proxy", killProxy},
	{"freeze-proxy", freezeProxy},
	{"cut-off-proxy", cutOffProxy},
	{"neighbours", neighbours},
	{"lag", lag},
	{"lag-and-kill", lagAndKill},
}

var allFaults = slices.Concat(faults, replayFaults)

func faultNames(of []fault) (names []string) {
	for _, f := range of {
		names = append(names, f.name)
	}
	return names
}

type step struct {
	fault
	random *rand.Rand
}

// newSchedule goes through all kinds in a new order each time, so that a short run has them all too.
func newSchedule(s settings) ([]step, error) {
	known, seed := faults, s.seed
	if s.replay {
		known = allFaults
	}
	chosen := slices.Clone(known)
	if s.only != "" {
		chosen = nil
		for name := range strings.SplitSeq(s.only, ",") {
			i := slices.Index(faultNames(known), name)
			if i < 0 {
				return nil, fmt.Errorf("there is no fault %q; there are %s", name, strings.Join(faultNames(known), ", "))
			}
			chosen = append(chosen, known[i])
		}
	}
	order, schedule := rand.New(rand.NewPCG(seed, 0)), make([]step, s.faults)
	for i := range schedule {
		if i%len(chosen) == 0 {
			order.Shuffle(len(chosen), func(a, b int) { chosen[a], chosen[b] = chosen[b], chosen[a] })
		}
		schedule[i] = step{chosen[i%len(chosen)], rand.New(rand.NewPCG(seed, uint64(i+1)))}
	}
	return schedule, nil
}

// faultEnv is what a fault acts on.
type faultEnv struct {
	*rig
	random  *rand.Rand
	load    *traffic.Load
	history *history
}

const steeringTimeout = 20 * time.Second

// pickMember is the primary two times in three.
func (s *faultEnv) pickMember(ctx context.Context) (*mongotest.Server, error) {
	if members := s.set.Members(); s.random.IntN(2) == 0 {
		return members[s.random.IntN(len(members))], nil
	}
	return s.set.Primary(ctx)
}

// sleepUpTo lets a fault last for a random time.
func (s *faultEnv) sleepUpTo(most time.Duration) {
	time.Sleep(time.Duration(s.random.Int64N(int64(most))))
}

// awaitFailover lets a member stay away until the others have a primary, or for less than that.
func (s *faultEnv) awaitFailover(ctx context.Context) (err error) {
	if s.random.IntN(4) > 0 {
		_, err = s.set.Primary(ctx)
	}
	s.sleepUpTo(1500 * time.Millisecond)
	return err
}

// withLongTransactions lifts the rig's short limit on transactions while do runs. A transaction keeps the limit that it began under.
func (s *faultEnv) withLongTransactions(ctx context.Context, do func() error) error {
	primary, err := s.set.Primary(ctx)
	if err != nil {
		return err
	}
	limit := func(seconds int) error {
		return primary.Admin(ctx, mongotest.Doc("setParameter", 1, "transactionLifetimeLimitSeconds", seconds))
	}
	if err := limit(600); err != nil {
		return err
	}
	return errors.Join(do(), limit(transactionLifetime))
}

func stepDown(ctx context.Context, s *faultEnv) error {
	return mongotest.Wait(ctx, "a step-down", func(ctx context.Context) error {
		_, err := s.set.StepDown(ctx)
		return err
	})
}

func kill(ctx context.Context, s *faultEnv) error {
	member, err := s.pickMember(ctx)
	if err != nil {
		return err
	}
	member.Kill()
	return errors.Join(s.awaitFailover(ctx), member.Start(ctx))
}

func freeze(ctx context.Context, s *faultEnv) error {
	member, err := s.pickMember(ctx)
	if err != nil {
		return err
	}
	return errors.Join(member.Freeze(), s.awaitFailover(ctx), member.Thaw())
}

func restart(ctx context.Context, s *faultEnv) error {
	member, err := s.pickMember(ctx)
	if err != nil {
		return err
	}
	return member.Restart(ctx)
}

// reconfigure hides a secondary, which takes it out of the topology, and brings it back with a new tag.
func reconfigure(ctx context.Context, s *faultEnv) error {
	primary, err := s.set.Primary(ctx)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(s.set.Members(), func(m *mongotest.Server) bool { return m == primary })
	member := others[s.random.IntN(len(others))]
	if err := s.set.Configure(ctx, member, bson.M{"priority": 0, "hidden": true}); err != nil {
		return err
	}
	s.sleepUpTo(time.Second)
	return s.set.Configure(ctx, member, bson.M{"priority": 1, "hidden": false, "tags": bson.M{"rack": fmt.Sprint(s.random.IntN(9))}})
}

// holdBack stops a secondary at a fail point, lets every worker go on past it, and calls then before it lets the secondary go.
func (s *faultEnv) holdBack(ctx context.Context, failPoint string, then func(primary, other *mongotest.Server) error) error {
	primary, err := s.set.Primary(ctx)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(s.set.Members(), func(m *mongotest.Server) bool { return m == primary })
	behind, other := others[0], others[1]
	if err := behind.FailPoint(ctx, failPoint, "alwaysOn", nil); err != nil {
		return err
	}
	_ = other.Admin(ctx, mongotest.Doc("replSetSyncFrom", primary.Address)) // it may copy from there already
	err = s.load.Advance()
	if err == nil {
		err = then(primary, other)
	}
	return errors.Join(err, behind.FailPoint(ctx, failPoint, "off", nil))
}

// lag keeps a secondary behind, and half of the time through an election too.
func lag(ctx context.Context, s *faultEnv) error {
	return s.holdBack(ctx, "rsSyncApplyStop", func(_, other *mongotest.Server) (err error) {
		if s.random.IntN(2) == 0 {
			err = s.set.StepUp(ctx, other)
			s.sleepUpTo(time.Second)
		}
		return err
	})
}

// lagAndKill leaves the primary's cursors two secondaries to go on at, one of which is behind.
// That one copies nothing, since it could win the election with writes that it has copied and not applied.
func lagAndKill(ctx context.Context, s *faultEnv) error {
	return s.holdBack(ctx, "stopReplProducer", func(primary, _ *mongotest.Server) error {
		primary.Kill()
		_, err := s.set.Primary(ctx)
		return errors.Join(err, primary.Start(ctx))
	})
}

func cut(_ context.Context, s *faultEnv) error {
	for range 1 + s.random.IntN(2) {
		for _, relay := range s.relays {
			relay.Cut()
		}
		s.sleepUpTo(time.Second)
	}
	return nil
}

// loseReplies makes sure of the worst case: the write has been applied, and its reply is lost.
func loseReplies(ctx context.Context, s *faultEnv) error {
	primary, err := s.set.Primary(ctx)
	if err != nil {
		return err
	}
	s.relays[primary].Mute()
	defer s.relays[primary].Cut()
	before := int64(-1)
	err = mongotest.Wait(ctx, "a write to be applied", func(ctx context.Context) error {
		reply, err := primary.Command(ctx, database, mongotest.Doc("count", ledger, "$readPreference", mongotest.Doc("mode", "nearest")))
		if err != nil {
			return err
		}
		n := reply.Lookup("n").AsInt64()
		if before < 0 {
			before = n
		}
		if n == before {
			return errors.New("the ledger has not grown")
		}
		return nil
	})
	s.sleepUpTo(time.Second)
	return err
}

func halfOpen(ctx context.Context, s *faultEnv) error {
	member, err := s.pickMember(ctx)
	if err == nil {
		s.relays[member].Orphan(6 * time.Second)
	}
	return err
}

func cutClients(_ context.Context, s *faultEnv) error {
	if s.random.IntN(2) == 0 {
		s.front.Mute()
		s.sleepUpTo(300 * time.Millisecond)
	}
	s.front.Cut()
	return nil
}

// reload changes a limit, and half of the time the URI too, which makes the proxy discover the set anew.
func reload(ctx context.Context, s *faultEnv) error {
	if s.random.IntN(2) == 0 {
		s.poolSize = 3 + s.random.IntN(20) // under a lower cap, the neighbours could keep the only place for writes
	}
	maxHeld := 1000 + s.random.IntN(1000)
	for _, in := range s.instances {
		if err := in.WriteConfig(s.config(in, maxHeld)); err != nil {
			return err
		}
	}
	return s.pickInstance().admin.Reload(ctx, steeringTimeout)
}

func pause(ctx context.Context, s *faultEnv) error {
	err := s.pickInstance().admin.Pause(ctx, cluster, steeringTimeout)
	s.sleepUpTo(time.Second)
	return errors.Join(err, s.pickInstance().admin.Resume(ctx, cluster, false, steeringTimeout))
}

func switchover(ctx context.Context, s *faultEnv) error {
	_, err := s.pickInstance().admin.Switchover(ctx, cluster, proxy.SwitchoverOptions{}, steeringTimeout)
	for _, member := range s.set.Members() {
		_ = member.Admin(ctx, mongotest.Doc("replSetFreeze", 0)) // the old primary may stand again; the new one refuses this
	}
	return err
}
