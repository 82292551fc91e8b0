package e2e

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// A driver that has a monitor takes a shutdown for the end of its cursors and transactions on that
// address. So where it knows no other, it is spared errors only in what it can try again.
var retryableWorkloads = map[string]workload{"updateOne": byUpdateOne, "withTransaction": func(ctx context.Context, c *mongo.Collection) error {
	return c.Database().Client().UseSession(ctx, func(ctx context.Context) error {
		_, err := mongo.SessionFromContext(ctx).WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, byUpdateOne(ctx, c) })
		return err
	})
}}

func withChangeStream() map[string]workload {
	all := maps.Clone(everyWorkload)
	all["changeStream"] = byChangeStream()
	return all
}

// inTurn is one client's workload that is each of the given ones in turn.
func inTurn(workloads map[string]workload) workload {
	all, round := slices.Collect(maps.Values(workloads)), 0
	return func(ctx context.Context, c *mongo.Collection) error {
		round++
		return all[round%len(all)](ctx, c)
	}
}

func (a *app) awaitDriver() {
	a.t.Helper()
	await(a.t, "a driver's connections", func() bool {
		return slices.ContainsFunc(a.cluster().Applications, func(seen status.Application) bool { return seen.Driver != "" })
	})
}

func (a *app) processID() string {
	a.t.Helper()
	return restartProcessAt(a.t, a.proxy.Address)
}

// restartProcessAt says which process a new connection reaches.
func restartProcessAt(t *testing.T, address string) string {
	t.Helper()
	c := dial(t, address, "admin")
	defer c.conn.Close()
	return topologyVersion(c).Lookup("processId").String()
}

func TestRestartACursorAndATransactionOutliveTheInstanceThatBeganThem(t *testing.T) {
	t.Parallel()
	first := startProxy(t, proxyOptions{admin: true})
	second := first.secondInstance()
	first.seed(2)
	c, lsid := first.dial(), session()
	cursor, x := c.openCursor("lsid", lsid, "$readPreference", prefer("secondaryPreferred", doc("dc", "north"))), c.openTransaction(0)
	c.nextIs(cursor, 0, "lsid", lsid)
	must(t, first.proxy.Stop())

	c = second.dial()
	c.nextIs(cursor, 1, "lsid", lsid)
	c.ok(x.with(failoverIncrement(1)...)...)
	second.begin("pause", "--timeout", "50ms").fails("1 transaction open")
	c.commit(x)
	second.do("resume")
	equal(t, "documents committed", c.count("v", 1), 2)
}

func TestRestartANewProcessTakesOverTheAddress(t *testing.T) {
	t.Parallel()
	for options, workloads := range map[string]map[string]workload{"loadBalanced=true": everyWorkload, "loadBalanced=false": retryableWorkloads} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			address, admin := reserveAddress(t), reserveAddress(t)
			old := startProxy(t, proxyOptions{adminAddress: admin, peers: admin, cluster: replayAll, otherListeners: []string{"address: '" + address + "', reusePort: true"}, shutdown: longShutdown})
			db := connectLoad(t, "mongodb://"+address+"/?"+options, old.db)
			load := old.load(db, workloads)
			next := old.secondInstance()
			t.Cleanup(func() { _ = db.Client().Disconnect(t.Context()) }) // or the new process would wait for it
			want := next.processID()                                      // once it answers, it is ready
			must(t, old.proxy.Stop())
			equal(t, "the process at the address", restartProcessAt(t, address), want)
			equal(t, "/readyz", next.probe("/readyz"), http.StatusOK)
			load.check()
		})
	}
}

func TestRestartOnTheSameAddressKeepsAnOldDriversCursorsAndReadsFresh(t *testing.T) {
	t.Parallel()
	address, admin := reserveAddress(t), reserveAddress(t)
	old := startProxy(t, proxyOptions{uri: replicaSet(t).URI() + longTimeouts, adminAddress: admin, peers: admin, cluster: replayAll,
		otherListeners: []string{"address: '" + address + "', reusePort: true, " + freshReads}})
	old.seed(6)
	before, first := legacyOver(dial(t, address, old.db)), old.processID()
	cursor := before.find(legacyQuery{n: 2, query: doc("$query", doc(), "$orderby", doc("_id", 1))}).cursor
	next := old.secondInstance()
	var after *legacyClient
	await(t, "a connection to the new process", func() bool {
		after = legacyOver(dial(t, address, old.db))
		return topologyVersion(after.on("admin")).Lookup("processId").String() != first
	})
	for v := range 20 {
		before.update(0, doc("_id", 5), doc("$inc", doc("v", 1)))
		before.confirm("w", 1)
		equal(t, "v", number(t, after.find(legacyQuery{n: -1, query: doc("_id", 5)}).documents[0], "v"), v+1)
	}
	equal(t, "the cursor's next", number(t, after.more(cursor, 2).documents[0], "_id"), 2)
	must(t, old.proxy.Stop())
	equal(t, "the same once the old process has gone", number(t, after.more(cursor, 2).documents[0], "_id"), 4)
	await(t, "no peer to be listed", func() bool { return len(next.status().Peers) == 0 })
}

func TestRestartAKillEndsNoChangeStream(t *testing.T) {
	t.Parallel()
	for _, balanced := range []bool{true, false} {
		t.Run(fmt.Sprint("loadBalanced=", balanced), func(t *testing.T) {
			t.Parallel()
			a, b := startPeers(t, proxyOptions{cluster: replayAll})
			var lost, found atomic.Bool
			driver := options.Client().SetLoadBalanced(balanced).SetServerMonitor(&event.ServerMonitor{
				ServerHeartbeatFailed:    func(*event.ServerHeartbeatFailedEvent) { lost.Store(true) },
				ServerHeartbeatSucceeded: func(*event.ServerHeartbeatSucceededEvent) { found.Store(lost.Load()) },
			})
			front, writer := mongotest.Use(t, mongotest.StartRelay, a.proxy.Address), b.dial()
			writer.ok("create", coll)
			stream, err := connectLoad(t, "mongodb://"+front.Address+"/?heartbeatFrequencyMS=500", a.db, driver).Collection(coll).Watch(t.Context(), mongo.Pipeline{})
			must(t, err)
			front.Redirect(a.proxy.Address, b.proxy.Address)
			for id := range 3 {
				if id == 1 {
					a.proxy.Kill()
					defer func() { must(t, a.proxy.Start(t.Context())) }()
					// The Go driver gives a stream up if its monitor clears the pool while it resumes.
					await(t, "the driver's monitor to connect again", func() bool { return balanced || found.Load() })
				}
				writer.ok(failoverMajority(insertOf(doc("_id", id)))...)
				if !stream.Next(bounded(t)) {
					t.Fatal(stream.Err())
				}
				equal(t, "the event's document", number(t, stream.Current, "documentKey", "_id"), id)
			}
		})
	}
}

func TestRestartAnAddressIsSharedOnlyIfBothProcessesAsk(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	mentions(t, failedStart(t, proxyOptions{otherListeners: []string{"address: '" + s.proxy.Address + "', reusePort: true"}}), s.proxy.Address, "in use")
}

func TestRestartInstancesThatAURIListsAreRestartedInTurnWithNoError(t *testing.T) {
	t.Parallel()
	a, b := startPeers(t, proxyOptions{cluster: replayAll, shutdown: longShutdown})
	load := a.load(connectLoad(t, a.proxy.URI()+","+b.proxy.Address+"/?heartbeatFrequencyMS=500", a.db), withChangeStream())
	for _, s := range []*app{a, b} {
		s.awaitDriver()
		must(t, s.proxy.Restart(t.Context()))
		s.awaitPeer()
		s.awaitDriver()
		load.advance()
	}
	load.check()
}

// restartBalancer runs the manual's own config.
func restartBalancer(t *testing.T, instances ...*app) *mongotest.Program {
	t.Helper()
	manual, err := os.ReadFile("../../docs/operations.md")
	must(t, err)
	block := regexp.MustCompile("(?s)```haproxy\n(.*?)```").FindSubmatch(manual)
	if block == nil {
		t.Fatal("docs/operations.md has no HAProxy config")
	}
	changes := []string{"bind :27017", "bind $LISTEN"}
	for i, s := range instances {
		_, port, err := net.SplitHostPort(s.adminAddress)
		must(t, err)
		changes = append(changes, fmt.Sprintf("10.0.0.1%d:27017 port 9217", i+1), s.proxy.Address+" port "+port)
	}
	config := strings.NewReplacer(changes...).Replace(string(block[1]))
	if strings.Contains(config, ":27017") {
		t.Fatalf("an address that is not the test's own is left in:\n%s", config)
	}
	return mongotest.Use(t, mongotest.StartHAProxy, mongotest.HAProxyOptions{Config: config})
}

func TestRestartInstancesBehindHAProxyAreRestartedInTurnWithNoError(t *testing.T) {
	t.Parallel()
	for options, c := range map[string]struct {
		clients   int
		workloads map[string]workload
		shutdown  string
	}{
		"loadBalanced=true": {loadClients, withChangeStream(), "grace: 4s, timeout: 10m"},
		// This driver hears nothing of an instance that its monitor is not on, so it stays for all of the grace.
		// Then it clears its pool more than once, so one operation's failure can use up another's only retry.
		"loadBalanced=false": {1, map[string]workload{"either": inTurn(retryableWorkloads)}, "grace: 1s, timeout: 20s"},
	} {
		t.Run(options, func(t *testing.T) {
			t.Parallel()
			a, b := startPeers(t, proxyOptions{cluster: replayAll, listener: "proxyProtocolFrom: [127.0.0.1]", shutdown: c.shutdown})
			balancer := restartBalancer(t, a, b)
			load := a.loadOf(c.clients, connectLoad(t, "mongodb://"+balancer.Address+"/?"+options, a.db), c.workloads)
			for _, s := range []*app{a, b} {
				s.awaitDriver()
				must(t, s.proxy.Stop())
				load.advance()
				must(t, s.proxy.Start(t.Context()))
				s.awaitBalancer(balancer)
				s.awaitPeer()
			}
			load.check()
		})
	}
}

// awaitBalancer waits until HAProxy sends clients here again.
func (a *app) awaitBalancer(balancer *mongotest.Program) {
	a.t.Helper()
	direct := a.dial().on("admin")
	defer direct.conn.Close()
	direct.write([]byte("PROXY UNKNOWN\r\n"))
	want := topologyVersion(direct).Lookup("processId").String()
	await(a.t, "a client from the balancer", func() bool { return restartProcessAt(a.t, balancer.Address) == want })
}
