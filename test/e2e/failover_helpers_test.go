package e2e

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	// longTimeouts keeps the proxy's own timeouts out of a test, so that none can be what rescues it.
	longTimeouts = "&serverSelectionTimeoutMS=600000&connectTimeoutMS=600000"

	failoverCodeMasked  = 6
	failoverCodeMaxTime = 50
)

// failoverSet is a replica set that holds an election only on command, however busy the machine is.
type failoverSet struct{ *mongotest.ReplicaSet }

// failoverCase is a test that takes its turn on a set, and leaves all members running.
type failoverCase struct {
	name string
	run  func(*testing.T, failoverSet)
}

func failoverCases(t *testing.T, members int, options mongotest.Options, cases []failoverCase) {
	t.Parallel()
	options.Args = append(options.Args, "--setParameter", "transactionLifetimeLimitSeconds=600")
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: options, ElectionTimeout: 10 * time.Minute, Unchained: true, Members: make([]mongotest.Member, members),
	})}
	set.settle(t)
	for _, c := range cases {
		if !t.Run(c.name, func(t *testing.T) { c.run(t, set) }) {
			set.repair(t)
		}
		set.settle(t)
	}
}

// repair undoes what a failed case may have left.
func (s failoverSet) repair(t *testing.T) {
	for _, m := range s.Members() {
		if m.Running() {
			must(t, m.Thaw())
		} else {
			must(t, m.Start(t.Context()))
		}
		must(t, m.FailPoint(t.Context(), "stopReplProducer", "off", nil))
	}
	s.elect(t, s.Members()...)
}

func (s failoverSet) primary(t *testing.T) *mongotest.Server {
	t.Helper()
	primary, err := s.Primary(t.Context())
	must(t, err)
	return primary
}

func (s failoverSet) others(than *mongotest.Server) []*mongotest.Server {
	return slices.DeleteFunc(s.Members(), func(m *mongotest.Server) bool { return m == than })
}

// elect has the candidates stand in turn, since only one that is up to date can win.
func (s failoverSet) elect(t *testing.T, candidates ...*mongotest.Server) {
	t.Helper()
	turn := 0
	mongotest.Eventually(t, "a new primary", func(ctx context.Context) error {
		for _, m := range candidates {
			status, err := m.Command(ctx, "admin", doc("replSetGetStatus", 1))
			if err != nil || number(t, status, "myState") != 1 {
				continue
			}
			if role, err := m.Hello(ctx); err != nil || role.Primary {
				return err
			}
			// One that is ahead would have to roll back, and the set would have no majority meanwhile.
			if slices.ContainsFunc(candidates, func(other *mongotest.Server) bool {
				return other != m && failoverNewest(ctx, other, "writtenOpTime", "appliedOpTime").After(failoverNewest(ctx, m, "appliedOpTime"))
			}) {
				return errors.New("the winner is catching up")
			}
			// It would otherwise wait to hear from a frozen member.
			return errors.Join(errors.New("the winner takes no writes yet"), m.Admin(ctx, doc("replSetAbortPrimaryCatchUp", 1)))
		}
		turn++
		m := candidates[turn%len(candidates)]
		return errors.Join(errors.New("no winner yet"), m.Admin(ctx, doc("replSetFreeze", 0)), m.Admin(ctx, doc("replSetStepUp", 1)))
	})
}

// removePrimary leaves the set with no primary until restore is called.
func (s failoverSet) removePrimary(t *testing.T) (restore func()) {
	t.Helper()
	must(t, s.primary(t).Admin(t.Context(), doc("replSetStepDown", 600, "force", true, "secondaryCatchUpPeriodSecs", 0)))
	return func() { s.elect(t, s.Members()...) }
}

// stepDown hands over to another member.
func (s failoverSet) stepDown(t *testing.T) {
	t.Helper()
	old := s.primary(t)
	must(t, old.Admin(t.Context(), doc("replSetStepDown", 600, "secondaryCatchUpPeriodSecs", 60)))
	// A candidate of the test's would compete with the one that the old primary has just named.
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	if _, err := s.Primary(ctx); err != nil {
		s.elect(t, s.others(old)...)
	}
	must(t, old.Admin(t.Context(), doc("replSetFreeze", 0)))
}

// kill replaces the primary, which is down until revive is called.
func (s failoverSet) kill(t *testing.T) (revive func()) {
	t.Helper()
	old := s.primary(t)
	old.Kill()
	s.elect(t, s.others(old)...)
	return func() { must(t, old.Start(t.Context())) }
}

// freeze replaces the primary, which is silent until thaw is called.
func (s failoverSet) freeze(t *testing.T) (thaw func()) {
	t.Helper()
	old := s.primary(t)
	successor, follower := s.others(old)[0], s.others(old)[1]
	// A member that is copying from the frozen one would take half a minute to look elsewhere.
	stopCopying(t, follower, old)
	// The successor must have all that the follower has.
	_, err := old.Command(t.Context(), "settle", doc(failoverMajority(insertOf(doc()))...))
	must(t, errors.Join(err, old.Freeze()))
	s.elect(t, successor)
	must(t, follower.Admin(t.Context(), doc("replSetSyncFrom", successor.Address)))
	must(t, follower.FailPoint(t.Context(), "stopReplProducer", "off", nil))
	return func() {
		must(t, old.Thaw())
		must(t, s.WaitHealthy(t.Context()))
	}
}

// stopCopying holds until the fail point stopReplProducer is turned off.
func stopCopying(t *testing.T, secondary, primary *mongotest.Server) {
	t.Helper()
	before := failoverTimesEntered(t, secondary, doc("configureFailPoint", "stopReplProducer", "mode", "alwaysOn"))
	mongotest.Eventually(t, "a secondary to stop copying", func(ctx context.Context) error {
		must(t, primary.Admin(t.Context(), doc("appendOplogNote", 1, "data", doc("n", 1), "writeConcern", doc("w", 1))))
		return waitForFailPoint(ctx, secondary, "stopReplProducer", before, 200*time.Millisecond)
	})
}

// waitForFailPoint returns once a fail point has been met more often than before.
func waitForFailPoint(ctx context.Context, server *mongotest.Server, name string, before int, limit time.Duration) error {
	return server.Admin(ctx, doc("waitForFailPoint", name, "timesEntered", before+1, "maxTimeMS", limit.Milliseconds()))
}

// failoverTimesEntered configures a fail point, and returns how often it has ever been met.
// It is not for polling: the fail point is off while it is configured, and what it held may go on.
func failoverTimesEntered(t *testing.T, server *mongotest.Server, configure bson.D) int {
	t.Helper()
	reply, err := server.Command(t.Context(), "admin", configure)
	must(t, err)
	return number(t, reply, "count")
}

// settle waits until every member has all writes, from the primary itself, so that any could be elected.
// Under load, on a busy machine, one that is behind may never catch up.
func (s failoverSet) settle(t *testing.T) {
	t.Helper()
	mongotest.Eventually(t, "every member to catch up", func(ctx context.Context) error {
		primary, err := s.Primary(ctx)
		if err != nil {
			return err
		}
		reply, err := primary.Command(ctx, "settle", doc(append(insertOf(doc()), "writeConcern", doc("w", len(s.Members()), "wtimeout", 1000))...))
		if err == nil && has(reply, "writeConcernError") {
			err = errors.New(reply.String())
		}
		return errors.Join(err, s.unchain(ctx, primary))
	})
	must(t, s.WaitHealthy(t.Context()))
}

// unchain redirects each secondary that copies from another, and fails if there was one.
// After an election on MongoDB 4.2 that goes on, whatever the set's config says.
func (s failoverSet) unchain(ctx context.Context, primary *mongotest.Server) error {
	for _, m := range s.others(primary) {
		status, err := m.Command(ctx, "admin", doc("replSetGetStatus", 1))
		if err != nil {
			return err
		}
		if source := text(status, "syncSourceHost"); source != "" && source != primary.Address {
			return errors.Join(fmt.Errorf("%s copies from %s", m.Address, source), m.Admin(ctx, doc("replSetSyncFrom", primary.Address)))
		}
	}
	return nil
}

// block makes other writers of one document wait, until the primary changes.
func (s failoverSet) block(a *app, write []any) {
	a.t.Helper()
	a.direct(s.primary(a.t)).ok(newTransaction().with(write...)...)
}

func failoverMajority(command []any) []any {
	return append(command, "writeConcern", doc("w", "majority"))
}

func failoverIncrement(id int) []any { return updateOf(id, doc("$inc", doc("v", 1))) }

func failoverIncrementAll() []any {
	return []any{"update", coll, "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("v", 1)), "multi", true)}}
}

// failoverMasked fails the test unless reply has an error that says so, at any
// level, that would not make a driver mark the proxy as down, and that has just these labels.
func failoverMasked(t *testing.T, reply bson.Raw, says string, labels ...string) {
	t.Helper()
	fault := reply
	for _, path := range [][]string{{"writeConcernError"}, {"writeErrors", "0"}} {
		if inner, ok := reply.Lookup(path...).DocumentOK(); ok {
			fault = inner
			equal(t, "the code in "+path[0], number(t, fault, "code"), failoverCodeMasked)
		}
	}
	equal(t, "code", number(t, fault, "code"), failoverCodeMasked)
	mentions(t, text(fault, "errmsg"), says)
	for _, trace := range []string{"topologyVersion", "not master", "node is recovering"} {
		if strings.Contains(reply.String(), trace) {
			t.Errorf("%q is in %s", trace, reply)
		}
	}
	failoverLabelled(t, reply, labels...)
}

func failoverLabelled(t *testing.T, reply bson.Raw, want ...string) {
	t.Helper()
	var got struct {
		Labels []string `bson:"errorLabels"`
	}
	must(t, bson.Unmarshal(reply, &got))
	if !slices.Equal(slices.Sorted(slices.Values(got.Labels)), slices.Sorted(slices.Values(want))) {
		t.Errorf("want the labels %v in %s", want, reply)
	}
}

// failoverNewest returns the first of these optimes that the member reports, or zero.
func failoverNewest(ctx context.Context, m *mongotest.Server, names ...string) (at bson.Timestamp) {
	status, _ := m.Command(ctx, "admin", doc("replSetGetStatus", 1))
	for _, name := range names {
		var found bool
		if at.T, at.I, found = status.Lookup("optimes", name, "ts").TimestampOK(); found {
			break
		}
	}
	return at
}

// turnOn keeps a fail point on, until release is called or the test ends.
func turnOn(t *testing.T, failPoint string, servers ...*mongotest.Server) (release func()) {
	t.Helper()
	set := func(mode string) {
		for _, s := range servers {
			must(t, s.FailPoint(context.Background(), failPoint, mode, nil))
		}
	}
	set("alwaysOn")
	release = func() { set("off") }
	t.Cleanup(release)
	return release
}
