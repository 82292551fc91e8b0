package e2e

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These tests hold the proxy to what a direct client gets where a server's own retries say something untrue.

func TestWhenAReplyIsLostItsRepeatTellsTheTruth(t *testing.T) {
	dedicatedCases(t, mongotest.Options{Relayed: true}, map[string]func(*testing.T, dedicated){
		"a delete of several statements is not repeated":       truthBatchIsNotRepeated,
		"a repeat that changed nothing leaves it unknown":      truthDelayedAttempt,
		"a repeat that changed something shuts out the first":  truthRecordedRepeat,
		"an unordered insert keeps its errors":                 truthUnorderedInsert,
		"a findAndModify keeps its projection":                 truthProjection,
		"a projection that only a server knows gives an error": truthComputedProjection,
		"a time series behind a mongos is not confirmed":       truthTimeSeries,
	})
}

// beside returns a client of a new proxy, and a direct one with a database of its own.
func (l dedicated) beside(t *testing.T) (a *app, proxied, twin *client) {
	a = startProxy(t, proxyOptions{uri: l.uri + longTimeouts}).spreadOver(l.sharded)
	return a, a.dial(), (&app{t: t, db: newDatabase()}).spreadOver(l.sharded).direct(l.Server)
}

// lose runs a command whose reply the server sends and the proxy gets none of.
func (l dedicated) lose(c *client, command ...any) bson.Raw {
	c.t.Helper()
	sprung := l.Relay.CutReply(command[0].(string)+"\x00", 0)
	reply := c.run(command...)
	awaitCut(c.t, sprung)
	return reply
}

// delay runs a command whose first attempt loses its connection on the way. arrive returns once the server has had that attempt.
func (l dedicated) delay(c *client, command ...any) (reply bson.Raw, arrive func()) {
	c.t.Helper()
	held, release := l.Relay.HoldRequest(command[0].(string) + "\x00")
	reply = c.run(command...)
	awaitCut(c.t, held)
	return reply, func() { awaitCut(c.t, release()) }
}

func retryable(command []any) []any { return append(command, "lsid", session(), "txnNumber", int64(1)) }

func deleteOf(ids ...any) []any {
	var statements bson.A
	for _, id := range ids {
		statements = append(statements, doc("q", doc("_id", id), "limit", 1))
	}
	return []any{"delete", coll, "deletes", statements}
}

func truthBatchIsNotRepeated(t *testing.T, l dedicated) {
	a, c, _ := l.beside(t)
	const draft, lock = 1, 2
	c.ok(insertOf(doc("_id", lock))...)
	l.Relay.Mute()
	c.send(deleteOf(draft, lock)...)
	past := func(command ...any) bson.Raw {
		reply, err := l.Command(t.Context(), a.db, doc(command...))
		must(t, err)
		return reply
	}
	awaitCount(t, "locks", 0, func() int { return len(batch(t, past("find", coll))) })
	past(insertOf(doc("_id", lock), doc("_id", draft))...)
	l.Relay.Cut()
	failoverMasked(t, c.reply(), "outcome is unknown")
	equal(t, "the other client's documents", c.count(), 2)
}

func truthDelayedAttempt(t *testing.T, l dedicated) {
	_, c, _ := l.beside(t)
	c.ok(insertOf(numbered(2)...)...)
	for _, write := range [][]any{
		updateOf(0, doc("$set", doc("v", 0))),
		updateOf(7, doc("$set", doc("v", 1))),
		deleteOf(7),
		insertOf(doc("_id", 1)),
		append(insertOf(doc("_id", 8), doc("_id", 1)), "ordered", false),
		{"findAndModify", coll, "query", doc("_id", 0), "update", doc("$set", doc("v", 0)), "upsert", true},
		{"findAndModify", coll, "query", doc("_id", 7), "remove", true},
		{"findAndModify", coll, "query", doc("_id", 0), "update", doc("$set", doc("_id", 1))},
	} {
		reply, arrive := l.delay(c, write...)
		t.Log(write)
		failoverMasked(t, reply, "outcome is unknown")
		arrive()
	}
	if l.sharded == nil { // a mongod that has begun to answer will not run the write later
		equal(t, "n", number(t, accepted(t, l.cut(c, deleteOf(7)...)), "n"), 0)
	}
}

func truthRecordedRepeat(t *testing.T, l dedicated) {
	_, c, twin := l.beside(t)
	for _, write := range [][]any{
		insertOf(numbered(3)...),
		updateOf(0, doc("$set", doc("v", 1))),
		{"update", coll, "updates", bson.A{doc("q", doc("_id", 9), "u", doc("$set", doc("v", 1)), "upsert", true)}},
		deleteOf(2),
		{"findAndModify", coll, "query", doc("_id", 1), "update", doc("$set", doc("v", 2)), "upsert", true, "fields", doc("v", 1, "_id", 0)},
		{"findAndModify", coll, "query", doc("_id", 1), "update", doc("$set", doc("v", 3)), "new", true},
		{"findAndModify", coll, "query", doc("_id", 1), "remove", true},
	} {
		reply, arrive := l.delay(c, write...)
		equal(t, fmt.Sprint("the reply to ", write), failoverResult(t, reply), failoverResult(t, twin.ok(write...)))
		for _, later := range []*client{c, twin} {
			later.ok("delete", coll, "deletes", bson.A{doc("q", doc(), "limit", 0)})
			later.ok(insertOf(doc("_id", 1, "v", 0), doc("_id", 2, "v", 0), doc("_id", 0, "v", 0))...)
		}
		arrive()
		equal(t, "documents as they were last written", c.count("v", 0), 3)
		equal(t, "documents", c.count(), 3)
	}
}

func truthUnorderedInsert(t *testing.T, l dedicated) {
	for _, number := range []func([]any) []any{slices.Clone[[]any], retryable} {
		_, c, twin := l.beside(t)
		write := number(append(insertOf(doc("_id", 1), doc("_id", 2), doc("_id", 2), doc("_id", 3), doc("_id", 3), doc("_id", 4)), "ordered", false))
		got, want := l.cut(c, write...), twin.run(number(write[:6:6])...)
		if !serverAtLeast(t, 5, 0) || l.sharded != nil && !slices.Contains(write[4:], any("lsid")) {
			mentions(t, text(got, "errmsg"), "outcome is unknown")
			failoverLabelled(t, got)
			continue
		}
		for _, path := range [][]string{{"n"}, {"writeErrors", "0", "index"}, {"writeErrors", "1", "index"}} {
			equal(t, fmt.Sprint(path), got.Lookup(path...).String(), want.Lookup(path...).String())
		}
	}
}

func truthProjection(t *testing.T, l dedicated) {
	_, c, twin := l.beside(t)
	for _, each := range []*client{c, twin} {
		each.ok(insertOf(doc("_id", 0, "v", 0, "secret", "s", "a", doc("b", 1, "c", doc("d", 2, "e", 3)), "n", 5,
			"list", bson.A{1, doc("x", 1, "y", 2), bson.A{doc("x", 3, "y", 4), 5}, doc("y", 6), nil}))...)
	}
	for _, fields := range []bson.D{
		doc("secret", 0), doc("v", true, "_id", 0), doc("a.c.d", 1, "a.b", 1), doc("a.c.d", 0, "_id", 0), doc("list.x", 1), doc("list.x", 0),
		doc("n.x", 1), doc("n.x", 0), doc("a.none", 1), doc("list.0", 1), doc("_id", 1), doc("_id", 0),
	} {
		write := failoverFindAndModify(fields, "new", true)
		for _, send := range []func() bson.Raw{
			func() bson.Raw { return l.lose(c, write...) },
			func() bson.Raw { return l.lose(c, retryable(write)...) },
		} {
			equal(t, fmt.Sprint("the value for ", fields), accepted(t, send()).Lookup("value").String(), twin.ok(write...).Lookup("value").String())
		}
	}
	if serverAtLeast(t, 6, 0) { // an older one does not say that it has answered a driver's own repeat
		write := retryable(failoverFindAndModify(doc("secret", 0)))
		first := c.ok(write...).Lookup("value").String()
		equal(t, "the value of a driver's repeat", c.ok(write...).Lookup("value").String(), first)
	}
}

func truthComputedProjection(t *testing.T, l dedicated) {
	_, c, _ := l.beside(t)
	c.ok(insertOf(doc("_id", 0, "v", 0, "list", bson.A{1, 2}))...)
	write := failoverFindAndModify(doc("list", doc("$slice", 1)))
	reply := l.lose(c, retryable(write)...)
	refusedWith(t, reply, failoverCodeFinal)
	failoverLabelled(t, reply)
	equal(t, "v", c.value(0), 1)
	if serverAtLeast(t, 6, 0) { // the repeat is the first to run, and the server says so
		reply, arrive := l.delay(c, retryable(write)...)
		arrive()
		equal(t, "the list", accepted(t, reply).Lookup("value", "list").String(), `[{"$numberInt":"1"}]`)
	}
}

func timeSeriesPoint() []any {
	return failoverMajority([]any{"insert", "points", "documents", bson.A{doc("at", time.Now(), "m", 1)}})
}

func truthTimeSeries(t *testing.T, l dedicated) {
	needsServer(t, 5, 0)
	_, c, _ := l.beside(t)
	c.ok("create", "points", "timeseries", doc("timeField", "at", "metaField", "m"))
	for i, write := range [][]any{timeSeriesPoint(), retryable(timeSeriesPoint())} {
		reply := l.lose(c, write...)
		if l.sharded != nil && i == 0 {
			failoverMasked(t, reply, "outcome is unknown")
		} else {
			equal(t, fmt.Sprintf("%s has a write concern error", reply), has(reply, "writeConcernError"), l.sharded != nil)
		}
		equal(t, "points", len(batch(t, c.ok("find", "points"))), i+1)
	}
	accepted(t, l.lose(c, failoverMajority(insertOf(doc("_id", 0)))...))
}

func TestAMongosDoesNotRepeatAnInsertIntoATimeSeries(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	sharded := mongotest.Use(t, mongotest.StartSharded, mongotest.ShardedOptions{Shards: 1, Standby: true, RelayedShards: true,
		MongodArgs: []string{"--networkMessageCompressors", "disabled"}})
	a, shard := startProxy(t, proxyOptions{uri: sharded.URI() + longTimeouts}), failoverSet{sharded.Shards[0]}
	a.dial().ok("create", "points", "timeseries", doc("timeField", "at", "metaField", "m"))
	a.dial().ok(timeSeriesPoint()...)
	shard.lag(t)
	for _, c := range []*client{a.direct(sharded.Mongos[0]), a.dial()} {
		sprung := shard.primary(t).Relay.CutReply("documents\x00", 0)
		reply := c.run(append(timeSeriesPoint()[:4:4], "writeConcern", doc("w", "majority", "wtimeout", 200))...)
		awaitCut(t, sprung)
		if secureOK(reply) && !has(reply, "writeErrors") && !has(reply, "writeConcernError") {
			t.Errorf("acknowledged with no majority: %s", reply)
		}
	}
}

func TestARepeatWaitsForItsWriteConcern(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{Relayed: true}, []failoverCase{
		{"whatever the write", truthRepeatsTimeOut},
		{"and outlives its primary", truthRepeatOutlivesItsPrimary},
	})
}

func TestClosingACursorDoesNotHoldUpASessionsNextReadOnASecondary(t *testing.T) {
	failoverCases(t, 2, mongotest.Options{}, []failoverCase{{"that lags", func(t *testing.T, s failoverSet) {
		a := startProxy(t, proxyOptions{uri: s.URI() + longTimeouts})
		c := a.dial()
		c.ok(append(insertOf(numbered(3)...), "writeConcern", doc("w", 2))...)
		s.lag(t)
		c.ok(append(failoverIncrement(0), "writeConcern", doc("w", 1))...)
		secondary := []any{"$readPreference", prefer("secondary")}
		closed := c.ok("killCursors", coll, "cursors", bson.A{c.openCursor(secondary...)})
		c.ok(append([]any{"find", coll, "readConcern", doc("afterClusterTime", closed.Lookup("operationTime"))}, secondary...)...)
	}}})
}

// lag has the secondaries stop copying, until the result is called or the test ends.
func (s failoverSet) lag(t *testing.T) (catchUp func()) {
	primary := s.primary(t)
	for _, m := range s.others(primary) {
		stopCopying(t, m, primary)
	}
	catchUp = func() {
		for _, m := range s.others(primary) {
			must(t, m.FailPoint(context.Background(), "stopReplProducer", "off", nil))
		}
	}
	t.Cleanup(catchUp)
	return catchUp
}

func truthRepeatsTimeOut(t *testing.T, s failoverSet) {
	a, l := startProxy(t, proxyOptions{uri: s.URI() + longTimeouts}), dedicated{Server: s.primary(t)}
	c, concern := a.dial(), doc("w", "majority", "wtimeout", 50)
	c.ok(insertOf(numbered(3)...)...)
	writes := [][]any{insertOf(doc()), failoverIncrement(0), failoverFindAndModify(doc()), {"delete", coll, "deletes", bson.A{doc("q", doc("v", 0), "limit", 1)}}}
	if serverAtLeast(t, 5, 0) {
		c.ok("create", "points", "timeseries", doc("timeField", "at", "metaField", "m"))
		writes = append(writes, timeSeriesPoint()[:4:4])
	}
	if serverAtLeast(t, 8, 0) {
		writes = append(writes, []any{"delete", "points", "deletes", bson.A{doc("q", doc("m", 1), "limit", 1)}})
	}
	s.lag(t)
	for _, write := range writes {
		write = append(write, "writeConcern", concern)
		for _, reply := range []bson.Raw{a.direct(l.Server).run(write...), l.lose(c, write...), l.lose(c, retryable(write)...)} {
			equal(t, fmt.Sprintf("the write concern error of %s", reply), reply.Lookup("writeConcernError", "errInfo", "wtimeout").String(), "true")
		}
	}
}

func truthRepeatOutlivesItsPrimary(t *testing.T, s failoverSet) {
	needsServer(t, 5, 0)
	a, old := startProxy(t, proxyOptions{uri: s.URI() + longTimeouts}), s.primary(t)
	c := a.dial()
	c.ok("create", "points", "timeseries", doc("timeField", "at", "metaField", "m"), "writeConcern", doc("w", 3))
	catchUp := s.lag(t)
	c.send(timeSeriesPoint()...)
	awaitCount(t, "points on the primary", 1, func() int { return len(batch(t, a.direct(old).ok("find", "points"))) })
	old.Relay.Cut()
	if serverAtLeast(t, 8, 1) { // whose repeat waits by itself
		awaitCount(t, "the insert and its repeat", 2, func() int { return a.running(old, "insert") })
	} else {
		a.awaitRunning(old, "commitTransaction", 1)
	}
	c.unanswered()
	old.Kill()
	catchUp()
	s.elect(t, s.others(old)...)
	accepted(t, c.reply())
	equal(t, "points on the new primary", len(batch(t, a.direct(s.primary(t)).ok("find", "points"))), 1)
	must(t, old.Start(t.Context()))
}

func TestKillingASessionEndsItsWrite(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{})
	a.seed(1)
	owner := a.direct(a.primary())
	x := owner.openTransaction(0)
	for _, connect := range []func() *client{func() *client { return a.direct(a.primary()) }, a.dial} {
		writer, lsid := connect(), session()
		writer.send(append(failoverIncrement(0), "lsid", lsid)...)
		await(t, "the write to end", func() bool { // a kill that comes before the write does nothing
			connect().on("admin").ok("killSessions", bson.A{lsid})
			return writer.hasReply()
		})
		mentions(t, writer.reply().String(), fmt.Sprint(codeInterrupted))
	}
	owner.commit(x)
	equal(t, "v", owner.value(0), 1)
}

func TestKillingASessionEndsItsWriteThatWaitsForAConnection(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{query: "&maxPoolSize=2", loops: 1, admin: true})
	a.seed(1)
	owner := a.direct(a.primary())
	x := owner.openTransaction(0)
	blocked := []*client{a.dial(), a.dial()}
	for _, c := range blocked {
		c.send(failoverIncrement(0)...)
	}
	a.awaitRequests(2)
	waiting, lsid := a.dial(), session()
	waiting.send(append(failoverIncrement(0), "lsid", lsid)...)
	a.awaitRequests(3)
	a.dial().on("admin").ok("killSessions", bson.A{lsid})
	mentions(t, waiting.reply().String(), fmt.Sprint(codeInterrupted))
	owner.commit(x)
	for _, c := range blocked {
		accepted(t, c.reply())
	}
	equal(t, "v", owner.value(0), 3)
}
