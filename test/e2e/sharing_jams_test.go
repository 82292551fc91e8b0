package e2e

import (
	"cmp"
	"context"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestBlockedWorkStopsNoBystander(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{Args: manyTickets}, []failoverCase{
		{"majority writes wait for replication", onEachPath(pathsOfAllJams, jamReplication)},
		{"writes of many wait for replication, with replay on", onEachPath([]jamPath{directly, cappedWithReplay}, jamReplayedWrites)},
		{"linearizable reads wait for replication", onEachPath([]jamPath{directly, cappedWithReplay}, jamLinearizableReads)},
		{"writers wait for a transaction", onEachPath(pathsOfAllJams, jamTransaction)},
		{"inserts wait for an fsync lock", onEachPath(pathsOfAllJams, jamFsyncLock)},
		{"slow reads outnumber the pool", onEachPath([]jamPath{directly, withDefaults}, jamSlowReads)},
		{"another application is active under a cap of 4", onEachPath([]jamPath{directly, underACapOfFour}, jamActiveApplication)},
		{"another application arrives under a cap of 4", onEachPath([]jamPath{underACapOfFour}, jamArrivingApplication)},
		{"idle change streams outnumber their connections", onEachPath([]jamPath{directly, withFewLongWaits}, jamIdleStreams)},
		{"an operator's cursor is read to its end", onEachPath([]jamPath{directly, underACapOfFour}, jamOperatorsCursor)},
	})
}

// stopReplication lasts until resume is called, or the test ends.
func (j *jam) stopReplication(set failoverSet) (resume func()) {
	secondaries := set.others(j.server)
	resume = func() {
		for _, secondary := range secondaries {
			must(j.t, secondary.FailPoint(context.Background(), "stopReplProducer", "off", nil))
		}
	}
	j.t.Cleanup(resume)
	for _, secondary := range secondaries {
		stopCopying(j.t, secondary, j.server)
	}
	return resume
}

func jamReplication(t *testing.T, set failoverSet, j *jam) {
	j.stopReplication(set)
	j.blockWrites(100, failoverMajority(insertOf(doc("kind", "majority"))))
	applied := j.runningWrites()
	bystander := j.join()
	quickWrite := append(insertOf(doc()), "writeConcern", doc("w", 1))
	bystander.readsGoOn()
	if j.writePlaces == 0 {
		bystander.ok(quickWrite...)
	}
	release := j.fillUp()
	equal(t, "myState", number(t, bystander.on("admin").ok("replSetGetStatus", 1), "myState"), 1)
	release()
	j.awaitWrites()

	awaitCount(t, "inserts applied", applied, func() int { return bystander.count("kind", "majority") })

	// The last to come leave first, or they would get the places of the others.
	for i := len(j.blocked) - 1; i >= 0; i-- {
		must(t, j.blocked[i].conn.Close())
		if i == applied {
			j.awaitQueued(0)
		}
	}
	if !j.bypass {
		j.awaitMetric(0, "pool_connections", "state=busy")
	}
	bystander.readsGoOn()
	bystander.ok(quickWrite...)
	equal(t, "inserts applied", bystander.count("kind", "majority"), applied)
	equal(t, "inserts that a majority has", number(t, bystander.ok("count", coll, "query", doc("kind", "majority"), "readConcern", doc("level", "majority")), "n"), 0)
}

// jamReplayedWrites has more of them than the reserve has places, which the proxy's own commits must leave to its clients'.
func jamReplayedWrites(t *testing.T, set failoverSet, j *jam) {
	const writes = 2 * defaultReserve
	owner := j.join()
	owner.ok(failoverMajority([]any{"insert", "other", "documents", numbered(writes)})...)
	x := owner.openTransaction(0)
	resume := j.stopReplication(set)
	j.block(writes, func(c *client) {
		update := doc("q", doc("_id", len(j.blocked)), "u", doc("$set", doc("done", true)), "multi", true)
		c.send(failoverMajority([]any{"update", "other", "updates", bson.A{update}})...)
	})
	direct, running := j.direct(j.server), cmp.Or(j.writePlaces, writes)
	applied := func() int { return number(t, direct.ok("count", "other", "query", doc("done", true)), "n") }
	awaitCount(t, "writes applied", running, applied)
	j.awaitQueued(writes - running)

	owner.ok(x.with(insertOf(doc())...)...)
	owner.on("admin").ok(x.with("commitTransaction", 1, "writeConcern", doc("w", 1))...)
	resume()
	j.awaitAccepted()
	equal(t, "writes applied", applied(), writes)
}

func jamLinearizableReads(_ *testing.T, set failoverSet, j *jam) {
	const reads = 8
	resume := j.stopReplication(set)
	j.block(reads, func(c *client) {
		c.send("find", coll, "filter", doc("_id", smallID), "readConcern", doc("level", "linearizable"))
	})
	j.awaitQueued(reads - j.writePlaces)
	j.join().readsGoOn()
	resume()
	j.awaitAccepted()
}

func jamTransaction(t *testing.T, _ failoverSet, j *jam) {
	owner, operator := j.join(), j.join().on("admin")
	owner.ok("insert", "other", "documents", numbered(1))
	x := owner.openTransaction(0)
	t.Cleanup(func() { must(t, j.server.Admin(context.Background(), doc("killSessions", bson.A{x.lsid}))) })
	j.blockWrites(100, failoverIncrement(0))
	equal(t, "documents read outside the session", len(batch(t, owner.run("find", "other"))), 1)
	j.join().readsGoOn()

	defer j.fillUp()()
	owner.ok(x.with("find", "other")...)
	culprits := operator.currentOp("appName", j.db, "active", false, "transaction", doc("$exists", true))
	equal(t, "idle transactions", len(culprits), 1)
	j.awaitWrites()
	operator.ok("killSessions", bson.A{doc("id", culprits[0].Lookup("lsid", "id"))})
	j.awaitAccepted()
	equal(t, "v", owner.value(0), len(j.blocked))
}

func jamFsyncLock(t *testing.T, _ failoverSet, j *jam) {
	j.join().on("admin").ok("fsync", 1, "lock", true)
	t.Cleanup(func() { _ = j.server.Admin(context.Background(), doc("fsyncUnlock", 1)) }) // it is unlocked, unless the test has failed
	var begun []*transaction
	j.block(defaultReserve, func(c *client) {
		x := newTransaction()
		c.send(x.with(insertOf(doc("kind", "aborted"))...)...)
		begun = append(begun, x)
	})
	j.awaitWrites()
	const inserts = 110
	j.blockWrites(inserts, insertOf(doc("kind", "plain")))
	bystander := j.join()
	bystander.readsGoOn()

	defer j.fillUp()()
	// An abort waits for its transaction's statement, so these fill the reserve.
	for _, x := range begun {
		j.join().on("admin").send(x.with("abortTransaction", 1)...)
	}
	j.awaitRunning(j.server, "abortTransaction", len(begun))
	j.awaitWrites()
	equal(t, "lockCount", number(t, j.join().on("admin").ok("fsyncUnlock", 1), "lockCount"), 0)
	j.awaitAccepted()
	equal(t, "inserts applied", bystander.count("kind", doc("$exists", true)), inserts)
}

func jamSlowReads(_ *testing.T, _ failoverSet, j *jam) {
	const reads = 150
	j.block(reads, (*client).sleep)
	bystander := j.join()
	bystander.readsGoOn()
	bystander.ok(insertOf(doc())...)
	j.awaitSleepers(j.server, reads)
	if !j.bypass {
		j.awaitMetric(reads, "pool_stalled_connections")
	}
	j.killSleepers(bystander)
}

// killSleepers ends the blocked reads as an operator would. Each that ends may let another start.
func (j *jam) killSleepers(operator *client) {
	j.t.Helper()
	killed := map[int]bool{}
	awaitCount(j.t, "reads killed", len(j.blocked), func() int {
		for _, op := range operator.currentOp("appName", j.db, "command.waitForFailPoint", "dummy") {
			operator.on("admin").ok("killOp", 1, "op", op.Lookup("opid"))
			killed[number(j.t, op, "opid")] = true
		}
		return len(killed)
	})
	for _, c := range j.blocked {
		refusedWith(j.t, c.reply(), codeInterrupted)
	}
}

func jamActiveApplication(_ *testing.T, _ failoverSet, j *jam) {
	const reads = 16
	running := reads
	if j.places != 0 {
		running = j.places - 1
	}
	other := j.joinAs("other")
	j.block(reads, func(c *client) {
		other.readsGoOn()
		c.sleep()
	})
	j.awaitQueued(reads - running)
	other.readsGoOn()
	other.ok(insertOf(doc())...)
	j.awaitSleepers(j.server, running)
	j.killSleepers(j.join())
}

func jamArrivingApplication(t *testing.T, _ failoverSet, j *jam) {
	const reads = 16
	j.block(reads, (*client).sleep)
	j.awaitSleepers(j.server, j.places)
	j.awaitQueued(reads - j.places)
	other := j.joinAs("other")
	other.send("find", coll, "filter", doc("_id", smallID))
	j.awaitQueued(reads - j.places + 1)

	first := j.operations(j.server, "appName", j.db, "command.waitForFailPoint", "dummy")[0]
	j.join().on("admin").ok("killOp", 1, "op", first.Lookup("opid"))
	equal(t, "documents found", len(batch(t, other.reply())), 1)
	other.readsGoOn()
	j.awaitQueued(reads - j.places)
	j.awaitSleepers(j.server, j.places-1)
}

func jamOperatorsCursor(t *testing.T, _ failoverSet, j *jam) {
	const reads = 4
	j.block(reads, (*client).sleep)
	j.awaitSleepers(j.server, reads)
	operator := j.join()
	equal(t, "operations listed", len(operator.listSleepers(j.db)), reads)
	j.killSleepers(operator)
}
