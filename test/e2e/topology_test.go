package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// pair starts a set of two that holds elections only on command.
func pair(t *testing.T, second mongotest.Member) *mongotest.ReplicaSet {
	t.Helper()
	return mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		ElectionTimeout: 10 * time.Minute, Members: []mongotest.Member{{}, second},
	})
}

func TestTheProxyStartsWhileTheDatabaseIsDownAndServesOnceItIsUp(t *testing.T) {
	t.Parallel()
	server := startDedicated(t, mongotest.Options{})
	server.Kill()

	shortTimeout := startProxy(t, proxyOptions{uri: server.uri + "&serverSelectionTimeoutMS=100"}).dial()
	hello := shortTimeout.ok("hello", 1)
	equal(t, "msg", text(hello, "msg"), "isdbgrid")
	equal(t, "maxMessageSizeBytes", number(t, hello, "maxMessageSizeBytes"), largestMessage)
	equal(t, "logicalSessionTimeoutMinutes", number(t, hello, "logicalSessionTimeoutMinutes"), 30)
	reply := shortTimeout.run("find", coll)
	refusedWith(t, reply, codeNoSuitableServer)
	mentions(t, text(reply, "errmsg"), "primary", server.Address, "refused")

	a := startProxy(t, proxyOptions{uri: server.uri + "&serverSelectionTimeoutMS=60000"})
	waiting := a.dial()
	waiting.send(insertOf(doc("_id", 0))...)
	if server.sharded == nil { // a lone address may be a standalone's, so its handshake waits
		// A current driver accepts the hello of a proxy that has seen no server.
		must(t, a.driver().db.RunCommand(t.Context(), doc("hello", 1)).Err())
	}
	must(t, server.Start(t.Context()))
	accepted(t, waiting.reply())
	equal(t, "documents", waiting.count(), 1)
}

func TestDiscoveryStartsAgainAfterItHasDroppedEveryServer(t *testing.T) {
	t.Parallel()
	// The seed's address leads first to a standalone, which is no member of the set.
	seed := mongotest.Use(t, mongotest.StartRelay, standalone(t).Address)
	a := startProxy(t, proxyOptions{uri: "mongodb://" + seed.Address + "/?replicaSet=" + replicaSet(t).Name + "&serverSelectionTimeoutMS=60000"})
	a.awaitLog(seed.Address + " was removed")
	seed.Redirect(member(t, east).Address)
	a.dial().ok(insertOf(doc())...)
	equal(t, "documents", a.direct(member(t, east)).count(), 1)
}

func TestANotPrimaryErrorLeadsTheProxyToTheNewPrimary(t *testing.T) {
	t.Parallel()
	set := pair(t, mongotest.Member{})
	// The monitors are asleep, so only a request's error can reveal the change.
	c := startProxy(t, proxyOptions{uri: set.URI() + quietMonitor}).dial()
	c.ok(append(insertOf(doc("_id", 0)), "writeConcern", doc("w", 2))...)
	next, err := set.StepDown(t.Context())
	must(t, err)

	c.ok(insertOf(doc("_id", 1))...)
	equal(t, "documents", c.count(), 2)
	equal(t, "served by", c.servedBy(nil), next.Address)
}

func TestTheProxyFollowsTheMembersAsTheyChange(t *testing.T) {
	t.Parallel()
	set := pair(t, mongotest.Member{Args: []string{"--setParameter", "localLogicalSessionTimeoutMinutes=7"}})
	primary, secondary := set.Members()[0], set.Members()[1]
	c := startProxy(t, proxyOptions{uri: set.URI() + "&heartbeatFrequencyMS=500"}).dial()
	awaitCount(t, "the lowest session timeout", 7, func() int { return number(t, c.ok("hello", 1), "logicalSessionTimeoutMinutes") })

	must(t, set.Configure(t.Context(), secondary, bson.M{"tags": bson.M{"dc": "south"}}))
	equal(t, "served by", c.servedBy(secondaryIn("south")), secondary.Address)

	primary.Kill()
	mongotest.Eventually(t, "a read from the member that is left", func(context.Context) error {
		if reply := c.run("find", coll, "$readPreference", prefer("primaryPreferred")); has(reply, "code") {
			return fmt.Errorf("%s", reply)
		}
		return nil
	})
	c.readsReach(prefer("nearest"), secondary)

	// The cursor may be on the member that is down.
	if reply := c.run("getMore", int64(12345), "collection", coll); refused(t, reply) == codeCursorNotFound {
		t.Errorf("CursorNotFound, though a member could not be asked: %s", reply)
	}
}

func TestASlowMemberIsOutsideTheLatencyWindow(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	set := pair(t, mongotest.Member{})
	fast, slow := set.Members()[0], set.Members()[1]
	const appName = "distant"
	must(t, slow.FailPoint(t.Context(), "failCommand", "alwaysOn", doc(
		"failCommands", bson.A{"hello", "isMaster"}, "appName", appName, "blockConnection", true, "blockTimeMS", 1000)))
	c := startProxy(t, proxyOptions{uri: set.URI() + "&localThresholdMS=100", db: appName}).dial().on("admin")
	equal(t, "served by", c.servedBy(prefer("secondary")), slow.Address)
	c.readsReach(prefer("nearest"), fast)
}

func TestASetOfMixedVersionsIsServedThroughAnUpgrade(t *testing.T) {
	t.Parallel()
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		ElectionTimeout: 10 * time.Minute, Members: []mongotest.Member{{Version: mongotest.DefaultVersion}, {Version: mongotest.NewVersion}},
	})}
	set.settle(t)
	older, newer := set.Members()[0], set.Members()[1]
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts + "&heartbeatFrequencyMS=500" + wideWindow})
	c := a.dial()
	wireVersion := func(c *client) int { return number(t, c.ok("hello", 1), "maxWireVersion") }
	lowest, highest := wireVersion(a.direct(older)), wireVersion(a.direct(newer))
	equal(t, "the members' wire versions differ", lowest < highest, true)

	load := a.load(connectLoad(t, a.proxy.URI()+"/?retryWrites=false&retryReads=false", a.db), map[string]workload{"updateOne": byUpdateOne})
	set.stepDown(t)
	load.advance()
	equal(t, "the primary", c.servedBy(nil), newer.Address)
	c.readsReach(prefer("nearest"), older, newer)
	equal(t, "the wire version beside an older secondary", wireVersion(c), lowest)

	must(t, set.Remove(t.Context(), older))
	awaitCount(t, "the wire version once that has left", highest, func() int { return wireVersion(c) })
	load.check()
}
