package e2e

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestTheCommandTableHasEveryCommandOfEveryServer(t *testing.T) {
	t.Parallel()
	check := func(server *mongotest.Server) {
		commands, err := dial(t, server.Address, "admin").ok("listCommands", 1).Lookup("commands").Document().Elements()
		must(t, err)
		for _, c := range commands {
			if _, classed := command.Find(c.Key()); !classed && c.Key()[0] != '_' {
				t.Errorf("%s has %s: give it a kind in internal/protocol/command", server.MongoDB.Version, c.Key())
			}
		}
	}
	for _, version := range []string{mongotest.OldVersion, "", mongotest.NewVersion} {
		cluster, err := mongotest.StartSharded(t.Context(), mongotest.ShardedOptions{Options: mongotest.Options{Version: version}, Shards: 1})
		must(t, err)
		t.Cleanup(func() { _ = cluster.Close() })
		check(cluster.Shards[0].Members()[0])
		check(cluster.Mongos[0])
		must(t, cluster.Close())
	}
}

func TestAReadOnlyPortTakesRareReads(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), listener: "readOnly: true"})
	proxied, direct := a.dial().on("admin"), a.direct(member(t, east)).on("admin")
	for _, read := range [][]any{{"profile", -1}, {"replSetGetRBID", 1}, {"getDiagnosticData", 1}, {"getShardMap", 1}, {"shardConnPoolStats", 1}} {
		equal(t, fmt.Sprint("the code for ", read), proxied.run(read...).Lookup("code").String(), direct.run(read...).Lookup("code").String())
	}
	for _, change := range [][]any{{"profile", 2}, {"profile", -1, "slowms", 1}} {
		mentions(t, text(proxied.run(change...), "errmsg"), "read-only")
	}
}

func TestReleaseMemoryFollowsItsCursors(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: mongotest.Options{Version: mongotest.NewVersion},
		Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0}}}, ElectionTimeout: 10 * time.Minute})
	c := startProxy(t, proxyOptions{uri: set.URI()}).dial()
	c.ok(append(insertOf(numbered(5)...), "writeConcern", doc("w", 2))...)
	var ids bson.A
	for _, mode := range []string{"primary", "secondary"} {
		ids = append(ids, cursorID(t, c.ok("find", coll, "batchSize", 0, "$readPreference", prefer(mode))))
	}
	var reply struct {
		Released []int64 `bson:"cursorsReleased"`
		NotFound []int64 `bson:"cursorsNotFound"`
	}
	must(t, bson.Unmarshal(c.ok("releaseMemory", append(ids, int64(7))), &reply))
	equal(t, "cursors released", len(reply.Released), 2)
	equal(t, "cursors not found", fmt.Sprint(reply.NotFound), "[7]")
	equal(t, "documents left", len(batch(t, c.ok("getMore", ids[1], "collection", coll))), 5)
}

func TestARoutersCommandsAreAnsweredInFrontOfAReplicaSet(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: replicaSet(t).URI()}).dial().on("admin")
	equal(t, "isdbgrid", number(t, c.ok("isdbgrid", 1), "isdbgrid"), 1)
	for _, name := range []string{"listShards", "balancerStatus", "enableSharding"} {
		reply := c.run(name, 1)
		refusedWith(t, reply, codeCommandNotFound)
		mentions(t, text(reply, "errmsg"), "present: replicaSet")
	}
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), listener: "present: replicaSet"})
	equal(t, "as a replica set", text(a.dial().on("admin").run("isdbgrid", 1), "errmsg"), text(a.direct(member(t, east)).on("admin").run("isdbgrid", 1), "errmsg"))
}

func TestTheProxysNumberFailsNoDeepDocument(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{})
	for depth := 176; depth <= 181; depth++ {
		var nested any = 1
		for range depth {
			nested = doc("a", nested)
		}
		var codes []string
		for i, c := range []*client{a.direct(a.primary()), a.dial()} {
			id := 2*depth + i
			c.run(insertOf(doc("_id", id, "v", 0, "deep", nested))...)
			reply := c.run("findAndModify", coll, "query", doc("_id", id), "update", doc("$inc", doc("v", 1)), "fields", doc("v", 1), "new", true)
			codes = append(codes, reply.Lookup("code").String()+reply.Lookup("value", "v").String())
		}
		equal(t, fmt.Sprint("at depth ", depth), codes[1], codes[0])
	}
}

func TestANumberedWriteKeepsItsClientsSessionAlive(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: member(t, east).URI()})
	lsid := session()
	a.dial().ok(append(insertOf(doc()), "lsid", lsid)...)
	server := a.direct(member(t, east)).on("admin")
	awaitCount(t, "uses of the client's session", 1, func() int {
		return len(batch(t, server.ok("aggregate", 1, "cursor", doc(), "pipeline", bson.A{
			doc("$listLocalSessions", doc("allUsers", true)), doc("$match", doc("_id.id", lsid[0].Value)),
		})))
	})
}

func TestACommitIsRecoveredForADriverThatKeepsNoToken(t *testing.T) {
	t.Parallel()
	cluster := mongotest.Use(t, mongotest.StartSharded, mongotest.ShardedOptions{Mongos: 2, Shards: 1})
	a := startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts, listener: "present: replicaSet", admin: true})
	c, shard := a.dial(), cluster.Shards[0].Members()[0]
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	for _, router := range cluster.Mongos { // or it would begin the transaction at a time before the collection's
		a.direct(router).count()
	}

	x := c.openTransaction(0)
	// A router's counts of transactions include its own, so this one is found by its session.
	routers := slices.DeleteFunc(slices.Clone(cluster.Mongos), func(m *mongotest.Server) bool {
		return len(batch(t, a.direct(m).on("admin").ok("aggregate", 1, "cursor", doc(), "pipeline", bson.A{
			doc("$currentOp", doc("allUsers", true, "idleSessions", true, "localOps", true)), doc("$match", doc("lsid.id", x.lsid[0].Value)),
		}))) == 0
	})
	if len(routers) != 1 {
		t.Fatalf("%d routers have the transaction, want 1", len(routers))
	}
	router := routers[0]
	release := keepReplies(t, shard)
	c.on("admin").send(failoverMajority(x.with("commitTransaction", 1))...)
	awaitCount(t, "committed increments", 1, func() int { return a.direct(shard).value(0) })
	router.Kill()
	release()
	accepted(t, c.reply())
	equal(t, "v", c.value(0), 1)

	// The proxy has no token for a transaction whose statements it has not seen.
	must(t, router.Start(t.Context()))
	a.direct(router).count()
	x = a.direct(router).openTransaction(0)
	router.Kill()
	failoverMasked(t, c.on("admin").run(x.with("commitTransaction", 1)...), "outcome is unknown", "UnknownTransactionCommitResult")
}
