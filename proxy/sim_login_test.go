package proxy

import (
	"encoding/base64"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/opmsg"
)

// quietSimulation has found its servers, and has neither clients nor faults.
func quietSimulation(t *testing.T) *simulation {
	s := newSimulation(t, 1)
	t.Cleanup(s.proxy.cancel)
	s.runUntil(func() bool { return s.now > 2*time.Second })
	return s
}

func TestALookUpThatBeganBeforeAChangeDoesNotVouchForTheUser(t *testing.T) {
	s, name := quietSimulation(t), auth.Name{DB: "admin", User: "u"}
	d, rt, key := s.cluster.directory, s.cluster.routers[0], base64.StdEncoding.EncodeToString(make([]byte, 32))
	serve := func(users ...any) {
		s.set.damage, s.set.damageLeft = opmsg.AppendMsg(nil, 0, 0, 0, doc("users", array(users...), "ok", 1)), 10
	}
	serve(doc("user", "u", "db", "admin", "userId", make([]byte, 16),
		"credentials", doc("SCRAM-SHA-256", doc("iterationCount", 15000, "salt", key, "storedKey", key, "serverKey", key))))
	var loggedIn *user
	d.lookUp(rt, name, func(rec record) { loggedIn = d.admit(name, rec.account, nil) })
	s.runUntil(func() bool { return s.set.damageLeft < 10 }) // the answer is on its way

	serve()
	if !slices.Contains(d.doubtAll(), name) {
		t.Error("a user who is logging in would not be checked again")
	}
	var verdict *record
	d.lookUp(rt, name, func(rec record) { verdict = &rec })
	s.runUntil(func() bool { return verdict != nil })
	if verdict.account != nil || verdict.err != nil || !loggedIn.void.Load() {
		t.Errorf("the dropped user was found as %+v, and void is %v", *verdict, loggedIn.void.Load())
	}
}

func TestAHelloThatWantsNoReplyKeepsNoPlaceForAClientThatHasLeft(t *testing.T) {
	s := quietSimulation(t)
	rt, conn := s.cluster.routers[0], &simConn{loop: s.loops[0], hungUp: func() {}}
	conn.handler = newClient(conn, rt, s.listener, netip.AddrPort{})
	conn.arrive(opmsg.AppendMsg(nil, 1, 0, opmsg.MoreToCome, doc("hello", 1, "maxAwaitTimeMS", 3_600_000, "$db", "admin",
		"topologyVersion", doc("processId", rt.view.version.ProcessID, "counter", int(rt.view.version.Counter)))))
	conn.hangUp()
	s.runUntil(func() bool { return s.now > 3*time.Second })
	s.checkLeftovers()
}
