package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestReplayOfWrites(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"one that is cut off is applied once", eachFault(replayWrite)},
		{"a step-down before its commit is acknowledged", replayWriteAfterItsCommit},
		{"an index build goes on", replayIndexBuild},
	})
}

func replayWrite(t *testing.T, set failoverSet, lose func()) {
	a := startReplaying(t, set, 6)
	updater, deleter := a.dial(), a.dial()
	first, last := doc("_id", doc("$lt", 4)), doc("_id", doc("$gte", 4))
	a.stall(set.primary(t), "delete", func() { deleter.send("delete", coll, "deletes", bson.A{doc("q", last, "limit", 0)}) })
	a.stall(set.primary(t), "commitTransaction", func() {
		updater.send(failoverMajority([]any{"update", coll, "updates", bson.A{doc("q", first, "u", doc("$inc", doc("v", 1)), "multi", true)}})...)
	})
	lose()
	equal(t, "updated", number(t, accepted(t, updater.reply()), "nModified"), 4)
	equal(t, "deleted", number(t, accepted(t, deleter.reply()), "n"), 2)
	equal(t, "documents, and those changed once", fmt.Sprint(updater.count(), updater.count("v", 1)), "4 4")
}

func replayWriteAfterItsCommit(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 4)
	c, old := a.dial(), set.primary(t)
	// A member that does not copy keeps the write concern unmet, and leaves the other as the successor.
	behind, successor := set.others(old)[0], set.others(old)[1]
	stopCopying(t, behind, old)
	c.send(everywhere(failoverIncrementAll())...)
	a.awaitIncrements(4, []*mongotest.Server{successor})
	set.stepDown(t)
	must(t, behind.FailPoint(t.Context(), "stopReplProducer", "off", nil))
	equal(t, "nModified", number(t, accepted(t, c.reply()), "nModified"), 4)
	equal(t, "documents changed once", c.count("v", 1), 4)
	equal(t, "replays", a.replays("write", "replayed"), 1)
}

func TestAWrappedWritesRepeatedCommitWaitsForTheSetsDefault(t *testing.T) {
	needsServer(t, 5, 0)
	failoverCases(t, 3, mongotest.Options{Relayed: true}, []failoverCase{{"of three", func(t *testing.T, set failoverSet) {
		a, primary := startReplaying(t, set, 2), set.primary(t)
		c := a.dial()
		c.on("admin").ok(everywhere([]any{"setDefaultRWConcern", 1, "defaultWriteConcern", doc("w", 3, "wtimeout", 200)})...)
		behind := set.others(primary)[0]
		stopCopying(t, behind, primary)
		nothing := []any{"delete", coll, "deletes", bson.A{doc("q", doc("v", -1), "limit", 0)}}
		direct, sprung := a.direct(primary).run(failoverIncrementAll()...), primary.Relay.CutReply("commitTransaction\x00", 0)
		for _, reply := range []bson.Raw{direct, c.run(failoverIncrementAll()...), a.direct(primary).run(nothing...), c.run(nothing...)} {
			equal(t, fmt.Sprintf("the write concern error of %s", reply), reply.Lookup("writeConcernError", "errInfo", "wtimeout").String(), "true")
		}
		awaitCut(t, sprung)
		equal(t, "documents changed twice", c.count("v", 2), 2)
		must(t, behind.FailPoint(t.Context(), "stopReplProducer", "off", nil))
	}}})
}

func TestAWrappedWriteDoesNotWaitForAMajorityThatCannotBeHad(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		ElectionTimeout: 10 * time.Minute, Members: []mongotest.Member{{}, {}, {Settings: bson.M{"arbiterOnly": true}}}})}
	old, successor := set.Members()[0], set.Members()[1]
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: replayAll})
	c := a.dial()
	c.ok(append(insertOf(numbered(2)...), "writeConcern", doc("w", 2))...)
	asked := func() int {
		return number(t, a.direct(successor).on("admin").ok("serverStatus", 1), "metrics", "commands", "commitTransaction", "total")
	}
	hang(t, old, "hangBeforeCommitingTxn", doc(), func() { c.send(append(failoverIncrementAll(), "writeConcern", doc("w", 1))...) })
	old.Kill()
	set.elect(t, successor)
	mentions(t, text(c.reply(), "errmsg"), "outcome is unknown")
	equal(t, "commits that waited for a majority", asked(), 1)
}

func TestAWrappedWriteEndsOnTheOldClusterAfterAMove(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: mongotest.Options{Relayed: true}, Members: make([]mongotest.Member, 1)})
	server := set.Members()[0]
	for name, changed := range map[string]int{"with a commit": 2, "with no change": 0} {
		t.Run(name, func(t *testing.T) {
			a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, query: "&maxPoolSize=1", loops: 1, cluster: replayAll, admin: true})
			c := a.dial()
			c.ok(insertOf(numbered(2)...)...)
			release := server.Relay.Delay()
			defer release()
			c.send("update", coll, "updates", bson.A{doc("q", doc("_id", doc("$lt", changed)), "u", doc("$inc", doc("v", 1)), "multi", true)})
			a.awaitMetric(1, "pool_connections", "state=busy")
			a.options.uri = standalone(t).URI()
			a.reload()
			release()
			equal(t, "n", number(t, accepted(t, c.reply()), "n"), changed)
			equal(t, "documents changed", a.direct(server).count("v", 1), changed)
		})
	}
}

func replayIndexBuild(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReplaying(t, set, 3)
	c := a.dial()
	release := hang(t, set.primary(t), "hangAfterStartingIndexBuild", doc(), func() {
		c.send("createIndexes", coll, "indexes", bson.A{doc("key", doc("v", 1), "name", "v")})
	})
	set.stepDown(t)
	release()
	accepted(t, c.reply())
	equal(t, "indexes", len(batch(t, c.ok("listIndexes", coll))), 2)
	equal(t, "replays", a.replays("index", "replayed"), 1)
}

func TestWithReplayRandomCommandsGetTheSameRepliesAsDirectly(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), cluster: "replay: {transactions: true, writes: true}", admin: true})
	proxied, direct := newSides(a, member(t, east))
	compareSides(t, proxied, direct, false)
}

// batch returns a write of several statements, some of which may fail.
func (r *generator) batch(bulk bool) bson.D {
	filter := func() bson.D {
		return oneOf(r, r.filter(), doc("_id", r.IntN(30)), doc("_id", doc("$in", bson.A{r.IntN(30), r.IntN(30)})))
	}
	change := func() any {
		return oneOf[any](r, r.change(), doc("$inc", doc("v", 1)), doc("$set", doc("u", r.IntN(40))))
	}
	kinds := []bson.D{
		doc("insert", coll, "documents", r.several(r.document)),
		doc("update", coll, "updates", r.several(func() bson.D { return doc("q", filter(), "u", change(), "multi", r.IntN(2) == 0) })),
		doc("delete", coll, "deletes", r.several(func() bson.D { return doc("q", doc("_id", r.IntN(30)), "limit", r.IntN(2)) })),
	}
	if bulk {
		kinds = append(kinds, doc("bulkWrite", 1, "nsInfo", bson.A{doc("ns", thisNamespace{})}, "errorsOnly", r.IntN(2) == 0, "ops", r.several(func() bson.D {
			return oneOf(r, doc("insert", 0, "document", r.document()), doc("delete", 0, "filter", doc("_id", r.IntN(30)), "multi", true),
				doc("update", 0, "filter", filter(), "updateMods", change(), "multi", r.IntN(2) == 0))
		})))
	}
	kinds = append(kinds, doc("update", coll, "updates", bson.A{doc("q", filter(), "u", change(), "multi", true)}))
	return slices.Concat(oneOf(r, kinds...), doc("ordered", r.IntN(2) == 0), oneOf(r, nil, nil, r.generic(), doc("writeConcern", doc("w", oneOf[any](r, 3, 9, "nowhere")))))
}

// okLast orders a reply's fields as servers do after MongoDB 4.2, which puts ok before a write concern error.
func okLast(reply string) string {
	if before, after, found := strings.Cut(reply, `"ok":1.0,"writeConcernError"`); found {
		return before + `"writeConcernError"` + strings.TrimSuffix(after, "}") + `,"ok":1.0}`
	}
	return reply
}

func TestWrappedBatchesHaveTheRepliesAndEffectsOfPlainOnes(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), cluster: replayAll, admin: true})
	proxied, direct := newSides(a, member(t, east))
	r := &generator{Rand: rand.New(rand.NewPCG(*transparencySeed, 2))}
	compare := func(command bson.D) {
		equal(t, fmt.Sprint(command), okLast(proxied.ask(command)), okLast(direct.ask(command)))
	}
	compare(doc("update", "missing", "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("v", 1)), "multi", true)}))
	compare(doc("create", "capped", "capped", true, "size", 4096))
	compare(doc("insert", "capped", "documents", numbered(2)))
	compare(doc("update", "capped", "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("v", 1)), "multi", true)}))
	compare(doc("createIndexes", coll, "indexes", bson.A{doc("key", doc("u", 1), "name", "u", "unique", true, "sparse", true)}))
	compare(doc(insertOf(numbered(20)...)...))
	for _, field := range []bson.D{doc("maxTimeMS", 5000.5), doc("maxTimeMS", -1), doc("maxTimeMS", "5"), doc("maxTimeMS", 1e10), doc("cursor", doc("batchSize", -1))} {
		compare(append(doc(failoverIncrementAll()...), field...))
		if serverAtLeast(t, 8, 0) {
			compare(append(doc("bulkWrite", 1, "nsInfo", bson.A{doc("ns", thisNamespace{})}, "ops", bson.A{doc("delete", 0, "filter", doc(), "multi", true)}), field...))
		}
	}
	for range *transparencyCommands / 5 {
		compare(r.batch(serverAtLeast(t, 8, 0)))
		compare(doc("find", coll, "sort", doc("_id", 1)))
	}
	wrapped := a.direct(member(t, east)).on("local").ok("count", "oplog.rs", "query", doc("o.applyOps.ns", proxied.db+"."+coll))
	if plain := a.scrape().sum("replay_unprotected_total", "reason=refused"); 40*min(number(t, wrapped, "n"), plain) < *transparencyCommands/5 {
		t.Errorf("the batches no longer mix the two ways: %v were wrapped, and %d fell back", wrapped.Lookup("n"), plain)
	}
}

func TestOfTwoBatchesThatEachSetAFlagOneSeesTheOthers(t *testing.T) {
	t.Parallel()
	const rounds = 100
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), cluster: replayAll})
	a.seed(2 * rounds)
	clients := [2]*client{a.dial(), a.dial()}
	for round := range rounds {
		for i, c := range clients {
			c.send("update", coll, "writeConcern", doc("w", 1), "updates", bson.A{doc("q", doc("_id", 2*round+i), "u", doc("$set", doc("v", 1))),
				doc("q", doc("_id", 2*round+1-i, "v", 1), "u", doc("$set", doc("seen", true)))})
		}
		if changed := number(t, accepted(t, clients[0].reply()), "nModified") + number(t, accepted(t, clients[1].reply()), "nModified"); changed < 3 {
			t.Fatalf("in round %d, neither saw the other's flag", round)
		}
	}
}

func TestAWrappedWriteThatChangesNothingWritesNothing(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: make([]mongotest.Member, 1)})
	a := startProxy(t, proxyOptions{uri: set.URI(), cluster: replayAll})
	a.seed(2)
	c := a.dial()
	entries := func() int {
		return number(t, a.direct(set.Members()[0]).on("local").ok("count", "oplog.rs", "query", doc("op", "n", "o.msg", doc("$regex", "transaction"))), "n")
	}
	before := entries()
	for _, filter := range []bson.D{doc("v", 5), doc()} {
		c.ok(failoverMajority([]any{"update", coll, "updates", bson.A{doc("q", filter, "u", doc("$set", doc("v", 0)), "multi", true)}})...)
	}
	equal(t, "oplog entries", entries(), before)
	x := newTransaction()
	c.ok(x.with("find", coll)...)
	c.commit(x)
	equal(t, "oplog entries after the commit of nothing", entries(), before+1)
}

func TestAWrappedWriteKeepsItsUsualMeaning(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), cluster: "replay: {writes: true, maxWriteTime: 20ms}", admin: true})
	a.seed(2)
	c, writer := a.dial(), a.dial()
	unprotected := func(reason string) int { return a.scrape().sum("replay_unprotected_total", "reason="+reason) }

	x := c.openTransaction(1)
	writer.send(failoverIncrementAll()...) // it meets a conflict, and then waits as a plain write does
	awaitCount(t, "the plain run's first document", 1, func() int { return c.value(0) })
	c.commit(x)
	accepted(t, writer.reply())
	equal(t, "the values", fmt.Sprint(c.value(0), c.value(1)), "1 2")

	slow := []any{"update", coll, "updates", bson.A{doc("q", doc("$where", "sleep(100) || true"), "u", doc("$inc", doc("v", 1)), "multi", true)}}
	before := unprotected("too_slow")
	equal(t, "nModified", number(t, c.ok(slow...), "nModified"), 2)
	equal(t, "writes that were too slow", unprotected("too_slow"), before+1)
	refusedWith(t, c.run(append(slow, "maxTimeMS", 10)...), failoverCodeMaxTime)
	equal(t, "the values", fmt.Sprint(c.value(0), c.value(1)), "2 3")
}
