package sdam

import (
	"context"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/miekg/dns"
)

// zone is a DNS server on loopback with one set of SRV records.
type zone struct {
	resolver *net.Resolver

	mu      sync.Mutex
	targets []string
	queries int
}

const srvHost, srvName = "cluster.example.test", "_custom._tcp.cluster.example.test."

// startZone must be called outside a synctest bubble. Within one, the clock
// stands still during a look-up, because the goroutine waits on a real socket.
func startZone(t *testing.T) *zone {
	socket, err := net.ListenPacket("udp", "127.0.0.1:0")
	must(t, err)
	z, started := new(zone), make(chan struct{})
	server := &dns.Server{PacketConn: socket, Handler: z, NotifyStartedFunc: func() { close(started) }}
	go func() { _ = server.ActivateAndServe() }()
	<-started
	t.Cleanup(func() { must(t, server.Shutdown()) })
	z.resolver = &net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) {
		return net.Dial("udp", socket.LocalAddr().String())
	}}
	// The first look-up makes package net's global channels, which must not belong to a bubble.
	_, _ = z.resolver.LookupTXT(t.Context(), "first.test.")
	return z
}

func (z *zone) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	z.mu.Lock()
	defer z.mu.Unlock()
	reply := new(dns.Msg).SetRcode(query, dns.RcodeNameError)
	if query.Question[0].Name == srvName {
		z.queries++
		for _, target := range z.targets {
			header := dns.RR_Header{Name: srvName, Rrtype: dns.TypeSRV, Class: dns.ClassINET}
			reply.Rcode, reply.Answer = dns.RcodeSuccess, append(reply.Answer, &dns.SRV{Hdr: header, Target: target + ".", Port: 1})
		}
	}
	_ = w.WriteMsg(reply)
}

// set replaces the records, and returns the number of queries so far.
func (z *zone) set(targets ...string) int {
	z.mu.Lock()
	defer z.mu.Unlock()
	z.targets = targets
	return z.queries
}

const routerA, routerB, routerC = "a.example.test", "b.example.test", "c.example.test"

func withZone(t *testing.T, test func(*testing.T, *zone, *network, Config)) {
	z := startZone(t)
	synctest.Test(t, func(t *testing.T) {
		n := newNetwork(t)
		for _, host := range []string{routerA, routerB, routerC} {
			n.announce(host+":1", mongos())
		}
		config := n.config(routerA+":1", routerB+":1")
		config.SRV = &SRVConfig{Host: srvHost, Service: "custom", Resolver: z.resolver}
		test(t, z, n, config)
	})
}

func brief(d *Description) string { return strings.ReplaceAll(d.String(), ".example.test:1", "") }

func TestSRVPollingAddsAndRemovesRoutersAndLeavesTheRestAlone(t *testing.T) {
	withZone(t, func(t *testing.T, z *zone, n *network, config Config) {
		topology, _ := watch(t, config)
		z.set(routerB, "C.Example.Test", "other.test", "a.notexample.test", "example.test")
		advance(time.Minute - 1)
		expect(t, "before the poll", brief(topology.Description()), "Sharded: a Mongos, b Mongos")
		advance(1)
		expect(t, "after it", brief(topology.Description()), "Sharded: b Mongos, c Mongos")
		expect(t, "dials to the router that stayed", n.get(routerB+":1").dials, "[0s]")
	})
}

func TestAnSRVPollWithNoUsableRecordChangesNothingAndIsRepeatedEachHeartbeat(t *testing.T) {
	withZone(t, func(t *testing.T, z *zone, _ *network, config Config) {
		topology, _ := watch(t, config)
		advance(time.Minute)
		z.set("other.test")
		advance(10 * time.Second)
		expect(t, "queries", z.set(routerC), "2")
		expect(t, "after both", brief(topology.Description()), "Sharded: a Mongos, b Mongos")
		advance(10 * time.Second)
		expect(t, "after a good one", brief(topology.Description()), "Sharded: c Mongos")
		advance(time.Minute - 1)
		expect(t, "queries", z.set(), "3")
	})
}

func TestSRVMaxHostsReplacesOnlyTheRoutersThatLeft(t *testing.T) {
	withZone(t, func(t *testing.T, z *zone, _ *network, config Config) {
		config.SRV.MaxHosts = 2
		topology, _ := watch(t, config)
		z.set(routerA, routerB, routerC)
		advance(10 * time.Minute)
		expect(t, "with a third record", brief(topology.Description()), "Sharded: a Mongos, b Mongos")
		z.set(routerA, routerC, "d.example.test")
		advance(time.Minute)
		if got := brief(topology.Description()); len(topology.Description().Servers) != 2 || !strings.Contains(got, "a Mongos") || strings.Contains(got, "b Mongos") {
			t.Errorf("without b's record: %s", got)
		}
	})
}

func TestAReplicaSetIsNotPolledForSRVRecords(t *testing.T) {
	withZone(t, func(t *testing.T, z *zone, n *network, config Config) {
		n.announce(routerA+":1", primaryOf(1, routerA+":1"))
		config.Seeds = config.Seeds[:1]
		watch(t, config)
		advance(5 * time.Minute)
		expect(t, "queries", z.set(), "0")
	})
}

func TestAScanPollsSRVRecordsFirstOnceTheyAreDue(t *testing.T) {
	withZone(t, func(t *testing.T, z *zone, _ *network, config Config) {
		scanner, err := NewScanner(config)
		must(t, err)
		defer scanner.Close()
		z.set(routerC)
		expect(t, "at first", brief(scanner.Scan(t.Context())), "Sharded: a Mongos, b Mongos")
		advance(time.Minute)
		expect(t, "a minute later", brief(scanner.Scan(t.Context())), "Sharded: c Mongos")
	})
}

func TestAShortSRVNameTrustsOnlyHostsBelowIt(t *testing.T) {
	expect(t, "verdicts", []bool{
		inParentDomain("a.mongo.local", "mongo.local"), inParentDomain("a.localhost", "localhost"),
		inParentDomain("mongo.local", "mongo.local"), inParentDomain("other.local", "mongo.local"),
	}, "[true true false false]")
}
