package e2e

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestReplayOfCursors(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"they go on when their member dies", replayCursorsGoOn},
		{"they go on when it freezes", replayCursorLeavesAFrozenPrimary},
		{"they fail if their start has changed", replayCursorsFindAChange},
		{"they fail if a collection that they join is replaced", replayCursorsFindAnotherJoin},
		{"they do not end early on a member that lags", replayCursorsAvoidOlderData},
		{"another instance does not continue them", replayCursorOnTwoInstances},
	})
}

func getMoreOf(cursor int64, fields ...any) []any {
	return append([]any{"getMore", cursor, "collection", coll}, fields...)
}

// awaitLookUps waits until the proxy knows which collections its cursors and transactions use.
func (a *app) awaitLookUps() {
	a.t.Helper()
	await(a.t, "the pools to be idle", func() bool {
		return !slices.ContainsFunc(a.cluster().Members, func(m status.Member) bool { return m.Pool.Busy+m.Pool.Waiting > 0 })
	})
}

func replayCursorsGoOn(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 10)
	c, lsid := a.dial(), session()
	old := legacyOver(a.dial())
	plain, unread, inSession, killed := c.openCursor(), c.openCursor(), c.openCursor("lsid", lsid), c.openCursor()
	pipeline := cursorID(t, c.run("aggregate", coll, "pipeline", bson.A{doc("$sort", doc("_id", 1))}, "cursor", doc("batchSize", 3)))
	ended := c.openCursor("filter", doc("_id", doc("$lt", 1)))
	oldCursor := old.find(legacyQuery{n: 2, query: doc("$query", doc(), "$orderby", doc("_id", 1))}).cursor
	for id := range 2 {
		c.nextIs(plain, id)
		c.nextIs(inSession, id, "lsid", lsid)
	}
	c.nextIs(ended, 0)
	a.awaitLookUps()
	defer set.kill(t)()
	c.ok(failoverIncrement(9)...) // which no cursor has come to
	c.nextIs(unread, 0)
	c.nextIs(inSession, 2, "lsid", lsid)
	c.nextIs(pipeline, 3)
	c.nextIs(killed, 0)
	equal(t, "the old cursor's next", number(t, old.more(oldCursor, 2).documents[0], "_id"), 2)
	equal(t, "documents after the end", len(batch(t, c.run(getMoreOf(ended)...))), 0)
	reply := c.ok(getMoreOf(plain, "batchSize", 3)...)
	equal(t, "the cursor's id", cursorID(t, reply), plain)
	rest := batch(t, c.ok(getMoreOf(plain)...))
	equal(t, "the rest", fmt.Sprint(len(rest), number(t, rest[0], "_id"), number(t, rest[4], "v")), "5 5 1")

	before := a.openCursors(set.primary(t))
	equal(t, "the cursor killed", c.ok("killCursors", coll, "cursors", bson.A{killed}).Lookup("cursorsKilled", "0").Int64(), killed)
	equal(t, "open cursors", a.openCursors(set.primary(t)), before-1)
	equal(t, "replays", a.replays("cursor", "replayed"), 7)
}

func replayCursorLeavesAFrozenPrimary(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 3)
	c := a.dial()
	cursor := c.openCursor()
	c.nextIs(cursor, 0)
	a.awaitLookUps()
	defer set.freeze(t)()
	c.nextIs(cursor, 1)
}

func replayCursorsFindAChange(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 5)
	c := a.dial()
	remake := func() {
		c.run("drop", "other")
		c.ok(everywhere([]any{"insert", "other", "documents", numbered(5)})...)
	}
	remake()
	changed, shifted := c.openCursor(), c.openCursor("skip", 2)
	replaced := cursorID(t, c.run("find", "other", "batchSize", 2))
	c.nextIs(changed, 0)
	c.nextIs(shifted, 2)
	var snapshot int64
	if serverAtLeast(t, 5, 0) {
		snapshot = c.openCursor("readConcern", doc("level", "snapshot"))
		c.nextIs(snapshot, 0)
	}
	a.awaitLookUps()
	c.ok(failoverIncrement(0)...)
	c.ok("delete", coll, "deletes", bson.A{doc("q", doc("_id", 1), "limit", 1)})
	remake()
	defer set.kill(t)()
	for _, getMore := range [][]any{getMoreOf(changed), getMoreOf(shifted), {"getMore", replaced, "collection", "other"}} {
		failoverMasked(t, c.run(getMore...), "changed")
		refusedWith(t, c.run(getMore...), codeCursorNotFound)
	}
	if snapshot != 0 {
		c.nextIs(snapshot, 1)
		c.ok(getMoreOf(snapshot)...)
	}
	awaitCount(t, "open cursors", 0, func() int { return a.openCursors(set.primary(t)) })
}

func replayCursorsFindAnotherJoin(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 5)
	c := a.dial()
	c.ok(everywhere([]any{"insert", "other", "documents", numbered(5)})...)
	c.ok(everywhere([]any{"create", "view", "viewOn", "other"})...)
	join := func(from string) bson.D {
		return doc("$lookup", doc("from", from, "localField", "_id", "foreignField", "_id", "as", "joined"))
	}
	open := func(stage bson.D) int64 {
		return cursorID(t, c.run("aggregate", coll, "pipeline", bson.A{doc("$sort", doc("_id", 1)), stage}, "cursor", doc("batchSize", 1)))
	}
	kept, lost := open(join(coll)), []int64{open(join("other")), open(join("view"))}
	if serverAtLeast(t, 4, 4) {
		lost = append(lost, open(doc("$unionWith", "other")))
	}
	a.awaitLookUps()
	c.ok("drop", "other")
	c.ok(everywhere([]any{"insert", "other", "documents", numbered(1)})...) // with which each cursor begins as it did
	defer set.kill(t)()
	for _, cursor := range lost {
		failoverMasked(t, c.run(getMoreOf(cursor)...), "changed")
	}
	c.nextIs(kept, 1)
}

func replayCursorsAvoidOlderData(t *testing.T, set failoverSet) {
	const copied, all = 30, 100
	a := startReplaying(t, set, copied)
	c, old := a.dial(), set.primary(t)
	behind, current := set.others(old)[0], set.others(old)[1]
	stopCopying(t, behind, old)
	c.ok(failoverMajority(insertOf(numbered(all)[copied:]...))...)
	var cursors []int64
	for i := range 12 {
		level := []string{"local", "majority"}[i%2]
		cursors = append(cursors, c.openCursor("$readPreference", prefer("primaryPreferred"), "readConcern", doc("level", level)))
		c.nextIs(cursors[i], 0)
	}
	a.awaitLookUps()
	await(t, "a secondary to know what a majority has", func() bool {
		return len(batch(t, a.direct(current).ok("find", coll, "readConcern", doc("level", "majority"), "$readPreference", prefer("nearest")))) == all
	})
	old.Kill()
	for _, cursor := range cursors[1:] {
		equal(t, "the rest", len(batch(t, c.ok(getMoreOf(cursor)...))), all-1)
	}
	current.Kill()
	failoverMasked(t, c.run(getMoreOf(cursors[0])...), "behind")
	set.repair(t)
}

func replayCursorOnTwoInstances(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 3)
	cursor := a.dial().openCursor()
	reply := a.secondInstance().dial().run(getMoreOf(cursor)...)
	refusedWith(t, reply, codeCursorNotFound)
	mentions(t, text(reply, "errmsg"), "peers lists")
	awaitCount(t, "open cursors", 0, func() int { return a.openCursors(set.primary(t)) })
	refusedWith(t, a.dial().run(getMoreOf(cursor)...), codeCursorNotFound)
}

func TestReplayWhenAReplyIsLost(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: mongotest.Options{Relayed: true}, Members: make([]mongotest.Member, 1)})
	l := dedicated{Server: set.Members()[0]}
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: replayAll, admin: true})
	c := a.dial()
	c.ok(insertOf(numbered(5)...)...)

	cursor := c.openCursor()
	c.nextIs(cursor, 0)
	a.awaitLookUps()
	equal(t, "the batch after a cut", number(t, batch(t, l.cut(c, getMoreOf(cursor, "batchSize", 1)...))[0], "_id"), 1)
	c.nextIs(cursor, 2)
	awaitCount(t, "open cursors", 1, func() int { return a.openCursors(l.Server) })

	for i, marker := range []string{"update", "commitTransaction"} {
		sprung := l.Relay.CutReply(marker+"\x00", headerSize+1)
		equal(t, "nModified", number(t, c.ok(failoverIncrementAll()...), "nModified"), 5)
		awaitCut(t, sprung)
		equal(t, "documents changed once", c.count("v", i+1), 5)
	}
	_, arrive := l.delay(c, "update", coll, "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("w", 1)), "multi", true)})
	arrive()
	equal(t, "documents changed once", c.count("w", 1), 5)
	equal(t, "transactions that the late statement has left", len(operationsOn(t, l.Server, "transaction", doc("$exists", true))), 0)
	accepted(t, l.cut(c, "createIndexes", coll, "indexes", bson.A{doc("key", doc("v", 1), "name", "v")}))
	failoverMasked(t, l.cut(c, "dropIndexes", coll, "index", "v"), "outcome is unknown")
	failoverMasked(t, l.cut(c, "update", coll, "updates", bson.A{doc("q", doc(), "u", doc("$inc", doc("v", 1)), "multi", true, "upsert", true)}), "outcome is unknown")
	equal(t, "documents changed once", c.count("v", 3), 5)

	left, impatient := c.openCursor("filter", doc("$where", "sleep(200) || true")), a.dial()
	c.nextIs(left, 0)
	a.awaitLookUps()
	sprung := l.Relay.CutReply("getMore\x00", headerSize+1)
	impatient.send(getMoreOf(left, "batchSize", 1)...)
	awaitCut(t, sprung)
	must(t, impatient.conn.Close())
	a.awaitRequests(0)
	refusedWith(t, c.run(getMoreOf(left)...), codeCursorNotFound)

	kept, x := a.scrape().sum("replay_bytes"), c.openTransaction(0)
	failoverMasked(t, l.cut(c.on("admin"), "killSessions", bson.A{x.lsid}), "outcome is unknown")
	equal(t, "bytes kept after a kill that may have run", a.scrape().sum("replay_bytes"), kept)

	a.options.cluster = "replay: {cursors: true, maxCursorTime: 1ms}"
	a.reload()
	slow := c.openCursor("filter", doc("$where", "sleep(50) || true"))
	c.nextIs(slow, 0)
	a.awaitLookUps()
	failoverMasked(t, l.cut(c, getMoreOf(slow)...), "too_slow")
}
