package e2e

import (
	"net"
	"net/http"
	"syscall"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

const (
	restartCodeShutdown = 91
	// longShutdown leaves the end of a drain to the clients.
	longShutdown = "grace: 10m, timeout: 10m"
)

func (a *app) terminate() {
	a.t.Helper()
	must(a.t, a.proxy.Signal(syscall.SIGTERM))
}

// drain returns once the proxy has begun to.
func (a *app) drain() {
	a.t.Helper()
	c := a.dial().on("admin")
	c.send("isMaster", 1, "topologyVersion", topologyVersion(c), "maxAwaitTimeMS", forever)
	c.unanswered()
	a.terminate()
	refusedWith(a.t, c.reply(), restartCodeShutdown)
	must(a.t, c.conn.Close())
}

func (a *app) awaitExit() {
	a.t.Helper()
	await(a.t, "the proxy's exit", func() bool { return !a.proxy.Running() })
}

// awaitFailure also starts the proxy again, so that it can be closed.
func (a *app) awaitFailure(saying string) {
	a.t.Helper()
	a.awaitExit()
	err := a.proxy.Stop()
	if err == nil {
		a.t.Fatal("want an exit status that is not 0")
	}
	mentions(a.t, err.Error(), "exit status 1", saying)
	must(a.t, a.proxy.Start(a.t.Context()))
}

func TestRestartSIGTERMTurnsNewcomersAwayAndLetsRunningWorkFinish(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{shutdown: longShutdown, admin: true})
	s.seed(1)
	blocker, writer, quiet, monitor := s.direct(s.primary()), s.dial(), s.discovered(), s.discovered()
	x := blocker.openTransaction(0)
	writer.send(failoverIncrementAll()...)
	s.awaitUpdates(s.primary(), 1)
	monitor.write(monitor.msg(exhaustAllowed, monitor.body("isMaster", 1, "topologyVersion", topologyVersion(monitor), "maxAwaitTimeMS", forever)))
	equal(t, "/readyz", s.probe("/readyz"), http.StatusOK)

	s.drain()
	refusedWith(t, monitor.reply(), restartCodeShutdown)
	equal(t, "/readyz", s.probe("/readyz"), http.StatusServiceUnavailable)
	equal(t, "/healthz", s.probe("/healthz"), http.StatusOK)
	if conn, err := net.Dial("tcp", s.proxy.Address); err == nil {
		t.Errorf("a new client was let in, from %v", conn.LocalAddr())
	}
	secureClosed(quiet)
	s.begin("reload").fails("shutting down")

	blocker.commit(x)
	accepted(t, writer.reply())
	s.awaitExit() // the test's end checks its status
	equal(t, "v", blocker.value(0), 2)
}

func TestRestartWorkThatOutlastsTheDrainIsCutOffAndReported(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		timeout string
		signals int
	}{"at the timeout": {"100ms", 0}, "at a second signal": {"10m", 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := startProxy(t, proxyOptions{shutdown: "timeout: " + c.timeout, admin: true})
			s.seed(1)
			blocker, writer := s.direct(s.primary()), s.dial()
			defer blocker.commit(blocker.openTransaction(0))
			writer.send(failoverIncrementAll()...)
			s.awaitUpdates(s.primary(), 1)
			s.terminate()
			s.awaitLog("shutting down")
			for range c.signals {
				s.terminate()
			}
			secureClosed(writer)
			s.awaitFailure("1 request unfinished")
		})
	}
}

// dialBalanced says hello as a driver with loadBalanced=true does.
func (a *app) dialBalanced() *client {
	a.t.Helper()
	c := a.dial()
	c.on("admin").ok("hello", 1, "loadBalanced", true)
	return c
}

func TestRestartOnlyALoadBalancedHelloGetsTheInstancesServiceID(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	id := func(s *app) bson.ObjectID {
		return s.dial().on("admin").ok("hello", 1, "loadBalanced", true).Lookup("serviceId").ObjectID()
	}
	first := id(s)
	equal(t, "serviceId on another connection", id(s), first)
	equal(t, "another instance has the same", id(s.secondInstance()) == first, false)
	equal(t, "a plain hello has one", has(s.dial().on("admin").ok("hello", 1), "serviceId"), false)
}

func TestRestartALoadBalancedClientLearnsOfItFromOneWriteThatItWillRepeat(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{shutdown: longShutdown, admin: true})
	s.seed(1)
	c, other := s.dialBalanced(), s.dialBalanced()
	s.drain()
	c.ok(failoverIncrementAll()...)
	write := append(failoverIncrement(0), "lsid", session(), "txnNumber", int64(1))
	reply := c.run(write...)
	refusedWith(t, reply, restartCodeShutdown)
	failoverLabelled(t, reply, "RetryableWriteError", "NoWritesPerformed")
	equal(t, "v", c.value(0), 1)
	// The repeat may have been given a connection that was being opened at the signal.
	other.on("admin").ok("hello", 1, "loadBalanced", true)
	other.ok(write...)
	equal(t, "v", c.value(0), 2)
	c.leave()
	other.leave()
	s.awaitExit()
}

func TestRestartALoadBalancedClientMayFinishItsCursorAndTransaction(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{shutdown: "grace: 0s, timeout: 10m", admin: true})
	s.seed(2)
	idle, reader, writer, watcher := s.dialBalanced(), s.dialBalanced(), s.dialBalanced(), s.dialBalanced()
	cursor, x := reader.openCursor(), writer.openTransaction(0)
	watcher.ok("aggregate", coll, "pipeline", bson.A{doc("$changeStream", doc())}, "cursor", doc())
	s.terminate()
	secureClosed(idle)
	secureClosed(watcher)
	reader.nextIs(cursor, 0)
	equal(t, "the last batch", len(batch(t, reader.run("getMore", cursor, "collection", coll))), 1)
	secureClosed(reader)
	writer.ok(x.with(failoverIncrement(1)...)...)
	writer.commit(x)
	secureClosed(writer)
	s.awaitExit()
	equal(t, "documents committed", s.direct(s.primary()).count("v", 1), 2)
}
