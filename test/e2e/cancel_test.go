package e2e

import (
	"context"
	"net/url"
	"os"
	"path/filepath"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// endless is a filter on which a server spends longer than any test.
var endless = doc("$where", "sleep(600000)")

func endlessUpdate() []any {
	return []any{"update", coll, "updates", bson.A{doc("q", endless, "u", doc("$inc", doc("v", 1)), "multi", true)}}
}

// workOn counts the operations that these servers run on the app's collection, for whichever client.
func (a *app) workOn(servers ...*mongotest.Server) (count int) {
	a.t.Helper()
	for _, s := range servers {
		count += len(operationsOn(a.t, s, "ns", a.db+"."+coll, "active", true, "opid", doc("$exists", true)))
	}
	return count
}

func (a *app) awaitWorkOn(want int, servers ...*mongotest.Server) {
	a.t.Helper()
	awaitCount(a.t, "running operations", want, func() int { return a.workOn(servers...) })
}

// endWorkOn leaves nothing of the app's running on shared servers after the test.
func (a *app) endWorkOn(servers ...*mongotest.Server) {
	a.t.Cleanup(func() {
		for _, s := range servers {
			reply, err := s.Command(context.Background(), "admin", doc("currentOp", 1, "ns", a.db+"."+coll, "active", true))
			must(a.t, err)
			operations, _ := reply.Lookup("inprog").Array().Values()
			for _, operation := range operations {
				_ = s.Admin(context.Background(), doc("killOp", 1, "op", operation.Document().Lookup("opid"))) // it may have ended
			}
		}
	})
}

func shardsOf(cluster *mongotest.Sharded) []*mongotest.Server {
	return append(cluster.Shards[0].Members(), cluster.Shards[1].Members()...)
}

// cancelOnly begins to cancel the one request that the proxy has.
func (a *app) cancelOnly() *subcommand {
	a.t.Helper()
	return a.begin("cancel", a.awaitRequests(1).Requests[0].ID)
}

func TestCancelFollowsARequestAcrossAReload(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*testing.T, *proxyOptions){
		"of a URI's option":  func(_ *testing.T, o *proxyOptions) { o.query = "&maxPoolSize=7" },
		"to another cluster": func(t *testing.T, o *proxyOptions) { o.uri = standalone(t).URI() },
	} {
		t.Run(name, func(t *testing.T) {
			a := startProxy(t, proxyOptions{admin: true})
			stores := []*mongotest.Server{a.primary()}
			if a.sharded != nil {
				stores = shardsOf(a.sharded)
			}
			a.endWorkOn(stores...)
			a.seed(2)
			c := a.dial()
			c.send(endlessUpdate()...)
			a.awaitWorkOn(len(stores), stores...)
			change(t, &a.options)
			a.reload()
			a.cancelOnly().succeeds()
			equal(t, "operations left", a.workOn(stores...), 0)
			cancelled(t, c.reply(), "outcome is unknown")
		})
	}
}

func TestCancelLogsInToTheClusterThatWasLeft(t *testing.T) {
	t.Parallel()
	a := secureSet(t).startProxy(t, proxyOptions{admin: true})
	a.endWorkOn(a.admin)
	a.manage(insertOf(doc())...)
	a.as(a.user("shop", "readWrite")).send(endlessUpdate()...)
	a.awaitWorkOn(1, a.admin)
	a.options.uri = secureSharded(t).uri // which has no such user
	a.reload()
	a.cancelOnly().succeeds()
	equal(t, "operations left", a.workOn(a.admin), 0)
}

func TestCancelReachesAMemberThatHasLeftTheView(t *testing.T) {
	t.Parallel()
	cluster := sharded(t)
	a := startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts, admin: true}).spreadOver(cluster)
	a.endWorkOn(shardsOf(cluster)...)
	a.seed(2)
	a.dial().send(endlessUpdate()...)
	a.awaitWorkOn(2, shardsOf(cluster)...)
	stays := cluster.Mongos[0]
	if a.awaitRequests(1).Requests[0].Member == stays.Address {
		stays = cluster.Mongos[1]
	}
	a.options.uri = stays.URI() + longTimeouts
	a.reload()
	a.cancelOnly().succeeds()
	equal(t, "operations left", a.workOn(shardsOf(cluster)...), 0)
}

func TestCancelDoesNotTakeAnotherServerForTheRequests(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	server := member(t, east)
	a := startProxy(t, proxyOptions{uri: server.URI(), relayed: true, admin: true})
	a.endWorkOn(server)
	a.seed(1)
	a.dial().send(endlessUpdate()...)
	a.awaitWorkOn(1, server)
	a.relay.Redirect(standalone(t).Address)
	a.cancelOnly().fails("may still run", "another process")
	equal(t, "operations left", a.workOn(server), 1)
}

func TestCancelOwnsUpToAnAttemptThatItLost(t *testing.T) {
	t.Parallel()
	server := member(t, east)
	a := startProxy(t, proxyOptions{uri: server.URI(), relayed: true, admin: true})
	a.endWorkOn(server)
	a.seed(1)
	owner := a.direct(server)
	defer owner.commit(owner.openTransaction(0))
	a.dial().send(append(failoverIncrement(0), "lsid", session(), "txnNumber", int64(1))...)
	a.awaitUpdates(server, 1)
	a.relay.Cut()
	a.awaitUpdates(server, 2)
	a.cancelOnly().fails("may still run", "earlier attempt")
}

func TestCancelAnswersForATransactionThatNoServerHasSeen(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, cluster: "replay: {transactions: true}", admin: true})
	c := a.discovered()
	a.do("pause")
	c.send(newTransaction().with(insertOf(doc())...)...)
	a.awaitHeld(1)
	mentions(t, a.do("cancel", a.awaitRequests(1).Transactions[0].ID), "1 request and 1 transaction")
	cancelled(t, c.reply(), "aborted")
}

func TestCancelOfAWaitingStatementAnswersForItsAbort(t *testing.T) {
	t.Parallel()
	server := member(t, east)
	a := startProxy(t, proxyOptions{uri: server.URI(), relayed: true, admin: true})
	a.seed(1)
	c := a.dial()
	x := c.openTransaction(0)
	a.relay.Redirect(reserveAddress(t))
	a.relay.Cut()
	await(t, "the idle connection to close", func() bool { return a.scrape().sum("pool_connections") == 0 })
	c.send(x.with("find", coll)...)
	a.begin("cancel", a.awaitRequests(1).Requests[0].ID, "--timeout", "500ms").fails("may still run")
	cancelled(t, c.reply(), "aborted")
	a.relay.Redirect(server.Address)
	a.cannotCommit(c, x, "cancelled")
}

func TestCancelAbortsATransactionWhoseStartIsDelayed(t *testing.T) {
	t.Parallel()
	server := member(t, east)
	a := startProxy(t, proxyOptions{uri: server.URI(), relayed: true, loops: 1, admin: true})
	a.seed(1)
	c, x := a.dial(), newTransaction()
	c.value(0)
	release := a.relay.Delay()
	c.send(x.with(failoverIncrement(0)...)...)
	await(t, "the statement to be sent", func() bool { return a.awaitRequests(1).Requests[0].Stage == "sent" })
	before := a.relay.Sent()
	cancel := a.cancelOnly()
	cancelled(t, c.reply(), "aborted")
	await(t, "the abort and some looks", func() bool { return a.relay.Sent() > before+4000 })
	release()
	cancel.succeeds()
	equal(t, "open transactions", len(a.operations(server, "lsid.id", x.lsid[0].Value, "transaction", doc("$exists", true))), 0)
}

// beginOnShards returns the kinds of request that keep both shards busy, each as a function that sends one.
func beginOnShards(t *testing.T) map[string]func(*client) {
	getMore := func(session ...any) func(*client) {
		return func(c *client) {
			cursor := cursorID(c.t, c.ok(append([]any{"find", coll, "filter", endless, "batchSize", 0}, session...)...))
			c.send(append([]any{"getMore", cursor, "collection", coll}, session...)...)
		}
	}
	kinds := map[string]func(*client){
		"a read":                 func(c *client) { c.send("find", coll, "filter", endless) },
		"a write":                func(c *client) { c.send(endlessUpdate()...) },
		"a write in a session":   func(c *client) { c.send(append(endlessUpdate(), "lsid", session())...) },
		"a transaction's write":  func(c *client) { c.send(newTransaction().with(endlessUpdate()...)...) },
		"a getMore":              getMore(),
		"a getMore in a session": getMore("lsid", session()),
	}
	if !serverAtLeast(t, 8, 0) {
		return kinds
	}
	slow := doc("$expr", doc("$function", doc("body", "function() { sleep(600000) }", "args", bson.A{}, "lang", "js")))
	updateOne := func(more ...any) func(*client) {
		return func(c *client) {
			c.send(append([]any{"update", coll, "updates", bson.A{doc("q", slow, "u", doc("$inc", doc("v", 1)))}}, more...)...)
		}
	}
	kinds["a write with no shard key"] = updateOne()
	kinds["a retryable write with no shard key"] = updateOne("lsid", session(), "txnNumber", int64(1))
	kinds["a pipeline that writes"] = func(c *client) {
		c.send("aggregate", coll, "cursor", doc(), "pipeline", bson.A{doc("$match", slow), doc("$merge", doc("into", coll))})
	}
	return kinds
}

func TestCancelStopsTheShards(t *testing.T) {
	t.Parallel()
	cluster := sharded(t)
	for name, begin := range beginOnShards(t) {
		t.Run(name, func(t *testing.T) {
			a := startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts, admin: true}).spreadOver(cluster)
			a.endWorkOn(shardsOf(cluster)...)
			a.seed(2)
			c := a.dial()
			begin(c)
			a.awaitWorkOn(2, shardsOf(cluster)...)
			a.cancelOnly().succeeds()
			equal(t, "operations left", a.workOn(shardsOf(cluster)...), 0)
			refusedWith(t, c.reply(), codeInterrupted)
			equal(t, "transactions left", len(operationsOn(t, shardsOf(cluster)[1], "appName", a.db, "transaction", doc("$exists", true))), 0)
		})
	}
}

func TestCancelSparesACursorThatSharedTheConnection(t *testing.T) {
	t.Parallel()
	cluster := sharded(t)
	a := startProxy(t, proxyOptions{uri: cluster.Mongos[0].URI() + longTimeouts, loops: 1, admin: true}).spreadOver(cluster)
	a.endWorkOn(shardsOf(cluster)...)
	a.seed(2)
	// The mongos answers from one shard, while the other goes on with the next batch.
	c, lsid := a.dial(), session()
	cursor := cursorID(t, c.ok("find", coll, "filter", doc("$where", "this._id == 0 || sleep(600000)"), "batchSize", 0, "lsid", lsid))
	c.ok("getMore", cursor, "collection", coll, "batchSize", 1, "lsid", lsid)
	a.awaitWorkOn(1, shardsOf(cluster)...)
	a.dial().send(endlessUpdate()...)
	a.awaitWorkOn(3, shardsOf(cluster)...)
	a.cancelOnly().succeeds()
	equal(t, "operations left", a.workOn(shardsOf(cluster)...), 1)

	c.send("getMore", cursor, "collection", coll, "lsid", lsid)
	a.awaitRunning(cluster.Mongos[0], "getMore", 1)
	a.cancelOnly().succeeds()
	equal(t, "operations left", a.workOn(shardsOf(cluster)...), 0)
}

func TestCancelOwnsUpToShardsThatItCannotSee(t *testing.T) {
	t.Parallel()
	a := secureSharded(t).startProxy(t, proxyOptions{admin: true})
	shards := shardsOf(a.routed)
	a.manage(insertOf(numbered(2)...)...)
	onShards := func() int {
		reply, err := a.admin.Command(t.Context(), "admin", doc("currentOp", 1, "ns", a.db+"."+coll, "active", true, "opid", doc("$exists", true)))
		must(t, err)
		operations, _ := reply.Lookup("inprog").Array().Values()
		return len(operations)
	}
	a.endWorkOn(a.admin)
	operator := a.user("operator", "readWrite")
	a.manage("grantRolesToUser", operator.name, "roles", bson.A{doc("role", "clusterMonitor", "db", "admin"), doc("role", "hostManager", "db", "admin")})
	plain, privileged := a.as(a.user("shop", "readWrite")), a.as(operator)

	privileged.send(endlessUpdate()...)
	awaitCount(t, "operations on the shards", len(shards), onShards)
	a.cancelOnly().succeeds()
	equal(t, "operations left", onShards(), 0)
	cancelled(t, privileged.reply(), "outcome is unknown")

	plain.send("find", coll, "filter", endless, "$readPreference", prefer("primary"))
	awaitCount(t, "operations on the shards", len(shards), onShards)
	a.cancelOnly().fails("may still run", "shards", "inprog")
	cancelled(t, plain.reply(), "did not complete")
	awaitCount(t, "operations on the shards", 0, onShards)

	// The proxy numbers this write, so its session is no other request's.
	x := privileged.openTransaction(0)
	plain.send(failoverIncrement(0)...)
	awaitCount(t, "operations on the shards", 1, onShards)
	a.cancelOnly().fails("may still run", "shards", "inprog")
	cancelled(t, plain.reply(), "outcome is unknown")
	awaitCount(t, "operations on the shards", 0, onShards)
	privileged.commit(x)
	equal(t, "v", plain.value(0), 1)

	privileged.send("find", coll, "filter", endless, "$readPreference", prefer("secondaryPreferred"))
	awaitCount(t, "operations on the shards", len(shards), onShards)
	a.cancelOnly().fails("may still run", "secondary")
}

func TestCancelThroughAMongosOfItsOwn(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "mongos-") // a test's own folder can be too long for a socket's name
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	socket := filepath.Join(dir, "s.sock")
	cluster := mongotest.Use(t, mongotest.StartSharded, mongotest.ShardedOptions{Options: mongotest.Options{Socket: socket}, Shards: 2})
	mongos, shards := cluster.Mongos[0], shardsOf(cluster)

	t.Run("does not vouch for a transaction that the mongos has forgotten", func(t *testing.T) {
		a := startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts, admin: true}).spreadOver(cluster)
		a.seed(2)
		a.dial().openTransaction(0)
		mongos.Kill()
		must(t, mongos.Start(t.Context()))
		a.begin("cancel", a.awaitRequests(0).Transactions[0].ID).fails("may still run", "shards")
	})
	t.Run("spares other clients of a Unix socket", func(t *testing.T) {
		a := startProxy(t, proxyOptions{uri: "mongodb://" + url.QueryEscape(socket) + "/?directConnection=true", admin: true}).spreadOver(cluster)
		a.seed(2)
		x := a.direct(mongos)
		lock := x.openTransaction(0)
		other := a.introduce("other", "raw")
		other.send(failoverIncrement(0)...)
		a.awaitWorkOn(1, shards...)
		a.introduce("reports", "raw").send(endlessUpdate()...)
		a.awaitWorkOn(3, shards...)
		a.do("cancel", "--app", "reports")
		equal(t, "operations left", a.workOn(shards...), 1)
		x.commit(lock)
		accepted(t, other.reply())
		equal(t, "v", other.value(0), 2)
	})
}
