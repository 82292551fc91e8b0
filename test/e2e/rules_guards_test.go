package e2e

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// deniedBy reports a failure and goes on, so that one run shows every request that got past the rule.
func (c *client) deniedBy(rule string, command ...any) {
	c.t.Helper()
	if reply := c.run(command...); !strings.Contains(text(reply, "errmsg"), "the rule "+rule+" denies") {
		c.t.Errorf("%v: got %.200s", command, reply)
	}
}

func pipelineOn(collection string, stages ...bson.D) []any {
	return []any{"aggregate", collection, "cursor", doc(), "pipeline", stages}
}

func TestARuleIsNotMisledByARequestWithTheSameShape(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{loops: 1, cluster: "rules: [{name: keep, match: {command: delete, namespace: $DB.c}, deny: never}]"})
	a.seed(1)
	c := a.dial()
	refused(t, c.run("delete", coll+" deletes [{q: {_id: ?}}]"))
	c.deniedBy("keep", "delete", coll, "deletes", bson.A{doc("q", doc("_id", 0), "limit", 1)})
	equal(t, "documents", c.count(), 1)
}

func TestARuleHoldsHoweverItsCollectionIsNamed(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{cluster: `rules: [{name: open, match: {namespace: $DB.open}, final: true},
		{name: secret, match: {namespace: $DB.c}, deny: never}]`})
	a.seed(1)
	c, direct := a.dial(), a.direct(a.primary())
	uuid := batch(t, direct.ok("listCollections", 1, "filter", doc("name", coll)))[0].Lookup("info", "uuid")
	for _, command := range [][]any{{"find", uuid}, {"count", uuid}, {"distinct", uuid, "key", "v"}, {"listIndexes", uuid}, {"count", bson.Symbol(coll)}} {
		if a.sharded == nil { // a mongos takes only names
			direct.ok(command...)
		}
		c.deniedBy("secret", command...)
	}
	join := doc("$lookup", doc("from", coll, "pipeline", bson.A{}, "as", "found"))
	for _, command := range [][]any{
		{"explain", doc("find", uuid)}, {"find", "system.buckets." + coll}, {"create", "view", "viewOn", coll},
		pipelineOn("open", join), pipelineOn("open", doc("$unionWith", coll)), pipelineOn("open", doc("$facet", doc("f", bson.A{join}))),
	} {
		c.deniedBy("secret", command...)
	}
	c.ok(pipelineOn("open", doc("$lookup", doc("from", "other", "pipeline", bson.A{}, "as", "found")))...)
	c.ok("listCollections", 1)
}

func TestARuleHoldsForEachNameOfItsCommand(t *testing.T) {
	t.Parallel()
	names := []string{"dropIndexes", "deleteIndexes"}
	for _, inRule := range names {
		a := startProxy(t, proxyOptions{cluster: "rules: [{name: indexes, match: {command: " + inRule + "}, deny: never}]"})
		a.seed(1)
		for _, name := range names {
			a.direct(a.primary()).ok(name, coll, "index", "*")
			a.dial().deniedBy("indexes", name, coll, "index", "*")
		}
	}
}

func TestTheManualsOrdersAreNeverDeleted(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{cluster: "rules: [{name: keep, match: {namespace: $DB.c, command: [delete, drop]}, deny: never}]"})
	a.seed(3)
	c, orders, other := a.dial(), a.db+"."+coll, a.db+".other"
	c.ok("insert", "other", "documents", numbered(1))
	for _, command := range [][]any{
		{"findAndModify", coll, "query", doc("_id", 0), "remove", true},
		{"createIndexes", coll, "indexes", bson.A{doc("key", doc("at", 1), "name", "at", "expireAfterSeconds", 0)}},
		{"convertToCapped", coll, "size", 1},
		pipelineOn("other", doc("$out", coll)),
		{"mapReduce", "other", "map", "function() {}", "reduce", "function() {}", "out", coll},
		{"drop", bson.Symbol(coll)},
		{"dropDatabase", 1},
	} {
		c.deniedBy("keep", command...)
	}
	for _, command := range [][]any{
		{"renameCollection", other, "to", orders, "dropTarget", true},
		{"renameCollection", orders, "to", a.db + ".unguarded"},
		{"applyOps", bson.A{doc("op", "d", "ns", orders, "o", doc("_id", 1))}},
		{"applyOps", bson.A{doc("op", "c", "ns", a.db+".$cmd", "o", doc("drop", coll))}},
	} {
		c.on("admin").deniedBy("keep", command...)
	}
	old := legacyOver(a.dial())
	old.remove(0, doc())
	mentions(t, text(old.lastError(), "err"), "keep")
	refusedWith(t, old.command("findandmodify", coll, "query", doc("_id", 0), "remove", true), secureCodeUnauthorized)
	equal(t, "documents", a.direct(a.primary()).count(), 3)

	c.ok("findAndModify", coll, "query", doc("_id", 0), "update", doc("$set", doc("v", 1)), "remove", false)
	c.ok("createIndexes", coll, "indexes", bson.A{doc("key", doc("v", 1), "name", "v")})
	c.ok("explain", doc("findAndModify", coll, "query", doc("_id", 0), "remove", true))
	c.ok(pipelineOn(coll, doc("$out", "archive"))...)
	c.ok("drop", "archive")
}

// sleepFor is a filter that takes so many milliseconds for each document.
func sleepFor(ms int) bson.D { return doc("$where", fmt.Sprintf("sleep(%d) || true", ms)) }

func TestMaxTimeOnlyEverLowersALimit(t *testing.T) {
	t.Parallel()
	needsServer(t, 8, 0)
	start := secureStartSet
	if *overSharded {
		start = secureStartSharded
	}
	d := mongotest.Use(t, secureStart, start) // its own, since the default is the whole cluster's
	a := d.startProxy(t, proxyOptions{cluster: "rules: [{name: long, maxTime: 2m}, {name: short, match: {appName: short}, maxTime: 2s}]"})
	a.manage(insertOf(numbered(40)...)...)
	ann := a.user("ann", "read")
	limited := func(t *testing.T) *client {
		c := a.dial()
		c.t = t
		c.introduce("short", "raw")
		accepted(t, ann.logIn(c))
		return c
	}
	stores := []*mongotest.Server{d.admin}
	if d.routed != nil {
		stores = append(d.routed.Shards[0].Members(), d.routed.Shards[1].Members()...)
	}
	endsInTime := func(t *testing.T, reply bson.Raw) {
		t.Helper()
		refusedWith(t, reply, failoverCodeMaxTime)
		failoverLabelled(t, reply)
		for _, s := range stores {
			awaitCount(t, "operations and cursors", 0, func() int { return len(operationsOn(t, s, "ns", a.db+"."+coll)) })
		}
	}

	t.Run("with no default", func(t *testing.T) {
		endless, c := sleepFor(forever), limited(t)
		// A $function goes on after its connection has closed, up to a limit of its own.
		for _, s := range stores {
			must(t, s.Admin(t.Context(), doc("setParameter", 1, "internalQueryJavaScriptFnTimeoutMillis", forever)))
		}
		stage := doc("$set", doc("v", doc("$function", doc("body", "function() { sleep(600000) }", "args", bson.A{}, "lang", "js"))))
		endsInTime(t, c.run("find", coll, "filter", endless))
		endsInTime(t, c.run("count", coll, "query", endless))
		endsInTime(t, c.run(pipelineOn(coll, stage)...))
		// A server ignores the limit inside an explain, and may report a timeout among the results.
		explained := c.run("explain", doc("count", coll, "query", endless, "maxTimeMS", forever))
		if secureOK(explained) {
			equal(t, "code", number(t, explained, "executionStats", "errorCode"), failoverCodeMaxTime)
		} else {
			endsInTime(t, explained)
		}
		unread := cursorID(t, c.ok("aggregate", coll, "pipeline", bson.A{stage}, "cursor", doc("batchSize", 0)))
		endsInTime(t, c.run(getMoreOf(unread)...))
		x := newTransaction()
		endsInTime(t, c.run(x.with("find", coll, "filter", endless)...))
		refused(t, c.on("admin").run(x.with("commitTransaction", 1)...))
	})
	t.Run("for all batches together", func(t *testing.T) {
		c := limited(t)
		reply := c.run("find", coll, "filter", sleepFor(300), "batchSize", 1)
		for secureOK(reply) && cursorID(t, reply) != 0 {
			reply = c.run(getMoreOf(cursorID(t, reply), "batchSize", 1)...)
		}
		endsInTime(t, reply)
	})
	t.Run("in an exhaust stream", func(t *testing.T) {
		c := limited(t)
		c.exhaust(cursorID(t, c.ok("find", coll, "filter", sleepFor(300), "batchSize", 0)), "batchSize", 1)
		m := c.answerTo(c.lastID)
		for m.flags&moreToCome != 0 {
			m = c.answerTo(m.id)
		}
		endsInTime(t, m.body)
	})
	t.Run("but not while a change stream waits", func(t *testing.T) {
		c := limited(t)
		stream := cursorID(t, c.ok(pipelineOn(coll, doc("$changeStream", doc()))...))
		c.ok(getMoreOf(stream, "maxTimeMS", 2200)...)
		c.ok(getMoreOf(stream, "maxTimeMS", 1)...)
	})
	t.Run("with a lower default", func(t *testing.T) {
		must(t, d.admin.Admin(t.Context(), doc("setClusterParameter", doc("defaultMaxTimeMS", doc("readOperations", 500)))))
		must(t, d.admin.Admin(t.Context(), doc("getClusterParameter", "defaultMaxTimeMS"))) // which makes a mongos read it
		slow := []any{"find", coll, "filter", append(doc("_id", 0), sleepFor(900)...)}
		root := secureUserOf("admin", mongotest.RootUser, mongotest.RootPassword)
		for _, address := range []string{d.admin.Address, a.address()} {
			c, exempt := a.dialFrom("127.0.0.1", address), a.dialFrom("127.0.0.1", address)
			c.t, exempt.t = t, t
			accepted(t, ann.logIn(c))
			accepted(t, root.logIn(exempt))
			refusedWith(t, c.run(slow...), failoverCodeMaxTime)
			c.ok(append(slow, "maxTimeMS", 0)...)
			exempt.ok(slow...)
		}
	})
}

// waitBehindASleeper starts a proxy whose rules let one request run, and returns n clients whose counts wait for it.
func waitBehindASleeper(t *testing.T, n int, rules string) (*app, []*client) {
	t.Helper()
	a := startProxy(t, proxyOptions{admin: true, cluster: "hold: {maxTime: 10m}, rules: [" + rules + "]"})
	a.dial().sleep()
	a.awaitSleepers(a.primary(), 1)
	clients := a.dialMany(n)
	for _, c := range clients {
		c.send("count", coll)
	}
	a.awaitMetric(n, "rule_waiting_requests")
	return a, clients
}

func TestAReloadThatLoosensRulesFailsNoWaitingRequest(t *testing.T) {
	t.Parallel()
	const first, second = "{name: first, maxConcurrent: 1}", "{name: second, match: {command: count}, maxConcurrent: 1, maxWaiting: 1}"
	for name, after := range map[string]string{
		"both removed": "", "one removed": second, "one raised": "{name: first, maxConcurrent: 99}, " + second,
		"one narrowed": "{name: first, match: {appName: other}, maxConcurrent: 1}, " + second,
	} {
		t.Run(name, func(t *testing.T) {
			a, clients := waitBehindASleeper(t, 40, first+", "+second)
			defer a.wake(a.primary())
			a.options.cluster = "hold: {maxTime: 10m}, rules: [" + after + "]"
			a.reload()
			for _, c := range clients {
				accepted(t, c.reply())
			}
		})
	}
}

func TestAReloadThatAddsADenyRefusesWaitingRequests(t *testing.T) {
	t.Parallel()
	a, clients := waitBehindASleeper(t, 10, "{name: r, maxConcurrent: 1}")
	defer a.wake(a.primary())
	a.setRules("{name: r, deny: no more}")
	for _, c := range clients {
		mentions(t, text(c.reply(), "errmsg"), "no more")
	}
}

func TestWritersThatWaitForATransactionLeaveItsOwnerATurn(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{admin: true, cluster: "hold: {maxTime: 10m}, rules: [{name: r, maxConcurrent: 2, maxWaiting: 3}]"})
	a.seed(2)
	for _, join := range []func() *client{func() *client { return a.direct(a.primary()) }, a.dial} {
		owner := join()
		x := owner.openTransaction(0)
		writers := a.dialMany(5)
		for _, c := range writers {
			c.send(failoverIncrement(0)...)
		}
		a.awaitUpdates(a.primary(), 2)
		a.awaitMetric(3, "rule_waiting_requests")
		equal(t, "v", a.dial().value(1), 0)
		equal(t, "v", owner.value(1), 0)
		equal(t, "writers that wait", a.scrape().sum("rule_waiting_requests"), 3)
		owner.commit(x)
		for _, c := range writers {
			accepted(t, c.reply())
		}
	}
}

func TestAWriteKeepsItsTurnAfterItsClientHasLeft(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), admin: true, cluster: "hold: {maxTime: 1s}, rules: [{name: r, maxConcurrent: 1}]"})
	primary := member(t, east)
	a.dial().ok(insertOf(doc())...)
	a.endWorkOn(primary)
	impatient := a.dial()
	impatient.send(endlessUpdate()...)
	a.awaitWorkOn(1, primary)
	must(t, impatient.conn.Close())
	mentions(t, text(a.dial().run(insertOf(doc())...), "errmsg"), "turn did not come")
	a.do("cancel", a.awaitRequests(1).Requests[0].ID)
	equal(t, "running operations", a.workOn(primary), 0)
}

func TestMaxTimeDoesNotMendALimitThatAServerRefuses(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{cluster: "rules: [{name: r, maxTime: 2m}]"})
	for _, limit := range []any{-1, "5", nil, 5000.5, 1e10} {
		find := []any{"find", coll, "maxTimeMS", limit}
		equal(t, fmt.Sprint("the error for ", limit), text(a.dial().run(find...), "errmsg"), text(a.direct(a.primary()).run(find...), "errmsg"))
	}
}
