package e2e

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const onlySecondaries = "readPreference: secondary, readYourWrites: true"

func readsSeeAnyonesWrites(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads, cluster: patientReads})
	primary, reader, v := set.primary(t), a.dial(), 0
	for name, writer := range map[string]*client{"another instance": a.secondInstance().dial(), "no instance": a.direct(primary)} {
		resume := stopApplying(t, primary, set.others(primary)...)
		writer.ok(atOnce(failoverIncrement(0))...)
		stale := a.direct(set.others(primary)[0]).ok("find", coll, "filter", doc("_id", 0), "$readPreference", prefer("secondary"))
		equal(t, "a direct read misses the write", number(t, batch(t, stale)[0], "v") <= v, true)
		reader.send("find", coll, "filter", doc("_id", 0))
		reader.unanswered()
		resume()
		v++
		equal(t, "v after a write through "+name, number(t, batch(t, reader.reply())[0], "v"), v)
	}
	equal(t, "reads on the primary", a.readsOn(primary), 0)
	equal(t, "questions", a.scrape().sum("read_questions_total"), 2)
}

func readsOfViews(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: onlySecondaries})
	c, sources := a.dial(), map[string]string{"view": "plain"}
	c.ok("create", "view", "viewOn", "plain", "pipeline", bson.A{})
	if serverAtLeast(t, 5, 0) {
		c.ok("create", "series", "timeseries", doc("timeField", "at"))
		sources["series"] = "series"
	}
	for name, source := range sources {
		for i := range 20 {
			c.ok(atOnce([]any{"insert", source, "documents", bson.A{doc("at", time.Now())}})...)
			equal(t, "documents in the "+name, len(batch(t, c.ok("find", name))), i+1)
		}
	}
	equal(t, "reads on the primary", a.readsOn(set.primary(t)), 0)
}

func readsOfLocal(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c := a.dial().on("local")
	c.ok(atOnce([]any{"insert", a.db, "documents", numbered(1)})...)
	equal(t, "documents", len(batch(t, c.ok("find", a.db))), 1)
	equal(t, "documents under a named preference", len(batch(t, c.ok("find", a.db, "$readPreference", prefer("secondaryPreferred")))), 1)
}

func readsOfLaterBatches(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: onlySecondaries, cluster: patientReads})
	c, primary := a.dial(), set.primary(t)
	c.ok(everywhere([]any{"insert", "long", "documents", numbered(40)})...)
	cursor := cursorID(t, c.ok("find", "long", "batchSize", 0, "hint", doc("_id", 1)))
	next := func(c *client) int {
		return number(t, batch(t, c.ok("getMore", cursor, "collection", "long", "batchSize", 1))[0], "v")
	}
	touch := func() {
		c.ok(atOnce([]any{"update", "long", "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("v", 1)), "multi", true)}})...)
	}
	// A server reads one document ahead of each batch.
	for v := range 10 {
		touch()
		equal(t, "the second document has the write", max(next(c), next(c)), v+1)
	}
	other := a.secondInstance().dial()
	touch()
	equal(t, "the same through another instance", max(next(other), next(other)), 11)

	a.options.cluster = ""
	a.reload()
	resume := stopApplying(t, primary, set.others(primary)...)
	touch()
	equal(t, "v on a member that is stuck", max(next(c), next(c)), 11)
	defer set.removePrimary(t)()
	defer resume()
	equal(t, "v with no primary", next(c), 11)
}

func readsThatMissAnIndex(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads, cluster: patientReads})
	c, primary := a.dial(), set.primary(t)
	if serverAtLeast(t, 4, 4) { // whose secondaries lack an index only in a rolling build
		for _, s := range set.others(primary) {
			must(t, s.FailPoint(t.Context(), "failCommand", "alwaysOn", doc("failCommands", bson.A{"find"}, "errorCode", 291, "appName", a.db)))
			defer func() { must(t, s.FailPoint(t.Context(), "failCommand", "off", nil)) }()
		}
	} else {
		release := turnOn(t, "hangAfterStartingIndexBuild", set.others(primary)...)
		defer func() {
			release()
			for _, s := range set.others(primary) {
				direct := a.direct(s)
				await(t, "the build to end", func() bool {
					return secureOK(direct.run("find", coll, "hint", "v", "$readPreference", prefer("secondary")))
				})
			}
		}()
	}
	c.ok("createIndexes", coll, "indexes", bson.A{doc("key", doc("v", 1), "name", "v")})
	equal(t, "documents", len(batch(t, c.ok("find", coll, "hint", "v"))), 2)
	equal(t, "reads on the primary, and for an index", fmt.Sprint(a.readsOn(primary), a.fallbacks("index")), "1 1")
	equal(t, "indexes", len(batch(t, c.ok("listIndexes", coll))), 2)
}

func readsWithNoPrimary(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c, restore := a.dial(), set.removePrimary(t)
	a.awaitMetric(0, "cluster_writable")
	reply := c.run("find", coll, "maxTimeMS", 50)
	refusedWith(t, reply, failoverCodeMaxTime)
	mentions(t, text(reply, "errmsg"), "needs a primary")
	c.send("find", coll)
	a.awaitHeld(1)
	restore()
	equal(t, "documents", len(batch(t, c.reply())), 2)
}

func TestFreshReadsAreAnsweredWhileTheSetHasNoMajority(t *testing.T) {
	t.Parallel()
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		ElectionTimeout: 10 * time.Minute, Members: []mongotest.Member{{}, {}, {Settings: bson.M{"arbiterOnly": true}}}})}
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, listener: freshReads, cluster: patientReads, admin: true})
	c, old := a.dial(), set.primary(t)
	next := set.Members()[0]
	if next == old {
		next = set.Members()[1]
	}
	c.ok(append(insertOf(numbered(2)...), "writeConcern", doc("w", 2))...)
	read := []any{"find", coll, "readConcern", doc("level", "majority"), "$readPreference", prefer("secondaryPreferred")}
	await(t, "a majority read to see them", func() bool { return len(batch(t, a.direct(next).ok(read...))) == 2 })
	old.Kill()
	set.elect(t, next)
	c.ok(atOnce(insertOf(doc()))...)
	if !serverAtLeast(t, 8, 1) { // later servers make the read wait themselves
		equal(t, "documents", len(batch(t, c.ok(read...))), len(batch(t, a.direct(next).ok(read...))))
	}
	equal(t, "documents at the default concern", c.count(), 3)
	must(t, old.Start(t.Context()))
}
