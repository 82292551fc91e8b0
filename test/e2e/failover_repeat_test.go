package e2e

import (
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestWhenAReplyIsLost(t *testing.T) {
	dedicatedCases(t, mongotest.Options{Relayed: true}, map[string]func(*testing.T, dedicated){
		"a write is applied once, and answered as if nothing had happened": failoverWritesAreAppliedOnce,
		"a write that cannot be numbered is not repeated":                  failoverUnnumberedWritesAreNotRepeated,
		"with exactlyOnce off, only a client's own number allows a repeat": failoverExactlyOnceCanBeTurnedOff,
		"an error from a repeat does not deny the first attempt":           failoverRepeatsErrorSaysTheOutcomeIsUnknown,
		"a cursor is closed rather than skip a batch":                      failoverLostBatchClosesTheCursor,
		"a commit is repeated, and a statement is not":                     failoverOnlyTheCommitIsRepeated,
	})
}

// cut runs a command whose reply the server sends and the proxy gets only the start of.
func (l dedicated) cut(c *client, command ...any) bson.Raw {
	c.t.Helper()
	sprung := l.Relay.CutReply(command[0].(string)+"\x00", headerSize+1)
	reply := c.run(command...)
	awaitCut(c.t, sprung)
	return reply
}

func awaitCut(t *testing.T, sprung <-chan struct{}) {
	t.Helper()
	select {
	case <-sprung:
	case <-time.After(stepTimeout):
		t.Fatal("no reply was cut")
	}
}

// failoverResult returns the fields of a reply that do not depend on the time, the term or the shard.
func failoverResult(t *testing.T, reply bson.Raw) string {
	t.Helper()
	var fields bson.M
	must(t, bson.Unmarshal(reply, &fields))
	for _, key := range []string{"$clusterTime", "operationTime", "opTime", "electionId", "shards"} {
		delete(fields, key)
	}
	return fmt.Sprint(map[string]any(fields))
}

func failoverFindAndModify(fields bson.D, more ...any) []any {
	return append([]any{"findAndModify", coll, "query", doc("_id", 0), "update", doc("$inc", doc("v", 1)), "fields", fields}, more...)
}

// Each write is also sent straight to the server, for a database of its own.
func failoverWritesAreAppliedOnce(t *testing.T, l dedicated) {
	c, twin := startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded).dial(), (&app{t: t, db: newDatabase()}).spreadOver(l.sharded).direct(l.Server)
	one := doc("q", doc("kind", "twin"), "limit", 1)
	for _, write := range [][]any{
		insertOf(doc("_id", 0, "v", 0, "secret", "s"), doc("_id", 1, "kind", "twin"), doc("_id", 2, "kind", "twin"), doc("_id", 3, "kind", "twin"), doc("_id", 4, "kind", "twin")),
		append(failoverIncrement(0), "lsid", session()),
		{"update", coll, "updates", bson.A{doc("q", doc("_id", 9), "u", doc("$inc", doc("v", 1)), "upsert", true)}},
		{"delete", coll, "deletes", bson.A{one}},
		failoverFindAndModify(doc("v", 1), "new", true),
		failoverFindAndModify(doc("secret", 0, "_id", false)),
		{"findAndModify", coll, "query", doc("_id", 9), "remove", true, "fields", doc("_id", 1)},
	} {
		equal(t, fmt.Sprint("the reply to ", write), failoverResult(t, l.cut(c, write...)), failoverResult(t, twin.ok(write...)))
	}
	all := []any{"find", coll, "sort", doc("_id", 1)} // shards answer in any order
	equal(t, "the documents", fmt.Sprint(batch(t, l.cut(c, all...))), fmt.Sprint(batch(t, twin.run(all...))))
}

func failoverUnnumberedWritesAreNotRepeated(t *testing.T, l dedicated) {
	c := startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded).dial()
	c.ok(insertOf(numbered(1)...)...)
	setTo := func(v int) bson.D { return doc("q", doc("_id", 0), "u", doc("$set", doc("v", v))) }
	merge := bson.A{doc("$set", doc("v", doc("$add", bson.A{"$v", 1}))), doc("$merge", coll)}
	writes := [][]any{
		// The first statement changes nothing, so a repeat would run it again, after the second.
		{"update", coll, "updates", bson.A{setTo(0), setTo(1)}},
		failoverIncrementAll(),
		failoverFindAndModify(doc("a", doc("$slice", 1))),
	}
	if serverAtLeast(t, 4, 4) {
		writes = append(writes, []any{"aggregate", coll, "pipeline", merge, "cursor", doc()})
	}
	for i, write := range writes {
		failoverMasked(t, l.cut(c, write...), "outcome is unknown")
		equal(t, fmt.Sprint("v after ", write), c.value(0), i+1)
	}
}

func failoverExactlyOnceCanBeTurnedOff(t *testing.T, l dedicated) {
	c := startProxy(t, proxyOptions{uri: l.uri + longTimeouts, cluster: "exactlyOnce: false"}).spreadOver(l.sharded).dial()
	c.ok(insertOf(numbered(1)...)...)
	failoverMasked(t, l.cut(c, failoverIncrement(0)...), "outcome is unknown")
	accepted(t, l.cut(c, append(failoverIncrement(0), "lsid", session(), "txnNumber", int64(1))...))
	equal(t, "v", c.value(0), 2)
}

func failoverRepeatsErrorSaysTheOutcomeIsUnknown(t *testing.T, l dedicated) {
	needsServer(t, 4, 4)
	a := startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded)
	c := a.dial()
	c.ok(insertOf(numbered(1)...)...)
	const tooManyLogicalSessions = 261
	for i, failure := range []struct {
		code       int
		sent, left []string
	}{
		{tooManyLogicalSessions, []string{"NoWritesPerformed", "RetryableWriteError"}, nil},
		{rateLimitExceeded, []string{"SystemOverloadedError", "RetryableError", "NoWritesPerformed"}, []string{"SystemOverloadedError"}},
	} {
		must(t, l.FailPoint(t.Context(), "failCommand", doc("skip", 1),
			doc("failCommands", bson.A{"update"}, "errorCode", failure.code, "errorLabels", failure.sent)))
		reply := l.cut(c, failoverIncrement(0)...)
		must(t, l.FailPoint(t.Context(), "failCommand", "off", nil))
		refusedWith(t, reply, failure.code)
		failoverLabelled(t, reply, failure.left...)
		mentions(t, text(reply, "errmsg"), "may have been applied")
		equal(t, "v", c.value(0), i+1)
	}
}

func failoverLostBatchClosesTheCursor(t *testing.T, l dedicated) {
	a := startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded)
	c, lsid := a.dial(), session()
	c.ok(insertOf(numbered(5)...)...)
	cursor := c.openCursor("lsid", lsid)
	c.nextIs(cursor, 0, "lsid", lsid)
	getMore := []any{"getMore", cursor, "collection", coll, "batchSize", 1, "lsid", lsid}
	failoverMasked(t, l.cut(c, getMore...), "batch may have been lost")
	refusedWith(t, a.dial().run(getMore...), codeCursorNotFound)
	awaitCount(t, "open cursors", 0, func() int { return a.openCursors(l.Server) })

	stream := cursorID(t, c.run("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc()))
	failoverMasked(t, l.cut(c, "getMore", stream, "collection", coll, "maxTimeMS", 1), "batch may have been lost", "ResumableChangeStreamError")

	old := a.introduce("shop", "a driver that goes by the code")
	stream = cursorID(t, old.run(watchFrom()...))
	refusedWith(t, l.cut(old, "getMore", stream, "collection", coll, "maxTimeMS", 1), codeCursorNotFound)
}

func failoverOnlyTheCommitIsRepeated(t *testing.T, l dedicated) {
	c := startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded).dial()
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	for statements := range 2 {
		x := newTransaction()
		for range statements {
			c.ok(x.with(failoverIncrement(0)...)...)
		}
		failoverMasked(t, l.cut(c, x.with(failoverIncrement(0)...)...), "must be run again", "TransientTransactionError")
		c.on("admin").ok(x.with("abortTransaction", 1)...)
	}
	x := newTransaction()
	c.ok(x.with(failoverIncrement(0)...)...)
	accepted(t, l.cut(c.on("admin"), x.with("commitTransaction", 1, "writeConcern", doc("w", 1))...))
	equal(t, "v", c.value(0), 1)
}
