package e2e

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These tests imitate managed services, by changing what a real server says.

// imitate returns the URI of a service that is the server, but for what answer makes of each request. pass asks the server.
func imitate(t *testing.T, server *mongotest.Server, answer func(request bson.Raw, pass func() bson.Raw) bson.Raw) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	serve := func(near, far net.Conn) {
		defer near.Close()
		defer far.Close()
		for message, err := wire.ReadMessage(near); err == nil; message, err = wire.ReadMessage(near) {
			header, _ := opmsg.ParseHeader(message)
			request, _ := opmsg.ParseMsg(message)
			body := answer(request.Body, func() bson.Raw {
				_, _ = far.Write(message)
				reply, _ := wire.ReadMessage(far)
				parsed, _ := opmsg.ParseMsg(reply)
				return parsed.Body
			})
			if body == nil {
				return
			}
			_, _ = near.Write(opmsg.AppendMsg(nil, 1, header.RequestID, 0, body))
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			if far, err := net.Dial("tcp", server.Address); err == nil {
				go serve(near, far)
			}
		}
	}()
	return "mongodb://" + listener.Addr().String() + "/?directConnection=true&serverMonitoringMode=poll"
}

func failureOf(code int, message string) bson.Raw {
	raw, _ := bson.Marshal(doc("ok", 0, "code", code, "errmsg", message))
	return raw
}

func TestAServiceThatRefusesNumbersIsAskedOnce(t *testing.T) {
	t.Parallel()
	primary := replicaSet(t).Members()[0]
	for _, test := range []struct {
		code     int
		message  string
		numbered int64
	}{
		{301, "Retryable writes are not supported", 1},
		{2, "Retryable writes are not supported. Please disable retryable writes by specifying \"retrywrites=false\"", 1},
		{20, "Retryable writes are not supported for unreplicated ns: a.b", 3},
	} {
		var numbered atomic.Int64
		a := startProxy(t, proxyOptions{uri: imitate(t, primary, func(request bson.Raw, pass func() bson.Raw) bson.Raw {
			if has(request, "txnNumber") {
				numbered.Add(1)
				return failureOf(test.code, test.message)
			}
			return pass()
		})})
		c := a.dial()
		for range 3 {
			c.ok(insertOf(doc())...)
		}
		equal(t, "documents", c.count(), 3)
		equal(t, "numbered attempts after "+test.message, numbered.Load(), test.numbered)
		must(t, a.proxy.Stop())
		equal(t, "it is said once", strings.Count(a.proxy.Log(), "has no retryable writes") == 1, test.numbered == 1)
	}
}

func TestAServicesOwnFieldsInHelloArePassedOnUnlessTheyNameAMember(t *testing.T) {
	t.Parallel()
	primary := replicaSet(t).Members()[0]
	extra, err := bson.Marshal(doc("internal", doc("kind", "azuredocumentdb", "cosmos_versions", bson.A{"1.0"}), "gateway", doc("at", primary.Address)))
	must(t, err)
	c := startProxy(t, proxyOptions{uri: imitate(t, primary, func(_ bson.Raw, pass func() bson.Raw) bson.Raw {
		reply := pass()
		if has(reply, "maxWireVersion") {
			return command.With(reply, extra[4:len(extra)-1])
		}
		return reply
	})}).discovered()
	reply := c.ok("isMaster", 1)
	equal(t, "internal", text(reply, "internal", "kind"), "azuredocumentdb")
	equal(t, "it names a member", strings.Contains(reply.String(), primary.Address), false)
}

func TestAServiceThatHidesItsUsersNeedsModeUsers(t *testing.T) {
	t.Parallel()
	server, db := startSecured(t, nil), newDatabase()
	must(t, server.CreateUser(t.Context(), db, "app", passwordMarker, "read"))
	u := secureUserOf(db, "app", passwordMarker)
	uri := imitate(t, server, func(request bson.Raw, pass func() bson.Raw) bson.Raw {
		if has(request, "usersInfo") {
			return failureOf(303, "Feature not supported")
		}
		return pass()
	})
	passing := startProxy(t, proxyOptions{uri: uri, db: db})
	refusedWith(t, u.with("wrong").logIn(passing.dial()), secureCodeFailed)
	mentions(t, text(u.logIn(passing.dial()), "errmsg"), "auth.mode: users")

	listing := startProxy(t, proxyOptions{uri: uri, db: db, cluster: "auth: {mode: users, users: [{name: app, database: $DB, password: " + passwordMarker + "}]}"})
	listing.awaitLog("does not show the authenticationRestrictions of app")
	c := listing.dial()
	accepted(t, u.logIn(c))
	c.count()
}

func TestAPasswordIsPreparedAsTheServerPreparesIt(t *testing.T) {
	t.Parallel()
	a := anySecure(t).passing(t)
	u := a.create(secureUserOf(a.db, "odd", passwordMarker+"\u1806\U0002F868\U0002F874\U0002F91F\U0002F95F\U0002F9BF"), "read")
	uri := mongotest.WithAccount(a.anonymous(), u.name, u.password) + "&authMechanism=SCRAM-SHA-256&authSource=" + u.db
	equal(t, "the user", secureWho(a.startProxy(t, proxyOptions{uri: uri, cluster: "auth: {mode: shared}"}).dial()), "odd")
}

func TestDriversGetTheLabelsOfTheVersionThatTheyAreShown(t *testing.T) {
	t.Parallel()
	const exceededTimeLimit, unreachable = 262, 6
	l := startDedicated(t, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: l.uri}).spreadOver(l.sharded)
	c, lsid := a.dial(), session()
	c.ok(insertOf(numbered(3)...)...)
	c.nextIs(c.openCursor("lsid", lsid, "comment", "kept"), 0, "lsid", lsid, "comment", "kept")
	if serverAtLeast(t, 4, 4) { // which sets them itself
		return
	}
	failing := func(name string, code int, command ...any) bson.Raw {
		must(t, l.FailPoint(t.Context(), "failCommand", doc("times", 3), doc("failCommands", bson.A{name}, "errorCode", code)))
		defer func() { must(t, l.FailPoint(t.Context(), "failCommand", "off", nil)) }()
		return c.on(map[bool]string{true: "admin", false: c.db}[name == "commitTransaction"]).run(command...)
	}
	failoverLabelled(t, failing("update", exceededTimeLimit, retryable(failoverIncrement(0))...), "RetryableWriteError")
	failoverLabelled(t, failing("update", exceededTimeLimit, failoverIncrement(0)...))
	failoverLabelled(t, failing("getMore", exceededTimeLimit, getMoreOf(cursorID(t, c.ok(watchFrom()...)))...), "ResumableChangeStreamError")
	mentions(t, failing("commitTransaction", unreachable, c.openTransaction(1).with("commitTransaction", 1)...).String(), "RetryableWriteError")
}
