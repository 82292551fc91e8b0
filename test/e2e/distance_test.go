package e2e

import (
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestAFarServer(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	start := func(t *testing.T, query string) *app {
		link := mongotest.Use(t, mongotest.StartRelay, server.Address)
		link.SetRoundTrip(200 * time.Millisecond)
		a := startProxy(t, proxyOptions{uri: "mongodb://" + link.Address + "/?directConnection=true" + longTimeouts + query, cluster: "pool: {stallTime: 0s}", admin: true})
		a.dial().ok(insertOf(doc())...)
		return a
	}
	// Nothing opens or ends while the server is frozen, so the pool's counts come to rest.
	burst := func(t *testing.T, a *app, connecting int) {
		clients := a.dialMany(150)
		must(t, server.Freeze())
		for _, c := range clients {
			c.send("find", coll)
		}
		await(t, "the pool's counts", func() bool {
			got := a.cluster().Members[0].Pool
			return got.Connecting == connecting && got.Busy+got.Waiting == len(clients)
		})
		must(t, server.Thaw())
		for _, c := range clients {
			accepted(t, c.reply())
		}
	}
	t.Run("gets a connection for each client that waits, at once", func(t *testing.T) {
		burst(t, start(t, ""), 149)
	})
	t.Run("gets no more than a written maxPoolSize", func(t *testing.T) {
		burst(t, start(t, "&maxPoolSize=100"), 99)
	})
	t.Run("gets no more at once than a written maxConnecting", func(t *testing.T) {
		burst(t, start(t, "&maxConnecting=20"), 20)
	})
	t.Run("keeps an application's connection from another's burst", func(t *testing.T) {
		a := start(t, "&maxConnecting=1")
		quiet := a.introduce("quiet", "raw")
		quiet.ok("find", coll)
		for range 20 {
			a.dial().sleep()
		}
		await(t, "the burst to wait for connections", func() bool {
			pool := a.cluster().Members[0].Pool
			return pool.Busy+pool.Waiting == 20
		})
		equal(t, "a connection is idle", a.cluster().Members[0].Pool.Idle > 0, true)
		quiet.ok("find", coll)
		a.wake(server)
	})
	t.Run("keeps the connection of a client that gives up", func(t *testing.T) {
		a := start(t, "&maxPoolSize=1") // or a client on another loop would open a second
		impatient := a.dial()
		impatient.send("find", coll)
		await(t, "the read to leave", func() bool { return a.cluster().Members[0].Pool.Busy == 1 || impatient.hasReply() })
		must(t, impatient.conn.Close())
		a.awaitRequests(0)
		equal(t, "idle connections", a.cluster().Members[0].Pool.Idle, 1)
	})
}
