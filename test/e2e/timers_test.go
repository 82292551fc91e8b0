package e2e

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestTimersThatJudgeAServer(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{Relayed: true}, []failoverCase{
		{"a write outlasts the proxy's suspension", aWriteOutlastsASuspension},
		{"a held request outlasts the proxy's suspension", aHoldOutlastsASuspension},
		{"slow reads on distant secondaries run once", slowDistantReadsRunOnce},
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

func slowDistantReadsRunOnce(t *testing.T, set failoverSet) {
	set.moveAway(t, 150*time.Millisecond)
	a := startReading(t, set, proxyOptions{listener: freshReads})
	primary := set.primary(t)
	readers := make([]*client, 20)
	for i := range readers {
		readers[i] = a.dial()
	}
	for _, s := range set.Members() {
		a.direct(s).ok("profile", 2)
	}
	for _, c := range readers {
		c.send("find", coll, "filter", doc("_id", 0, "$where", "sleep(1000) || true"), "comment", "slow")
	}
	for _, c := range readers {
		equal(t, "documents", len(batch(t, c.reply())), 1)
	}
	runs := func(servers ...*mongotest.Server) (n int) {
		for _, s := range servers {
			n += len(batch(t, a.direct(s).ok("find", "system.profile", "filter", bson.M{"command.comment": "slow"}, "$readPreference", prefer("nearest"))))
		}
		return n
	}
	equal(t, "runs on the primary", runs(primary), 0)
	equal(t, "runs on the secondaries", runs(set.others(primary)...), len(readers))
}
