package e2e

import (
	"cmp"
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// A write that passed the default maxWriteTime, in a stall or on a busy machine, would lose its protection.
const replayAll = "replay: {transactions: true, cursors: true, writes: true, maxWriteTime: 1m}"

// startReplaying returns a proxy in front of numbered(n), which every member has.
func startReplaying(t *testing.T, set failoverSet, n int, cluster ...string) *app {
	t.Helper()
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, admin: true, cluster: cmp.Or(append(cluster, replayAll)...)})
	a.dial().ok(everywhere(insertOf(numbered(n)...))...)
	return a
}

func everywhere(write []any) []any { return append(write, "writeConcern", doc("w", 3)) }

func (a *app) replays(kind, result string) int {
	a.t.Helper()
	return a.scrape().sum("replays_total", "kind="+kind, "result="+result)
}

// eachFault runs a test once for each way to lose the primary. lose returns when there is another.
func eachFault(run func(t *testing.T, set failoverSet, lose func())) func(*testing.T, failoverSet) {
	return func(t *testing.T, set failoverSet) {
		for name, fault := range map[string]func(*testing.T) func(){
			"step-down": func(t *testing.T) func() { set.stepDown(t); return func() {} }, "kill": set.kill, "freeze": set.freeze,
		} {
			t.Run(name, func(t *testing.T) {
				undo := func() {}
				defer func() { undo(); set.settle(t) }()
				run(t, set, func() { undo = fault(t) })
			})
		}
	}
}

// hang stops a server's commands at a fail point. It returns once the command that start sends is there.
func hang(t *testing.T, server *mongotest.Server, failPoint string, data bson.D, start func()) (release func()) {
	t.Helper()
	before := failoverTimesEntered(t, server, doc("configureFailPoint", failPoint, "mode", "alwaysOn", "data", data))
	start()
	must(t, waitForFailPoint(t.Context(), server, failPoint, before, stepTimeout))
	return func() { must(t, server.FailPoint(t.Context(), failPoint, "off", nil)) }
}

// stall delays the proxy's next command of one name on server. No step-down ends the delay, so it
// has a fixed length, and a test's result must also hold if the command runs before the fault.
func (a *app) stall(server *mongotest.Server, command string, start func()) {
	a.t.Helper()
	needsServer(a.t, 5, 0)
	before := failoverTimesEntered(a.t, server, doc("configureFailPoint", "failCommand", "mode", doc("times", 1),
		"data", doc("failCommands", bson.A{command}, "appName", a.db, "blockConnection", true, "blockTimeMS", 3000)))
	start()
	must(a.t, waitForFailPoint(a.t.Context(), server, "failCommand", before, stepTimeout))
}

// awaitIncrements waits until each member has n documents that were incremented once.
func (a *app) awaitIncrements(n int, members []*mongotest.Server) {
	a.t.Helper()
	for _, m := range members {
		awaitCount(a.t, "copies", n, func() int {
			return number(a.t, a.direct(m).ok("count", coll, "query", doc("v", 1), "$readPreference", prefer("nearest")), "n")
		})
	}
}

// awaitReplayable waits until the proxy knows what it needs to replay its open transactions. From 4.4, the members'
// hellos tell it at the election that they have the snapshot. Before, it must have asked them in time.
func (a *app) awaitReplayable(set failoverSet) {
	a.t.Helper()
	a.awaitLookUps()
	if serverAtLeast(a.t, 4, 4) {
		return
	}
	a.dial().ok(everywhere([]any{"insert", "later", "documents", bson.A{doc()}})...)
	for _, m := range set.Members() {
		direct := a.direct(m)
		asked := func() int {
			return number(a.t, direct.ok("serverStatus", 1), "metrics", "commands", "isMaster", "total")
		}
		before := asked()
		await(a.t, "the proxy to ask again", func() bool { return asked() >= before+2 })
	}
}

func transient(t *testing.T, reply bson.Raw, says string) {
	t.Helper()
	refused(t, reply)
	mentions(t, text(reply, "errmsg"), says)
	failoverLabelled(t, reply, "TransientTransactionError")
}

func TestReplayOfTransactions(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"between statements, with a cursor", eachFault(replayBetweenStatements)},
		{"in a statement", eachFault(replayInAStatement)},
		{"in the commit", eachFault(replayInTheCommit)},
		{"a commit that has happened is not replayed", replayAfterACommit},
		{"what it has read is changed by another", replayReadsItsSnapshot},
		{"what it has locked is changed by another", eachFault(replayFindsItsLockTaken)},
		{"what it was told cannot be repeated", replayFindsAChange},
		{"another client takes a unique key first", replayKeepsKeysUnique},
		{"its collection is replaced", replayFindsAnotherCollection},
		{"its snapshot is in a later statement's way", replayBlamesItsSnapshot},
		{"what has ended stays ended", replayLeavesWhatHasEnded},
		{"past a bound it goes on unprotected", replayBounds},
		{"never on a member that has not answered", replayAvoidsAnUnansweredMember},
		{"another instance does not continue it", replayOnTwoInstances},
	})
}

func replayBetweenStatements(t *testing.T, set failoverSet, lose func()) {
	a := startReplaying(t, set, 5)
	c := a.dial()
	x := c.openTransaction(0)
	cursor := c.openCursor(x.with()...)
	c.nextIs(cursor, 0, x.with()...)
	a.awaitReplayable(set)
	lose()
	c.nextIs(cursor, 1, x.with()...)
	a.dial().ok(x.with(failoverIncrement(1)...)...)
	c.nextIs(cursor, 2, x.with()...)
	equal(t, "v before the commit", a.dial().value(0), 0)
	c.commit(x)
	equal(t, "the sum", c.value(0)+10*c.value(1), 11)
	equal(t, "replays", a.replays("transaction", "replayed"), 1)
	equal(t, "bytes kept", a.scrape().sum("replay_bytes"), 0)
	equal(t, "failed requests", a.cluster().Failovers[0].Failed, 0)
}

func replayInAStatement(t *testing.T, set failoverSet, lose func()) {
	a := startReplaying(t, set, 2)
	c := a.dial()
	x := c.openTransaction(0)
	a.stall(set.primary(t), "update", func() { c.send(x.with(failoverIncrement(1)...)...) })
	lose()
	equal(t, "nModified", number(t, accepted(t, c.reply()), "nModified"), 1)
	c.commit(x)
	equal(t, "the sum", c.value(0)+10*c.value(1), 11)
	equal(t, "replays", a.replays("transaction", "replayed"), 1)
}

func replayInTheCommit(t *testing.T, set failoverSet, lose func()) {
	a := startReplaying(t, set, 1)
	c := a.dial()
	x := c.openTransaction(0)
	a.stall(set.primary(t), "commitTransaction", func() { c.on("admin").send(failoverMajority(x.with("commitTransaction", 1))...) })
	lose()
	accepted(t, c.reply())
	equal(t, "v", c.value(0), 1)
	c.commit(x) // as a client that has not had the reply would
	equal(t, "v after a second commit", c.value(0), 1)
}

func replayAfterACommit(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 1)
	c, old := a.dial(), set.primary(t)
	x := c.openTransaction(0)
	keepReplies(t, old)
	c.on("admin").send(x.with("commitTransaction", 1)...)
	a.awaitIncrements(1, set.others(old))
	old.Kill()
	set.elect(t, set.others(old)...)
	accepted(t, c.reply())
	must(t, old.Start(t.Context()))
	equal(t, "v", c.value(0), 1)
	equal(t, "replays", a.replays("transaction", "replayed"), 0)
}

func replayReadsItsSnapshot(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0) // an older one keeps a snapshot for only seconds
	for _, concern := range []bson.D{doc(), doc("level", "local"), doc("level", "majority"), doc("level", "snapshot")} {
		a := startReplaying(t, set, 2)
		c, x := a.dial(), newTransaction()
		read := func(fields ...any) int {
			return number(t, batch(t, c.ok(x.with(append([]any{"find", coll, "filter", doc("_id", 1)}, fields...)...)...))[0], "v")
		}
		equal(t, "v", read("readConcern", concern), 0)
		a.awaitReplayable(set)
		c.ok(everywhere(failoverIncrement(1))...)
		set.stepDown(t)
		equal(t, fmt.Sprint("v after an election, at ", concern), read(), 0)
		c.ok(x.with(failoverIncrement(0)...)...)
		c.commit(x)
		equal(t, "the sum", c.value(0)+10*c.value(1), 11)
		set.settle(t)
	}
}

// No reply tells the holder that the lock's value is another now.
func replayFindsItsLockTaken(t *testing.T, set failoverSet, lose func()) {
	a := startReplaying(t, set, 3)
	c := a.dial()
	holder, bystander := c.openTransaction(0), c.openTransaction(1)
	c.ok(holder.with(failoverIncrement(2)...)...)
	a.awaitReplayable(set)
	lose()
	c.commit(c.openTransaction(0))
	transient(t, c.on("admin").run(holder.with("commitTransaction", 1)...), "not replayed")
	refused(t, a.direct(set.primary(t)).on("admin").run(holder.with("commitTransaction", 1)...))
	equal(t, "the lock, and what it guards", fmt.Sprint(c.value(0), c.value(2)), "1 0")
	if serverAtLeast(t, 5, 0) {
		c.commit(bystander)
		equal(t, "replays that met a conflict", a.replays("transaction", "changed"), 1)
	}
}

func replayFindsAChange(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReplaying(t, set, 1)
	c := a.dial()
	x := c.openTransaction(0)
	c.ok(x.with("find", coll, "projection", doc("chance", doc("$rand", doc())))...)
	a.awaitReplayable(set)
	set.stepDown(t)
	transient(t, c.run(x.with(failoverIncrement(0)...)...), "changed")
	transient(t, c.on("admin").run(x.with("commitTransaction", 1)...), "changed")
	c.ok(failoverIncrement(0)...) // its lock is free
	equal(t, "v", c.value(0), 1)
}

func replayKeepsKeysUnique(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReplaying(t, set, 4)
	c := a.dial()
	c.ok(everywhere([]any{"createIndexes", coll, "indexes", bson.A{doc("key", doc("u", 1), "name", "u", "unique", true, "sparse", true)}})...)
	inserter, updater, bystander := c.openTransaction(0), c.openTransaction(1), c.openTransaction(2)
	a.awaitReplayable(set)
	c.ok(everywhere(insertOf(doc("u", "a"), doc("u", "b")))...)
	set.stepDown(t)
	for x, write := range map[*transaction][]any{inserter: insertOf(doc("u", "a")), updater: updateOf(3, doc("$set", doc("u", "b")))} {
		c.run(x.with(write...)...)
		transient(t, c.on("admin").run(x.with("commitTransaction", 1)...), "")
	}
	c.commit(bystander)
	equal(t, "documents with a key, and those changed", fmt.Sprint(c.count("u", doc("$exists", true)), c.count("v", 1)), "2 1")
	equal(t, "valid", c.ok("validate", coll).Lookup("valid").Boolean(), true)
}

func replayFindsAnotherCollection(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 1)
	c := a.dial()
	c.ok(everywhere([]any{"insert", "other", "documents", numbered(1)})...)
	x := c.openTransaction(0)
	a.awaitReplayable(set)
	set.stepDown(t)
	c.on("admin").ok(failoverMajority([]any{"renameCollection", a.db + ".other", "to", a.db + "." + coll, "dropTarget", true})...)
	transient(t, c.on("admin").run(x.with("commitTransaction", 1)...), "not replayed")
	equal(t, "v", c.value(0), 0)
}

func replayBlamesItsSnapshot(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReplaying(t, set, 1)
	c := a.dial()
	x := c.openTransaction(0)
	a.awaitReplayable(set)
	set.stepDown(t)
	transient(t, c.run(x.with("create", "other")...), "snapshot")
	again := c.openTransaction(0)
	c.ok(again.with("create", "other")...)
	c.commit(again)
	equal(t, "v", c.value(0), 1)
}

func replayLeavesWhatHasEnded(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 6)
	c := a.dial()
	aborted, failed, killed, superseded := c.openTransaction(0), c.openTransaction(1), c.openTransaction(2), c.openTransaction(3)
	c.on("admin").ok(aborted.with("abortTransaction", 1)...)
	equal(t, "a duplicate has failed", has(c.run(failed.with(insertOf(doc("_id", 0))...)...), "writeErrors"), true)
	c.on("admin").ok("killSessions", bson.A{killed.lsid})
	c.ok(append(updateOf(5, doc("$set", doc("w", 1))), "lsid", superseded.lsid, "txnNumber", int64(2))...)
	killedDirectly := c.openTransaction(4)
	a.direct(set.primary(t)).on("admin").ok("killSessions", bson.A{killedDirectly.lsid})
	a.awaitMetric(0, "replay_bytes")
	set.stepDown(t)
	for _, x := range []*transaction{aborted, failed, killed, superseded, killedDirectly} {
		refused(t, c.on("admin").run(x.with("commitTransaction", 1)...))
	}
	equal(t, "documents changed", c.count("v", 1), 0)
	equal(t, "replays", a.scrape().sum("replays_total"), 0)
}

func replayBounds(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 4, "replay: {transactions: true, maxTransactionBytes: 64KiB, maxBytes: 100KiB}")
	c := a.dial()
	padded := func(id, size int) *transaction {
		x := c.openTransaction(id)
		c.ok(x.with(updateOf(id, doc("$set", doc("pad", make([]byte, size))))...)...)
		return x
	}
	c.commit(padded(0, 70<<10))
	large, kept, crowded := padded(1, 70<<10), padded(2, 60<<10), padded(3, 60<<10)
	equal(t, "too large", a.scrape().sum("replay_unprotected_total", "reason=too_large"), 2)
	equal(t, "no memory", a.scrape().sum("replay_unprotected_total", "reason=no_memory"), 1)
	a.awaitReplayable(set)
	set.stepDown(t)
	transient(t, c.run(large.with(failoverIncrement(1)...)...), "mongoroute")
	transient(t, c.on("admin").run(crowded.with("commitTransaction", 1)...), "no_memory")
	c.commit(kept)
	equal(t, "documents changed", c.count("v", 1), 2)
	equal(t, "the failover's replays", fmt.Sprint(a.cluster().Failovers[0].Replays), "[{transaction no_memory 1} {transaction replayed 1} {transaction too_large 1}]")
}

// The commit waits in the old primary, which is elected again. It could commit half of a replay there.
func replayAvoidsAnUnansweredMember(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReplaying(t, set, 2)
	c, home := a.dial(), set.primary(t)
	x := c.openTransaction(0)
	c.ok(x.with(failoverIncrement(1)...)...)
	impatient := a.dial()
	a.stall(home, "commitTransaction", func() { impatient.on("admin").send(x.with("commitTransaction", 1)...) })
	impatient.leave()
	set.stepDown(t)
	set.settle(t)
	set.elect(t, home)
	reply := c.on("admin").run(x.with("commitTransaction", 1)...)
	a.awaitRunning(home, "commitTransaction", 0)
	if sum := c.value(0) + c.value(1); number(t, reply, "ok") == 1 { // on a slow machine, the first commit has come before the step-down
		equal(t, "the sum", sum, 2)
	} else {
		transient(t, reply, "unanswered")
		equal(t, "the sum", sum, 0)
	}
	equal(t, "replays", a.replays("transaction", "replayed"), 0)
}

func replayOnTwoInstances(t *testing.T, set failoverSet) {
	a := startReplaying(t, set, 4)
	c, other := a.dial(), a.secondInstance().dial()
	split, open, done := c.openTransaction(0), c.openTransaction(1), c.openTransaction(2)
	transient(t, other.run(split.with(failoverIncrement(3)...)...), "only if peers lists")
	c.ok(failoverIncrement(0)...) // which waits for the abort
	refusedWith(t, c.on("admin").run(split.with("commitTransaction", 1)...), codeNoSuchTransaction)

	reply := other.on("admin").run(open.with("commitTransaction", 1)...)
	refusedWith(t, reply, codeInterrupted)
	mentions(t, text(reply, "errmsg"), "outcome is unknown")
	failoverLabelled(t, reply)
	c.commit(done)
	other.commit(done)
	equal(t, "the documents", fmt.Sprint(c.value(0), c.value(1), c.value(2), c.value(3)), "1 0 1 0")
}
