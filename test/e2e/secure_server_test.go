package e2e

import (
	"errors"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// These tests have a server whose settings change what a login looks like.

func startSecured(t *testing.T, parameters map[string]string) *mongotest.Server {
	t.Helper()
	return mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{Security: mongotest.Security{Login: true}, Parameters: parameters})
}

func TestSecureTextPayloadsAreAnsweredAsTheServerDoes(t *testing.T) {
	t.Parallel()
	a := anySecure(t).startProxy(t, proxyOptions{})
	u := a.user("reader", "read")
	for _, c := range []*client{a.dialFrom("127.0.0.1", a.admin.Address), a.dial()} {
		accepted(t, u.begin(c, secureStyle{mechanism: secureSHA1, textual: true}).finish())
		c.count()
	}
}

func TestSecureAMechanismThatIsTurnedOffIsNeitherOfferedNorTaken(t *testing.T) {
	t.Parallel()
	server := startSecured(t, nil)
	db := newDatabase()
	must(t, server.CreateUser(t.Context(), db, "app", passwordMarker, "read")) // it gets keys for both
	must(t, server.Admin(t.Context(), doc("fsync", 1)))
	server.Kill()
	server.AddArgs("--setParameter", "authenticationMechanisms="+secureSHA256)
	must(t, server.Start(t.Context()))

	a, u := startProxy(t, proxyOptions{uri: server.URI(), db: db}), secureUserOf(db, "app", passwordMarker)
	directCode := secureCodeMechanism
	if !serverAtLeast(t, 5, 1) { // which does not say why
		directCode = secureCodeFailed
	}
	for c, code := range map[*client]int{a.direct(server): directCode, a.dial(): secureCodeMechanism} {
		offered := c.on("admin").ok("isMaster", 1, "saslSupportedMechs", db+".app").Lookup("saslSupportedMechs")
		equal(t, "mechanisms", offered.String(), `["`+secureSHA256+`"]`)
		refusedWith(t, u.begin(c, secureStyle{mechanism: secureSHA1}).finish(), code)
		accepted(t, u.logIn(c))
		c.count()
	}
}

func TestSecureAServerMayRequireAnAPIVersion(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	server := startSecured(t, nil)
	db := newDatabase()
	must(t, server.CreateUser(t.Context(), db, "app", passwordMarker, "readWrite"))
	must(t, server.Admin(t.Context(), doc("setParameter", 1, "requireApiVersion", true)))

	a := startProxy(t, proxyOptions{uri: server.URI(), db: db})
	for _, address := range []string{server.Address, a.proxy.Address} {
		uri := mongotest.WithAccount("mongodb://"+address+"/"+db+"?directConnection=true&retryWrites=false", "app", passwordMarker)
		client, err := mongo.Connect(options.Client().ApplyURI(uri).SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1)))
		must(t, err)
		c := client.Database(db).Collection(coll)
		_, err = c.InsertMany(bounded(t), []bson.D{{}, {}, {}})
		must(t, err)
		cursor, err := c.Find(bounded(t), doc(), options.Find().SetBatchSize(1))
		must(t, err)
		for range 2 {
			equal(t, "a batch came", cursor.Next(t.Context()), true)
		}
		must(t, errors.Join(cursor.Close(t.Context()), client.Disconnect(t.Context())))
	}
	c := a.dial()
	accepted(t, secureUserOf(db, "app", passwordMarker).logIn(c))
	mentions(t, text(c.run("find", coll), "errmsg"), "apiVersion")
}

func TestSecureALoginSaysWhenNoServerCanBeReached(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: "mongodb://proxy:secret@" + reserveAddress(t) + "/?serverSelectionTimeoutMS=100"})
	reply := secureUserOf(a.db, "app", passwordMarker).logIn(a.dial())
	refusedWith(t, reply, secureCodeUnreachable)
	mentions(t, text(reply, "errmsg"), "no server can be reached")
}

func TestSecureHelloGivesTheTimesThatTheServerGives(t *testing.T) {
	t.Parallel()
	for _, present := range []string{"mongos", "replicaSet"} {
		a := anySecure(t).startProxy(t, proxyOptions{listener: "present: " + present})
		u := a.user("writer", "readWrite")
		direct, proxied := a.dialFrom("127.0.0.1", a.admin.Address), a.dial()
		sameTimes := func() bson.Raw {
			want, got := direct.ok("isMaster", 1), proxied.ok("isMaster", 1)
			equal(t, "it has operationTime", has(got, "operationTime"), has(want, "operationTime"))
			equal(t, "the key", got.Lookup("$clusterTime", "signature", "keyId").String(), want.Lookup("$clusterTime", "signature", "keyId").String())
			return got
		}
		sameTimes()
		accepted(t, u.logIn(direct))
		accepted(t, u.logIn(proxied))
		written := timeOf(proxied.ok(insertOf(doc())...), "operationTime")
		hello := sameTimes()
		equal(t, "hello is older than a write", timeOf(hello, "operationTime").Before(written), false)
		proxied.ok("find", coll, "$clusterTime", hello.Lookup("$clusterTime"), "readConcern", doc("afterClusterTime", hello.Lookup("operationTime")))
		if present == "replicaSet" && a.routed == nil {
			equal(t, "lastWrite is older than a write", timeOf(hello, "lastWrite", "opTime", "ts").Before(written), false)
			equal(t, "it has a majorityOpTime", timeOf(hello, "lastWrite", "majorityOpTime", "ts").IsZero(), false)
		}
	}
}

func timeOf(reply bson.Raw, path ...string) (at bson.Timestamp) {
	at.T, at.I, _ = reply.Lookup(path...).TimestampOK()
	return at
}
