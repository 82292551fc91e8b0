package e2e

import (
	"fmt"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
)

func TestCommandsAboutOneMemberGoToThePrimaryUnlessTheyNameAnother(t *testing.T) {
	t.Parallel()
	for _, listener := range []string{"", "readPreference: secondary"} {
		a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), listener: listener})
		c, primary := a.dial().on("admin"), member(t, east).Address
		old := func(command ...any) bson.Raw {
			return legacyOver(c).in("$cmd").find(legacyQuery{flags: legacySecondaryOK, n: -1, query: doc(command...)}).documents[0]
		}
		for _, run := range []func(...any) bson.Raw{c.ok, old} {
			equal(t, "serverStatus", addressOf(t, text(run("serverStatus", 1), "host")), primary)
			equal(t, "currentOp", addressOf(t, text(run("currentOp", 1), "inprog", "0", "host")), primary)
			equal(t, "$currentOp", addressOf(t, text(batch(t, run("aggregate", 1, "pipeline", bson.A{doc("$currentOp", doc())}, "cursor", doc()))[0], "host")), primary)
			equal(t, "replSetGetStatus", number(t, run("replSetGetStatus", 1), "myState"), 1)
		}
		log := legacyOver(c.on("local")).in("startup_log").find(legacyQuery{flags: legacySecondaryOK, n: -1})
		equal(t, "the startup log", log.documents[0].String(), batch(t, a.direct(member(t, east)).on("local").ok("find", "startup_log"))[0].String())
		equal(t, "with a preference", addressOf(t, text(c.ok("serverStatus", 1, "$readPreference", secondaryIn("west")), "host")), member(t, west).Address)
	}
}

func TestCommandsAboutOneRouterAlwaysGoToTheSame(t *testing.T) {
	t.Parallel()
	c := startProxy(t, proxyOptions{uri: sharded(t).URI() + "&localThresholdMS=60000", admin: true})
	await(t, "both routers", func() bool {
		members := c.cluster().Members
		return members[0].Role == "Mongos" && members[1].Role == "Mongos"
	})
	hosts, exporter := map[string]bool{}, c.dial().on("admin")
	for range 30 {
		hosts[text(exporter.ok("serverStatus", 1), "host")] = true
	}
	equal(t, "routers that answered", len(hosts), 1)
}

func TestTheProxysOwnRepliesHaveTheClustersTimes(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{cluster: "rules: [{name: r, match: {command: distinct}, deny: never}]"})
	a.seed(2)
	c := legacyOver(a.dial())
	written, x := c.ok(failoverIncrement(0)...), c.openTransaction(1)
	for _, reply := range []bson.Raw{
		c.ok("killCursors", coll, "cursors", bson.A{c.openCursor()}), c.run(x.with("distinct", coll, "key", "v")...),
		c.on("admin").run(x.with("commitTransaction", 1)...), c.ok("whatsmyuri", 1), c.lastError(), c.command("getnonce", 1),
	} {
		var got, want bson.Timestamp
		want.T, want.I = written.Lookup("operationTime").Timestamp()
		got.T, got.I, _ = reply.Lookup("operationTime").TimestampOK()
		equal(t, fmt.Sprintf("%s has a time from %v on", reply, want), !got.Before(want), true)
		a.direct(a.primary()).ok("find", coll, "$clusterTime", reply.Lookup("$clusterTime"), "readConcern", doc("afterClusterTime", got))
	}
}

func TestATagLeavesTheCommentInsideAnExplain(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: standalone(t).URI(), cluster: "tagRequests: true"})
	direct := a.direct(standalone(t))
	direct.ok(insertOf(doc())...)
	direct.ok("profile", 2)
	for _, c := range []*client{direct, a.dial()} {
		c.ok("explain", doc("find", coll, "comment", "mine"))
	}
	direct.ok("profile", 0)
	entries := batch(t, direct.ok("find", "system.profile", "filter", doc("command.explain.comment", "mine")))
	equal(t, "the comment", entries[1].Lookup("command", "comment").String(), entries[0].Lookup("command", "comment").String())
}
