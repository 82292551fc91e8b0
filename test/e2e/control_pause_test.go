package e2e

import (
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestPauseHoldsNewRequestsUntilResume(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	s.seed(2)
	writer, reader, direct := s.dial(), s.dial(), s.direct(s.primary())
	cursor := reader.openCursor()
	s.do("pause")
	writer.send(failoverIncrementAll()...)
	reader.send("getMore", cursor, "collection", coll)
	s.awaitHeld(2)
	// A driver can still connect, keep its monitor and exit.
	s.dial().on("admin").ok("isMaster", 1)
	s.dial().on("admin").ok("endSessions", bson.A{session()})
	equal(t, "v while paused", direct.value(0), 0)
	writer.unanswered()

	s.do("resume")
	equal(t, "documents modified", number(t, accepted(t, writer.reply()), "nModified"), 2)
	equal(t, "documents read", len(batch(t, reader.reply())), 2)
	equal(t, "v", direct.value(0), 1)
}

func TestPauseWaitsForRunningRequestsAndOpenTransactions(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	s.seed(3)
	c, late := s.dial(), s.dial()
	committed, aborted := c.openTransaction(0), c.openTransaction(1)
	release := s.occupy(s.primary(), 1)
	pause := s.begin("pause", "--timeout", "10m")
	s.awaitPaused()
	late.send(newTransaction().with("find", coll)...)
	s.awaitHeld(1)

	s.begin("pause", "--timeout", "50ms").fails("1 request running", "2 transactions open", "stays paused")
	c.ok(committed.with(failoverIncrement(2)...)...)
	c.commit(committed)
	c.on("admin").ok(aborted.with("abortTransaction", 1)...)
	s.begin("pause", "--timeout", "50ms").fails("1 request running", "0 transactions")
	pause.stillWaits()
	release()
	pause.succeeds()

	late.unanswered()
	s.do("resume")
	equal(t, "documents read", len(batch(t, late.reply())), 3)
	equal(t, "documents committed", c.count("v", 1), 2)
}

func TestPauseDoesNotWaitForAChangeStreamOrAFailedTransaction(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	s.seed(1)
	watcher, c := s.dial(), s.dial()
	stream := cursorID(t, watcher.run("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc()))
	watcher.send("getMore", stream, "collection", coll, "maxTimeMS", forever)
	s.awaitRunning(s.primary(), "getMore", 1)
	duplicate := c.run(c.openTransaction(0).with(insertOf(doc("_id", 0))...)...)
	equal(t, "the insert failed", has(duplicate, "writeErrors"), true)
	s.do("pause")
	s.direct(s.primary()).ok(insertOf(doc())...)
	equal(t, "events", len(batch(t, watcher.reply())), 1)
}

func TestResumeEndsAPauseThatIsStillWaiting(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	s.seed(1)
	c := s.dial()
	x := c.openTransaction(0)
	pause := s.begin("pause", "--timeout", "10m")
	s.awaitPaused()
	s.do("resume")
	pause.fails("resumed meanwhile")
	c.commit(x)
}

func TestARequestHeldTooLongGetsAnErrorThatNamesThePause(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{cluster: "hold: {maxTime: 50ms}", admin: true})
	s.do("pause")
	reply := s.dial().run(insertOf(doc())...)
	refusedWith(t, reply, codeNoSuitableServer)
	mentions(t, text(reply, "errmsg"), "paused", "not run")
	s.do("resume")
	equal(t, "documents", s.direct(s.primary()).count(), 0)
}
