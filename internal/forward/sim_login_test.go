package forward

import (
	"encoding/base64"
	"slices"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/opmsg"
)

// quietSimulation has found its servers, and has neither clients nor faults.
func quietSimulation(t *testing.T) *simulation {
	s := newSimulation(t, 1)
	t.Cleanup(s.instance.Cancel)
	s.runUntil(func() bool { return s.now > 2*time.Second })
	return s
}

func TestALookUpThatBeganBeforeAChangeDoesNotVouchForTheUser(t *testing.T) {
	s, name := quietSimulation(t), cluster.Login{Name: auth.Name{DB: "admin", User: "u"}}
	s.cluster.View().Config.Auth.Mode = config.AuthLookup
	d, key := s.cluster.Directory, base64.StdEncoding.EncodeToString(make([]byte, 32))
	serve := func(users ...any) {
		s.set.damage, s.set.damageLeft = opmsg.AppendMsg(nil, 0, 0, 0, doc("users", array(users...), "ok", 1)), 10
	}
	serve(doc("user", "u", "db", "admin", "userId", make([]byte, 16),
		"credentials", doc("SCRAM-SHA-256", doc("iterationCount", 15000, "salt", key, "storedKey", key, "serverKey", key))))
	var loggedIn *cluster.User
	d.LookUp(0, name, func(rec cluster.Record) { loggedIn, _ = d.Admit(name, rec.Account, nil) })
	s.runUntil(func() bool { return s.set.damageLeft < 10 }) // the answer is on its way

	serve()
	if !slices.Contains(d.InvalidateAll(false), name) {
		t.Error("a user who is logging in would not be checked again")
	}
	var verdict *cluster.Record
	d.LookUp(0, name, func(rec cluster.Record) { verdict = &rec })
	s.runUntil(func() bool { return verdict != nil })
	if verdict.Account != nil || verdict.Err != nil || !loggedIn.Revoked() {
		t.Errorf("the dropped user was found as %+v, and revoked is %v", *verdict, loggedIn.Revoked())
	}
}

func TestAHelloThatWantsNoReplyKeepsNoPlaceForAClientThatHasLeft(t *testing.T) {
	s := quietSimulation(t)
	rt, conn := s.routers[0], s.loops[0].newConn(nil, nil)
	s.serve(conn, 0)
	conn.PeerSends(opmsg.AppendMsg(nil, 1, 0, opmsg.MoreToCome, doc("hello", 1, "maxAwaitTimeMS", 3_600_000, "$db", "admin",
		"topologyVersion", doc("processId", rt.view.Version.ProcessID, "counter", int(rt.view.Version.Counter)))))
	conn.PeerCloses()
	s.runUntil(func() bool { return s.now > 3*time.Second })
	s.checkLeftovers()
}
