package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These cases have instances whose links or settings are not as they should be.

// instanceAt starts another instance for the same database.
func (a *app) instanceAt(admin, peers, cluster string) *app {
	b := new(*a)
	b.options.adminAddress, b.adminAddress, b.options.peers, b.options.cluster = admin, admin, peers, cluster
	return b.start()
}

func (a *app) awaitPeersUp(want int) {
	a.t.Helper()
	awaitCount(a.t, "peers that are up", want, func() int {
		return len(slices.DeleteFunc(a.status().Peers, func(p status.Peer) bool { return !p.Up || p.Version == "" }))
	})
}

// startRelayedPeers starts two instances that reach each other through the relays.
func startRelayedPeers(t *testing.T, set failoverSet, first, second string) (a, b *app, relays []*mongotest.Relay) {
	one, two := reserveAddress(t), reserveAddress(t)
	relays = []*mongotest.Relay{mongotest.Use(t, mongotest.StartRelay, one), mongotest.Use(t, mongotest.StartRelay, two)}
	a = startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: first, adminAddress: one, peers: relays[1].Address, adminToken: adminToken})
	b = a.instanceAt(two, relays[0].Address, second)
	a.awaitPeersUp(1)
	b.awaitPeersUp(1)
	a.dial().ok(everywhere(insertOf(numbered(4)...))...)
	return a, b, relays
}

func peersWithAWrongList(t *testing.T, set failoverSet) {
	nobody := reserveAddress(t)
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: replayAll, adminAddress: reserveAddress(t), peers: nobody})
	c, other := a.dial(), a.instanceAt(reserveAddress(t), nobody, replayAll).dial()
	c.ok(everywhere(insertOf(numbered(2)...))...)
	x := c.openTransaction(0)
	other.send(x.with(failoverIncrement(1)...)...)
	secureClosed(other) // an error would promise that the rest is not committed
}

func peersWithMixedSettings(t *testing.T, set failoverSet) {
	a, b, relays := startRelayedPeers(t, set, replayAll, "")
	x, other := a.dial().openTransaction(0), b.dial()
	for _, r := range relays {
		r.Redirect(reserveAddress(t))
		r.Cut()
	}
	b.awaitPeerThat("is forgotten", func(p status.Peer) bool { return p.Instance == "" })
	other.send(x.with(failoverIncrement(1)...)...)
	secureClosed(other)
}

func peersOverASlowLink(t *testing.T, set failoverSet) {
	upstream := mongotest.Use(t, mongotest.StartRelay, set.primary(t).Address)
	cluster := fmt.Sprintf("%s, addressMap: {'%s': '%s'}", replayAll, set.primary(t).Address, upstream.Address)
	a, b, relays := startRelayedPeers(t, set, cluster, cluster)
	c, other := a.dial(), b.dial()
	cursor := c.openCursor()
	other.nextIs(cursor, 0)
	for _, r := range relays {
		r.SetRoundTrip(200 * time.Millisecond)
	}
	upstream.CutReply("getMore", 0)
	refused(t, other.run(getMoreOf(cursor, "batchSize", 1)...))
	mentions(t, text(c.run(getMoreOf(cursor, "batchSize", 1)...), "errmsg"), "a batch may have been lost")
}

func peersAmongThree(t *testing.T, set failoverSet) {
	addresses := []string{reserveAddress(t), reserveAddress(t), reserveAddress(t)}
	list := strings.Join(addresses, ", ")
	a := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, cluster: replayAll, adminAddress: addresses[0], peers: list})
	var old []*legacyClient
	for _, s := range []*app{a, a.instanceAt(addresses[1], list, replayAll), a.instanceAt(addresses[2], list, replayAll)} {
		s.awaitPeersUp(2)
		old = append(old, legacyOver(s.dial()))
	}
	a.dial().ok(everywhere(insertOf(numbered(30)...))...)
	cursor := old[0].find(legacyQuery{n: 2, query: doc("$query", doc(), "$orderby", doc("_id", 1))}).cursor
	for i := 1; i <= 12; i++ {
		reply := old[i%3].more(cursor, 2)
		equal(t, "the next and its position", fmt.Sprint(number(t, reply.documents[0], "_id"), reply.startingFrom), fmt.Sprint(2*i, 2*i))
	}
}

func peersReadAfterAStepDown(t *testing.T, set failoverSet) {
	a, b := startPeers(t, proxyOptions{uri: set.URI() + longTimeouts + "&serverMonitoringMode=poll", listener: freshReads})
	writer, reader := a.dial(), b.dial()
	writer.ok(everywhere(insertOf(numbered(1)...))...)
	reader.count()
	old := set.primary(t)
	set.stepDown(t)
	release := turnOn(t, "rsSyncApplyStop", old)
	defer release()
	writer.ok(atOnce(insertOf(doc("_id", 1)))...)
	equal(t, "documents", reader.count(), 2)
}

func peersRefuseToStartBehind(t *testing.T, set failoverSet) {
	a, b := startPeers(t, proxyOptions{uri: set.URI() + longTimeouts})
	a.do("pause")
	b.proxy.Kill()
	a.awaitPeerThat("is forgotten", func(p status.Peer) bool { return p.Instance == "" })
	a.options.uri = replicaSet(t).URI() + longTimeouts
	a.reload()
	a.do("resume")
	output, started := mongoroute(t, "--config", b.configFile())
	equal(t, output, !started && strings.Contains(output, "a peer has moved cluster main"), true)
	b.options.uri = a.options.uri
	must(t, b.proxy.WriteConfig(b.configText()))
	must(t, b.proxy.Start(t.Context()))
	b.awaitPeer()
}
