package e2e

import (
	"testing"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// failoverCodeFinal is for a write that its driver must not repeat.
const failoverCodeFinal = 11601

// A driver that sees MongoDB 4.2 repeats a numbered write at code 6, whatever the labels.
func TestALostReplyFromAStandaloneInvitesNoRepeat(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: standalone(t).URI(), relayed: true})
	c := a.dial()
	a.relay.CutReply("insert\x00", headerSize+1)
	reply := c.run(append(insertOf(doc()), "lsid", session(), "txnNumber", int64(1))...)
	refusedWith(t, reply, failoverCodeFinal)
	failoverLabelled(t, reply)
	mentions(t, text(reply, "errmsg"), "outcome is unknown")
	equal(t, "documents", a.direct(standalone(t)).count(), 1)
}

func TestADriverDoesNotRepeatAWriteToAStandalone(t *testing.T) {
	t.Parallel()
	for _, via := range []struct{ name, listener, query string }{
		{name: "directly"}, {name: "by default"}, {"as a mongos", "present: mongos", ""}, {"as a balancer", "", "&loadBalanced=true"},
		{"as a replica set", "present: replicaSet", "&directConnection=true"},
	} {
		if via.name == "directly" && !serverAtLeast(t, 4, 4) { // the driver refuses it
			continue
		}
		a := startProxy(t, proxyOptions{uri: standalone(t).URI(), listener: via.listener})
		relay := mongotest.Use(t, mongotest.StartRelay, a.proxy.Address)
		if via.name == "directly" {
			relay.Redirect(standalone(t).Address)
		}
		counters := connectLoad(t, "mongodb://"+relay.Address+"/?appName=app"+via.query, a.db).Collection(coll)
		increment := func() error {
			_, err := counters.UpdateByID(t.Context(), 0, doc("$inc", doc("v", 1)))
			return err
		}
		a.dial().ok(insertOf(numbered(1)...)...)
		relay.CutReply("$inc", 0)
		equal(t, via.name+", the write failed", increment() != nil, true)
		must(t, increment())
		equal(t, via.name+", v", a.dial().value(0), 2)
		equal(t, via.name+", it looks like a mongos", has(a.dial().ok("isMaster", 1), "msg"), via.name == "as a mongos")
	}
}

// A driver that has seen a mongos drops a standalone for good.
func TestADriverIsShownOneKindOfServer(t *testing.T) {
	t.Parallel()
	down := mongotest.Use(t, mongotest.StartRelay, reserveAddress(t))
	a := startProxy(t, proxyOptions{uri: "mongodb://" + down.Address + "/?directConnection=true" + longTimeouts, admin: true})
	early := a.dial().on("admin")
	early.write(early.query("isMaster", 1))
	early.unanswered()
	down.Redirect(standalone(t).Address)
	equal(t, "it looks like a mongos", has(accepted(t, early.answerTo(early.lastID).body), "msg"), false)
	refusedWith(t, early.run("isdbgrid", 1), codeCommandNotFound)

	for _, uri := range []string{replicaSet(t).URI(), standalone(t).URI()} {
		a.options.uri = uri
		a.reload()
		equal(t, "msg in front of "+uri, text(a.discovered().ok("isMaster", 1), "msg"), "isdbgrid")
	}
}
