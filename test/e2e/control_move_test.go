package e2e

import (
	"context"
	"errors"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const moveCodeKeyNotFound = 211

// moveCluster has a key file, so that it signs its $clusterTime and checks the signature.
type moveCluster struct {
	uri     string
	primary *mongotest.Server
	stores  []*mongotest.Server
}

func TestMovingToAnotherCluster(t *testing.T) {
	t.Parallel()
	keyed := mongotest.Options{Security: mongotest.Security{Login: true}}
	old := startDedicated(t, keyed)
	from := moveCluster{old.uri, old.Server, old.stores}
	from.outliveKeys(t)
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: keyed, Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0}}}, ElectionTimeout: 10 * time.Minute,
	})
	to := moveCluster{set.URI(), set.Members()[0], set.Members()}
	for name, run := range map[string]func(*testing.T, moveCluster, moveCluster){
		"takes a driver along that has not logged in":   moveShared,
		"has a driver log in again with no error":       moveLoggedIn,
		"keeps the old cluster's time from the new one": moveClusterTime,
		"ends cursors, streams and transactions":        movePins,
		"gives no change stream the copied documents":   moveChangeStreams,
		"sends nothing again, and lets no driver do so": moveNoRepeat,
		"is what a change of the shared account means":  moveAccount,
	} {
		t.Run(name, func(t *testing.T) { run(t, from, to) })
	}
}

// outliveKeys waits until a new cluster's keys would get other ids, which are the times of their making.
func (c moveCluster) outliveKeys(t *testing.T) {
	t.Helper()
	mongotest.Eventually(t, "a second later than the keys'", func(ctx context.Context) error {
		reply, err := c.primary.Command(ctx, "admin", doc("find", "system.keys", "sort", doc("_id", -1)))
		must(t, err)
		keys := batch(t, reply)
		return secureUnless(len(keys) > 0 && keys[0].Lookup("_id").Int64()>>32 < time.Now().Unix(), "not yet")
	})
}

func (c moveCluster) controlledProxy(t *testing.T, mode string) *app {
	t.Helper()
	return startProxy(t, proxyOptions{uri: c.uri + longTimeouts, cluster: "auth: {mode: " + mode + "}", admin: true})
}

func (a *app) moveTo(c moveCluster) {
	a.t.Helper()
	a.options.uri = c.uri + longTimeouts
	a.reload()
}

func (c moveCluster) run(s *app, command ...any) bson.Raw {
	s.t.Helper()
	reply, err := c.primary.Command(s.t.Context(), s.db, doc(command...))
	must(s.t, err)
	return reply
}

func (c moveCluster) count(s *app) int {
	s.t.Helper()
	return number(s.t, c.run(s, "count", coll, "query", doc("_id", doc("$exists", true))), "n")
}

// moveWriters checks that every write of a driver that keeps one causally consistent session for each client lands once.
func moveWriters(s *app, uri string, from, to moveCluster) {
	const writers = 4
	t, db := s.t, connectLoad(s.t, uri, s.db)
	type result struct {
		written int
		err     error
	}
	stop, cancel := context.WithCancel(t.Context())
	defer cancel()
	results := make(chan result, writers)
	for range writers {
		go func() {
			var r result
			r.err = db.Client().UseSession(t.Context(), func(ctx context.Context) error {
				for ; stop.Err() == nil; r.written++ {
					if err := moveRound(ctx, db.Collection(coll)); err != nil {
						return err
					}
				}
				return nil
			})
			results <- r
		}()
	}
	await(s.t, "writes to the old cluster", func() bool { return from.count(s) > 2*writers || len(results) > 0 })
	s.do("pause")
	before := from.count(s)
	s.awaitHeld(writers)
	s.moveTo(to)
	s.do("resume")
	await(s.t, "writes to the new cluster", func() bool { return to.count(s) > 4*writers || len(results) > 0 })
	cancel()
	written := 0
	for range writers {
		r := <-results
		must(t, r.err)
		written += r.written
	}
	equal(t, "documents in the old cluster", from.count(s), before)
	equal(t, "documents in the new cluster", to.count(s), written-before)
}

func moveRound(ctx context.Context, c *mongo.Collection) error {
	if _, err := c.InsertOne(ctx, doc()); err != nil {
		return err
	}
	if err := c.FindOne(ctx, doc()).Err(); !errors.Is(err, mongo.ErrNoDocuments) {
		return err
	}
	return nil
}

func moveShared(t *testing.T, from, to moveCluster) {
	s := from.controlledProxy(t, "shared")
	moveWriters(s, s.proxy.URI()+"/?retryWrites=false&retryReads=false", from, to)
}

func moveLoggedIn(t *testing.T, from, to moveCluster) {
	s := from.controlledProxy(t, "lookup")
	for _, c := range []moveCluster{from, to} {
		must(t, c.primary.CreateUser(t.Context(), s.db, "app", passwordMarker, "readWrite"))
	}
	moveWriters(s, mongotest.WithAccount(s.proxy.URI()+"/"+s.db, "app", passwordMarker), from, to)
}

func moveClusterTime(t *testing.T, from, to moveCluster) {
	s := from.controlledProxy(t, "shared")
	c, control := s.dial(), to.controlledProxy(t, "shared").dial()
	control.count()
	// A server looks at the signature only of a time that is later than its own.
	var old bson.Raw
	mongotest.Eventually(t, "a time that the new cluster refuses", func(context.Context) error {
		old = c.ok(insertOf(doc())...)
		reply := control.run("find", coll, "$clusterTime", old.Lookup("$clusterTime"))
		code, _ := reply.Lookup("code").AsInt64OK()
		return secureUnless(code == moveCodeKeyNotFound, "got %s", reply)
	})
	s.moveTo(to)
	causalRead := func(seen bson.Raw) {
		c.ok("find", coll, "$readPreference", prefer("secondary"), "$clusterTime", seen.Lookup("$clusterTime"),
			"readConcern", doc("afterClusterTime", seen.Lookup("operationTime")))
	}
	secondary := to.stores[1]
	reads := func() int {
		reply, err := secondary.Command(t.Context(), s.db, doc("count", "system.profile", "query", doc("command.find", coll), "$readPreference", prefer("secondary")))
		must(t, err)
		return number(t, reply, "n")
	}
	_, err := secondary.Command(t.Context(), s.db, doc("profile", 2, "$readPreference", prefer("secondary")))
	must(t, err)
	causalRead(old)
	written := c.ok(append(insertOf(doc()), "$clusterTime", old.Lookup("$clusterTime"), "writeConcern", doc("w", 2))...)
	causalRead(old)
	equal(t, "reads on the secondary that could not wait for their session's writes", reads(), 0)
	causalRead(written)
	equal(t, "reads on the secondary with the new cluster's time", reads(), 1)
}

func movePins(t *testing.T, from, to moveCluster) {
	s := from.controlledProxy(t, "shared")
	c, watcher := s.dial(), s.dial()
	c.ok(failoverMajority(insertOf(numbered(2)...))...)
	to.run(s, insertOf(numbered(2)...)...)
	cursor, x := c.openCursor(), c.openTransaction(0)
	watcher.exhaust(cursorID(t, watcher.run("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc())), "maxTimeMS", 50)
	m, _ := watcher.next()
	equal(t, "moreToCome", m.flags&moreToCome, moreToCome)

	connections := func() int {
		reply, err := from.primary.Command(t.Context(), "admin", doc("aggregate", 1, "cursor", doc(), "pipeline", bson.A{
			doc("$currentOp", doc("allUsers", true, "idleConnections", true, "idleSessions", false, "localOps", true)), doc("$match", doc("appName", s.db)),
		}))
		must(t, err)
		return len(batch(t, reply))
	}
	equal(t, "it has connections before the move", connections() > 0, true)

	s.moveTo(to)
	state := s.cluster()
	equal(t, "pins", state.Cursors+state.OpenTransactions, 0)
	refusedWith(t, c.run("getMore", cursor, "collection", coll), codeCursorNotFound)
	failoverLabelled(t, c.run(x.with(failoverIncrement(1)...)...), "TransientTransactionError")
	equal(t, "documents changed", c.count("v", 1), 0)
	await(s.t, "the stream's end", func() bool { m, _ = watcher.next(); return m.flags&moreToCome == 0 })
	mentions(t, text(m.body, "errmsg"), "URI was changed")
	awaitCount(t, "connections to the old cluster", 0, connections)
}

const moveCodeHistoryLost = 286

func watchFrom(start ...any) []any {
	return []any{"aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc(start...))}, "cursor", doc()}
}

func moveChangeStreams(t *testing.T, from, to moveCluster) {
	s := from.controlledProxy(t, "shared")
	c, waiter := s.dial(), s.dial()
	created := c.ok("create", coll, "writeConcern", doc("w", "majority"))
	idle, waiting := c.ok(watchFrom()...), cursorID(t, c.ok(watchFrom()...))
	var stream *mongo.ChangeStream
	if serverAtLeast(t, 4, 4) {
		var err error
		stream, err = s.driver().db.Collection(coll).Watch(t.Context(), mongo.Pipeline{})
		must(t, err)
	}
	s.do("pause")
	waiter.send("getMore", waiting, "collection", coll)
	s.awaitHeld(1)
	second, _ := created.Lookup("operationTime").Timestamp()
	await(t, "the next second, so that the copy has later times", func() bool { return time.Now().Unix() > int64(second) })
	to.run(s, failoverMajority(insertOf(numbered(3)...))...)
	s.moveTo(to)
	s.do("resume")

	token := idle.Lookup("cursor", "postBatchResumeToken")
	for _, reply := range []bson.Raw{waiter.reply(), c.run("getMore", cursorID(t, idle), "collection", coll), c.run(watchFrom("resumeAfter", token)...),
		c.run(watchFrom("startAfter", token)...), c.run(watchFrom("startAtOperationTime", created.Lookup("operationTime"))...)} {
		refusedWith(t, reply, moveCodeHistoryLost)
		failoverLabelled(t, reply, "NonResumableChangeStreamError")
	}
	if stream != nil {
		equal(t, "a driver's stream has an event", stream.Next(bounded(t)), false)
		mentions(t, stream.Err().Error(), "open a new one")
	}

	// The new cluster's own tokens are good at once, though their times are as early as the old one's.
	token = c.ok(watchFrom()...).Lookup("cursor", "postBatchResumeToken")
	for id := 10; id < 12; id++ {
		c.ok(failoverMajority(insertOf(doc("_id", id)))...)
		events := batch(t, c.ok(watchFrom("resumeAfter", token)...))
		equal(t, "the first event's document", number(t, events[0], "documentKey", "_id"), id)
		token = events[0].Lookup("_id")
	}
}

func moveNoRepeat(t *testing.T, from, to moveCluster) {
	relay := mongotest.Use(t, mongotest.StartRelay, from.primary.Address)
	uri := mongotest.WithAccount("mongodb://"+relay.Address+"/?directConnection=true", mongotest.RootUser, mongotest.RootPassword)
	s := startProxy(t, proxyOptions{uri: uri + longTimeouts, cluster: "auth: {mode: shared}", admin: true})
	from.run(s, "create", coll)
	keepReplies(t, from.stores...)
	plain, retryable := s.dial(), s.dial()
	plain.send(failoverMajority(insertOf(doc()))...)
	retryable.send(failoverMajority(append(insertOf(doc()), "lsid", session(), "txnNumber", int64(1)))...)
	awaitCount(t, "documents in the old cluster", 2, func() int { return from.count(s) })
	s.moveTo(to)
	relay.Cut()
	failoverMasked(t, plain.reply(), "outcome is unknown")
	reply := retryable.reply()
	refusedWith(t, reply, failoverCodeFinal)
	failoverLabelled(t, reply)
	equal(t, "documents in the new cluster", plain.count(), 0)
}

// A session belongs to its user, so under another the server would not know the repeat for one.
func moveAccount(t *testing.T, from, _ moveCluster) {
	_, err := from.primary.Command(t.Context(), "admin", doc("createUser", "successor", "pwd", "secret", "roles", bson.A{"root"}))
	must(t, err)
	relay := mongotest.Use(t, mongotest.StartRelay, from.primary.Address)
	uri := "mongodb://" + relay.Address + "/?directConnection=true" + longTimeouts
	s := startProxy(t, proxyOptions{uri: mongotest.WithAccount(uri, mongotest.RootUser, mongotest.RootPassword), cluster: "auth: {mode: shared}", admin: true})
	from.run(s, "create", coll)
	release := keepReplies(t, from.stores...)
	c := s.dial()
	c.send(failoverMajority(insertOf(doc()))...)
	awaitCount(t, "documents in the old cluster", 1, func() int { return from.count(s) })
	s.options.uri = mongotest.WithAccount(uri, "successor", "secret")
	s.reload()
	relay.Cut()
	release()
	reply := c.reply()
	equal(t, "documents", from.count(s), 1)
	failoverMasked(t, reply, "outcome is unknown")
}
