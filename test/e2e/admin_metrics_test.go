package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestEveryRequestIsCountedOnceAndTheReasonsAddUp(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, adminToken: adminToken, loops: 2, cluster: "hold: {maxRequests: 1}"})
	c, other, leaver := w.dial(), w.dial(), w.dial()
	nowhere := []any{"find", coll, "$readPreference", secondaryIn("nowhere")}
	c.ok("isMaster", 1)
	other.ok(insertOf(doc("_id", 1))...)
	c.run(insertOf(doc("_id", 1))...)
	for _, each := range []*client{c, other, leaver} {
		each.ok("find", coll, "$readPreference", secondaryIn("west"))
	}
	refused(t, c.run("find", coll, "$readPreference", prefer("no such mode")))
	refused(t, c.run(append(nowhere, "maxTimeMS", 500)...))
	leaver.send(nowhere...)
	w.awaitMetric(1, "held_requests")
	refused(t, c.run(nowhere...))
	leaver.leave()
	w.awaitMetric(2, "client_connections")

	got := w.scrape()
	primary, secondary := "member="+member(t, east).Address, "member="+member(t, west).Address
	for query, want := range map[string]int{
		"requests_total": 10,
		"requests_total member=none command=isMaster outcome=ok":    1,
		"requests_total command=insert outcome=ok " + primary:       1,
		"requests_total command=insert outcome=error " + primary:    1,
		"requests_total command=find outcome=ok " + secondary:       3,
		"requests_total member=none command=find outcome=cancelled": 1,
		"requests_total member=none command=find outcome=failed":    3,
		"requests_refused_total":                                    3,
		"requests_refused_total reason=invalid":                     1,
		"requests_refused_total reason=max_time":                    1,
		"requests_refused_total reason=hold_full":                   1,
		"requests_held_total":                                       2,
		"requests_held_total reason=no_server":                      2,
		"requests_retried_total":                                    0,
		"request_duration_seconds_count":                            10,
		"request_duration_seconds_count outcome=failed":             3,
		"held_requests":                         0,
		"held_bytes":                            0,
		"member_role role=RSPrimary " + primary: 1,
	} {
		words := strings.Fields(query)
		if n := got.sum(words[0], words[1:]...); n != want {
			t.Errorf("%s: got %d, want %d", query, n, want)
		}
	}
	if quick := got.sum("request_duration_seconds_bucket", "outcome=failed", "le=0.25"); quick > 2 {
		t.Error("the time that a request was held is not in its latency")
	}
}

func TestGaugesFollowCursorsTransactionsAndPools(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: anyPrimary(t).URI() + "&maxPoolSize=1", adminToken: adminToken})
	w.spread()
	w.seed(3)
	c, x := w.dial(), newTransaction()
	cursor := cursorID(t, c.ok("find", coll, "batchSize", 1))
	c.ok(x.with("find", coll)...)
	w.awaitMetric(1, "open_cursors")
	w.awaitMetric(1, "open_transactions")
	c.ok("getMore", cursor, "collection", coll)
	c.on("admin").ok(x.with("commitTransaction", 1)...)
	w.awaitMetric(0, "open_cursors")
	w.awaitMetric(0, "open_transactions")

	release := w.occupy(w.primary(), 1)
	waits := w.scrape().sum("pool_waits_total")
	c.send("find", coll)
	w.awaitMetric(1, "pool_waiting_requests", "member="+w.primary().Address)
	w.awaitMetric(1, "pool_connections", "state=busy")
	w.awaitMetric(2, "running_requests")
	release()
	accepted(t, c.reply())
	w.awaitMetric(waits+1, "pool_waits_total")
	w.awaitMetric(0, "pool_connections", "state=busy")
	w.awaitMetric(0, "running_requests")
}

func TestClientsCannotGrowTheMetricsOrTheStatus(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: anyServer(t).URI(), adminToken: adminToken})
	useNames := func(i int) {
		name := fmt.Sprint("chosen", i)
		c := w.introduce(name+strings.Repeat("x", 5000), name).on(name)
		refusedWith(t, c.run(name, 1), codeCommandNotFound)
		c.ok("find", name, "comment", name)
		refused(t, c.run("find", name, "$readPreference", prefer(name)))
	}
	for i := range 101 { // the applications that get series of their own, and one more
		useNames(i)
	}
	before := slices.Sorted(maps.Keys(w.scrape()))
	for i := range 50 {
		useNames(i + 101)
	}
	after := w.scrape()
	equal(t, "series", strings.Join(slices.Sorted(maps.Keys(after)), "\n"), strings.Join(before, "\n"))
	equal(t, "the others' requests", after.sum("application_requests_total", "application=(others)"), 3*51)
	equal(t, "unknown commands", after.sum("requests_total", "command=other", "outcome=error"), 151)
	cluster := w.cluster()
	equal(t, "clients", cluster.Clients >= 151, true)
	equal(t, "applications", len(cluster.Applications), 100)
	equal(t, "a name is cut short", len(cluster.Applications[0].Name) <= 256, true)
}

func TestASlowRequestIsLoggedWithoutItsContents(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: anyCluster(t), adminToken: adminToken, log: "slowRequests: 1ms"})
	c := w.introduce("checkout", "raw")
	w.do("pause") // which makes any request slow
	refused(t, c.run("find", "orders", "filter", doc("SECRET", "SECRET"), "comment", "SECRET", "maxTimeMS", 50))
	refused(t, c.run("SECRET", "SECRET", "maxTimeMS", 50))
	w.do("resume")
	c.ok(failoverMajority(insertOf(doc("SECRET", "SECRET")))...)
	c.ok("isMaster", 1) // the loop has logged what came before
	must(t, w.proxy.Stop())
	line := regexp.MustCompile(`a slow request.*"find".*`).FindString(w.proxy.Log())
	mentions(t, line, `"db": "`+w.db, `"collection": "orders"`, `"application": "checkout"`, `"duration": "`)
	equal(t, "contents are in "+w.proxy.Log(), strings.Contains(w.proxy.Log(), "SECRET"), false)
}

func TestStatusPrintsTablesOrJSONAndNoControlCharacter(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), adminToken: adminToken})
	w.introduce("shop\x1b[2J\n", "raw").ok(insertOf(doc())...)
	w.awaitMetric(3, "member_up")
	tables := strings.Join(strings.Fields(w.do("status")), " ")
	mentions(t, tables, "Cluster main: ReplicaSetWithPrimary", member(t, east).Address+" RSPrimary", member(t, west).Address+" RSSecondary",
		"insert 1 0 0", `shop\x1b[2J\n raw 1.0 1`)
	var snapshot status.Snapshot
	must(t, json.Unmarshal([]byte(w.do("status", "--json")), &snapshot))
	equal(t, "application", snapshot.Clusters[0].Applications[0].Name, "shop\x1b[2J\n")
	w.begin("pause", "mian").fails(`no such cluster as "mian"`, "main")
}

func TestTheAdminPortShowsNoSecret(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: mongotest.WithAccount(anyServer(t).URI(), "nobody", "SECRET"), adminToken: adminToken, log: "level: debug", cluster: "auth: {mode: shared}"})
	refused(t, w.dial().run("find", coll, "filter", doc("SECRET", 1)))
	equal(t, "refused logins", w.scrape().sum("requests_refused_total", "reason=login"), 1)
	printed := w.begin("status")
	printed.fails("refuse the proxy")
	for _, shown := range []string{w.get("/metrics"), w.get("/api/status"), string(printed.output), w.proxy.Log()} {
		equal(t, "a secret is in "+shown, strings.Contains(shown, "SECRET") || strings.Contains(shown, adminToken), false)
	}
}
