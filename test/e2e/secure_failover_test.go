package e2e

import (
	"context"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestSecureFailover(t *testing.T) {
	authority := newAuthority(t)
	d := &secureDeployment{authority: authority, members: 3}
	secured := func(test func(*testing.T, failoverSet, *secureDeployment)) func(*testing.T, failoverSet) {
		return func(t *testing.T, set failoverSet) {
			if d.admin = set.primary(t); d.uri == "" {
				must(t, d.addLookupAccount(t.Context(), set.URI()+longTimeouts))
			}
			test(t, set, d)
		}
	}
	failoverCases(t, d.members, secureOptions(authority), []failoverCase{
		{"a storm of logins costs a look-up for each user", secured(secureLoginBurst)},
		{"a login during an election waits or succeeds", secured(secureElection)},
		{"a login survives a step-down and a crash", secured(secureSurvival)},
		{"a switchover shows a driver that has logged in no error", secured(secureSwitchover)},
		{"a cursor that another user has killed is not replayed", secured(secureKilledCursor)},
	})
}

func secureLoginBurst(t *testing.T, _ failoverSet, d *secureDeployment) {
	a := d.startProxy(t, proxyOptions{plain: true})
	users := []*secureUser{a.user("reader", "read"), a.user("writer", "readWrite")}
	lookUps := func() int {
		status, err := d.admin.Command(t.Context(), "admin", doc("serverStatus", 1))
		must(t, err)
		return number(t, status, "metrics", "commands", "usersInfo", "total")
	}
	// A newer server counts its own first reading of each account as a usersInfo, the look-up account's too.
	refusedWith(t, secureUserOf(a.db, "nobody", "p").logIn(a.dial()), secureCodeFailed)
	other := d.startProxy(t, proxyOptions{plain: true})
	for _, user := range users {
		accepted(t, user.logIn(other.dial()))
	}
	before, began := lookUps(), time.Now()
	var logins []*secureLogin
	for i := range 100 {
		logins = append(logins, users[i%2].begin(a.dial(), secureStyle{mechanism: secureSHA256, speculative: i%4 < 2}))
	}
	for _, login := range logins {
		accepted(t, login.finish())
	}
	// A slower machine is allowed more, since a look-up is believed for two seconds.
	if got, most := lookUps()-before, len(users)*(1+int(time.Since(began)/(2*time.Second))); got < len(users) || got > most {
		t.Errorf("%d look-ups, want from %d to %d", got, len(users), most)
	}
}

func secureElection(t *testing.T, set failoverSet, d *secureDeployment) {
	var waiting []*secureLogin
	apps := []*secureApp{d.startProxy(t, proxyOptions{}), d.passing(t), d.listing(t)}
	readers, writers := map[*secureApp]*secureUser{}, map[*secureApp]*secureUser{}
	for _, a := range apps {
		readers[a], writers[a] = a.user("reader", "read"), a.user("writer", "readWrite")
	}
	restore := set.removePrimary(t)
	for _, a := range apps {
		// Only a proxy that knows of the election turns to a secondary.
		mongotest.Eventually(t, "the proxy to miss the primary", func(context.Context) error {
			reply := a.dial().run("ping", 1, "maxTimeMS", 50)
			return secureUnless(strings.Contains(text(reply, "errmsg"), "ReplicaSetNoPrimary"), "got %s", reply)
		})
		a.as(readers[a]).ok("find", coll, "$readPreference", prefer("secondary"))
		refusedWith(t, readers[a].with("perhaps newer").logIn(a.dial()), secureCodeUnreachable)
	}
	var unknown []*secureLogin
	for i, a := range apps[:2] {
		unknown = append(unknown, secureUserOf(a.db, "nobody", "p").begin(a.dial(), secureModern))
		unknown[i].c.unanswered()
	}
	for _, a := range apps {
		waiting = append(waiting, writers[a].begin(a.dial(), secureModern))
	}
	restore()
	for _, login := range waiting {
		accepted(t, login.finish())
		login.c.ok(insertOf(doc())...)
	}
	for _, login := range unknown {
		refusedWith(t, login.finish(), secureCodeFailed)
	}
}

func secureSurvival(t *testing.T, set failoverSet, d *secureDeployment) {
	type pair struct{ reader, writer *client }
	var pairs []pair
	for _, a := range []*secureApp{d.startProxy(t, proxyOptions{}), d.passing(t), d.listing(t)} {
		pairs = append(pairs, pair{a.as(a.user("reader", "read")), a.as(a.user("writer", "readWrite"))})
	}
	written := 0
	check := func() {
		written++
		for _, p := range pairs {
			p.writer.ok(failoverMajority(insertOf(doc()))...)
			refusedWith(t, p.reader.run(insertOf(doc())...), secureCodeUnauthorized)
			equal(t, "documents", p.reader.count(), written)
		}
	}
	check()
	set.stepDown(t)
	check()
	revive := set.kill(t)
	check()
	revive()
}

// The look-up account gets the one further privilege that docs/operations.md names.
func secureSwitchover(t *testing.T, set failoverSet, d *secureDeployment) {
	must(t, d.admin.Admin(t.Context(), doc("grantPrivilegesToRole", "mongorouteLookup", "writeConcern", doc("w", d.members),
		"privileges", bson.A{doc("resource", doc("cluster", true), "actions", bson.A{"replSetStateChange"})})))
	s := set.controlledProxy(t, d.uri)
	servers := &secureApp{app: s, secureDeployment: d}
	reader, writer := s.dial(), servers.user("writer", "readWrite")
	accepted(t, servers.user("reader", "read").logIn(reader))
	switchTwice(s, set, mongotest.WithAccount(s.proxy.URI()+"/"+s.db+"?", writer.name, writer.password))
	equal(t, "the idle client's user", secureWho(reader), "reader")
	refusedWith(t, reader.run(insertOf(doc())...), secureCodeUnauthorized)
}

func secureKilledCursor(t *testing.T, set failoverSet, d *secureDeployment) {
	a := d.startProxy(t, proxyOptions{cluster: replayAll, admin: true})
	owner := a.as(a.user("owner", "readWrite"))
	a.manage("createUser", "boss", "pwd", "p", "roles", bson.A{doc("role", "root", "db", "admin")})
	root, stranger := a.as(secureUserOf(a.db, "boss", "p")), a.as(a.user("stranger", "read"))
	owner.ok(everywhere(insertOf(numbered(3)...))...)
	killed, spared := owner.openCursor(), owner.openCursor()
	root.ok("killCursors", coll, "cursors", bson.A{killed})
	stranger.run("killCursors", coll, "cursors", bson.A{spared})
	a.awaitLookUps()
	defer set.kill(t)()
	refusedWith(t, owner.run(getMoreOf(killed)...), codeCursorNotFound)
	owner.nextIs(spared, 0)
}

func TestSecureALoginOutlastsAnOutageBetweenItsChallengeAndItsProof(t *testing.T) {
	t.Parallel()
	a := startRelayed(t, false)
	u := a.user("reader", "read")
	a.as(u).count()
	login := u.begin(a.dial(), secureModern)
	time.Sleep(4 * time.Second) // for which the proxy trusts what it knew at the challenge
	must(t, a.admin.Freeze())
	defer time.AfterFunc(2*time.Second, func() { _ = a.admin.Thaw() }).Stop() // longer than a login that could be relayed would wait
	accepted(t, login.finish())
}
