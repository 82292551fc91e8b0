package e2e

import (
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These tests are about logins by certificate, and by a password in plain text.

// external makes a user for a new certificate, with a role on the test's database.
func (a *secureApp) external(role string, more ...any) mongotest.Certificate {
	a.t.Helper()
	certificate := issue(a.t, a.authority, newDatabase())
	_, err := a.admin.Command(a.t.Context(), "$external",
		doc(append([]any{"createUser", certificate.Subject, "roles", bson.A{doc("role", role, "db", a.db)}, "writeConcern", doc("w", a.members)}, more...)...))
	must(a.t, err)
	return certificate
}

// listOf returns the key of auth that lists them.
func listOf(certificates ...mongotest.Certificate) string {
	var files []string
	for _, c := range certificates {
		files = append(files, c.File)
	}
	return "certificates: ['" + strings.Join(files, "', '") + "']"
}

func showCertificate(c *client, more ...any) bson.Raw {
	return c.on("$external").run(append([]any{"authenticate", 1, "mechanism", "MONGODB-X509"}, more...)...)
}

func (a *secureApp) showing(certificate mongotest.Certificate) *client {
	a.t.Helper()
	c := a.dialFrom("127.0.0.1", a.address(), certificate)
	equal(a.t, "the user", text(accepted(a.t, showCertificate(c)), "user"), certificate.Subject)
	return c
}

func (u *secureUser) sendPassword(c *client) bson.Raw {
	return c.on(u.db).run("saslStart", 1, "mechanism", "PLAIN", "payload", []byte("\x00"+u.name+"\x00"+u.password))
}

func TestSecureCertificatesKeepTheirOwnRights(t *testing.T) {
	secureModes(t, func(t *testing.T, owner *secureApp) {
		billing, reports, unlisted := owner.external("readWrite"), owner.external("read"), owner.external("readWrite")
		nobody, foreign := issue(t, owner.authority, newDatabase()), issue(t, newAuthority(t), billing.Pair.Leaf.Subject.CommonName)
		twin, err := owner.authority.Issue(reports.Pair.Leaf.Subject.CommonName, "readWrite@"+owner.db)
		must(t, err)
		if !serverAtLeast(t, 5, 0) { // 4.2 gives one subject's certificates the same rights, also directly
			twin = owner.external("readWrite")
		}
		a := owner.like(listOf(billing, reports, nobody, foreign, twin))
		writer, reader := a.showing(billing), a.showing(reports)
		a.showing(twin).ok(insertOf(doc())...) // the same subject, with a role of its own
		writer.ok(insertOf(doc())...)
		refusedWith(t, reader.run(insertOf(doc())...), secureCodeUnauthorized)
		equal(t, "the user", secureWho(reader), reports.Subject)

		mentions(t, text(showCertificate(a.dialFrom("127.0.0.1", a.address(), unlisted)), "errmsg"), "auth.certificates")
		refusedWith(t, showCertificate(a.dial()), secureCodeFailed)
		refusedWith(t, showCertificate(a.dialFrom("127.0.0.1", a.address(), reports), "user", billing.Subject), secureCodeFailed)
		for _, certificate := range []mongotest.Certificate{nobody, foreign} {
			c := a.dialFrom("127.0.0.1", a.address(), certificate)
			refusedWith(t, showCertificate(c), secureCodeFailed)
			refusedWith(t, c.run("find", coll), secureCodeUnauthorized)
		}
		equal(t, "a member was lost", strings.Contains(a.log(), "is now Unknown"), false)

		transactions(t, a.connect("mongodb://"+a.address()+"/?tls=true&authMechanism=MONGODB-X509&tlsCAFile="+a.authority.File+"&tlsCertificateKeyFile="+billing.File))
		a.reloadWith(", '"+reports.File+"'", "")
		secureClosed(reader)
		_, err = a.admin.Command(t.Context(), "$external", doc("dropUser", billing.Subject, "writeConcern", doc("w", a.members)))
		must(t, err)
		if reply := secureTry(writer, writer.msg(0, writer.body("find", coll))); reply != nil {
			refused(t, reply)
		}
		secureClosed(writer)
	})
}

func TestSecureModeSharedTakesOnlyItsOwnCertificate(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	owner := d.passing(t)
	own, other := owner.external("readWrite"), owner.external("read")
	a := d.startProxy(t, proxyOptions{db: owner.db, uri: d.anonymous() + "&authMechanism=MONGODB-X509&tlsCertificateKeyFile=" + own.File, cluster: "auth: {mode: shared}"})
	a.showing(own).ok(insertOf(doc())...)
	mentions(t, text(showCertificate(a.dialFrom("127.0.0.1", a.address(), other)), "errmsg"), "auth.mode is shared")
}

func TestSecurePLAINIsTriedAtTheServer(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		reader, writer := a.user("reader", "read"), a.user("writer", "readWrite")
		var c *client
		for _, address := range []string{a.admin.Address, a.address()} {
			c = a.dialFrom("127.0.0.1", address)
			refusedWith(t, reader.with("wrong").sendPassword(c), secureCodeFailed)
			refusedWith(t, c.run("find", coll), secureCodeUnauthorized)
			equal(t, "done", accepted(t, reader.sendPassword(c)).Lookup("done").Boolean(), true)
			refusedWith(t, c.run(insertOf(doc())...), secureCodeUnauthorized)
		}
		python, err := mongotest.PyMongo(t.Context())
		must(t, err)
		uri := func(u *secureUser) string {
			return a.uriFor(u, a.address()) + "&authMechanism=PLAIN&authSource=" + a.db
		}
		must(t, python.Run(bounded(t), "testdata/python/secure.py", uri(writer), uri(reader), uri(writer.with("wrong"))))
		refused(t, secureUserOf("no.such", "reader", reader.password).sendPassword(a.dial()))
		equal(t, "a member was lost", strings.Contains(a.log(), "is now Unknown"), false)
		equal(t, "a user who is not listed gets in", secureOK(a.user("other", "read").sendPassword(a.dial())), a.options.cluster == "")

		a.manage("updateUser", reader.name, "pwd", reader.with("newer").password)
		await(t, "the old password to fail", func() bool { return !secureOK(reader.sendPassword(a.dial())) })
		equal(t, "the user", secureWho(c), "reader")
	})
}

func TestSecurePLAINIsRefusedWhereItCouldBeOverheard(t *testing.T) {
	t.Parallel()
	server, db := startSecured(t, map[string]string{"authenticationMechanisms": "SCRAM-SHA-256,PLAIN"}), newDatabase()
	must(t, server.CreateUser(t.Context(), db, "app", passwordMarker, "read"))
	u, uri := secureUserOf(db, "app", passwordMarker), mongotest.WithAccount(server.URI(), "", "")
	accepted(t, u.sendPassword(startProxy(t, proxyOptions{uri: uri}).dial()))

	balanced := startProxy(t, proxyOptions{uri: uri, listener: "proxyProtocolFrom: [127.0.0.1]"}).dial()
	balanced.write([]byte("PROXY TCP4 127.0.0.1 127.0.0.1 5000 27017\r\n"))
	mentions(t, text(u.sendPassword(balanced), "errmsg"), "only over TLS")

	tunnel := mongotest.Use(t, mongotest.StartRelay, server.Address)
	overheard := tunnel.CutReply(passwordMarker, 0)
	far := startProxy(t, proxyOptions{uri: "mongodb://db.invalid/?directConnection=true", cluster: fmt.Sprintf("addressMap: {'db.invalid:27017': %q}", tunnel.Address)})
	mentions(t, text(u.sendPassword(far.dial()), "errmsg"), "add tls=true")
	select {
	case <-overheard:
		t.Error("the password went through the tunnel")
	default:
	}
}

func TestSecureAUserMadeAgainLendsNothingToClientsOfPLAINOrCertificates(t *testing.T) {
	secureModes(t, func(t *testing.T, owner *secureApp) {
		remade, dropped := owner.external("read"), owner.external("read")
		a := owner.like(listOf(remade, dropped))
		u, plain := a.user("reader", "read"), a.dial()
		accepted(t, u.sendPassword(plain))
		clients := []*client{plain, a.showing(remade), a.showing(dropped)} // none has a pooled connection
		a.manage("dropUser", u.name)
		a.create(u, "readWrite")
		for _, command := range []bson.D{doc("dropUser", remade.Subject), doc("dropUser", dropped.Subject),
			doc("createUser", remade.Subject, "roles", bson.A{doc("role", "readWrite", "db", a.db)})} {
			_, err := a.admin.Command(t.Context(), "$external", append(command, doc("writeConcern", doc("w", a.members))...))
			must(t, err)
		}
		for _, c := range clients {
			if reply := secureTry(c, c.msg(0, c.body(insertOf(doc())...))); reply != nil {
				refused(t, reply)
			}
			secureClosed(c)
		}
		equal(t, "a drop was taken for a new password", strings.Contains(a.log(), "passwordGrace"), false)
		equal(t, "documents", a.showing(remade).count(), 0)
	})
}

// startRelayed starts a server that takes PLAIN too, and a proxy in mode passthrough that reaches it through a relay.
func startRelayed(t *testing.T, withAccount bool) *secureApp {
	server := startSecured(t, map[string]string{"authenticationMechanisms": "SCRAM-SHA-1,SCRAM-SHA-256,PLAIN"})
	o := proxyOptions{plain: true, relayed: true, uri: mongotest.WithAccount(server.URI(), "", ""), cluster: "auth: {mode: passthrough}"}
	if withAccount {
		must(t, server.CreateUser(t.Context(), "admin", "steering", passwordMarker, "read"))
		o.uri = mongotest.WithAccount(server.URI(), "steering", passwordMarker)
	}
	return &secureApp{app: startProxy(t, o), secureDeployment: &secureDeployment{admin: server, members: 1}}
}

func TestSecureClientsOfPLAINGetTheNewPasswordsConnections(t *testing.T) {
	t.Parallel()
	a := startRelayed(t, false)
	u, old := a.user("reader", "read"), a.dial()
	accepted(t, u.sendPassword(old))
	a.manage("updateUser", u.name, "pwd", u.with("newer").password)
	accepted(t, u.with("newer").sendPassword(a.dial()))
	equal(t, "the user", secureWho(old), u.name)
}

func TestSecurePassthroughNeedsNothingOfTheURIsAccount(t *testing.T) {
	t.Parallel()
	a := startRelayed(t, true)
	await(t, "a warning", func() bool { return strings.Contains(a.log(), "replSetStateChange") })
	must(t, a.admin.Admin(t.Context(), doc("dropUser", "steering")))
	a.as(a.user("reader", "read")).count()
}
