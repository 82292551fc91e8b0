package e2e

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// discovered returns a client of a proxy that has reached its upstream.
func (a *app) discovered() *client {
	a.t.Helper()
	c := a.dial()
	c.count()
	return c.on("admin")
}

func topologyVersion(c *client) bson.Raw {
	c.t.Helper()
	return c.ok("isMaster", 1).Lookup("topologyVersion").Document()
}

func TestHelloShowsAMongosInTheOpcodeThatAsked(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyCluster(t)})
	c := a.discovered()
	primary := a.direct(anyPrimary(t)).ok("isMaster", 1)
	for name, role := range map[string]string{"hello": "isWritablePrimary", "isMaster": "ismaster", "ismaster": "ismaster"} {
		command := []any{name, 1, "helloOk", true, "aFieldOfTheFuture", doc("x", 1)}
		replies := []bson.Raw{c.ok(command...)}
		for _, query := range [][]any{command, {"$query", doc(command...), "$readPreference", prefer("nearest")}} {
			c.write(c.query(query...))
			m := c.answerTo(c.lastID)
			equal(t, "opcode", m.opcode, opReply)
			replies = append(replies, accepted(t, m.body))
		}
		for _, reply := range replies {
			checkAdvertised(t, reply, role, primary)
		}
	}
}

func checkAdvertised(t *testing.T, reply bson.Raw, role string, primary bson.Raw) {
	t.Helper()
	equal(t, "msg", text(reply, "msg"), "isdbgrid")
	for _, key := range []string{role, "helloOk"} {
		equal(t, key, reply.Lookup(key).String(), "true")
	}
	equal(t, "maxWireVersion", number(t, reply, "maxWireVersion"), max(number(t, primary, "maxWireVersion"), 9))
	for _, key := range []string{"maxBsonObjectSize", "maxMessageSizeBytes", "maxWriteBatchSize", "logicalSessionTimeoutMinutes"} {
		equal(t, key, number(t, reply, key), number(t, primary, key))
	}
	for _, key := range []string{"setName", "hosts", "passives", "primary", "me", "electionId"} {
		equal(t, "has "+key, has(reply, key), false)
	}
	equal(t, "names an address", strings.Contains(reply.String(), "127.0.0.1"), false)
}

func TestEachProxyHasItsOwnTopologyVersion(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyCluster(t)})
	first, second := topologyVersion(a.discovered()), topologyVersion(a.secondInstance().discovered())
	equal(t, "counter type", first.Lookup("counter").Type, bson.TypeInt64)
	if first.Lookup("processId").ObjectID() == second.Lookup("processId").ObjectID() {
		t.Errorf("both proxies show %s", first)
	}
}

func TestAnAwaitableHelloWaitsOnlyWhenItsVersionIsCurrent(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyPrimary(t).URI(), relayed: true})
	c, waiter := a.discovered(), a.dial()
	current := topologyVersion(c)
	waiter.send("hello", 1, "topologyVersion", current, "maxAwaitTimeMS", forever)

	foreign := doc("processId", bson.NewObjectID(), "counter", int64(99))
	c.ok("hello", 1, "topologyVersion", foreign, "maxAwaitTimeMS", forever)
	expired := c.ok("hello", 1, "topologyVersion", current, "maxAwaitTimeMS", 200)
	equal(t, "topologyVersion", expired.Lookup("topologyVersion").String(), current.String())
	waiter.unanswered()
}

func TestAStreamingHelloChainsItsReplies(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: anyCluster(t)}).discovered()
	c.write(c.msg(exhaustAllowed, c.body("hello", 1, "topologyVersion", topologyVersion(c), "maxAwaitTimeMS", 20)))
	previous := c.lastID
	for range 5 {
		m := c.answerTo(previous)
		equal(t, "moreToCome", m.flags&moreToCome, moreToCome)
		equal(t, "msg", text(accepted(t, m.body), "msg"), "isdbgrid")
		previous = m.id
	}
}

func TestAStreamingHelloFromAnotherProcessAnswersOnceAndThenWaits(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyPrimary(t).URI(), relayed: true})
	c, stream := a.discovered(), a.dial()
	foreign := doc("processId", bson.NewObjectID(), "counter", int64(0))
	stream.write(stream.msg(exhaustAllowed, stream.body("hello", 1, "topologyVersion", foreign, "maxAwaitTimeMS", forever)))
	equal(t, "moreToCome", stream.answerTo(stream.lastID).flags&moreToCome, moreToCome)
	c.ok("hello", 1, "topologyVersion", topologyVersion(c), "maxAwaitTimeMS", 100)
	stream.unanswered()
}

func TestAnInvalidAwaitableHelloIsRefusedAsByAServer(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	a := startProxy(t, proxyOptions{uri: anyPrimary(t).URI(), relayed: true})
	for name, fields := range map[string]func(version bson.Raw) []any{
		"no version":       func(bson.Raw) []any { return []any{"maxAwaitTimeMS", 10} },
		"no time":          func(v bson.Raw) []any { return []any{"topologyVersion", v} },
		"a negative time":  func(v bson.Raw) []any { return []any{"topologyVersion", v, "maxAwaitTimeMS", -1} },
		"a scalar version": func(bson.Raw) []any { return []any{"topologyVersion", 1, "maxAwaitTimeMS", 10} },
		"a future counter": func(v bson.Raw) []any {
			return []any{"topologyVersion", doc("processId", v.Lookup("processId"), "counter", int64(1<<40)), "maxAwaitTimeMS", 10}
		},
	} {
		t.Run(name, func(t *testing.T) {
			for _, address := range []string{anyPrimary(t).Address, a.proxy.Address} {
				c := dial(t, address, "admin")
				c.write(c.msg(exhaustAllowed, c.body(append([]any{"hello", 1}, fields(topologyVersion(c))...)...)))
				refused(t, c.reply())
				c.ok("ping", 1)
			}
		})
	}
}

func TestHeartbeatsCauseNoUpstreamTraffic(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyPrimary(t).URI(), relayed: true})
	version := topologyVersion(a.discovered())
	before := a.relay.Sent()
	for range 20 {
		c := a.dial().on("admin")
		c.write(c.query("isMaster", 1, "client", doc("application", doc("name", "monitor"),
			"driver", doc("name", "raw", "version", "1"), "os", doc("type", "any"))))
		accepted(t, c.answerTo(c.lastID).body)
		c.ok("hello", 1, "internalClient", doc("minWireVersion", 0, "maxWireVersion", 25))
		c.ok("hello", 1, "topologyVersion", version, "maxAwaitTimeMS", 1)
		c.write(c.msg(exhaustAllowed, c.body("hello", 1, "topologyVersion", version, "maxAwaitTimeMS", 1)))
		c.answerTo(c.answerTo(c.lastID).id)
		must(t, c.conn.Close())
	}
	equal(t, "bytes sent upstream", a.relay.Sent(), before)
}

func TestCommandsThatBelongToAConnectionStayOffSharedOnes(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyPrimary(t).URI(), relayed: true})
	c := a.discovered()
	before := a.relay.Sent()
	equal(t, "whatsmyuri", text(c.ok("whatsmyuri", 1), "you"), c.conn.LocalAddr().String())
	refused(t, c.run("saslStart", 1, "mechanism", "GSSAPI", "payload", []byte("abc")))
	refused(t, c.run("saslContinue", 1, "conversationId", 1, "payload", []byte{}))
	refused(t, c.on("$external").run("authenticate", 1, "mechanism", "MONGODB-X509"))
	c.run("logout", 1)
	c.run("getLastError", 1)
	c.run("getlasterror", 1)
	equal(t, "bytes sent upstream", a.relay.Sent(), before)
}
