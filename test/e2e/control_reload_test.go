package e2e

import (
	"crypto/tls"
	"fmt"
	"net"
	"strings"
	"syscall"
	"testing"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
)

func TestReloadAppliesLimitsAndKeepsClients(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	first, second := s.discovered(), s.discovered()
	s.options.limits = "maxClients: 1"
	s.reload()
	mentions(t, text(s.dial().run("ping", 1), "errmsg"), "maxClients is 1")
	first.ok("ping", 1)
	second.ok("ping", 1)

	s.options.limits, s.options.listener = "", "readOnly: true"
	s.reload()
	s.dial().count()
	mentions(t, text(first.on(s.db).run(insertOf(doc())...), "errmsg"), "read-only")
}

func TestReloadLeavesAClientTheCompressorThatItWasOffered(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	early := s.dial()
	early.ok("isMaster", 1, "compression", []string{"zlib"})
	s.options.listener = "compressors: []"
	s.reload()
	for c, want := range map[*client]int{early: secureOpCompressed, s.dial(): opMsg} { // a refusal is not compressed
		c.write(secureCompressed(c, secureCompressors["zlib"], securePadded(c, 1), 0))
		reply, err := wire.ReadMessage(c.conn)
		must(t, err)
		equal(t, "the reply's opcode", int(le.Uint32(reply[12:])), want)
	}
}

func TestReloadChangesTheCertificateForNewClientsOnly(t *testing.T) {
	t.Parallel()
	authority := newAuthority(t)
	listener := func(name string) string {
		return fmt.Sprintf("tls: {certificate: '%s'}", issue(t, authority, name).File)
	}
	s := startProxy(t, proxyOptions{listener: listener("first"), limits: longHandshakeTimeout, admin: true})
	shown := func(want string) *client {
		c := s.dial()
		secured := tls.Client(c.conn, authority.ClientConfig())
		c.conn = secured
		c.count()
		equal(t, "the certificate", secured.ConnectionState().PeerCertificates[0].Subject.CommonName, want)
		return c
	}
	old := shown("first")
	s.options.listener = listener("second")
	s.reload()
	shown("second")
	old.count()
}

func TestReloadAddsAUserAndKeepsTheOthersLoggedIn(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{uri: anySecure(t).anonymous() + longTimeouts, cluster: "auth: {mode: users, users: [{name: x, password: x}]}", admin: true})
	servers := &secureApp{app: s, secureDeployment: anySecure(t)}
	early, late := servers.user("early", "read"), servers.user("late", "read")
	list := func(users ...*secureUser) {
		var entries []string
		for _, u := range users {
			entries = append(entries, fmt.Sprintf("{name: %s, database: %s, password: %s}", u.name, u.db, u.password))
		}
		s.options.cluster = "auth: {mode: users, users: [" + strings.Join(entries, ", ") + "]}"
		s.reload()
	}
	list(early)
	stays, comes := s.dial(), s.dial()
	accepted(t, early.logIn(stays))
	refusedWith(t, late.logIn(s.dial()), secureCodeFailed)
	list(early, late)
	accepted(t, late.logIn(comes))
	equal(t, "the new user", secureWho(comes), "late")
	equal(t, "the old user", secureWho(stays), "early")
}

func TestABadFileChangesNothingAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	c := s.dial()
	spare := reserveAddress(t)
	// Each file also has changes that would be felt at once.
	s.options.listener, s.options.limits = "readOnly: true", "maxClients: 1"
	for _, bad := range []struct{ old, replacement, says string }{
		{"maxClients: 1", "maxClients: 1, maxClient: 2", "did you mean maxClients"},
		{"loops: 2", "loops: [", "config.yaml:"},
		{"appName=", "maxPoolSize=many&appName=", "maxPoolSize"},
		{"readOnly: true", "readOnly: true, tls: {certificate: missing.pem}", "missing.pem"},
		{"loops: 2", "loops: 3", "restart: loops"},
		{"loops: 2", "loops: 2\nlog: {format: json}", "restart: log.format"},
		{"listeners: [", "listeners: [{address: '" + spare + "'}, {address: '" + s.adminAddress + "'}, ", "the address is in use"},
		{s.adminAddress, reserveAddress(t), "restart: admin.address"},
	} {
		must(t, s.proxy.WriteConfig(strings.Replace(s.configText(), bad.old, bad.replacement, 1)))
		s.begin("reload").fails(bad.says)
		c.ok(insertOf(doc())...)
		s.dial().ok(insertOf(doc())...)
	}
	if conn, err := net.Dial("tcp", spare); err == nil {
		t.Error("a failed reload has left a listener open", conn.Close())
	}
	must(t, s.proxy.WriteConfig("clusterz: []"))
	must(t, s.proxy.Signal(syscall.SIGHUP))
	s.awaitLog("did you mean clusters")
	c.ok(insertOf(doc())...)
}

func TestNewOptionsInTheURIDisturbNothingUnderLoad(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	load := s.load(connectLoad(t, s.proxy.URI()+"/?retryWrites=false&retryReads=false", s.db), everyWorkload)
	for _, size := range []int{1, 50, 2} {
		s.options.uri = fmt.Sprint(anyCluster(t), longTimeouts, "&maxPoolSize=", size)
		s.reload()
		load.advance()
	}
	load.check()
}

func TestNewSeedsOfTheSameClusterKeepItsCursorsAndTransactions(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{admin: true})
	s.seed(2)
	c, reader := s.dial(), s.dial()
	cursor, x := reader.openCursor(), c.openTransaction(0)
	s.begin("pause", "--timeout", "50ms").fails("1 transaction open")
	reader.send("getMore", cursor, "collection", coll)
	s.awaitHeld(1)
	s.options.uri = "mongodb://" + s.primary().Address + "/?directConnection=false" + longTimeouts
	if s.sharded != nil { // a mongos that is not listed is left
		s.options.uri = "mongodb://" + s.sharded.Mongos[1].Address + "," + strings.TrimPrefix(s.options.uri, "mongodb://")
	}
	s.reload()
	equal(t, "open transactions", s.cluster().OpenTransactions, 1)
	c.commit(x)
	s.do("resume")
	equal(t, "documents read", len(batch(t, reader.reply())), 2)
}

func TestReloadAddsAndRemovesClustersAndListeners(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{admin: true})
	a.seed(1)
	staying, address, other := a.dial(), reserveAddress(t), newDatabase()
	x := staying.openTransaction(0)
	a.options.otherClusters = []string{"name: team, uri: '" + standalone(t).URI() + "&appName=" + other + "'"}
	a.options.otherListeners = []string{"address: '" + address + "', cluster: team"}
	a.reload()
	idle, busy := dial(t, address, other), dial(t, address, other)
	idle.ok(insertOf(doc())...)
	equal(t, "documents on the new cluster", dial(t, standalone(t).Address, other).count(), 1)
	team := &app{t: t, db: other}
	busy.sleep()
	team.awaitSleepers(standalone(t), 1)

	// The address passes to the other cluster, while the clients that it has brought drain.
	a.options.otherClusters, a.options.otherListeners = nil, []string{"address: '" + address + "'"}
	a.reload()
	equal(t, "documents through the same address", dial(t, address, a.db).count(), 1)
	secureClosed(idle)
	team.wake(standalone(t))
	refusedWith(t, busy.reply(), codeInterrupted)
	secureClosed(busy)
	awaitCount(t, "connections of the removed cluster", 0, func() int {
		return len(batch(t, dial(t, standalone(t).Address, "admin").ok("aggregate", 1, "cursor", doc(), "pipeline",
			[]any{doc("$currentOp", doc("idleConnections", true)), doc("$match", doc("appName", other))})))
	})

	a.options.otherListeners = nil
	a.reload()
	if conn, err := net.Dial("tcp", address); err == nil {
		t.Error("a removed listener still accepts", conn.Close())
	}
	staying.commit(x)
}
