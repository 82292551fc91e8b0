package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These tests need all of 127.0.0.0/8. The proxy's own connections come from 127.0.0.1.

func restriction(clientSource, serverAddress string) (entry bson.D) {
	if clientSource != "" {
		entry = doc("clientSource", strings.Fields(clientSource))
	}
	if serverAddress != "" {
		entry = append(entry, doc("serverAddress", strings.Fields(serverAddress))...)
	}
	return entry
}

// readsFrom reports whether the user can log in from source, and then demands that it can read.
func (a *secureApp) readsFrom(u *secureUser, source, address string) bool {
	a.t.Helper()
	c := a.dialFrom(source, address)
	if reply := u.logIn(c); !secureOK(reply) {
		refusedWith(a.t, reply, secureCodeFailed)
		return false
	}
	c.ok("find", coll)
	return true
}

func TestOneRestrictionMustHoldForBothTheClientAndTheServer(t *testing.T) {
	t.Parallel()
	const proxy, remote, server, elsewhere = "127.0.0.1", "127.0.0.2", "127.0.0.1", "127.0.0.9"
	var a *secureApp
	role := func(name string, list bson.A, parent string) string {
		a.manage("createRole", name, "privileges", bson.A{}, "roles", bson.A{parent}, "authenticationRestrictions", list)
		return name
	}
	for i, test := range []struct {
		list        bson.A
		local, away bool // whether a client is allowed from the proxy's host, and from remote
	}{
		{bson.A{restriction(proxy, ""), restriction("", elsewhere)}, true, false},
		{bson.A{restriction(proxy, server), restriction(remote, elsewhere)}, true, false},
		{bson.A{restriction(proxy, ""), doc("serverAddress", bson.A{})}, true, false},
		{bson.A{restriction(proxy+" "+remote, elsewhere)}, false, false},
		{bson.A{restriction(proxy, ""), restriction(remote, "127.0.0.0/30")}, true, true},
		{bson.A{restriction(remote, elsewhere), restriction("", server)}, true, true},
	} {
		a = anySecure(t).startProxy(t, proxyOptions{}) // a new one, since it slows an address that keeps failing
		name, open := fmt.Sprint(i), bson.A{restriction("127.0.0.0/8", "127.0.0.0/8")}
		direct := role("role"+name, test.list, "read")
		for holder, u := range map[string]*secureUser{
			"the user":          a.user("own"+name, role("open"+name, open, "read"), "authenticationRestrictions", test.list),
			"its role":          a.user("member"+name, direct, "authenticationRestrictions", open),
			"an inherited role": a.user("heir"+name, role("heir"+name, open, direct)),
		} {
			for way, address := range map[string]string{"directly": a.admin.Address, "through the proxy": a.address()} {
				// The local client comes first, and leaves a pooled connection that the other could use.
				got := fmt.Sprint(a.readsFrom(u, proxy, address), a.readsFrom(u, remote, address))
				equal(t, fmt.Sprintf("%v on %s, %s", test.list, holder, way), got, fmt.Sprint(test.local, test.away))
			}
		}
	}
}

func TestEveryModeKeepsOutAnAddressThatTheServerWould(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		here := bson.A{restriction("127.0.0.1", "")}
		a.manage("createRole", "here", "privileges", bson.A{}, "roles", bson.A{"read"}, "authenticationRestrictions", here)
		for _, u := range []*secureUser{a.user("reader", "read", "authenticationRestrictions", here), a.user("writer", "here")} {
			for _, address := range []string{a.admin.Address, a.address()} {
				equal(t, u.name+" from afar, from here, and from afar again", fmt.Sprint(a.readsFrom(u, "127.0.0.2", address),
					a.readsFrom(u, "127.0.0.1", address), a.readsFrom(u, "127.0.0.2", address)), "false true false")
				refusedWith(t, u.sendPassword(a.dialFrom("127.0.0.2", address)), secureCodeFailed)
			}
		}
	})
}

func TestACertificateKeepsItsUsersAndItsRolesRestrictions(t *testing.T) {
	t.Parallel()
	d, here := anySecure(t), bson.A{restriction("127.0.0.1", "")}
	owner := d.passing(t)
	owner.manage("createRole", "here", "privileges", bson.A{}, "roles", bson.A{"read"}, "authenticationRestrictions", here)
	withRole, err := d.authority.Issue(newDatabase(), "here@"+owner.db)
	must(t, err)
	certificates := []mongotest.Certificate{owner.external("read", "authenticationRestrictions", here), withRole}
	a := owner.like(listOf(certificates...))
	for i, certificate := range certificates {
		for _, address := range []string{a.admin.Address, a.address()} {
			if i == 1 && address == a.admin.Address && (*overSharded || serverAtLeast(t, 8, 1)) { // these overlook the restrictions of a certificate's own roles
				continue
			}
			accepted(t, showCertificate(a.dialFrom("127.0.0.1", address, certificate)))
			equal(t, fmt.Sprint("certificate ", i, " is taken from afar at ", address), secureOK(showCertificate(a.dialFrom("127.0.0.2", address, certificate))), false)
		}
	}
}

func TestARemoteClientNeverGetsTheLocalhostException(t *testing.T) {
	t.Parallel()
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	first := []any{"createUser", "first", "pwd", passwordMarker, "roles", bson.A{"root"}}
	d := &secureDeployment{authority: newAuthority(t)}
	apps := []*secureApp{d.startProxy(t, proxyOptions{uri: server.URI(), plain: true}), d.startProxy(t, proxyOptions{uri: server.URI(), plain: true, cluster: "auth: {mode: none}"})}
	var remote []*client
	for i, a := range apps {
		remote = append(remote, a.dialFrom("127.0.0.2", a.address()))
		remote[i].ok(insertOf(doc())...) // there is no access control yet
	}
	must(t, server.Stop())
	server.AddArgs("--auth")
	must(t, server.Start(t.Context()))
	for i, a := range apps {
		for _, c := range []*client{remote[i], a.dialFrom("127.0.0.2", a.address())} {
			c.ok("ping", 1)
			refusedWith(t, c.on("admin").run(first...), secureCodeUnauthorized)
			refusedWith(t, secureTry(c, c.on("admin").query(first...)), secureCodeUnauthorized)
		}
	}
	balanced := d.startProxy(t, proxyOptions{uri: server.URI(), plain: true, listener: "proxyProtocolFrom: [127.0.0.1]"}).dial()
	balanced.write([]byte("PROXY TCP4 127.0.0.1 127.0.0.1 5000 27017\r\n"))
	refusedWith(t, balanced.on("admin").run(first...), secureCodeUnauthorized)
	apps[0].dial().on("admin").ok(first...)
}

func TestRelayedLoginsAreBoundedForEachAddressAndWaitForNoOther(t *testing.T) {
	t.Parallel()
	const most = 64
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true, admin: true, cluster: "auth: {mode: passthrough}"})
	u, other := a.user("reader", "read"), a.user("writer", "read")
	var idle []*secureLogin
	for i := range most + 4 {
		idle = append(idle, u.begin(a.dialFrom("127.0.0.2", a.address()), secureModern))
		accepted(t, idle[i].c.reply())
	}
	await(t, "the bound to hold", func() bool { return a.pooled()-a.scrape().sum("pool_connections") <= most }) // the pool has those of look-ups
	a.as(other).count()
	a.as(u).count()
	accepted(t, u.logIn(a.dialFrom("127.0.0.2", a.address())))
	for _, login := range idle {
		must(t, login.c.conn.Close())
	}
	await(t, "their connections to close", func() bool { return a.pooled() < 8 })
}

func TestAChangedRestrictionStopsAClientThatHasLoggedIn(t *testing.T) {
	secureModes(t, secureChangedRestriction)
}

func secureChangedRestriction(t *testing.T, a *secureApp) {
	u := a.user("reader", "read")
	local, remotes := a.as(u), []*client{a.dialFrom("127.0.0.2", a.admin.Address), a.dialFrom("127.0.0.2", a.address())}
	for _, c := range remotes {
		accepted(t, u.logIn(c))
		c.ok("find", coll)
	}
	a.manage("updateUser", u.name, "authenticationRestrictions", bson.A{restriction("127.0.0.1", ""), restriction("", "127.0.0.9")})
	mongotest.Eventually(t, "a login to be refused", func(context.Context) error {
		return secureUnless(!secureOK(u.logIn(a.dialFrom("127.0.0.2", a.address()))), "it is accepted")
	})
	refusedWith(t, remotes[0].run("find", coll), secureCodeUnauthorized)
	refusedWith(t, remotes[1].run("find", coll), secureCodeFailed)
	local.ok("find", coll)
}

// forwardFrom gives a server an address on another host, for as long as the test runs.
func forwardFrom(t *testing.T, host, target string) string {
	listener, err := net.Listen("tcp", host+":0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	pipe := func(to, from net.Conn) {
		_, _ = io.Copy(to, from)
		_ = to.Close()
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", target); err == nil {
				go pipe(near, far)
				go pipe(far, near)
			} else {
				_ = near.Close()
			}
		}
	}()
	return listener.Addr().String()
}

func TestARequestReachesOnlyAMemberWhoseAddressAllowsItsClient(t *testing.T) {
	t.Parallel()
	const primaryHost, secondaryHost = "127.0.0.1", "127.0.0.9"
	d, err := secureStart(bounded(t), func(ctx context.Context, d *secureDeployment) error {
		set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{
			Options: mongotest.Options{Security: mongotest.Security{Login: true}},
			Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0}}}, ElectionTimeout: 10 * time.Minute,
		})
		if err != nil {
			return err
		}
		secondary := set.Members()[1]
		d.servers, d.admin, d.members = set, set.Members()[0], 2
		return errors.Join(d.addLookupAccount(ctx, set.URI()),
			set.Configure(ctx, secondary, bson.M{"host": forwardFrom(t, secondaryHost, secondary.Address)}))
	})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	a := d.startProxy(t, proxyOptions{plain: true})
	u := a.user("reader", "read", "authenticationRestrictions",
		bson.A{restriction("127.0.0.1", ""), restriction("127.0.0.2", primaryHost), restriction("127.0.0.3", secondaryHost)})
	for _, test := range []struct{ source, want string }{
		{"127.0.0.1", "primary secondary"}, // it leaves a pooled connection to each
		{"127.0.0.2", "primary"},
		{"127.0.0.3", "secondary"},
	} {
		c := a.dialFrom(test.source, a.address())
		accepted(t, u.logIn(c))
		var reached []string
		for _, mode := range []string{"primary", "secondary"} {
			if reply := c.run("find", coll, "$readPreference", prefer(mode)); secureOK(reply) {
				reached = append(reached, mode)
			} else {
				refusedWith(t, reply, secureCodeFailed)
			}
		}
		equal(t, "members that serve "+test.source, strings.Join(reached, " "), test.want)
	}
}

func TestATunnelsAddressIsNotTakenForTheServers(t *testing.T) {
	t.Parallel()
	const proxy, remote, server, tunnel = "127.0.0.1", "127.0.0.2", "127.0.0.1", "127.0.0.9"
	d, err := secureStart(bounded(t), func(ctx context.Context, d *secureDeployment) error {
		s, err := mongotest.StartStandalone(ctx, secureOptions(d.authority))
		if err != nil {
			return err
		}
		d.servers, d.admin, d.members = s, s, 1
		return d.addLookupAccount(ctx, s.URI())
	})
	must(t, err)
	t.Cleanup(func() { must(t, d.Close()) })
	socks := throughSOCKS(bastion{servers: []*mongotest.Server{d.admin}}.start(t, tunnel))
	mapped := fmt.Sprintf("addressMap: {%q: %q}", d.admin.Address, forwardFrom(t, tunnel, d.admin.Address))
	for _, test := range []struct {
		way     string
		options proxyOptions
		want    string // the values of serverAddress that let the client in
	}{
		{"SOCKS5", proxyOptions{query: socks}, "none " + server},
		{"addressMap", proxyOptions{cluster: mapped}, "none " + server},
		{"SOCKS5 by name", proxyOptions{uri: strings.Replace(d.uri, server, "db.invalid", 1), query: socks + "&tlsAllowInvalidHostnames=true"}, "none"},
	} {
		a := d.startProxy(t, test.options)
		var allowed []string
		for i, address := range []string{"", server, tunnel} {
			u := a.user(fmt.Sprint(i), "read", "authenticationRestrictions", bson.A{restriction(proxy, ""), restriction(remote, address)})
			equal(t, "a direct login with "+address, a.readsFrom(u, remote, d.admin.Address), address != tunnel)
			if a.readsFrom(u, remote, a.address()) {
				allowed = append(allowed, cmp.Or(address, "none"))
			}
		}
		equal(t, "allowed through "+test.way, strings.Join(allowed, " "), test.want)
	}
}
