package e2e

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestTimersThatJudgeAServer(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{Relayed: true}, []failoverCase{
		{"a write outlasts the proxy's suspension", aWriteOutlastsASuspension},
		{"a held request outlasts the proxy's suspension", aHoldOutlastsASuspension},
		{"distant secondaries that freeze are left", func(t *testing.T, set failoverSet) {
			set.moveAway(t, 50*time.Millisecond)
			readsLeaveAFrozenMember(t, set)
		}},
	})
}

// moveAway gives new connections to every member a round trip, until the test ends.
func (s failoverSet) moveAway(t *testing.T, roundTrip time.Duration) {
	for _, m := range s.Members() {
		m.Relay.SetRoundTrip(roundTrip)
		t.Cleanup(func() { m.Relay.SetRoundTrip(0) })
	}
}

// suspend stops the proxy for a time, which is the fault itself and no wait for a condition.
func (a *app) suspend(d time.Duration) {
	a.t.Helper()
	must(a.t, a.proxy.Freeze())
	time.Sleep(d)
	must(a.t, a.proxy.Thaw())
}

func aWriteOutlastsASuspension(t *testing.T, set failoverSet) {
	a := startProxy(t, proxyOptions{uri: set.URI(), query: "&heartbeatFrequencyMS=500&connectTimeoutMS=3000&socketTimeoutMS=4000"})
	c, primary := a.dial(), set.primary(t)
	c.ok(insertOf(numbered(2)...)...)
	release := turnOn(t, "hangDuringBatchUpdate", primary)
	c.send(failoverIncrementAll()...)
	a.awaitUpdates(primary, 1)
	a.suspend(5 * time.Second)
	equal(t, "documents", a.dial().count(), 2)
	release()
	equal(t, "modified", number(t, accepted(t, c.reply()), "nModified"), 2)
}

func aHoldOutlastsASuspension(t *testing.T, set failoverSet) {
	a := startProxy(t, proxyOptions{uri: set.URI(), query: "&serverSelectionTimeoutMS=4000", admin: true})
	c := a.dial()
	a.do("pause")
	c.send(insertOf(numbered(1)...)...)
	a.awaitHeld(1)
	a.suspend(5 * time.Second)
	a.awaitHeld(1)
	a.do("resume")
	accepted(t, c.reply())
}

// With a login, a connection takes longer to open than a probe's answer may.
func TestSlowReadsOnDistantSecondariesRunOnce(t *testing.T) {
	needsServer(t, 4, 4)
	t.Parallel()
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: mongotest.Options{Relayed: true, Security: mongotest.Security{Login: true}}, ElectionTimeout: 10 * time.Minute, Members: make([]mongotest.Member, 3)})}
	primary := set.primary(t)
	set.moveAway(t, 100*time.Millisecond)
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts + wideWindow, admin: true, listener: freshReads, cluster: "auth: {mode: shared}"})
	a.dial().ok(append(insertOf(numbered(1)...), "writeConcern", doc("w", 3))...)
	a.awaitMetric(3, "member_up")
	onEach := func(servers []*mongotest.Server, command ...any) (n int) {
		for _, s := range servers {
			reply, err := s.Command(t.Context(), a.db, doc(append(command, "$readPreference", prefer("nearest"))...))
			must(t, err)
			count, _ := reply.Lookup("n").AsInt64OK()
			n += int(count)
		}
		return n
	}
	onEach(set.Members(), "profile", 2)
	readers := make([]*client, 20)
	for i := range readers {
		readers[i] = a.dial()
		readers[i].send("find", coll, "filter", doc("$where", "sleep(1000) || true"), "comment", "slow")
	}
	for _, c := range readers {
		equal(t, "documents", len(batch(t, c.reply())), 1)
	}
	runs := []any{"count", "system.profile", "query", doc("command.comment", "slow")}
	equal(t, "runs on the primary", onEach([]*mongotest.Server{primary}, runs...), 0)
	equal(t, "runs on the secondaries", onEach(set.others(primary), runs...), len(readers))
}
