package e2e

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// secureEscapedUser needs escaping in a URI and in SCRAM, and SASLprep changes its password.
func secureEscapedUser(db string) *secureUser {
	return secureUserOf(db, "zoë,a=b@c", passwordMarker+" pä$$/\u2168\u00AD密")
}

// secureModes runs a test in each mode in which clients log in. Of the users that it makes, users lists "reader", "writer" and secureAwkward.
func secureModes(t *testing.T, test func(*testing.T, *secureApp)) {
	t.Parallel()
	t.Run("lookup", func(t *testing.T) { test(t, anySecure(t).startProxy(t, proxyOptions{})) })
	t.Run("passthrough", func(t *testing.T) { test(t, anySecure(t).passing(t)) })
	t.Run("users", func(t *testing.T) { test(t, anySecure(t).listing(t)) })
}

func (d *secureDeployment) listing(t *testing.T) *secureApp {
	awkward, file := secureEscapedUser(""), filepath.Join(t.TempDir(), "password")
	must(t, os.WriteFile(file, []byte(awkward.password+"\n"), 0o600))
	return d.startProxy(t, proxyOptions{uri: d.anonymous(), env: []string{"READER=" + passwordMarker + "reader"}, cluster: fmt.Sprintf(`auth: {mode: users, users: [
    {name: reader, database: $DB, password: '${READER}'},
    {name: writer, database: $DB, password: %swriter},
    {name: '%s', database: $DB, password: '${file:%s}'}]}`, passwordMarker, awkward.name, file)})
}

func TestSecureEveryStyleOfLoginWorks(t *testing.T) {
	secureModes(t, secureEveryStyle)
}

func secureEveryStyle(t *testing.T, a *secureApp) {
	u := a.create(secureEscapedUser(a.db), "read")
	for _, mechanism := range []string{secureSHA1, secureSHA256} {
		for bits := range 16 {
			style, c := secureStyle{mechanism, bits&1 != 0, bits&2 != 0, bits&4 != 0, bits&8 != 0}, a.dial()
			if reply := u.begin(c, style).finish(); !secureOK(reply) {
				t.Fatalf("%+v: %s", style, reply)
			}
			equal(t, "the user", secureWho(c), u.name)
			c.ok("find", coll, "$readPreference", prefer("secondaryPreferred"))
		}
	}
}

func TestSecureMechanismsAreTheUsersOwn(t *testing.T) {
	t.Parallel()
	secureOwnMechanisms(t, anySecure(t).startProxy(t, proxyOptions{}))
	secureOwnMechanisms(t, anySecure(t).passing(t))
}

func secureOwnMechanisms(t *testing.T, a *secureApp) {
	offered := func(c *client, u *secureUser) string {
		var names []string
		must(t, c.on("admin").ok("isMaster", 1, "saslSupportedMechs", u.db+"."+u.name).Lookup("saslSupportedMechs").Unmarshal(&names))
		return strings.Join(names, " ")
	}
	for has, lacks := range map[string]string{secureSHA1: secureSHA256, secureSHA256: secureSHA1} {
		u, c := a.user(has, "read", "mechanisms", bson.A{has}), a.dial()
		equal(t, "mechanisms", offered(c, u), has)
		refused(t, u.begin(c, secureStyle{mechanism: lacks}).finish())
		accepted(t, u.begin(c, secureStyle{mechanism: has}).finish())
		equal(t, "the user", secureWho(c), u.name)
	}
	equal(t, "an unknown user's mechanisms", offered(a.dial(), secureUserOf(a.db, "nobody", "p")), offered(a.dial(), a.user("both", "read")))
	for _, command := range [][]any{
		{"saslStart", 1, "mechanism", "GSSAPI", "payload", []byte{}},
		{"authenticate", 1, "mechanism", "MONGODB-CR"},
	} {
		reply := a.dial().on("$external").run(command...)
		refusedWith(t, reply, secureCodeMechanism)
		mentions(t, text(reply, "errmsg"), command[3].(string), "takes SCRAM-SHA-256")
	}
}

func TestSecureDriversChangeOnlyTheHost(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		writer := a.create(secureEscapedUser(a.db), "readWrite")
		uris := []string{a.uriFor(writer, a.address()), a.uriFor(a.user("reader", "read"), a.address()), a.uriFor(writer.with("wrong"), a.address())}
		for _, option := range []string{"", "&authMechanism=" + secureSHA1} {
			d := a.connect(uris[0] + option)
			must(t, d.coll.Drop(d.ctx))
			transactions(t, d)
		}
		for script, install := range map[string]func(context.Context) (mongotest.Interpreter, error){
			"testdata/python/secure.py": mongotest.PyMongo, "testdata/node/secure.js": mongotest.NodeDriver,
		} {
			interpreter, err := install(t.Context())
			must(t, err)
			must(t, interpreter.Run(bounded(t), script, uris...))
		}
	})
}

func TestSecureAClientHasNoRightsUntilItsProofOrAfterLogout(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		writer, server := a.user("writer", "dbOwner"), a.dialFrom("127.0.0.1", a.admin.Address)
		a.as(writer).ok(insertOf(numbered(1)...)...)
		fresh, halfway, failed, left := a.dial(), a.dial(), a.dial(), a.as(writer)
		writer.begin(halfway, secureStyle{mechanism: secureSHA256, speculative: true})
		halfway.reply()
		refusedWith(t, writer.with("wrong").logIn(failed), secureCodeFailed)
		refused(t, failed.run("saslContinue", 1, "conversationId", 1, "payload", []byte{}))
		left.ok("logout", 1)
		for _, c := range []*client{fresh, halfway, failed, left} {
			for _, command := range [][]any{
				{"find", coll}, insertOf(doc()), {"getMore", int64(1), "collection", coll}, {"killCursors", coll, "cursors", bson.A{int64(1)}},
				{"usersInfo", "writer", "showCredentials", true}, {"createUser", "x", "pwd", "x", "roles", bson.A{}}, {"serverStatus", 1},
			} {
				refusedWith(t, server.run(command...), secureCodeUnauthorized)
				refusedWith(t, c.run(command...), secureCodeUnauthorized)
				refusedWith(t, secureTry(c, c.query(command...)), secureCodeUnauthorized)
			}
			c.write(c.unacknowledged(0, insertOf(doc())...))
			secureOldOpcodesAreRefused(c)
			for _, name := range []string{"ping", "whatsmyuri"} {
				c.ok(name, 1)
			}
			equal(t, "the user", secureWho(c), "")
		}
		equal(t, "documents", a.as(writer).count(), 1)
	})
}

// secureOldOpcodesAreRefused tries an OP_INSERT, whose effect the caller checks, and an OP_QUERY on a collection.
func secureOldOpcodesAreRefused(c *client) {
	c.t.Helper()
	old := legacyOver(c)
	old.insert(0, doc())
	equal(c.t, "the code of an OP_QUERY", number(c.t, old.find(legacyQuery{}).documents[0], "code"), secureCodeUnauthorized)
}

func TestSecureAWrongPasswordAndAnUnknownUserLookAlike(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		wrong := a.user("reader", "read").with("wrong")
		want := wrong.logIn(a.dial())
		refusedWith(t, want, secureCodeFailed)
		for _, u := range []*secureUser{
			secureUserOf(a.db, "nobody", "p"),
			secureUserOf(a.db, "writer", passwordMarker+"writer"), // listed, but not on the server
			secureUserOf("local", "__system", "p"),
			secureUserOf("no.such", "reader", passwordMarker+"reader"),
			secureUserOf("$external", "reader", passwordMarker+"reader"),
			secureUserOf(a.db, "read\x00er", passwordMarker+"reader"),
		} {
			login := u.begin(a.dial(), secureModern)
			equal(t, "a challenge came", login.step(), true)
			equal(t, "the refusal", failoverResult(t, login.finish()), failoverResult(t, want))
		}
	})
}

func TestSecureRepeatedFailuresAreSlowed(t *testing.T) {
	secureModes(t, secureSlowed)
}

func secureSlowed(t *testing.T, a *secureApp) {
	right := a.user("reader", "read")
	wrong, c := right.with("wrong"), a.dial()
	for range 5 {
		refusedWith(t, wrong.logIn(c), secureCodeFailed)
	}
	// A guesser that sends each guess twice must not learn from the second, any sooner, that the first was right.
	const least = 400 * time.Millisecond
	first, second := right.begin(a.dial(), secureModern), right.begin(a.dial(), secureModern)
	before := time.Now()
	first.step()
	second.step()
	accepted(t, second.finish())
	if waited := time.Since(before); waited < least {
		t.Errorf("the answer came after %v, want %v or more", waited, least)
	}
	accepted(t, first.finish())
}

func TestSecureALookUpThatFailsIsNoWrongPassword(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	owner := d.startProxy(t, proxyOptions{})
	u := owner.user("reader", "read")
	for says, uri := range map[string]string{
		"viewUser":           mongotest.WithAccount(d.uri, u.name, u.password) + "&authSource=" + u.db,
		"rejected the login": mongotest.WithAccount(d.uri, lookupAccount, passwordMarker),
	} {
		a := d.startProxy(t, proxyOptions{uri: uri})
		refusedWith(t, secureUserOf("admin", mongotest.RootUser, mongotest.RootPassword).logIn(a.dial()), secureCodeUnreachable)
		a.awaitLog(says)
	}
}

func TestSecureModesWithoutLoginsSayWhatToConfigure(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	none := d.startProxy(t, proxyOptions{uri: d.anonymous(), cluster: "auth: {mode: none}"})
	u := none.user("writer", "readWrite")
	reply := u.logIn(none.dial())
	refusedWith(t, reply, secureCodeFailed)
	mentions(t, text(reply, "errmsg"), "auth.mode is none")
	none.awaitLog("they demand logins")
	refusedWith(t, none.dial().run("find", coll), secureCodeUnauthorized)

	c := d.startProxy(t, proxyOptions{
		uri:     strings.Replace(d.anonymous(), "//", "//writer:${PASSWORD}@", 1) + "&authSource=" + u.db,
		cluster: "auth: {mode: shared}", env: []string{"PASSWORD=" + u.password},
	}).dial()
	mentions(t, text(none.user("other", "read").logIn(c), "errmsg"), "auth.mode is shared")
	refusedWith(t, u.with("wrong").logIn(c), secureCodeFailed)
	accepted(t, u.logIn(c))
	c.on(u.db).ok("logout", 1)
	c.on(u.db).ok(insertOf(doc())...)
	refusedWith(t, c.run(insertOf(doc())...), secureCodeUnauthorized)
}

func TestSecureTheURIsAccountMayBeACertificate(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	certificate, err := d.authority.Issue(newDatabase())
	must(t, err)
	_, err = d.admin.Command(t.Context(), "$external", doc("createUser", certificate.Subject, "roles", bson.A{doc("role", "mongorouteLookup", "db", "admin")}))
	must(t, err)
	uri := d.anonymous() + "&authMechanism=MONGODB-X509&tlsCertificateKeyFile=" + certificate.File
	equal(t, "the shared user", secureWho(d.startProxy(t, proxyOptions{uri: uri, cluster: "auth: {mode: shared}"}).dial()), certificate.Subject)
	a := d.startProxy(t, proxyOptions{uri: uri})
	equal(t, "the user before login", secureWho(a.dial()), "")
	equal(t, "the user", secureWho(a.as(a.user("reader", "read"))), "reader")
}

func TestSecureLoginsWorkThroughMongos(t *testing.T) {
	t.Parallel()
	for _, test := range []func(*testing.T, *secureApp){secureEveryStyle, secureOwnRights, secureRemadeUser} {
		test(t, secureSharded(t).startProxy(t, proxyOptions{}))
		test(t, secureSharded(t).passing(t))
	}
}
