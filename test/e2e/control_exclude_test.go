package e2e

import (
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestAnExcludedMemberFinishesItsCursorsAndGetsNoNewWork(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts + wideWindow, admin: true})
	a.seed(3)
	c, excluded := a.dial(), member(t, west)
	cursor := c.openCursor("$readPreference", secondaryIn("west"))
	stream := cursorID(t, c.ok("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc(), "$readPreference", secondaryIn("west")))
	a.begin("exclude", member(t, east).Address).fails("switch over first")
	a.begin("exclude", "nowhere").fails("no such member", excluded.Address)
	a.begin("exclude", excluded.Address, "--timeout", "100ms").fails("stays excluded", "2 open cursors")

	exclude := a.begin("exclude", excluded.Address, "--timeout", "1m")
	for range 20 {
		equal(t, "the member", c.servedBy(prefer("secondary")), member(t, north).Address)
	}
	failoverMasked(t, c.run("getMore", stream, "collection", coll), "must resume", "ResumableChangeStreamError")
	exclude.stillWaits()
	equal(t, "documents", len(batch(t, c.ok("getMore", cursor, "collection", coll))), 3)
	exclude.succeeds()
	mentions(t, a.do("status"), "RSSecondary, excluded")
	a.do("include", excluded.Address)
	c.readsReach(prefer("secondary"), excluded, member(t, north))
}

func TestCursorsGoOnAtAMemberThatIsHidden(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{ElectionTimeout: 10 * time.Minute,
		Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0}}}})
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, admin: true})
	c, hidden := a.dial(), set.Members()[1]
	c.ok(append(insertOf(numbered(3)...), "writeConcern", doc("w", 2))...)
	cursor := c.openCursor("$readPreference", prefer("secondary"))
	must(t, set.Configure(t.Context(), hidden, bson.M{"hidden": true}))
	awaitCount(t, "members", 1, func() int { return len(a.cluster().Members) })
	equal(t, "a new read's member", c.servedBy(prefer("secondaryPreferred")), set.Members()[0].Address)
	a.dial().nextIs(cursor, 0)
	equal(t, "documents left", len(batch(t, c.ok("getMore", cursor, "collection", coll))), 2)
	awaitCount(t, "connections to it", 0, func() int {
		return len(batch(t, a.direct(hidden).on("admin").ok("aggregate", 1, "cursor", doc(), "$readPreference", prefer("secondary"), "pipeline",
			bson.A{doc("$currentOp", doc("idleConnections", true)), doc("$match", doc("appName", a.db))})))
	})
}
