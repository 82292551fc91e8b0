package e2e

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

var mergeSeed = flag.Uint64("merge.seed", 1, "decides the requests that are sent merged and alone")

// crowd is clients of a proxy that has one loop and one connection, so that requests which arrive together wait together.
type crowd struct {
	*app
	clients []*client
}

const crowdSize = 24

func crowded(o proxyOptions) proxyOptions {
	o.query, o.loops, o.admin = o.query+"&maxPoolSize=1", 1, true
	o.cluster = "pool: {stallTime: 0s}, merge: {inserts: true}, " + o.cluster
	return o
}

func gather(a *app, dial func() *client) *crowd {
	c := &crowd{app: a}
	for range crowdSize {
		c.clients = append(c.clients, dial())
		c.clients[len(c.clients)-1].ok("count", coll)
	}
	return c
}

func startCrowd(t *testing.T, o proxyOptions) *crowd {
	o.uri = cmp.Or(o.uri, replicaSet(t).URI())
	a := startProxy(t, crowded(o))
	return gather(a, a.dial)
}

// send has the proxy find a request from each client at once.
func (c *crowd) send(request func(i int) []any) {
	c.t.Helper()
	must(c.t, c.proxy.Freeze())
	for i, client := range c.clients {
		client.send(request(i)...)
	}
	must(c.t, c.proxy.Thaw())
}

func (c *crowd) run(request func(i int) []any) (replies []bson.Raw) {
	c.t.Helper()
	c.send(request)
	for _, client := range c.clients {
		replies = append(replies, client.reply())
	}
	return replies
}

func (a *app) merged(kind string) int { return a.scrape().sum("merged_requests_total", "kind="+kind) }

// untilMerged repeats a round until some of its requests were. A slow moment can keep a batch from forming.
func (a *app) untilMerged(kind string, round func()) {
	a.t.Helper()
	before := a.merged(kind)
	await(a.t, "merged "+kind+"s", func() bool {
		round()
		return a.merged(kind) > before
	})
}

// timeless leaves out what differs between any two replies.
func timeless(t *testing.T, reply bson.Raw) string {
	var fields bson.D
	must(t, bson.Unmarshal(reply, &fields))
	fields = slices.DeleteFunc(fields, func(e bson.E) bool { return e.Key == "$clusterTime" || e.Key == "operationTime" || e.Key == "opTime" })
	return bson.Raw(marshal(t, fields)).String()
}

func decimal(text string) bson.Decimal128 {
	d, _ := bson.ParseDecimal128(text)
	return d
}

// keyFamilies have values of every type. Those of one family are equal, or are under a collation, or nearly.
var keyFamilies = [][]any{
	{int32(1), int64(1), 1.0, decimal("1"), decimal("1.00")},
	{int32(2), int64(2), 2.0, 2.5, decimal("2.5"), int32(3), int64(4), int64(1) << 53, int64(1)<<53 + 1, float64(1 << 53)},
	{int32(0), 0.0, math.Copysign(0, -1), math.NaN(), decimal("NaN"), math.Inf(1), decimal("Infinity")},
	{"a", "A", "á", "b", "", "$a", bson.Symbol("a"), bson.Symbol("c"), "c", "a\x00b"},
	{doc("a", 1), doc("a", 1.0), doc("a", "x"), doc("a", "X"), doc(), doc("a", 1, "b", 2), doc("b", 2, "a", 1), doc("a", doc("b", 1)), doc("a", nil), doc("a", bson.A{1})},
	{bson.ObjectID{1}, bson.ObjectID{2}, bson.ObjectID{3}, bson.DateTime(1), bson.DateTime(2), bson.Timestamp{T: 1}, bson.Timestamp{I: 1}, true, false},
	{bson.Binary{Data: []byte{1}}, bson.Binary{Subtype: 0x80, Data: []byte{1}}, bson.Binary{Subtype: 4, Data: make([]byte, 16)}, bson.Binary{Data: []byte{}}},
	{nil, bson.Undefined{}, bson.MinKey{}, bson.MaxKey{}, bson.Regex{Pattern: "a"}, bson.A{1}, bson.JavaScript("1"), bson.CodeWithScope{Code: "1", Scope: doc()},
		bson.DBPointer{DB: "d.c"}, doc("$gt", 1), doc("$in", bson.A{1, 2}), doc("$ref", "c", "$id", 1)},
}

var projections = []any{nil, nil, nil, doc(), doc("v", 1), doc("v", 0), doc("absent", 1), doc("in.x", true), doc("_id", 0), doc("_id", 1), doc("_id.a", 1), doc("_id.a", 0),
	doc("v", 1, "in", 0), doc("list", doc("$slice", 1)), doc("_id", "$v")}

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

// makeSource returns the name of a new collection or view, which has some of the keys.
func makeSource(direct *client, random *rand.Rand, name string, keys []any) string {
	create := []any{"create", name}
	collation := pick(random, nil, nil, []any{"collation", doc("locale", "en", "strength", 1)})
	create = append(create, collation...)
	switch kind := random.IntN(10); {
	case kind == 0:
		return name // it does not exist
	case kind == 1 && serverAtLeast(direct.t, 5, 0):
		create = append(create, "timeseries", doc("timeField", "t"))
	case kind == 2 && serverAtLeast(direct.t, 5, 3):
		create = append(create, "clusteredIndex", doc("key", doc("_id", 1), "unique", true))
	}
	direct.ok(create...)
	var documents []bson.D
	for i := range 2 * len(keys) / 3 {
		documents = append(documents, doc("_id", pick(random, keys...), "v", i, "t", bson.DateTime(i), "in", doc("x", i, "y", i), "list", bson.A{i, 2}))
	}
	direct.run("insert", name, "documents", documents, "ordered", false) // some are duplicates, and some no _id may be
	direct.run("createIndexes", name, "indexes", bson.A{doc("key", doc("_id", 1, "absent", 1), "name", "covering")})
	if random.IntN(8) > 0 {
		return name
	}
	sharedIDs := bson.A{doc("$addFields", doc("_id", doc("$mod", bson.A{"$v", 3}))), doc("$sort", doc("v", 1))}
	direct.ok(append([]any{"create", name + "view", "viewOn", name, "pipeline", sharedIDs}, collation...)...)
	return name + "view"
}

func TestAMergedReadGetsTheReplyThatItGetsAlone(t *testing.T) {
	t.Parallel()
	c, random := startCrowd(t, proxyOptions{}), rand.New(rand.NewPCG(*mergeSeed, 0))
	direct := c.direct(member(t, east))
	defer direct.ok("dropDatabase", 1)
	const rounds = 60
	for round := range rounds {
		var keys []any
		for range 1 + random.IntN(3) {
			keys = append(keys, pick(random, keyFamilies...)...)
		}
		source, shared := makeSource(direct, random, fmt.Sprint("c", round), keys), []any{"limit", 1}
		if projection := pick(random, projections...); projection != nil {
			shared = append(shared, "projection", projection)
		}
		requests := make([][]any, crowdSize)
		for i := range requests {
			own := pick(random, nil, nil, []any{"singleBatch", true}, []any{"batchSize", 2}, []any{"lsid", session()}, []any{"maxTimeMS", forever},
				pick(random, []any{"collation", doc("locale", "en", "strength", 2)}, []any{"skip", 1}, []any{"returnKey", true}, []any{"unknown", 1}))
			requests[i] = slices.Concat([]any{"find", source, "filter", doc("_id", pick(random, keys...))}, shared, own)
		}
		for i, reply := range c.run(func(i int) []any { return requests[i] }) {
			equal(t, fmt.Sprint("seed ", *mergeSeed, ", the reply to ", requests[i]), timeless(t, reply), timeless(t, direct.run(requests[i]...)))
		}
	}
	if merged := c.merged("read"); merged < rounds {
		t.Errorf("only %d reads were merged", merged)
	}
}

func findByID(id any) []any { return []any{"find", coll, "filter", doc("_id", id), "limit", 1} }

// findEach has each client read the document with its own number.
func (c *crowd) findEach(more ...any) {
	c.t.Helper()
	for i, reply := range c.run(func(i int) []any { return append(findByID(i), more...) }) {
		found := batch(c.t, reply)
		equal(c.t, "documents", len(found), 1)
		equal(c.t, "_id", number(c.t, found[0], "_id"), i)
	}
}

func TestLargeDocumentsComeWholeAndLeaveNoCursor(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, proxyOptions{uri: standalone(t).URI()})
	direct := c.direct(standalone(t))
	defer direct.ok("dropDatabase", 1)
	direct.ok(insertOf(numbered(crowdSize)...)...)
	c.untilMerged("read", func() { c.findEach() })
	for _, id := range []int{5, 6} {
		direct.ok(updateOf(id, doc("$set", doc("pad", make([]byte, 16_000_000))))...)
	}
	c.findEach()
	awaitCount(t, "cursors", 0, func() int { return c.openCursors(standalone(t)) })
}

func TestMergedReadsSeeOneCollectionOrTheOtherWhileItIsReplaced(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, proxyOptions{uri: standalone(t).URI()})
	direct, replacer := c.direct(standalone(t)), c.direct(standalone(t))
	direct.ok(insertOf(numbered(crowdSize)...)...)
	c.untilMerged("read", func() { c.findEach() })
	for round := range 20 {
		direct.ok("insert", "next", "documents", numbered(crowdSize))
		if round%2 == 0 {
			replacer.on("admin").send("renameCollection", c.db+".next", "to", c.db+"."+coll, "dropTarget", true)
		} else {
			direct.ok("drop", "next")
			replacer.send("drop", coll)
		}
		for i, reply := range c.run(func(i int) []any { return findByID(i) }) {
			for _, found := range batch(t, reply) {
				equal(t, "_id", number(t, found, "_id"), i)
			}
		}
		accepted(t, replacer.reply())
		for _, reply := range c.run(func(i int) []any { return findByID(i) }) {
			equal(t, "documents afterwards", len(batch(t, reply)), 1-round%2)
		}
	}
}

func TestReadsAreMergedOnSecondariesWithReadYourWritesAndReplay(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, proxyOptions{listener: "readYourWrites: true", cluster: "replay: {transactions: true, cursors: true, writes: true}"})
	c.seed(crowdSize)
	writes, direct := 0, c.direct(member(t, east))
	c.untilMerged("read", func() {
		writes++
		direct.ok(append(failoverIncrementAll(), "writeConcern", doc("w", 1))...)
		for _, reply := range c.run(func(i int) []any { return append(findByID(i), "$readPreference", secondaryIn("west")) }) {
			equal(t, "v", number(t, batch(t, reply)[0], "v"), writes)
		}
	})
	mentions(t, c.do("top"), "MERGED")
	mentions(t, c.do("status"), "Merged")
	var top struct{ Rows []status.TopRow }
	must(t, json.Unmarshal([]byte(c.do("top", "--json")), &top))
	equal(t, "merged in top", int(top.Rows[0].Merged), c.merged("read"))
}

func TestUsersAreMergedApart(t *testing.T) {
	t.Parallel()
	d := secureSet(t)
	a := d.startProxy(t, crowded(proxyOptions{uri: d.anonymous()}))
	a.manage(insertOf(numbered(crowdSize)...)...)
	users := []*secureUser{a.user("reader", "read"), a.user("stranger", "userAdmin")}
	c := &crowd{app: a.app}
	for i := range crowdSize {
		c.clients = append(c.clients, a.as(users[i%2]))
	}
	a.untilMerged("read", func() {
		for i, reply := range c.run(func(i int) []any { return findByID(i) }) {
			if i%2 == 0 {
				equal(t, "_id", number(t, batch(t, reply)[0], "_id"), i)
			} else {
				refusedWith(t, reply, secureCodeUnauthorized)
			}
		}
	})
}

func TestASlowBatchLetsItsReadsGo(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	server := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	c := startCrowd(t, proxyOptions{uri: server.URI()})
	c.direct(server).ok(insertOf(numbered(crowdSize)...)...)
	await(t, "a batch that has answered none of its reads", func() bool {
		commands, reads := c.scrape().sum("merged_commands_total"), c.merged("read")
		must(t, server.FailPoint(t.Context(), "failCommand", doc("times", 1), doc("failCommands", bson.A{"find"}, "blockConnection", true, "blockTimeMS", 10_000)))
		replies := c.run(func(i int) []any {
			if i == 0 { // which the others wait behind
				return []any{"count", coll}
			}
			return findByID(i)
		})
		for i, reply := range replies[1:] {
			equal(t, "_id", number(t, batch(t, reply)[0], "_id"), i+1)
		}
		return c.scrape().sum("merged_commands_total") > commands && c.merged("read") == reads
	})
}

type keyed struct {
	ID int `bson:"_id"`
}

func TestEachDriversFindOneIsMerged(t *testing.T) {
	t.Parallel()
	const node, python = "testdata/node/findone.js", "testdata/python/findone.py"
	a := startProxy(t, crowded(proxyOptions{uri: standalone(t).URI()}))
	a.direct(standalone(t)).ok(insertOf(numbered(crowdSize)...)...)
	atOnce := func(findOne func(id int) (found keyed, _ error)) (err error) {
		var group errgroup.Group
		for id := range crowdSize {
			group.Go(func() error {
				found, err := findOne(id)
				return cmp.Or(err, secureUnless(found.ID == id, "%d got %d", id, found.ID))
			})
		}
		return group.Wait()
	}
	goDriver := a.driver()
	for name, use := range map[string]func(t *testing.T, uri, db string){
		"PyMongo":     legacyScript(mongotest.PyMongo, python),
		"PyMongo 3.2": legacyScript(mongotest.OldPyMongo, python),
		"Node.js":     legacyScript(mongotest.NodeDriver, node, "mongodb"),
		"Node.js 2.2": legacyScript(mongotest.OldNodeDrivers, node, "mongodb2"),
		"Node.js 3.7": legacyScript(mongotest.OldNodeDrivers, node, "mongodb3"),
		"Mongoose":    legacyScript(mongotest.Mongoose, node, "mongoose"),
		"Go": func(t *testing.T, _, _ string) {
			must(t, atOnce(func(id int) (found keyed, _ error) {
				err := goDriver.coll.FindOne(goDriver.ctx, doc("_id", id)).Decode(&found)
				return found, err
			}))
		},
		"mgo": func(t *testing.T, uri, db string) {
			first := legacyDialMgo(t, uri)
			must(t, atOnce(func(id int) (found keyed, _ error) {
				own := first.Copy()
				defer own.Close()
				err := own.DB(db).C(coll).FindId(id).One(&found)
				return found, err
			}))
		},
	} {
		t.Run(name, func(t *testing.T) {
			own := *a
			own.t = t
			own.untilMerged("read", func() { use(t, a.proxy.URI(), a.db) })
		})
	}
	t.Run("OP_QUERY", func(t *testing.T) {
		c := gather(a, a.dial)
		a.untilMerged("read", func() {
			must(t, a.proxy.Freeze())
			for i, client := range c.clients {
				legacyOver(client).ask(legacyQuery{query: doc("_id", i), n: -1})
			}
			must(t, a.proxy.Thaw())
			for i, client := range c.clients {
				equal(t, "_id", number(t, legacyOver(client).receive(client.lastID).documents[0], "_id"), i)
			}
		})
	})
}
