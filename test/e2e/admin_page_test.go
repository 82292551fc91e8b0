package e2e

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// browse runs one scenario of page.js in Chromium, while a client keeps the proxy busy.
func (a *app) browse(scenario string, args ...string) {
	a.t.Helper()
	browser := mongotest.Need(a.t, mongotest.Browser)
	ctx, done := bounded(a.t), make(chan error, 1)
	go func() {
		done <- browser.Run(ctx, "testdata/browser/page.js", append([]string{scenario, "http://" + a.adminAddress, adminToken}, args...)...)
	}()
	for c := a.dial(); ; c.run("find", coll) {
		select {
		case err := <-done:
			must(a.t, err)
			return
		case <-time.After(20 * time.Millisecond):
		}
	}
}

const adminMarkup = `<img src=x onerror="document.title='run'"><b>&amp;`

func TestTheStatusPageAsksForItsTokenAndShowsNamesAsText(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: []mongotest.Member{{Tags: map[string]string{"dc": adminMarkup}}}})
	w := startProxy(t, proxyOptions{uri: set.URI(), adminToken: adminToken, otherClusters: []string{"name: second, uri: '" + anyServer(t).URI() + "'"}})
	w.introduce(adminMarkup, adminMarkup)
	equal(t, "an idle cluster has a null for a list", strings.Contains(w.get("/api/status"), "null"), false)
	w.browse("names", adminMarkup)
}

func TestABrowserLetsNoOtherOriginReadOrControl(t *testing.T) {
	t.Parallel()
	w := startProxy(t, proxyOptions{uri: anyServer(t).URI(), admin: true}) // with no token, only the guard stands in the way
	other := httptest.NewServer(http.HandlerFunc(func(page http.ResponseWriter, _ *http.Request) { fmt.Fprint(page, "<!doctype html><body>") }))
	defer other.Close()
	w.browse("otherOrigin", other.URL)
	equal(t, "an action is in "+w.proxy.Log(), strings.Contains(w.proxy.Log(), "an admin request"), false)
}

func TestTheStatusPageShowsAndCancelsWorkAndSteers(t *testing.T) {
	t.Parallel()
	wrong := "name: wrong, uri: 'mongodb://" + member(t, east).Address + "/?replicaSet=other'"
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, admin: true, otherClusters: []string{wrong}})
	a.seed(1)
	busy, hanging := a.introduce("busy", "raw"), a.introduce("hanging", "raw")
	for range 3 {
		a.introduce("idle", "raw")
		busy.value(0)
	}
	x := busy.openTransaction(0)
	hanging.send(failoverIncrement(0)...)
	a.browse("work")
	cancelled(t, hanging.reply(), "outcome is unknown")
	a.cannotCommit(busy, x, "cancelled")
}

func TestTheStatusPageShowsAPeerThatDiffersOrIsDown(t *testing.T) {
	t.Parallel()
	a, b := startPeers(t, proxyOptions{uri: anyServer(t).URI()})
	b.options.cluster = "exactlyOnce: false"
	b.reload()
	a.browse("warns", "The peer "+b.adminAddress+" differs in clusters[0].exactlyOnce")
	must(t, b.proxy.Freeze())
	defer func() { must(t, b.proxy.Thaw()) }()
	a.browse("warns", "The peer "+b.adminAddress+" is down", "the list is incomplete")
}

func TestTheStatusPageWarnsOfErrorsAndFitsAPhone(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: server.URI(), admin: true})
	a.fail(server, "find", 1_000_000, "errorCode", 14031)
	a.browse("alarms", "100% of reads get an error")
	a.browse("phone")
}

func TestTheStatusPageCancelsTheRequestThatIsPointedAt(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, admin: true})
	a.seed(1)
	for range 110 {
		watcher := a.introduce("watcher", "raw")
		watcher.send(getMoreOf(cursorID(t, watcher.ok(watchFrom()...)), "maxTimeMS", forever)...)
	}
	for _, driver := range []string{"one", "two"} {
		twin := a.introduce("twins", driver)
		twin.value(0)
		twin.ok("ping", 1)
	}
	var finds []*client
	for i, name := range []string{"first", "second", "third"} {
		finds = append(finds, a.introduce(name, "raw"))
		finds[i].send("find", coll, "filter", sleepFor(forever))
		a.awaitRunning(a.primary(), "find", i+1)
	}
	x, impatient := newTransaction(), a.introduce("impatient", "raw")
	holder := a.direct(a.primary())
	holder.ok(x.with(failoverIncrement(0)...)...)
	impatient.send(failoverIncrement(0)...)
	a.awaitUpdates(a.primary(), 1)
	impatient.leave()

	a.browse("cancel")
	cancelled(t, finds[1].reply(), "")
	finds[2].unanswered()
	a.awaitUpdates(a.primary(), 0)
	holder.on("admin").ok(x.with("abortTransaction", 1)...)
	a.do("cancel", "--app", "third")
}

func TestTheStatusPageIsNotGreenWhileWritesHangOrFail(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: server.URI(), admin: true})
	writing := func(says string, timeout time.Duration) {
		ctx, stop := context.WithCancel(t.Context())
		var writer sync.WaitGroup
		defer writer.Wait()
		defer stop()
		documents := legacyConnect(t, a.proxy.URI()).Database(a.db).Collection(coll)
		writer.Go(func() {
			for ; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
				limited, cancel := context.WithCancel(ctx) // a deadline would reach the server as maxTimeMS
				time.AfterFunc(timeout, cancel)
				_, _ = documents.InsertOne(limited, doc("_id", 0))
			}
		})
		a.browse("alarms", says)
	}
	a.dial().ok(insertOf(doc("_id", 0))...)
	writing("100% of writes get an error", time.Minute)
	must(t, server.Admin(t.Context(), doc("fsync", 1, "lock", true)))
	writing("are given up by their clients", 500*time.Millisecond)
	must(t, server.Admin(t.Context(), doc("fsyncUnlock", 1)))
	equal(t, "writes that were given up, in the metrics", a.scrape().sum("operations_total", "kind=write", "outcome=gave_up") > 0, true)
	awaitCount(t, "writes that are listed once they have ended", 0, func() int { return strings.Count(a.get("/api/requests"), "clientLeft") })
}

func TestWritesAreCountedAsTheirClientsSeeThem(t *testing.T) {
	t.Parallel()
	set := startVersion(t, "")
	a := startProxy(t, proxyOptions{uri: set.URI(), admin: true})
	a.dial().ok(insertOf(doc())...)
	counts := func(work func()) string {
		before := a.scrape()
		work()
		after, shown := a.scrape(), ""
		for _, labels := range [][]string{{"kind=write", "outcome=ok"}, {"kind=write", "outcome=error"}, {"kind=read", "outcome=error"}} {
			shown += fmt.Sprint(after.sum("operations_total", labels...)-before.sum("operations_total", labels...), " ")
		}
		return shown
	}
	c := a.dial()
	equal(t, "a transaction whose commit fails", counts(func() {
		x := newTransaction()
		for range 3 {
			c.ok(x.with(insertOf(doc())...)...)
		}
		c.on("admin").run(x.with("commitTransaction", 1, "writeConcern", doc("w", 5))...)
	}), "0 1 0 ")
	old := legacyOver(a.dial())
	for concern, want := range map[int]string{1: "1 0 0 ", 5: "1 1 0 "} {
		equal(t, fmt.Sprint("getLastError with w: ", concern), counts(func() {
			old.insert(0, doc())
			old.lastError("w", concern)
		}), want)
	}
	equal(t, "a change stream that is closed while it waits", counts(func() {
		id := cursorID(t, c.ok(watchFrom()...))
		c.send(getMoreOf(id, "maxTimeMS", 60_000)...)
		await(t, "the getMore", func() bool {
			return number(t, a.direct(set.Members()[0]).ok("serverStatus", 1), "opcounters", "getmore") > 0
		})
		a.dial().ok("killCursors", coll, "cursors", bson.A{id})
		c.reply()
	}), "0 0 0 ")
}

func TestAWriteWhoseClientHasLeftStaysListedUntilItHasEnded(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: server.URI(), admin: true})
	for _, route := range []string{"requests", "slow", "top", "compare", "legacy"} {
		equal(t, "an idle proxy's "+route+" has a null for a list", strings.Contains(a.get("/api/"+route+"?limit=100"), "null"), false)
	}
	a.endWorkOn(server)
	a.dial().ok(insertOf(doc())...)
	c := a.dial()
	c.send(endlessUpdate()...)
	a.awaitWorkOn(1, server)
	must(t, server.FailPoint(t.Context(), "failCommand", doc("times", 1), doc("failCommands", bson.A{"aggregate"}, "errorCode", 146)))
	c.leave()
	await(t, "a question that fails", func() bool {
		point := a.direct(server).on("admin").ok("getParameter", 1, "failpoint.failCommand", 1)
		return number(t, point, "failpoint.failCommand", "timesEntered") > 0
	})
	a.begin("pause", "--timeout", "1s").fails("1 request running")
	a.do("resume")
	must(t, server.FailPoint(t.Context(), "failCommand", "alwaysOn", doc("failCommands", bson.A{"killOp"}, "errorCode", 8)))
	a.cancelOnly().fails("still runs it")
	must(t, server.FailPoint(t.Context(), "failCommand", "off", nil))
	a.cancelOnly().succeeds()
	equal(t, "operations left", a.workOn(server), 0)
	a.do("pause")
}

func TestTheStatusPageExcludesAndShowsAWaitingSwitchover(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{ElectionTimeout: 10 * time.Minute, Members: make([]mongotest.Member, 2),
		Options: mongotest.Options{Args: []string{"--setParameter", "transactionLifetimeLimitSeconds=600"}}})
	a := startProxy(t, proxyOptions{uri: set.URI(), admin: true, otherClusters: []string{"name: second, uri: '" + anyServer(t).URI() + "'"}})
	a.do("pause", "second")
	c := a.dial()
	c.ok(insertOf(numbered(1)...)...)
	c.openTransaction(0)
	a.browse("steer", failoverSet{set}.others(failoverSet{set}.primary(t))[0].Address)
	equal(t, "unplanned failovers", a.scrape().sum("unplanned_failovers_total"), 0)
}
