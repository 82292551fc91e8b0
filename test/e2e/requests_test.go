package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// list runs a subcommand with --json.
func list[T any](a *app, args ...string) (found T) {
	a.t.Helper()
	must(a.t, json.Unmarshal([]byte(a.do(append(args, "--json")...)), &found))
	return found
}

func (a *app) awaitRequests(want int, filter ...string) (found status.Activity) {
	a.t.Helper()
	awaitCount(a.t, "listed requests", want, func() int {
		found = list[status.Activity](a, append([]string{"requests"}, filter...)...)
		return len(found.Requests)
	})
	return found
}

func (a *app) top(by string) map[string]status.TopRow {
	a.t.Helper()
	rows := map[string]status.TopRow{}
	for _, row := range list[struct{ Rows []status.TopRow }](a, "top", "--by", by).Rows {
		rows[cmp.Or(row.Query, row.Key)] = row
	}
	return rows
}

func TestRequestsShowsWhoRunsWhatOldestFirst(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{admin: true})
	a.seed(2)
	const hostile = "shop\x1b[2J"
	owner, writer, reader := a.introduce("bank", "raw"), a.introduce(hostile, "raw"), a.introduce("reports", "raw")
	x := owner.openTransaction(0)
	writer.send(updateOf(0, doc("$set", doc("v", "SECRET")))...)
	a.awaitUpdates(a.primary(), 1)
	a.begin("pause", "--timeout", "1ms").fails("stays paused")
	reader.send("find", coll)

	found := a.awaitRequests(2)
	first, second := found.Requests[0], found.Requests[1]
	equal(t, "the first", [...]string{first.AppName, first.Stage, first.Command, first.Namespace, first.Client},
		[...]string{hostile, "sent", "update", a.db + "." + coll, writer.conn.LocalAddr().String()})
	equal(t, "its query", first.Query, "update "+a.db+".c updates [{q: {_id: ?}, u: {$set: {v: ?}}}]")
	equal(t, "the second", second.AppName+" "+second.Stage, "reports held")
	equal(t, "transactions", len(found.Transactions), 1)
	equal(t, "its application", found.Transactions[0].AppName, "bank")
	a.awaitRequests(1, "--app", "reports")
	a.awaitRequests(0, "--min-age", "1h")
	table := a.do("requests")
	mentions(t, table, first.ID, first.Member, found.Transactions[0].ID, `shop\x1b[2J`)
	equal(t, "it has a value or an escape", strings.ContainsAny(table, "\x1b") || strings.Contains(table, "SECRET"), false)

	await(t, "the write to count as slow", func() bool { return a.awaitRequests(2).Requests[0].AgeSeconds > 0.1 })
	a.do("resume")
	owner.commit(x)
	accepted(t, writer.reply())
	slow := list[status.Activity](a, "slow", "--app", hostile).Requests
	equal(t, "the slow request", slow[0].ID+" "+slow[0].Outcome, first.ID+" ok")
}

func TestTopGroupsByEachDimension(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{admin: true})
	u := a.user("shop", "readWrite")
	c := a.as(u).introduce("checkout", "raw")
	c.ok(insertOf(numbered(3)...)...)
	for n := range 3 {
		c.ok("find", coll, "filter", doc("v", doc("$in", slices.Repeat(bson.A{"SECRET"}, n+1))))
	}
	c.ok("getMore", cursorID(t, c.ok("find", coll, "sort", doc("_id", 1), "batchSize", 1)), "collection", coll)
	c.run(insertOf(doc("_id", 0))...)
	old := legacyOver(a.as(u))
	old.insert(0, doc("_id", 9))
	old.confirm()

	ns, shapes := a.db+"."+coll, a.top("shape")
	counts := func(row status.TopRow) [2]uint64 { return [2]uint64{row.Requests, row.Errors} }
	equal(t, "shapes", len(shapes), 3)
	equal(t, "$in of any length", counts(shapes["find "+ns+" filter {v: {$in: ?}}"]), [2]uint64{3, 0})
	equal(t, "a query with its getMore", counts(shapes["find "+ns+" sort {_id: 1}"]), [2]uint64{2, 0})
	equal(t, "inserts", counts(shapes["insert "+ns]), [2]uint64{3, 1})
	equal(t, "the application", counts(a.top("appName")["checkout"]), [2]uint64{7, 1})
	equal(t, "the namespace", counts(a.top("namespace")[ns]), [2]uint64{8, 1})
	row := a.top("user")["shop@"+a.db]
	equal(t, "the user", counts(row), [2]uint64{8, 1})
	equal(t, fmt.Sprintf("%+v has times and bytes", row), min(row.P50Seconds, row.P99Seconds-row.P50Seconds, float64(row.BytesIn), float64(row.BytesOut)) > 0, true)

	samples := a.scrape()
	equal(t, "the application's metric", samples.sum("application_requests_total", "application=checkout"), 7)
	equal(t, "the user's metric", samples.sum("user_errors_total", "user=shop@"+a.db), 1)
	equal(t, "the certificate is valid", samples.sum("certificate_expiry_timestamp_seconds", "listener="+a.address()) > int(time.Now().Unix()), true)
	equal(t, "reload", samples.sum("last_reload_successful"), 1)
	must(t, a.proxy.WriteConfig("clusters: 5"))
	a.begin("reload").fails("clusters")
	equal(t, "reload", a.scrape().sum("last_reload_successful"), 0)
}

func TestTaggedRequestsNameTheirClientOnTheServer(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: standalone(t).URI(), cluster: "tagRequests: true"})
	direct, c := a.direct(standalone(t)), a.introduce("checkout", "raw")
	direct.ok(insertOf(numbered(3)...)...)
	direct.ok("profile", 2)
	c.ok("getMore", cursorID(t, c.ok("find", coll, "batchSize", 1, "comment", "mine")), "collection", coll)
	c.ok("find", coll)
	c.ok(insertOf(doc())...)
	direct.ok("profile", 0)
	var comments []string
	for _, entry := range batch(t, direct.ok("find", "system.profile", "filter", doc("ns", a.db+"."+coll))) {
		comments = append(comments, regexp.MustCompile(`\d+$`).ReplaceAllString(cmp.Or(text(entry, "command", "comment"), text(entry, "originatingCommand", "comment")), "N"))
	}
	tag := "mongoroute app=checkout client=" + c.conn.LocalAddr().String() + " request=N"
	want := [4]string{"mine", "mine", tag, tag}
	if !serverAtLeast(t, 4, 4) {
		want[3] = ""
	}
	equal(t, "comments", [4]string(comments), want)
}

func cancelled(t *testing.T, reply bson.Raw, says string) {
	t.Helper()
	refusedWith(t, reply, codeInterrupted)
	mentions(t, text(reply, "errmsg"), "cancelled", says)
	failoverLabelled(t, reply)
}

func TestCancelEndsWorkOnItsServerWithNoPrivilege(t *testing.T) {
	t.Parallel()
	a := secureSet(t).startProxy(t, proxyOptions{admin: true})
	u := a.user("shop", "readWrite")
	a.manage(insertOf(numbered(2)...)...)
	owner, writer, reader := a.as(a.user("bank", "readWrite")), a.as(u), a.as(u).introduce("reports", "raw")
	x := owner.openTransaction(0)
	writer.send(failoverIncrement(0)...)
	a.awaitUpdates(a.admin, 1)
	id := a.awaitRequests(1).Requests[0].ID
	reader.send("find", coll, "filter", doc("$where", "sleep(600000)"), "$readPreference", prefer("secondary"))
	await(t, "the read on a secondary", func() bool { return a.awaitRequests(1, "--app", "reports").Requests[0].Stage == "sent" })

	mentions(t, a.do("cancel", id), "cancelled 1 request and", id)
	cancelled(t, writer.reply(), "outcome is unknown")
	equal(t, "updates on the server", a.running(a.admin, "q"), 0)
	a.awaitLog("/api/requests/" + id + "/cancel")
	a.begin("cancel", id).fails("may have ended")

	reader.unanswered()
	a.do("cancel", "--app", "reports")
	cancelled(t, reader.reply(), "did not complete")
	for _, m := range a.servers.(*mongotest.ReplicaSet).Members() {
		equal(t, "finds on "+m.Address, a.running(m, "find"), 0)
	}
	owner.commit(x)
	equal(t, "v", writer.value(0), 1)
}

// cannotCommit holds that a transaction whose first statement incremented document 0 is gone, with its locks.
func (a *app) cannotCommit(c *client, x *transaction, why string) {
	a.t.Helper()
	for _, reply := range []bson.Raw{c.run(x.with("find", coll)...), c.on("admin").run(x.with("commitTransaction", 1)...)} {
		refusedWith(a.t, reply, codeNoSuchTransaction)
		mentions(a.t, text(reply, "errmsg"), why)
		failoverLabelled(a.t, reply)
	}
	direct := a.direct(a.primary())
	direct.ok(append(updateOf(0, doc("$set", doc("touched", session()))), "maxTimeMS", 30_000)...)
	equal(a.t, "v", direct.value(0), 0)
}

func TestCancelAbortsATransaction(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{admin: true})
	a.seed(2)
	c := a.dial()
	x := c.openTransaction(0)
	a.do("cancel", a.awaitRequests(0).Transactions[0].ID)
	a.cannotCommit(c, x, "cancelled")

	x = c.openTransaction(0)
	c.send(x.with("find", coll, "filter", doc("$where", "sleep(600000)"))...)
	await(t, "the statement", func() bool { return a.running(a.primary(), "find") > 0 })
	a.do("cancel", a.awaitRequests(1).Requests[0].ID)
	cancelled(t, c.reply(), "aborted")
	a.cannotCommit(c, x, "cancelled")
}

func TestCancelEndsWhatWaits(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{admin: true})
	a.seed(1)
	stream, held, old := a.introduce("a", "raw"), a.introduce("a", "raw"), a.introduce("a", "raw")
	cursor := cursorID(t, stream.ok("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc()))
	stream.send("getMore", cursor, "collection", coll, "maxTimeMS", forever)
	a.awaitRunning(a.primary(), "getMore", 1)
	a.do("pause")
	held.send(failoverIncrement(0)...)
	old.write(old.query("find", coll))
	a.awaitHeld(2)
	mentions(t, a.do("cancel", "--app", "a"), "cancelled 3 requests")
	cancelled(t, stream.reply(), "cursor is closed")
	cancelled(t, held.reply(), "was not run")
	cancelled(t, old.answerTo(old.lastID).body, "was not run")
	a.do("resume")
	equal(t, "v", held.value(0), 0)
	awaitCount(t, "open cursors", 0, func() int { return a.openCursors(a.primary()) })
}
