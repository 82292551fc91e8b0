package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"unicode"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestAHugeReadPreferenceGetsAShortRefusalThatEndsItsTransaction(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI()})
	c := a.dial()
	tagSets := func(n int) bson.D {
		return prefer("nearest", append(slices.Repeat([]bson.D{doc("dc", "nowhere")}, n), doc())...)
	}
	c.ok(insertOf(doc("_id", 1))...)
	c.ok("find", coll, "$readPreference", tagSets(500))

	reply := c.run("find", coll, "$readPreference", tagSets(300_000))
	mentions(t, text(reply, "errmsg"), "$readPreference", "16384 bytes", "not run")
	equal(t, "the error is short", len(reply) < 512, true)

	x := newTransaction()
	c.ok(x.with(insertOf(doc("_id", 2))...)...)
	refused(t, c.run(x.with("find", coll, "$readPreference", tagSets(1000))...))
	mentions(t, text(c.on("admin").run(x.with("commitTransaction", 1)...), "errmsg"), "aborted", "$readPreference")
	equal(t, "documents", c.count(), 1)
}

// flood sends commands that must be refused. They go a hundred at a time, since a round trip for each takes minutes on a busy machine.
func (c *client) flood(count int, command func() []any) {
	c.t.Helper()
	ids := make([]int, 100)
	for range count / len(ids) {
		var messages []byte
		for i := range ids {
			messages = append(messages, c.msg(0, c.body(command()...))...)
			ids[i] = c.lastID
		}
		c.write(messages)
		for _, id := range ids {
			refused(c.t, c.answerTo(id).body)
		}
	}
}

func TestAFloodOfRefusedStatementsLeavesOtherTransactionsAsTheyWere(t *testing.T) {
	t.Parallel()
	// Nothing may expire, however long the flood takes.
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: make([]mongotest.Member, 1),
		Options: mongotest.Options{Parameters: map[string]string{"transactionLifetimeLimitSeconds": "3600"}}})
	a := startProxy(t, proxyOptions{uri: set.URI(), cluster: "pins: {transactionTimeout: 1h}"})
	c, flooder := a.dial(), a.dial()
	invalid := []any{"find", coll, "$readPreference", doc("mode", "none")}
	c.ok(insertOf(doc("_id", 0))...)
	open, dead := newTransaction(), newTransaction()
	c.ok(dead.with(insertOf(doc("_id", 1))...)...)
	refused(t, c.run(dead.with(invalid...)...))
	c.ok(open.with(insertOf(doc("_id", 2))...)...)

	flooder.flood(20_000, func() []any { return newTransaction().with(invalid...) })
	c.on("admin").ok(open.with("commitTransaction", 1)...)

	later := func() []any { return (&transaction{lsid: session(), begun: true}).with(invalid...) }
	flooder.flood(10_000, later)
	flooder.send(later()...)
	secureClosed(flooder)
	a.awaitLog("remembers no more")

	mentions(t, text(c.on("admin").run(dead.with("commitTransaction", 1)...), "errmsg"), "mongoroute: the transaction was aborted")
	next := newTransaction()
	c.ok(next.with(insertOf(doc("_id", 3))...)...)
	c.on("admin").ok(next.with("commitTransaction", 1)...)
	equal(t, "documents", c.count(), 3)
}

func TestNoOutputHasAClientsControlCharacters(t *testing.T) {
	t.Parallel()
	const name = "shop\x1b[2J\r\x7f\u009b\u202e"
	a := startProxy(t, proxyOptions{uri: anyServer(t).URI(), adminToken: adminToken, log: "slowRequests: 1ms"})
	c := a.introduce(name, name).on(name)
	a.do("pause") // which makes any request slow
	refused(t, c.run("find", name, "filter", doc(name, 1), "maxTimeMS", 150))
	a.awaitLog("a slow request")
	outputs := map[string]string{"the log": a.proxy.Log(), "/metrics": a.get("/metrics")}
	for _, args := range []string{"status", "slow", "top", "top --by namespace", "top --by shape"} {
		outputs[args], outputs[args+" --json"] = a.do(strings.Fields(args)...), a.do(strings.Fields(args+" --json")...)
	}
	for what, output := range outputs {
		if !strings.Contains(output, "shop") || strings.ContainsFunc(output, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) }) {
			t.Errorf("%s lacks the name, or has it raw: %.2000q", what, output)
		}
	}
	var top struct{ Rows []struct{ Key string } }
	must(t, json.Unmarshal([]byte(outputs["top --json"]), &top))
	equal(t, "the name that a parser reads", top.Rows[0].Key, name)
}
