package e2e

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestARebuiltSetIsUsedAgain(t *testing.T) {
	t.Parallel()
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{ElectionTimeout: 10 * time.Minute})}
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, admin: true})
	c := a.dial()
	age := func() {
		for range 4 {
			set.settle(t)
			set.stepDown(t)
		}
		c.ok(failoverMajority(insertOf(numbered(3)...))...)
	}
	age()
	cursor := c.openCursor()
	must(t, set.Rebuild(t.Context()))
	c.ok(insertOf(doc())...)
	equal(t, "documents", c.count(), 1)
	refusedWith(t, c.run("getMore", cursor, "collection", coll), codeCursorNotFound)
	a.awaitLog("initiated anew")

	// A member that stays silent might be the real primary, so only the operator can say that it is not.
	age()
	_, err := set.Add(t.Context(), mongotest.Member{Settings: bson.M{"priority": 0, "votes": 0}})
	must(t, err)
	awaitCount(t, "members", 4, func() int { return len(a.cluster().Members) })
	must(t, set.Rebuild(t.Context()))
	await(t, "a stale primary", func() bool { return strings.Contains(a.get("/api/status"), "marked stale") })
	c.send(insertOf(doc())...)
	a.awaitHeld(1)
	a.reload()
	accepted(t, c.reply())
	equal(t, "documents", c.count(), 1)
}

func TestAReloadThatChangesAnOption(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"still takes a read from a frozen primary", reloadBesideFrozenPrimary},
		{"logs no outage", reloadQuietly},
	})
}

func reloadBesideFrozenPrimary(t *testing.T, set failoverSet) {
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, admin: true})
	c, old := a.dial(), set.primary(t)
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	a.fail(old, "find", 1, "blockConnection", true, "blockTimeMS", forever)
	c.send("find", coll)
	a.awaitRunning(old, "find", 1)
	a.options.query = "&maxPoolSize=7"
	a.reload()
	thaw := set.freeze(t)
	equal(t, "documents", len(batch(t, c.reply())), 1)
	thaw()
	must(t, old.Restart(t.Context())) // which ends the blocked find
}

func reloadQuietly(t *testing.T, set failoverSet) {
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, admin: true})
	for _, m := range set.Members() {
		await(t, "the first lines about "+m.Address, func() bool {
			return regexp.MustCompile(m.Address + ` (is now )?RS(Primary|Secondary)`).MatchString(a.proxy.Log())
		})
	}
	before := len(a.proxy.Log())
	a.options.query = "&maxPoolSize=7"
	a.reload()
	a.dial().count()
	must(t, a.proxy.Stop())
	for line := range strings.Lines(a.proxy.Log()[before:]) {
		if regexp.MustCompile(`Unknown|NoPrimary|WARN|removed|added`).MatchString(line) {
			t.Errorf("this reads like an outage: %s", line)
		}
	}
}
