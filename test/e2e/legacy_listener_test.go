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
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func legacyPort(t *testing.T) *mongotest.Port {
	t.Helper()
	port, err := mongotest.ReservePort()
	must(t, err)
	t.Cleanup(func() { must(t, port.Close()) })
	return port
}

func legacyConnect(t *testing.T, uri string) *mongo.Client {
	t.Helper()
	c, err := mongo.Connect(options.Client().ApplyURI(uri).SetServerSelectionTimeout(stepTimeout))
	must(t, err)
	t.Cleanup(func() { must(t, c.Disconnect(context.Background())) })
	return c
}

func TestAProxyCanPresentItselfAsAReplicaSet(t *testing.T) {
	t.Parallel()
	named := legacyPort(t)
	advertised := fmt.Sprint("localhost:", named.Number)
	a := startProxy(t, proxyOptions{
		uri: replicaSet(t).URI(), listener: "present: replicaSet",
		otherListeners: []string{fmt.Sprintf("address: '%s', present: replicaSet, setName: former, advertise: '%s'", named.Address, advertised)},
	})
	a.seed(1)

	hello := legacyOver(a.dial()).command("isMaster", 1)
	equal(t, "setName", text(hello, "setName"), replicaSet(t).Name)
	equal(t, "primary", text(hello, "primary"), a.proxy.Address)
	equal(t, "it claims to be a mongos", has(hello, "msg"), false)
	hello = dial(t, named.Address, "admin").ok("hello", 1)
	equal(t, "hosts", hello.Lookup("hosts").String(), `["`+advertised+`"]`)
	equal(t, "me", text(hello, "me"), advertised)

	client := legacyConnect(t, "mongodb://"+named.Address+"/?replicaSet=former")
	session, err := client.StartSession()
	must(t, err)
	defer session.EndSession(t.Context())
	_, err = session.WithTransaction(t.Context(), func(ctx context.Context) (any, error) {
		return client.Database(a.db).Collection(coll).InsertOne(ctx, doc("_id", 1))
	})
	must(t, err)
	equal(t, "documents", a.dial().count(), 2)

	// The driver sees no secondary, but it passes the mode on to the one member that it does see.
	mongotest.Eventually(t, "a read from a secondary", func(ctx context.Context) error {
		reply, err := client.Database("admin").RunCommand(ctx, doc(whoServes...), options.RunCmd().SetReadPreference(readpref.SecondaryPreferred())).Raw()
		if err == nil && addressOf(t, text(batch(t, reply)[0], "host")) == member(t, east).Address {
			err = fmt.Errorf("the primary served it: %s", reply)
		}
		return err
	})
	for _, unmet := range []*readpref.ReadPref{readpref.Secondary(), readpref.Nearest(readpref.WithTags("dc", "east"))} {
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		mentions(t, fmt.Sprint(client.Ping(ctx, unmet)), "server selection")
		cancel()
	}
}

// legacyReadsFrom is a PyMongo script. Arguments: URI, database, the port that must serve a read.
const legacyReadsFrom = `
import sys, pymongo
port = pymongo.MongoClient(sys.argv[1])[sys.argv[2]].c.find().explain()["serverInfo"]["port"]
assert str(port) == sys.argv[3], port
`

// Old drivers tell only a mongos their mode. To a primary they send the secondaryOk
// bit alone: for primaryPreferred too, and always if their URI names no set.
func TestAnOldDriverThatChoseThePrimaryReadsFromIt(t *testing.T) {
	t.Parallel()
	python, err := mongotest.OldPyMongo(t.Context())
	must(t, err)
	reader := legacyPort(t)
	a := startProxy(t, proxyOptions{
		uri: replicaSet(t).URI(), listener: "present: replicaSet",
		otherListeners: []string{fmt.Sprintf("address: '%s', present: replicaSet, readPreference: {mode: secondary, tags: ['dc:west']}", reader.Address)},
	})
	a.seed(1)
	a.dial().readsReach(prefer("secondary", doc("dc", "west")), member(t, west))
	for uri, server := range map[string]int{
		a.proxy.URI(): east,
		a.proxy.URI() + "/?readPreference=primaryPreferred&replicaSet=" + replicaSet(t).Name: east,
		"mongodb://" + reader.Address: west,
	} {
		_, port, _ := strings.Cut(member(t, server).Address, ":")
		must(t, python.Run(t.Context(), "-c", legacyReadsFrom, uri, a.db, port))
	}
}

func TestAnOldToolCanTailTheOplog(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), listener: "present: replicaSet"})
	session := legacyDialMgo(t, a.proxy.URI()+"/?replicaSet="+replicaSet(t).Name)
	oplog := session.DB("local").C("oplog.rs")
	var entry struct {
		O struct {
			ID int `bson:"_id"`
		}
	}
	var newest legacyM
	must(t, oplog.Find(nil).Sort("-$natural").One(&newest))
	tail := oplog.Find(legacyM{"ts": legacyM{"$gte": newest["ts"]}, "ns": a.db + "." + coll}).LogReplay().Tail(stepTimeout)
	for i := range 3 {
		must(t, session.DB(a.db).C(coll).Insert(legacyM{"_id": i}))
		equal(t, "an entry", tail.Next(&entry), true)
		equal(t, "_id", entry.O.ID, i)
	}
	must(t, tail.Close())
}

func TestAReaderPortSendsReadsThatNameNoPreferenceToItsOwn(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), listener: "readPreference: {mode: secondary, tags: ['use:reports']}"})
	a.seed(1)
	c, primary, reports := legacyOver(a.dial()), member(t, east).Address, member(t, west).Address
	equal(t, "a read", c.servedBy(nil), reports)
	equal(t, "an old query", legacyServedBy(c, 0), reports)
	equal(t, "a read that names the primary", c.servedBy(prefer("primary")), primary)
	equal(t, "a read that names other tags", c.servedBy(secondaryIn("north")), member(t, north).Address)

	c.ok(insertOf(doc("_id", 1))...)
	c.insert(0, doc("_id", 2))
	c.confirm("w", 3)
	equal(t, "documents", c.count(), 3)
}

func TestAReadOnlyPortRefusesWhatIsNotKnownToRead(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: anyCluster(t), listener: "readOnly: true"}).spread()
	a.seed(5)
	c := legacyOver(a.dial())
	for _, command := range [][]any{
		insertOf(doc("_id", 9)), {"drop", coll}, {"noSuchCommand", 1},
		{"aggregate", coll, "pipeline", bson.A{doc("$out", "copy")}, "cursor", doc()},
		{"aggregate", coll, "pipeline", bson.A{doc("$out", "copy")}},
		{"insert", "system.indexes", "documents", bson.A{doc("ns", a.db+"."+coll, "key", doc("v", 1), "name", "v")}},
	} {
		mentions(t, text(c.run(command...), "errmsg"), "read-only")
		mentions(t, text(c.command(command...), "errmsg"), "read-only")
	}
	for _, write := range []func(){
		func() { c.insert(0, doc("_id", 9)) },
		func() { c.update(legacyMulti, doc(), doc("$set", doc("v", 1))) },
		func() { c.remove(0, doc()) },
	} {
		write()
		mentions(t, text(c.lastError(), "err"), "read-only")
	}
	equal(t, "the rest of a cursor", len(c.more(c.find(legacyQuery{n: 2}).cursor, 0).documents), 3)
	equal(t, "untouched documents", c.count("v", 0), 5)
	equal(t, "collections", len(c.in("system.namespaces").find(legacyQuery{}).documents), 1)
}

func TestOneProcessServesSeveralClustersOverIPv6AndUnixSockets(t *testing.T) {
	t.Parallel()
	dir, err := os.MkdirTemp("", "socket") // t.TempDir would make the path too long for a socket
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	socket, v6 := filepath.Join(dir, "m.sock"), fmt.Sprint("[::1]:", legacyPort(t).Number)
	a := startProxy(t, proxyOptions{
		uri:            replicaSet(t).URI(),
		otherClusters:  []string{"name: single, uri: '" + anyServer(t).URI() + "'"},
		otherListeners: []string{"address: 'unix:" + socket + "', cluster: main", "address: '" + v6 + "', cluster: single"},
	})

	db := a.db
	for id, uri := range []string{"mongodb://" + strings.ReplaceAll(socket, "/", "%2F"), "mongodb://" + v6, a.proxy.URI()} {
		_, err := legacyConnect(t, uri).Database(db).Collection(coll).InsertOne(t.Context(), doc("_id", id))
		must(t, err)
	}
	session := legacyDialMgo(t, "mongodb://"+v6)
	must(t, session.DB(db).C(coll).Insert(legacyM{"_id": 3}))
	equal(t, "documents in the set", dial(t, member(t, east).Address, db).count("_id", doc("$in", bson.A{0, 2})), 2)
	equal(t, "documents in the standalone", dial(t, anyServer(t).Address, db).count("_id", doc("$in", bson.A{1, 3})), 2)
}
