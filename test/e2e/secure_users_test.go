package e2e

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestSecureUsersKeepTheirOwnRightsCursorsAndTransactions(t *testing.T) {
	secureModes(t, secureOwnRights)
}

func secureOwnRights(t *testing.T, a *secureApp) {
	writing := a.user("writer", "readWrite")
	reader, writer := a.as(a.user("reader", "read")), a.as(writing)
	for i := range 10 {
		writer.send(insertOf(doc("_id", i, "v", 0))...)
		// The refusal quotes this, and must not be taken for the loss of a login.
		reader.send(insertOf(doc("v", "command insert requires authentication"))...)
		accepted(t, writer.reply())
		refusedWith(t, reader.reply(), secureCodeUnauthorized)
		equal(t, "documents", reader.count(), i+1)
	}
	refusedWith(t, reader.run("usersInfo", "writer", "showCredentials", true), secureCodeUnauthorized)
	refused(t, writing.logIn(reader))
	equal(t, "the user after a second login", secureWho(reader), "reader")

	lsid := session()
	cursor := writer.openCursor("lsid", lsid)
	refusedWith(t, reader.run("getMore", cursor, "collection", coll, "lsid", lsid), secureCodeUnauthorized)
	reader.run("killCursors", coll, "cursors", bson.A{cursor})
	reader.on("admin").run("killSessions", bson.A{lsid})
	a.as(writing).nextIs(cursor, 0, "lsid", lsid)

	x := newTransaction()
	writer.ok(x.with(insertOf(doc("_id", "pending"))...)...)
	for _, command := range [][]any{{"commitTransaction", 1}, {"abortTransaction", 1}} {
		refused(t, reader.on("admin").run(x.with(command...)...))
	}
	equal(t, "the reader sees into the transaction", strings.Contains(reader.run(x.with("find", coll)...).String(), `"pending"`), false)
	equal(t, "documents before the commit", reader.count(), 10)
	writer.on("admin").ok(x.with("commitTransaction", 1)...)
	equal(t, "documents", reader.count(), 11)
}

// awaitRefusal follows a change. However slow the machine, no login that begins 5 s later may pass.
func (a *secureApp) awaitRefusal(u *secureUser) {
	a.t.Helper()
	changed := time.Now()
	mongotest.Eventually(a.t, "the login to be refused", func(context.Context) error {
		c := a.dial()
		defer c.conn.Close()
		late := time.Since(changed) > 5*time.Second
		reply := u.logIn(c)
		equal(a.t, "a login passed 5 s after the change", late && secureOK(reply), false)
		code, _ := reply.Lookup("code").AsInt64OK()
		return secureUnless(code == secureCodeFailed, "got %s", reply)
	})
}

func TestSecureAChangedPasswordStopsOldLoginsAndClients(t *testing.T) {
	secureModes(t, func(t *testing.T, a *secureApp) {
		u := a.user("reader", "read")
		a = a.like("passwordGrace: 0s")
		old, halfway := a.as(u), a.dial()
		old.count()
		stale := u.begin(halfway, secureModern)
		a.manage("updateUser", u.name, "pwd", u.with("newer").password)
		a.awaitRefusal(u)
		refused(t, stale.finish())
		refusedWith(t, halfway.run("find", coll), secureCodeUnauthorized)
		secureClosed(old)
	})
}

func TestSecureClientsOutlastANewPasswordForTheGrace(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"lookup", "passthrough"} {
		t.Run(mode, func(t *testing.T) { secureGrace(t, "auth: {mode: "+mode) })
	}
}

func secureGrace(t *testing.T, auth string) {
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true, admin: true, cluster: auth + "}"})
	u := a.user("reader", "read")
	old, newer := a.as(u), u.with("newer")
	old.count()
	a.manage("updateUser", u.name, "pwd", newer.password)
	a.awaitRefusal(u)
	old.count() // on the connection that its user has
	a.relay.Cut()
	old.send("find", coll, "$readPreference", prefer("primaryPreferred"))
	old.unanswered()
	current := a.as(newer)
	accepted(t, old.reply()) // with the new key
	refusedWith(t, u.logIn(a.dial()), secureCodeFailed)

	a.options.cluster = auth + ", passwordGrace: 1ms}"
	a.reload()
	secureClosed(old)
	current.count()

	// With no connection left, and no client that has the new password, nothing can be done for it.
	a.options.cluster = auth + "}, hold: {maxTime: 1s}"
	a.reload()
	a.manage("updateUser", u.name, "pwd", u.with("newest").password)
	a.awaitRefusal(newer)
	a.relay.Cut()
	if reply := secureTry(current, current.msg(0, current.body("find", coll))); reply != nil {
		refusedWith(t, reply, secureCodeFailed)
	}
	secureClosed(current)
}

func TestSecureADroppedUserLosesItsLoginsAndClients(t *testing.T) {
	secureModes(t, func(_ *testing.T, a *secureApp) {
		u := a.user("reader", "read")
		old := a.as(u)
		old.count()
		a.manage("dropUser", u.name)
		a.awaitRefusal(u)
		secureClosed(old)
	})
}

func TestSecureNewRolesHoldAtOnce(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{})
	c := a.as(a.user("writer", "readWrite"))
	c.ok(insertOf(doc())...)
	a.manage("updateUser", "writer", "roles", bson.A{"read"})
	refusedWith(t, c.run(insertOf(doc())...), secureCodeUnauthorized)
	equal(t, "documents", c.count(), 1)
}

func TestSecureAChangeMadeThroughTheProxyHoldsAtOnce(t *testing.T) {
	t.Parallel()
	secureChangeThroughProxy(t, anySecure(t).startProxy(t, proxyOptions{}))
	secureChangeThroughProxy(t, anySecure(t).passing(t))
}

func secureChangeThroughProxy(t *testing.T, a *secureApp) {
	owner, u := a.as(a.user("owner", "dbOwner")), secureUserOf(a.db, "late", passwordMarker)
	refusedWith(t, u.logIn(a.dial()), secureCodeFailed)
	owner.ok("createUser", u.name, "pwd", u.password, "roles", bson.A{"read"})
	a.as(u).count()
	newer := u.with("newer")
	owner.ok("updateUser", u.name, "pwd", newer.password)
	a.as(newer).count()
	owner.ok("dropUser", u.name)
	refusedWith(t, newer.logIn(a.dial()), secureCodeFailed)
}

func TestSecureAUserMadeAgainLendsNothingToOldClients(t *testing.T) {
	secureModes(t, secureRemadeUser)
}

func secureRemadeUser(t *testing.T, a *secureApp) {
	u := a.user("reader", "read")
	active, idle := a.as(u), a.as(u)
	active.count()
	a.manage("dropUser", u.name)
	a.create(u, "readWrite") // with the same password
	if reply := secureTry(active, active.msg(0, active.body(insertOf(doc())...))); reply != nil {
		refused(t, reply)
	}
	mongotest.Eventually(t, "the new user's write", func(context.Context) error {
		c := a.dial()
		u.logIn(c)
		reply := secureTry(c, c.msg(0, c.body(insertOf(doc("_id", "new"))...)))
		return secureUnless(secureOK(reply), "got %s", reply)
	})
	secureClosed(idle)
	equal(t, "documents", a.as(u).count(), 1)
}

func TestSecureAnIdleUsersConnectionsGoAway(t *testing.T) {
	t.Parallel()
	// Each user has one connection, and so has the look-up account.
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true, query: "&maxPoolSize=1", cluster: "auth: {idleTimeout: 1ms}"})
	u := a.user("reader", "read")
	staying, leaving := a.as(a.user("writer", "readWrite")), a.as(u)
	staying.count()
	leaving.count()
	awaitCount(t, "connections", 3, a.pooled)
	must(t, leaving.conn.Close())
	awaitCount(t, "connections", 2, a.pooled)
	before := a.relay.Accepted()
	staying.count()
	equal(t, "new connections for the user who stayed", a.relay.Accepted()-before, 0)
	a.as(u).count()
}

func TestSecureOneCapHoldsForAllUsers(t *testing.T) {
	t.Parallel()
	const ordinary = 3 // and one is kept for the reserve
	a := anySecure(t).startProxy(t, proxyOptions{relayed: true, cluster: "pool: {maxConnections: 4}"})
	var clients []*client
	for i := range 6 {
		clients = append(clients, a.as(a.user(strconv.Itoa(i), "read")))
		equal(t, "the user", secureWho(clients[i]), strconv.Itoa(i))
	}
	for _, c := range clients[:ordinary] {
		c.sleep()
	}
	a.awaitSleepers(a.admin, ordinary)
	for _, c := range clients[ordinary:] {
		c.send("connectionStatus", 1)
		c.unanswered()
	}
	await(t, "the cap to hold", func() bool { return a.pooled() <= ordinary+1 })
	a.wake(a.admin)
	for i, c := range clients[ordinary:] {
		equal(t, "the user", text(c.reply(), "authInfo", "authenticatedUsers", "0", "user"), strconv.Itoa(ordinary+i))
	}
}
