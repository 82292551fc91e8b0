package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

func (s failoverSet) controlledProxy(t *testing.T, uri string) *app {
	t.Helper()
	// A member that has just stepped down could not stand otherwise.
	for _, m := range s.others(s.primary(t)) {
		must(t, m.Admin(t.Context(), doc("replSetFreeze", 0)))
	}
	return startProxy(t, proxyOptions{uri: uri + longTimeouts, admin: true})
}

// controlledInTransaction leaves a transaction open, which a switchover must wait for.
func (s failoverSet) controlledInTransaction(t *testing.T) (*app, *client, *transaction) {
	t.Helper()
	proxy := s.controlledProxy(t, s.URI())
	c := proxy.dial()
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	return proxy, c, c.openTransaction(0)
}

func TestSwitchover(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"under load, with a driver that never retries, shows no error", switchoverUnderLoad},
		{"waits for long work with traffic flowing, and leaves a pause in force", switchoverWaits},
		{"names long work at its timeout, and goes ahead by force", switchoverGivesUp},
		{"waits for nothing that a step-down would not harm", switchoverIgnores},
		{"resumes if the primary does not step down", switchoverIsRefused},
		{"ends its step-down at its timeout", switchoverTimesOut},
		{"elects the member that is named, and keeps the old one down", switchoverChooses},
		{"passes over a member that is locked", switchoverPassesOverALock},
		{"leaves no command waiting for a member that is frozen", switchoverPassesOverASilence},
		{"gives the role back to the old primary, and not to an excluded member", switchoverTakesBack},
		{"and include notice a member that has just restarted", switchoverAfterARestart},
		{"keeps an excluded member from winning that has just restarted", switchoverFreezesARestartedMember},
		{"steers two instances as one", switchoverOfTwo},
	})
}

func switchoverUnderLoad(t *testing.T, set failoverSet) {
	s := set.controlledProxy(t, set.URI())
	switchTwice(s, set, s.proxy.URI()+"/?")
}

// switchTwice keeps a driver busy at uri, to which options can be added.
func switchTwice(s *app, set failoverSet, uri string) {
	t := s.t
	load := s.load(connectLoad(t, uri+"retryWrites=false&retryReads=false", s.db), everyWorkload)
	for range 2 {
		old := set.primary(t)
		report := s.do("switchover", "--timeout", "1m")
		next := set.primary(t)
		equal(t, "the primary has changed", next != old, true)
		mentions(t, report, old.Address, next.Address)
		load.advance()
	}
	load.check()
}

// awaitLongTransaction returns its id once it is too old for a switchover to hold requests for it.
func (a *app) awaitLongTransaction() string {
	a.t.Helper()
	var open []status.Transaction
	await(a.t, "a long transaction", func() bool {
		open = list[status.Activity](a, "requests", "--min-age", "1s").Transactions
		return len(open) > 0
	})
	return open[0].ID
}

func switchoverWaits(t *testing.T, set failoverSet) {
	old := set.primary(t)
	s, c, x := set.controlledInTransaction(t)
	s.awaitLongTransaction()
	switchover := s.begin("switchover", "--timeout", "1m")
	for range 20 { // the transaction's code reads and writes outside its session
		equal(t, "v", c.value(0), 0)
		c.ok("update", "other", "updates", failoverIncrementAll()[3])
	}
	equal(t, "requests held", s.scrape().sum("requests_held_total"), 0)
	switchover.stillWaits()
	s.begin("pause", "--timeout", "50ms").fails("stays paused")
	equal(t, "the primary", set.primary(t), old)
	c.commit(x)
	switchover.succeeds()
	equal(t, "the primary has changed", set.primary(t) != old, true)
	equal(t, "paused", s.cluster().Paused, true)
	s.do("resume")
	equal(t, "v", c.value(0), 1)
}

func switchoverGivesUp(t *testing.T, set failoverSet) {
	old := set.primary(t)
	s := set.controlledProxy(t, set.URI())
	c := s.introduce("bank", "raw")
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	x := c.openTransaction(0)
	id := s.awaitLongTransaction()
	s.begin("switchover", "--timeout", "1s").fails("not stepped down", id, `application "bank"`, "s old", "--force")
	equal(t, "paused", s.cluster().Paused, false)
	equal(t, "the primary", set.primary(t), old)

	s.do("switchover", "--force")
	refusedWith(t, c.on("admin").run(x.with("commitTransaction", 1)...), codeNoSuchTransaction)
	f := s.onlyFailover()
	equal(t, "planned, lost and failed", fmt.Sprint(f.Planned, f.LostTransactions, f.Failed), "true 1 1")
	equal(t, "it includes the second for which requests were held", f.Seconds >= 1, true)
}

func switchoverIgnores(t *testing.T, set failoverSet) {
	s, c, _ := set.controlledInTransaction(t)
	set.stepDown(t) // which ends that transaction
	set.settle(t)
	restore := set.removePrimary(t)
	gone := s.dial()
	gone.send(newTransaction().with(failoverIncrement(0)...)...)
	s.awaitHeld(1)
	gone.leave()
	restore()
	set.settle(t)
	killed := c.openTransaction(0)
	s.direct(set.primary(t)).on("admin").ok("killSessions", bson.A{killed.lsid})

	report := s.dial()
	report.send("find", coll, "filter", doc("$where", "sleep(600000)"), "$readPreference", prefer("secondary"))
	s.awaitRequests(1)
	secondaries := set.others(set.primary(t))
	successor := secondaries[0]
	if !serverAtLeast(t, 4, 4) { // which cannot step up while it runs a read that never yields
		await(t, "the read to run", func() bool { return s.running(secondaries[0], "find")+s.running(secondaries[1], "find") == 1 })
		if s.running(successor, "find") == 1 {
			successor = secondaries[1]
		}
	}
	mentions(t, s.do("switchover", "--to", successor.Address), "is now")
	s.do("cancel", s.awaitRequests(1).Requests[0].ID)
	cancelled(t, report.reply(), "did not complete")
}

func switchoverIsRefused(t *testing.T, set failoverSet) {
	old := set.primary(t)
	s := set.controlledProxy(t, set.URI())
	spent := s.fail(old, "replSetStepDown", 1, "errorCode", codeCommandNotFound)
	s.begin("switchover").fails("stepping " + old.Address + " down")
	spent()
	s.dial().ok(failoverIncrementAll()...)
	equal(t, "the primary", set.primary(t), old)
}

func switchoverTimesOut(t *testing.T, set failoverSet) {
	old := set.primary(t)
	s := set.controlledProxy(t, set.URI())
	c := s.dial()
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	for _, m := range set.others(old) {
		stopCopying(t, m, old)
		defer func() { must(t, m.FailPoint(t.Context(), "stopReplProducer", "off", nil)) }()
	}
	c.ok(append(insertOf(doc()), "writeConcern", doc("w", 1))...)
	switchover := s.begin("switchover", "--force", "--timeout", "3s") // which is less than a secondary then has to catch up
	s.awaitRunning(old, "replSetStepDown", 1)
	c.ok("find", coll, "$readPreference", prefer("secondary"))
	switchover.fails("timeout")
	equal(t, "step-downs that still run", s.running(old, "replSetStepDown"), 0)
	c.ok(append(failoverIncrementAll(), "writeConcern", doc("w", 1))...)
	equal(t, "the primary", set.primary(t), old)
}

func switchoverChooses(t *testing.T, set failoverSet) {
	s := set.controlledProxy(t, set.URI())
	s.begin("switchover", "--to", set.primary(t).Address).fails("primary already")
	s.begin("switchover", "--to", "nowhere:1").fails("no such member", set.primary(t).Address)
	for _, i := range []int{0, 1, 1, 0} { // whichever the primary would choose by itself, some of these are the other
		old := set.primary(t)
		want := set.others(old)[i]
		set.settle(t)
		s.do("switchover", "--to", want.Address, "--freeze", "1h")
		equal(t, "the primary", set.primary(t), want)
		mentions(t, fmt.Sprint(old.Admin(t.Context(), doc("replSetStepUp", 1))), "failed")
	}
	for _, m := range set.others(set.primary(t)) {
		must(t, m.Admin(t.Context(), doc("replSetFreeze", 0)))
	}
}

func switchoverOfTwo(t *testing.T, set failoverSet) {
	first := set.controlledProxy(t, set.URI())
	second := first.secondInstance()
	both := *first
	both.adminAddress += "," + second.adminAddress
	switchTwice(&both, set, second.proxy.URI()+"/?")

	c := second.dial()
	c.ok(failoverMajority(insertOf(numbered(1)...))...)
	x := c.openTransaction(0)
	both.begin("pause", "--timeout", "50ms").fails(second.adminAddress, "1 transaction open", "has been resumed")
	equal(t, "either is paused", first.cluster().Paused || second.cluster().Paused, false)
	c.commit(x)
	both.do("pause")
	equal(t, "both are paused", first.cluster().Paused && second.cluster().Paused, true)
	both.do("reload")
	must(t, second.proxy.Stop())
	both.begin("resume").fails(second.adminAddress)
	both.begin("pause").fails(second.adminAddress)
	both.begin("switchover").fails(second.adminAddress)
	equal(t, "paused", first.cluster().Paused, false)
}

// The proxy's account has only the privilege that the manual asks for, and the members have the default heartbeat.
func TestSwitchoverRespectsExclusionsAndFreezes(t *testing.T) {
	t.Parallel()
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: mongotest.Options{Security: mongotest.Security{Login: true}}, ElectionTimeout: 10 * time.Minute, Unchained: true, HeartbeatInterval: 2 * time.Second,
	})}
	old := set.primary(t)
	wanted, excluded := set.others(old)[0], set.others(old)[1]
	admin := func(m *mongotest.Server, command ...any) {
		t.Helper()
		must(t, m.Admin(t.Context(), doc(command...)))
	}
	admin(old, "createRole", "steering", "roles", bson.A{}, "privileges", bson.A{doc("resource", doc("cluster", true), "actions", bson.A{"replSetStateChange"})})
	must(t, old.CreateUser(t.Context(), "admin", "steerer", passwordMarker, "steering"))
	set.settle(t)
	s := startProxy(t, proxyOptions{uri: mongotest.WithAccount(set.URI(), "steerer", passwordMarker) + longTimeouts, admin: true})
	s.do("exclude", excluded.Address)
	term := func() int {
		reply, err := set.primary(t).Command(t.Context(), "admin", doc("replSetGetStatus", 1))
		must(t, err)
		return number(t, reply, "term")
	}
	before := term()
	stays := func(why string) {
		t.Helper()
		equal(t, "the primary, with its successor "+why, set.primary(t), old)
		equal(t, "the term", term(), before)
	}

	admin(wanted, "fsync", 1, "lock", true)
	s.begin("switchover").fails(wanted.Address, "fsyncLock")
	restarted := *s.secondInstance() // which knows of no exclusion, and leads
	restarted.adminAddress += "," + s.adminAddress
	restarted.begin("switchover").fails(wanted.Address, "fsyncLock")
	stays("locked")
	admin(wanted, "fsyncUnlock", 1)

	admin(wanted, "replSetFreeze", 600)
	s.begin("switchover", "--timeout", "5s").fails("not stepped down", "frozen")
	stays("frozen")

	stopCopying(t, wanted, old)
	admin(old, "appendOplogNote", 1, "data", doc("n", 1), "writeConcern", doc("w", 2))
	s.begin("switchover", "--to", wanted.Address, "--timeout", "5s").fails("not stepped down", "caught up")
	stays("behind")
	must(t, wanted.FailPoint(t.Context(), "stopReplProducer", "off", nil))

	set.settle(t)
	admin(excluded, "replSetFreeze", 600)
	s.do("switchover", "--freeze", "1h")
	equal(t, "the primary", set.primary(t), wanted)
	set.settle(t)
	// Both secondaries are frozen, which outlasts any freeze of the proxy's own.
	s.do("include", excluded.Address)
	s.begin("switchover").fails("not stepped down", "frozen")
	equal(t, "the primary", set.primary(t), wanted)
}

func switchoverPassesOverALock(t *testing.T, set failoverSet) {
	s := set.controlledProxy(t, set.URI())
	secondaries := set.others(set.primary(t))
	must(t, secondaries[0].Admin(t.Context(), doc("fsync", 1, "lock", true))) // of two equals, a primary prefers the first
	defer func() { must(t, secondaries[0].Admin(t.Context(), doc("fsyncUnlock", 1))) }()
	mentions(t, s.do("switchover"), "is now "+secondaries[1].Address)
}

func switchoverPassesOverASilence(t *testing.T, set failoverSet) {
	s := set.controlledProxy(t, set.URI())
	secondaries := set.others(set.primary(t))
	silent := secondaries[1] // of two equals, a primary prefers the first
	s.dial().ok(everywhere(insertOf(doc()))...)
	must(t, silent.Freeze())
	defer func() { must(t, silent.Thaw()) }()
	mentions(t, s.do("switchover", "--timeout", "1m"), "is now "+secondaries[0].Address)
	s.awaitMetric(0, "pool_waiting_requests")
	s.awaitMetric(0, "pool_connections", "state=busy")
}

func switchoverTakesBack(t *testing.T, set failoverSet) {
	old := set.primary(t)
	s := set.controlledProxy(t, set.URI())
	wanted, excluded := set.others(old)[0], set.others(old)[1]
	s.do("exclude", excluded.Address)
	must(t, wanted.FailPoint(t.Context(), "failCommand", "alwaysOn", doc("failCommands", bson.A{"replSetStepUp"}, "errorCode", codeCommandNotFound, "failInternalCommands", true)))
	defer func() { must(t, wanted.FailPoint(t.Context(), "failCommand", "off", nil)) }()
	s.begin("switchover", "--freeze", "1h").fails(wanted.Address+" was not elected", "is now "+old.Address)
	equal(t, "the primary", set.primary(t), old)
}

func switchoverAfterARestart(t *testing.T, set failoverSet) {
	back := set.others(set.primary(t))[0]
	back.Kill()
	options := proxyOptions{uri: set.URI(), query: "&heartbeatFrequencyMS=600000", admin: true}
	including, switching := startProxy(t, options), startProxy(t, options)
	seen := func(a *app, state string) {
		await(t, state, func() bool { return strings.Contains(a.proxy.Log(), back.Address+state) })
	}
	seen(including, " is still Unknown")
	seen(switching, " is still Unknown")
	including.do("exclude", back.Address)
	must(t, back.Start(t.Context()))
	set.settle(t)
	including.do("include", back.Address)
	seen(including, " is now RSSecondary")
	switching.do("switchover", "--to", back.Address)
	equal(t, "the primary", set.primary(t), back)
}

func TestSwitchoverNeedsAReplicaSet(t *testing.T) {
	t.Parallel()
	s := startProxy(t, proxyOptions{uri: anyServer(t).URI(), admin: true})
	c := s.discovered()
	s.begin("switchover").fails("needs a replica set")
	c.ok("ping", 1)
}

func TestSwitchoverNamesThePrivilegeThatItLacks(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options: mongotest.Options{Security: mongotest.Security{Login: true}}, Members: make([]mongotest.Member, 2), ElectionTimeout: 10 * time.Minute,
	})
	must(t, set.Members()[0].CreateUser(t.Context(), "admin", "weak", passwordMarker, "read"))
	s := startProxy(t, proxyOptions{uri: mongotest.WithAccount(set.URI(), "weak", passwordMarker) + longTimeouts, admin: true})
	s.begin("switchover").fails("replSetStateChange")
	equal(t, "paused", s.cluster().Paused, false)
}

func switchoverFreezesARestartedMember(t *testing.T, set failoverSet) {
	secondaries := set.others(set.primary(t))
	back, wanted := secondaries[0], secondaries[1] // of two equals, a primary prefers the first
	back.Kill()
	s := startProxy(t, proxyOptions{uri: set.URI(), query: "&heartbeatFrequencyMS=600000", admin: true})
	await(t, "the member to be down", func() bool { return strings.Contains(s.proxy.Log(), back.Address+" is still Unknown") })
	s.do("exclude", back.Address)
	must(t, back.Start(t.Context()))
	set.settle(t)
	s.dial().ok(everywhere(insertOf(doc()))...) // so that neither is behind
	s.do("switchover")
	equal(t, "the primary", set.primary(t), wanted)
}
