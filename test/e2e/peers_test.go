package e2e

import (
	"fmt"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// startPeers returns two instances that have found each other.
func startPeers(t *testing.T, options proxyOptions) (a, b *app) {
	t.Helper()
	second := reserveAddress(t)
	options.adminAddress = reserveAddress(t)
	options.peers = options.adminAddress + ", " + second
	a = startProxy(t, options)
	return a, a.peerAt(second)
}

func (a *app) peerAt(adminAddress string) *app {
	a.t.Helper()
	b := new(*a)
	b.options.adminAddress, b.adminAddress = adminAddress, adminAddress
	b.start().awaitPeer()
	a.awaitPeer()
	return b
}

func (a *app) awaitPeer() {
	a.t.Helper()
	a.awaitPeerThat("is up", func(p status.Peer) bool { return p.Up && p.Version != "" })
}

func (a *app) awaitPeerThat(what string, holds func(status.Peer) bool) {
	a.t.Helper()
	await(a.t, "a peer that "+what, func() bool {
		peers := a.status().Peers
		return len(peers) == 1 && holds(peers[0])
	})
}

func startReplayingPeers(t *testing.T, set failoverSet, n int, cluster string) (a, b *app) {
	t.Helper()
	a, b = startPeers(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: replayAll + ", " + cluster, adminToken: adminToken})
	a.dial().ok(everywhere(insertOf(numbered(n)...))...)
	return a, b
}

func TestPeersPassWorkOn(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"each request may reach either instance", peersTakeTurns},
		{"only work that stays on one instance is replayed", peersKeepOwnWorkProtected},
		{"a cursor that has been replayed goes on", peersTakeAReplayedCursor},
		{"a statement that the other refuses ends the transaction", peersTellOfARefusal},
		{"an abort or a kill through the other ends the protection", peersTellOfAnEnd},
		{"a batch that one has lost is not skipped by the other", peersTellOfALostBatch},
		{"an owner that has crashed has released nothing", peersNeedARelease},
		{"an owner that is frozen hears of it later", peersOutlastAFreeze},
		{"one that stops hands over what it has", peersHandOver},
		{"a wrong list commits no half", peersWithAWrongList},
		{"one without replay does not go on beside an owner that is out of reach", peersWithMixedSettings},
		{"a lost batch is heard of before its error", peersOverASlowLink},
		{"an old cursor keeps its position among three", peersAmongThree},
		{"a fresh read is not served by a primary that has stepped down", peersReadAfterAStepDown},
	})
}

func peersTakeTurns(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 6, "")
	both, lsid := []*client{a.dial(), b.dial()}, session()
	cursor := both[0].openCursor("lsid", lsid, "$readPreference", prefer("secondary"))
	x := both[0].openTransaction(0)
	inner := both[1].openCursor(x.with()...)
	for id := range 5 {
		c := both[(id+1)%2]
		c.nextIs(cursor, id, "lsid", lsid)
		c.nextIs(inner, id, x.with()...)
		c.ok(x.with(failoverIncrement(id + 1)...)...)
	}
	equal(t, "the last batch", len(batch(t, both[0].run(getMoreOf(inner, x.with()...)...))), 1)
	both[1].commit(x)
	both[0].commit(x)
	equal(t, "documents committed", both[0].count("v", 1), 6)
	equal(t, "the cursor killed", both[0].ok("killCursors", coll, "cursors", bson.A{cursor}, "lsid", lsid).Lookup("cursorsKilled", "0").Int64(), cursor)

	old := []*legacyClient{legacyOver(a.dial()), legacyOver(b.dial())}
	cursor = old[0].find(legacyQuery{n: 2, query: doc("$query", doc(), "$orderby", doc("_id", 1))}).cursor
	for i, c := range []*legacyClient{old[1], old[0]} {
		reply := c.more(cursor, 2)
		equal(t, "an old cursor's next, and its position", fmt.Sprint(number(t, reply.documents[0], "_id"), reply.startingFrom), fmt.Sprint(2+2*i, 2+2*i))
	}
	old[1].kill(cursor)
	for _, s := range []*app{a, b} {
		s.awaitMetric(0, "open_transactions")
		s.awaitMetric(0, "open_cursors")
		s.awaitMetric(0, "replay_bytes")
	}
}

func peersKeepOwnWorkProtected(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 3, "")
	c := a.dial()
	own, split := c.openTransaction(0), c.openTransaction(1)
	b.dial().ok(split.with(failoverIncrement(2)...)...)
	a.awaitLookUps()
	set.stepDown(t)
	c.commit(own)
	transient(t, c.on("admin").run(failoverMajority(split.with("commitTransaction", 1))...), "transaction")
	equal(t, "the documents", fmt.Sprint(c.value(0), c.value(1), c.value(2)), "1 0 0")
	equal(t, "replays", a.replays("transaction", "replayed"), 1)
	equal(t, "releases", a.scrape().sum("replay_unprotected_total", "reason=released"), 1)
}

func peersTakeAReplayedCursor(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 4, "")
	c := a.dial()
	cursor := c.openCursor()
	c.nextIs(cursor, 0)
	a.awaitLookUps()
	defer set.kill(t)()
	c.nextIs(cursor, 1)
	b.dial().nextIs(cursor, 2)
	c.nextIs(cursor, 3)
}

func peersTellOfARefusal(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 2, "rules: [{name: kept, match: {command: delete}, deny: never}]")
	c := a.dial()
	x := c.openTransaction(0)
	a.awaitLookUps()
	b.dial().deniedBy("kept", x.with(deleteOf(1)...)...)
	set.stepDown(t)
	for _, s := range []*app{a, b} {
		refused(t, s.dial().on("admin").run(failoverMajority(x.with("commitTransaction", 1))...))
	}
	equal(t, "v", c.value(0), 0)
}

func peersTellOfAnEnd(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 3, "")
	c, other := a.dial(), b.dial()
	aborted, killed, cursor := c.openTransaction(0), c.openTransaction(1), c.openCursor()
	a.awaitLookUps()
	other.on("admin").ok(aborted.with("abortTransaction", 1)...)
	other.on("admin").ok("killSessions", bson.A{killed.lsid})
	other.ok("killCursors", coll, "cursors", bson.A{cursor})
	a.awaitMetric(0, "replay_bytes")
	defer set.kill(t)()
	for _, x := range []*transaction{aborted, killed} {
		refused(t, c.on("admin").run(failoverMajority(x.with("commitTransaction", 1))...))
	}
	refusedWith(t, c.run(getMoreOf(cursor)...), codeCursorNotFound)
	equal(t, "documents changed", c.count("v", 1), 0)
}

func peersTellOfALostBatch(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 4, "")
	cursor, impatient := a.dial().openCursor("filter", sleepFor(300)), b.dial()
	impatient.send(getMoreOf(cursor, "batchSize", 1)...)
	a.awaitRunning(set.primary(t), "getMore", 1)
	must(t, impatient.conn.Close())
	a.awaitMetric(0, "open_cursors")
	refusedWith(t, a.dial().run(getMoreOf(cursor)...), codeCursorNotFound)
}

func peersNeedARelease(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 3, "")
	c, other := a.dial(), b.dial()
	open, done, cursor := c.openTransaction(0), c.openTransaction(1), c.openCursor()
	c.commit(done)
	stream := cursorID(t, c.ok(watchFrom()...))
	a.proxy.Kill()
	defer func() { must(t, a.proxy.Start(t.Context())) }()
	transient(t, other.run(open.with(failoverIncrement(2)...)...), "no peer has released it")
	other.commit(done)
	refusedWith(t, other.run(getMoreOf(cursor)...), codeCursorNotFound)
	refusedWith(t, other.run(getMoreOf(stream)...), codeCursorNotFound) // at which every driver resumes
	other.ok(failoverIncrement(0)...)                                   // which waits for the abort
	equal(t, "the documents", fmt.Sprint(other.value(0), other.value(1), other.value(2)), "1 1 0")
}

func peersOutlastAFreeze(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 2, "")
	c, other := a.dial(), b.dial()
	x := c.openTransaction(0)
	a.awaitLookUps()
	must(t, a.proxy.Freeze())
	other.send(x.with(failoverIncrement(1)...)...)
	secureClosed(other) // an error would promise that the rest is not committed
	b.awaitPeerThat("is down", func(p status.Peer) bool { return !p.Up })
	b.dial().ok(failoverIncrement(0)...)
	b.begin("pause").fails("nothing was paused", a.adminAddress)
	mentions(t, b.do("requests"), "incomplete", a.adminAddress)
	mentions(t, b.do("status"), "DOWN")

	must(t, a.proxy.Thaw())
	a.awaitMetric(0, "replay_bytes")
	set.stepDown(t)
	refused(t, c.on("admin").run(failoverMajority(x.with("commitTransaction", 1))...))
	equal(t, "the documents", fmt.Sprint(c.value(0), c.value(1)), "1 0")
}

func peersHandOver(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 2, "")
	c := a.dial()
	x, cursor := c.openTransaction(0), c.openCursor()
	c.leave()
	must(t, a.proxy.Stop())
	c = b.dial()
	c.nextIs(cursor, 0)
	c.ok(x.with(failoverIncrement(1)...)...)
	c.commit(x)
	equal(t, "documents committed", c.count("v", 1), 2)
}

func TestPeersAreSteeredThroughAnyOne(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"the lists and cancel cover them all", peersListAndCancel},
		{"one that starts takes over the pause and the exclusions", peersShareThePause},
		{"a switchover waits for the other's work", peersSwitchOver},
		{"a difference is shown", peersShowDifferences},
		{"resume refuses after half a move", peersRefuseToResume},
		{"one that has missed a move does not start", peersRefuseToStartBehind},
	})
}

func peersListAndCancel(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 2, "")
	holder, waiter := b.introduce("holder", "raw"), b.introduce("waiter", "raw")
	x := holder.openTransaction(0)
	waiter.send(failoverIncrement(0)...)
	found := a.awaitRequests(1, "--min-age", "100ms")
	equal(t, "where they are", found.Requests[0].Peer+" "+found.Transactions[0].Peer, b.adminAddress+" "+b.adminAddress)
	a.do("cancel", found.Requests[0].ID)
	cancelled(t, waiter.reply(), "outcome is unknown")
	a.do("cancel", "--app", "holder")
	for _, c := range []*client{holder, a.dial()} {
		refused(t, c.on("admin").run(x.with("commitTransaction", 1)...))
	}

	a.introduce("waiter", "raw").value(0)
	equal(t, "requests in top", a.top("appName")["waiter"].Requests, 2)
	slow := list[status.Activity](a, "slow").Requests
	equal(t, "the other's slow request is listed", slices.ContainsFunc(slow, func(r status.Request) bool { return r.ID == found.Requests[0].ID }), true)
}

func (a *app) excludes(member *mongotest.Server) bool {
	a.t.Helper()
	return slices.ContainsFunc(a.cluster().Members, func(m status.Member) bool { return m.Address == member.Address && m.Excluded })
}

func peersShareThePause(t *testing.T, set failoverSet) {
	a, b := startReplayingPeers(t, set, 1, "")
	c, member := b.dial(), set.others(set.primary(t))[0]
	x := c.openTransaction(0)
	a.do("exclude", member.Address)
	a.begin("pause", "--timeout", "50ms").fails(b.adminAddress, "1 transaction open")
	c.commit(x)
	a.do("pause")

	b.proxy.Kill()
	must(t, b.proxy.Start(t.Context()))
	c = b.dial()
	c.send(failoverIncrement(0)...)
	b.awaitHeld(1)
	await(t, "the exclusion", func() bool { return b.excludes(member) })
	a.do("resume")
	accepted(t, c.reply())
	b.do("include", member.Address)
	equal(t, "either excludes it", a.excludes(member) || b.excludes(member), false)
}

func peersSwitchOver(t *testing.T, set failoverSet) {
	a, b := startPeers(t, proxyOptions{uri: set.URI() + longTimeouts})
	c, old := b.dial(), set.primary(t)
	c.ok(everywhere(insertOf(numbered(1)...))...)
	x := c.openTransaction(0)
	b.awaitLongTransaction()
	a.begin("switchover", "--timeout", "500ms").fails("a step-down would fail transaction")
	c.commit(x)
	a.do("switchover")
	equal(t, "the primary is the same", set.primary(t) == old, false)
	must(t, old.Admin(t.Context(), doc("replSetFreeze", 0)))
	c.ok(failoverIncrement(0)...)
}

func peersShowDifferences(t *testing.T, set failoverSet) {
	a, b := startPeers(t, proxyOptions{uri: set.URI() + longTimeouts})
	b.options.cluster = "exactlyOnce: false"
	must(t, b.proxy.WriteConfig(b.configText()))
	a.do("reload")
	a.awaitMetric(1, "peer_differs", "peer="+b.adminAddress)
	mentions(t, a.do("status"), b.adminAddress, "clusters[0].exactlyOnce")
	must(t, b.proxy.WriteConfig("clusters: 5"))
	a.begin("reload").fails("this instance has reloaded", b.adminAddress, "clusters")
	must(t, b.proxy.Stop())
	a.awaitMetric(0, "peer_up")
	a.do("pause")
	a.do("resume")
}

func peersRefuseToResume(t *testing.T, set failoverSet) {
	a, b := startPeers(t, proxyOptions{uri: set.URI() + longTimeouts})
	a.do("pause")
	a.options.uri = replicaSet(t).URI() + longTimeouts
	a.reload()
	for _, s := range []*app{a, b} {
		s.begin("resume").fails("nothing was resumed", "another deployment")
		equal(t, "paused", s.cluster().Paused, true)
	}
	b.options.uri = a.options.uri
	b.reload()

	must(t, a.proxy.Freeze())
	b.proxy.Kill()
	must(t, b.proxy.Start(t.Context()))
	b.dial().ok(insertOf(doc())...)
	must(t, a.proxy.Thaw())
	a.awaitPeerThat("has lost the pause", func(p status.Peer) bool { return slices.Contains(p.Differs, "main pause") })
	a.begin("resume").fails("nothing was resumed", b.adminAddress+" has lost the pause")
	a.do("resume", "--force")
	equal(t, "paused", a.cluster().Paused, false)
}
