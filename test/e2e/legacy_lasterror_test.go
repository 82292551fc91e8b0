package e2e

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"gopkg.in/mgo.v2"
	mgobson "gopkg.in/mgo.v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestOldClientsOnASetThatFailsOver(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"getLastError waits for replication", legacyLastErrorWaits},
		{"getLastError reports an unknown outcome after an election", legacyLastErrorAfterElection},
		{"mgo sees no error when the primary is killed", legacyMgoOutlivesThePrimary},
	})
}

func legacyLastErrorWaits(t *testing.T, set failoverSet) {
	// A server that waited only when a connection had written, or was new, would show here.
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts + "&maxPoolSize=1"})
	c := legacyOver(a.dial())
	c.insert(0, doc("_id", "first"))
	c.confirm("w", 3)
	secondaries := set.others(set.primary(t))
	for _, m := range secondaries {
		must(t, m.Admin(t.Context(), doc("fsync", 1, "lock", true)))
	}
	c.insert(0, doc("_id", 0))
	c.confirm()
	c.confirm("j", true)
	c.confirm("w", "")
	for range 2 {
		reply := accepted(t, c.lastError("w", 3, "wtimeout", 50))
		equal(t, "err", text(reply, "err"), "timeout")
		equal(t, "wtimeout", reply.Lookup("wtimeout").Boolean(), true)
	}
	mentions(t, text(c.lastError("w", 4), "err"), "not enough")
	mentions(t, text(c.lastError("w", "noSuchMode"), "err"), "noSuchMode")

	c.send("getLastError", 1, "w", 3) // in OP_MSG, as the mongo shell sends it
	a.awaitRunning(set.primary(t), "delete", 1)
	c.unanswered()
	for _, m := range secondaries {
		must(t, m.Admin(t.Context(), doc("fsyncUnlock", 1)))
	}
	equal(t, "err", accepted(t, c.reply()).Lookup("err").Type, bson.TypeNull)
}

func legacyUnknown(t *testing.T, reply bson.Raw) {
	t.Helper()
	mentions(t, text(reply, "err"), "outcome is unknown")
}

func legacyLastErrorAfterElection(t *testing.T, set failoverSet) {
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts})
	plain, waiting, later := legacyOver(a.dial()), legacyOver(a.dial()), legacyOver(a.dial())
	for i, c := range []*legacyClient{plain, waiting, later} {
		c.insert(0, doc("_id", i))
		accepted(t, c.command("ping", 1))
	}
	set.stepDown(t)

	legacyUnknown(t, plain.lastError())
	legacyUnknown(t, waiting.lastError("w", "majority"))
	legacyUnknown(t, waiting.lastError("w", "majority"))
	later.insert(0, doc("_id", "later"))
	later.confirm()
	legacyUnknown(t, later.lastError("w", "majority")) // it would vouch for the earlier write too
	for _, c := range []*legacyClient{plain, waiting, later} {
		c.insert(0, doc())
		c.confirm("w", "majority")
	}
}

func legacyMgoOutlivesThePrimary(t *testing.T, set failoverSet) {
	set.settle(t)
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts})
	session := legacyDialMgo(t, a.proxy.URI())
	session.SetSafe(&mgo.Safe{WMode: "majority"})
	c := session.DB(a.db).C(coll)
	must(t, c.Insert(mgobson.M{"_id": "counter", "v": 0}))
	socket := legacyMgoSocket(t, session)

	var rounds atomic.Int32
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	ended := make(chan error, 1)
	go func() {
		var err error
		for err == nil && ctx.Err() == nil {
			err = legacyMgoRound(c, int(rounds.Add(1)))
		}
		ended <- err
	}()
	await := func() {
		target := rounds.Load() + 5
		mongotest.Eventually(t, "five more rounds", func(context.Context) error {
			if rounds.Load() < target && len(ended) == 0 {
				return errors.New("not yet")
			}
			return nil
		})
	}
	await()
	revive := set.kill(t)
	await()
	stop()
	must(t, <-ended)
	equal(t, "the socket", legacyMgoSocket(t, session), socket)
	equal(t, "documents", a.direct(set.primary(t)).count(), int(rounds.Load())+1)
	revive()
}

// legacyMgoRound fails if a write is lost or repeated.
func legacyMgoRound(c *mgo.Collection, n int) error {
	var counter struct{ V int }
	err := errors.Join(
		c.Insert(mgobson.M{"_id": n}),
		c.UpdateId("counter", mgobson.M{"$inc": mgobson.M{"v": 1}}),
		c.FindId("counter").One(&counter))
	if err == nil && counter.V != n {
		err = fmt.Errorf("the counter is %d after %d increments", counter.V, n)
	}
	return err
}

func legacyMgoSocket(t *testing.T, session *mgo.Session) string {
	var reply struct{ You string }
	must(t, session.Run("whatsmyuri", &reply))
	return reply.You
}

func TestGetLastErrorReportsAnUnknownOutcomeAfterAStandaloneRestarts(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	c := legacyOver(startProxy(t, proxyOptions{uri: server.URI() + longTimeouts}).dial())
	c.insert(0, doc("_id", 0))
	c.confirm("j", true)
	mentions(t, text(c.lastError("w", 2), "err"), "'w' > 1")
	c.insert(0, doc("_id", 1))
	accepted(t, c.command("ping", 1))
	server.Kill()
	must(t, server.Start(t.Context()))
	equal(t, "the journalled document", c.count("_id", 0), 1)
	legacyUnknown(t, c.lastError("j", true))
}

func TestGetLastErrorWaitsForTheJournal(t *testing.T) {
	t.Parallel()
	needsServer(t, 8, 0) // for the fail point
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: server.URI()})
	c := legacyOver(a.dial())
	c.insert(0, doc("_id", 0))
	c.confirm("j", true)
	const pause = "pauseJournalFlusherBeforeFlush"
	before := failoverTimesEntered(t, server, doc("configureFailPoint", pause, "mode", "alwaysOn"))
	must(t, waitForFailPoint(t.Context(), server, pause, before, stepTimeout))

	c.insert(0, doc("_id", 1))
	c.confirm()
	c.send("getLastError", 1, "j", true)
	a.awaitRunning(server, "delete", 1)
	c.unanswered()
	must(t, server.FailPoint(t.Context(), pause, "off", nil))
	equal(t, "err", accepted(t, c.reply()).Lookup("err").Type, bson.TypeNull)
}

func TestGetLastErrorThroughAMongosAsksTheShardsThatWereWritten(t *testing.T) {
	t.Parallel()
	cluster := sharded(t)
	a := startProxy(t, proxyOptions{uri: cluster.URI()})
	c := legacyOver(a.dial())
	c.on("admin").ok("enableSharding", a.db)
	c.on("admin").ok("shardCollection", a.db+"."+coll, "key", doc("_id", "hashed"))
	c.insert(0, numbered(20)...)
	c.confirm()
	c.confirm("w", "majority")
	c.confirm("j", true)
	// Each shard has one member, so each objects.
	mentions(t, text(c.lastError("w", 2), "err"), "shard0", "shard1")
	c.update(legacyMulti, doc(), doc("$inc", doc("v", 1)))
	equal(t, "n", number(t, c.confirm("j", true), "n"), 20)
	mentions(t, text(c.lastError("w", 2), "err"), "shard0", "shard1")
	for id := range 6 {
		c.update(0, doc("_id", id), doc("$inc", doc("v", 1)))
		objection := text(c.lastError("w", 2), "err")
		plan := c.ok("explain", doc("find", coll, "filter", doc("_id", id)))
		mentions(t, objection, "at "+text(plan, "queryPlanner", "winningPlan", "shards", "0", "shardName"))
		c.confirm("j", true)
	}
	equal(t, "documents after all the asking", c.count(), 20)

	first := c.find(legacyQuery{n: 5, flags: legacyPartial, query: legacyWith(nil, "$orderby", doc("_id", 1))})
	equal(t, "the sixth document", number(t, c.more(first.cursor, 2).documents[0], "_id"), 5)
	c.kill(first.cursor)
	equal(t, "flags", c.more(first.cursor, 2).flags, legacyCursorNotFound)
}
