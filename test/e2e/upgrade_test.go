package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"gopkg.in/mgo.v2"
	mgobson "gopkg.in/mgo.v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

func (a *app) compared() (found admin.Compare) {
	a.t.Helper()
	must(a.t, json.Unmarshal([]byte(a.get("/api/compare")), &found))
	return found
}

// awaitCompared sends a query until its shape, whose text has the words, has been compared.
func (a *app) awaitCompared(words string, send func()) (row status.ComparedShape) {
	a.t.Helper()
	await(a.t, "a comparison of "+words, func() bool {
		rows := a.compared().Rows
		i := slices.IndexFunc(rows, func(s status.ComparedShape) bool { return strings.Contains(s.Query, words) })
		if i < 0 {
			send()
			return false
		}
		row = rows[i]
		return true
	})
	return row
}

func (a *app) compareWith(uri string) {
	a.t.Helper()
	a.options.cluster = "compare: {uri: '" + uri + "', sample: 1}"
	a.reload()
}

func startVersion(t *testing.T, version string) *mongotest.ReplicaSet {
	return mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: mongotest.Options{Version: version}, Members: make([]mongotest.Member, 1)})
}

// TestTheRunbookForAnUpgradeFindsWhatWillBreak has its own versions, so it is the same in every run.
func TestTheRunbookForAnUpgradeFindsWhatWillBreak(t *testing.T) {
	t.Parallel()
	for _, version := range []string{mongotest.OldVersion, mongotest.MiddleVersion} {
		t.Run(version, func(t *testing.T) {
			followUpgrade(t, startVersion(t, version), startVersion(t, mongotest.DefaultVersion))
		})
	}
}

func followUpgrade(t *testing.T, old, next *mongotest.ReplicaSet) {
	a := startProxy(t, proxyOptions{uri: old.URI(), admin: true})
	here, there := a.direct(old.Members()[0]), a.direct(next.Members()[0])
	var people []bson.D
	for i := range 300 {
		people = append(people, doc("_id", i, "city", i%3, "name", fmt.Sprint("SECRET", i), "spouse", "x", "at", bson.A{i % 10, 0}))
	}
	people[7][3].Value = bson.Undefined{}
	here.ok(insertOf(people...)...)
	here.ok("createIndexes", coll, "indexes", bson.A{doc("key", doc("name", 1), "name", "name_1")})

	// The copy has the documents in another order, and lacks the index.
	slices.Reverse(people)
	there.ok(insertOf(people...)...)
	there.ok("profile", 2)
	a.begin("compare").fails("set the cluster's compare.uri")
	a.compareWith(next.URI())

	db := legacyDialMgo(t, a.proxy.URI()).DB(a.db)
	c := db.C(coll)
	find := func(q *mgo.Query) func() { return func() { must(t, q.All(new([]legacyM))) } }
	pipe := func(stages ...legacyM) func() { return func() { must(t, c.Pipe(stages).All(new([]legacyM))) } }
	queries := map[string]func(){
		"spouse":           find(c.Find(legacyM{"spouse": nil})),
		"$where":           find(c.Find(legacyM{"$where": mgobson.JavaScript{Code: "this._id < 3 && uneval(this.city)"}})),
		"filter {name: ?}": find(c.Find(legacyM{"name": "SECRET5"})),
		"filter {city: ?}": find(c.Find(legacyM{"city": 1}).Batch(10)),
		"$gt":              find(c.Find(legacyM{"city": legacyM{"$gt": 0}}).Limit(3)),
		"sort":             find(c.Find(nil).Sort("city").Limit(20)),
		"$sample":          pipe(legacyM{"$sample": legacyM{"size": 5}}),
		"$addToSet":        pipe(legacyM{"$group": legacyM{"_id": "$city", "ids": legacyM{"$addToSet": "$_id"}, "first": legacyM{"$first": "$name"}}}),
		"count":            func() { legacyMgoCount(t, c.Find(legacyM{"at": 3})) },
		"distinct":         func() { must(t, c.Find(nil).Distinct("city", new([]int))) },
		"update": func() {
			must(t, c.Update(legacyM{"name": legacyM{"$eq": "SECRET1"}}, legacyM{"$set": legacyM{"city": 1}}))
		},
		"delete": func() { _, err := c.RemoveAll(legacyM{"_id": legacyM{"$lt": 0}}); must(t, err) },
	}
	busy := db.C("busy")
	queries[".busy"] = find(busy.Find(nil))
	stop := writeToBoth(t, a.db, old, next)
	for _, query := range queries {
		query()
	}
	rows := map[string]status.ComparedShape{}
	for words, query := range queries {
		rows[words] = a.awaitCompared(words, query)
	}
	stop()

	equal(t, "the difference of undefined", fmt.Sprint(rows["spouse"].Difference), "&{1 0 false []}")
	equal(t, "the removed function fails", rows["$where"].Failed > 0 && len(rows["$where"].Codes) == 1, true)
	for words, row := range rows {
		equal(t, words+" differs or fails", row.Different+row.Failed > 0, words == "spouse" || words == "$where")
		equal(t, words+" has lost its index", row.LostIndex, words == "filter {name: ?}" || words == "update")
		equal(t, words+" was not checked", row.NotChecked, 0)
	}
	printed := a.begin("compare")
	printed.fails("documents: 1 here, 0 there", "fails there with code", "scans the collection there")
	for _, shown := range []string{string(printed.output), a.get("/api/compare"), a.get("/metrics"), a.proxy.Log()} {
		equal(t, "a value is in "+shown, strings.Contains(shown, "SECRET"), false)
	}
	equal(t, "the profiler has the query", number(t, there.ok("count", "system.profile", "query", doc("command.comment", rows["spouse"].Shape)), "n") > 0, true)
	equal(t, "writes there", number(t, there.ok("count", "system.profile", "query", doc("ns", a.db+"."+coll, "op", doc("$in", bson.A{"update", "remove"}))), "n"), 0)
	equal(t, "different, in the metrics", a.scrape().sum("compared_requests_total", "result=different") > 0, true)
	mentions(t, a.do("legacy"), "OP_QUERY", "getnonce", "127.0.0.1")

	a.browse("warns", "1 document here and 0 there", "getnonce")

	// Mend, compare afresh, and move.
	for _, side := range []*client{here, there} {
		side.ok(updateOf(7, doc("$set", doc("spouse", nil)))...)
	}
	there.ok("createIndexes", coll, "indexes", bson.A{doc("key", doc("name", 1), "name", "name_1")})
	a.options.cluster = ""
	a.reload()
	a.compareWith(next.URI())
	for _, words := range []string{"spouse", "filter {name: ?}"} {
		row := a.awaitCompared(words, queries[words])
		equal(t, words+" is mended", row.Same > 0 && !row.LostIndex, true)
	}
	a.do("compare")
	a.do("pause")
	a.options.uri, a.options.cluster = next.URI(), ""
	a.reload()
	a.do("resume")
	equal(t, "people with no spouse", legacyMgoCount(t, c.Find(legacyM{"spouse": nil})), 1)
}

// writeToBoth has a collection change on both sets, which never agree.
func writeToBoth(t *testing.T, db string, sets ...*mongotest.ReplicaSet) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var writers sync.WaitGroup
	for _, set := range sets {
		writers.Go(func() {
			for ctx.Err() == nil {
				_, _ = set.Members()[0].Command(ctx, db, doc("update", "busy", "updates", bson.A{doc("q", doc("_id", 0), "u", doc("v", bson.NewObjectID()), "upsert", true)}))
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	stop = func() {
		cancel()
		writers.Wait()
	}
	t.Cleanup(stop)
	return stop
}

// TestAVerdictIsAboutTheClientsOwnQuery has a copy with the documents in another order, which lacks the newest in some collections.
func TestAVerdictIsAboutTheClientsOwnQuery(t *testing.T) {
	t.Parallel()
	first, other := mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{}), mongotest.Use(t, mongotest.StartStandalone, mongotest.Options{})
	a := startProxy(t, proxyOptions{uri: first.URI(), admin: true})
	a.compareWith(other.URI())
	c, here, there := a.dial(), a.direct(first), a.direct(other)
	var stored []bson.D
	for i := range 300 {
		stored = append(stored, doc("_id", i, "g", i%3, "d", 250-i, "n", []any{1, 1.0}[i/150], "p", bson.A{float64(299-i) / 10, 0}, "name", "SECRET"))
	}
	reversed := slices.Clone(stored)
	slices.Reverse(reversed)
	aggregate := func(stages ...any) []any { return []any{"aggregate", "pipeline", bson.A(stages), "cursor", doc()} }
	cases := map[string]struct {
		lacks   int
		command []any
		want    string
	}{
		"pushed":   {0, aggregate(doc("$group", doc("_id", "$g", "l", doc("$push", "$_id"))), doc("$project", doc("l", doc("$slice", bson.A{"$l", 2})))), "same"},
		"bucket":   {0, aggregate(doc("$bucket", doc("groupBy", "$g", "boundaries", bson.A{0, 5}, "output", doc("f", doc("$first", "$_id"))))), "same"},
		"numbers":  {0, []any{"distinct", "key", "n"}, "same"},
		"late":     {0, []any{"find", "filter", doc("$expr", doc("$divide", bson.A{1, "$d"})), "batchSize", 2}, "no second look"},
		"ties":     {0, aggregate(doc("$project", doc("_id", 0, "g", 1, "d", 1)), doc("$sort", doc("g", 1))), "no fixed order"},
		"natural":  {1, []any{"find", "sort", doc("$natural", -1), "limit", 1}, "no fixed order"},
		"nearest":  {1, []any{"find", "filter", doc("p", doc("$near", bson.A{0, 0})), "limit", 1}, "no fixed order"},
		"byCount":  {1, aggregate(doc("$sortByCount", doc("$gt", bson.A{"$_id", 0})), doc("$limit", 1)), "different"},
		"computed": {1, aggregate(doc("$group", doc("_id", nil, "k", doc("$max", "$name"), "v", doc("$sum", 1))), doc("$project", doc("m", doc("$arrayToObject", bson.A{bson.A{doc("k", "$k", "v", "$v")}})))), "different"},
	}
	for name, test := range cases {
		for side, documents := range map[*client][]bson.D{here: stored, there: reversed[test.lacks:]} {
			side.ok("insert", name, "documents", documents)
			side.ok("createIndexes", name, "indexes", bson.A{doc("key", doc("p", "2d"), "name", "p")})
		}
		c.ok(slices.Insert(test.command, 1, any(name))...)
	}
	c.write(c.unacknowledged(2, "update", "late", "updates", bson.A{doc("q", doc(), "u", doc("$bad", doc("a", 1)))}))
	verdict := func(words string) string {
		row := a.awaitCompared(words, func() {})
		return strings.Repeat("same", int(row.Same)) + strings.Repeat("different", int(row.Different)) + strings.Repeat("failed", int(row.Failed)) + strings.Join(row.Reasons, "")
	}
	for name, test := range cases {
		equal(t, name, verdict(fmt.Sprint(test.command[0], " ", a.db, ".", name)), test.want)
	}
	equal(t, "an unacknowledged write that fails on both", verdict("$bad"), "no second look")
	equal(t, "a value is shown", strings.Contains(a.get("/api/compare"), "SECRET"), false)

	// More rare shapes differ at once than can be looked at again at once.
	const burst = 70
	here.ok(insertOf(doc())...)
	before := a.compared().Clusters[0].Different
	for i := range burst {
		c.ok("find", coll, "filter", doc(fmt.Sprint("f", i), nil))
	}
	for want := range uint64(burst) {
		await(t, "a further difference", func() bool { return a.compared().Clusters[0].Different > before+want })
	}
}

func TestClientsNoticeNothingOfTheOtherCluster(t *testing.T) {
	t.Parallel()
	other := startSecured(t, nil)
	must(t, other.CreateUser(t.Context(), "admin", "nobody", passwordMarker, doc("role", "read", "db", "elsewhere")))
	a := startProxy(t, proxyOptions{admin: true})
	a.seed(maxCompared + 1)
	c := a.dial()
	find := func(field string) func() { return func() { c.ok("find", coll, "filter", doc(field, 0), "limit", 1) } }

	a.compareWith(mongotest.WithAccount(other.URI(), "nobody", passwordMarker))
	equal(t, "the reasons", fmt.Sprint(a.awaitCompared("a: ?", find("a")).Reasons), "[no rights]")

	a.compareWith(mongotest.WithAccount(other.URI(), "nobody", passwordMarker+"wrong"))
	await(t, "a problem", func() bool { find("b")(); return a.compared().Clusters[0].Problem != "" })
	a.begin("compare").fails("cannot be compared now", "rejected the login")

	a.compareWith(other.URI())
	a.direct(other).ok("ping", 1)
	_, err := other.Command(t.Context(), a.db, doc(insertOf(numbered(maxCompared+1)...)...))
	must(t, err)
	large := a.awaitCompared("v: ?", func() { c.ok("find", coll, "filter", doc("v", 0), "singleBatch", true) })
	equal(t, "a large result", fmt.Sprint(large.Same, large.Reasons), "0 [too large]")
	awaitCount(t, "cursors that the second look has left", 0, func() int { return a.openCursors(a.primary()) })
	equal(t, "a write to no collection", fmt.Sprint(a.awaitCompared("delete", func() { c.ok("delete", "absent", "deletes", bson.A{doc("q", doc(), "limit", 1)}) }).Reasons), "[no collection]")

	must(t, other.Freeze())
	await(t, "dropped samples", func() bool {
		for i := range 200 {
			find(fmt.Sprint("f", i))()
		}
		return a.scrape().sum("compared_requests_total", "result=dropped") > 0
	})
	other.Kill()
	find("c")()
	equal(t, "a password is shown", strings.Contains(a.proxy.Log()+a.get("/api/status"), passwordMarker), false)
}

// maxCompared is the most documents in a result that is compared.
const maxCompared = 10_000

func TestLegacyListsWhoUsesWhat(t *testing.T) {
	t.Parallel()
	d := anySecure(t)
	a := d.startProxy(t, proxyOptions{uri: d.anonymous(), admin: true})
	u := a.user("writer", "readWrite")
	a.connect(a.uriFor(u, a.address())).insert(doc())
	mentions(t, a.do("legacy"), "no application has used anything")

	named, nameless := legacyOver(a.dial().introduce("billing", "ancient")), legacyOver(a.as(u))
	accepted(t, u.begin(named.client, secureStyle{mechanism: secureSHA1}).finish())
	named.run("eval", "1")
	named.ok("find", coll, "snapshot", true)
	named.run("find", coll, "ntoreturn", 1)
	named.run("planCacheListQueryShapes", coll)
	nameless.insert(0, doc())
	nameless.lastError()
	nameless.in("system.namespaces").find(legacyQuery{})
	var found admin.Legacy
	must(t, json.Unmarshal([]byte(a.do("legacy", "--json")), &found))
	var got []string
	for _, row := range found.Rows {
		got = append(got, strings.Join(strings.Fields(fmt.Sprintln(row.AppName, row.Driver, row.User, row.Address, row.Feature, row.Requests)), " "))
		equal(t, "it was seen lately", time.Since(row.LastSeen) < time.Hour, true)
	}
	who := "writer@" + a.db + " 127.0.0.1 "
	equal(t, "the rows", strings.Join(got, "\n"), strings.Join([]string{who + "OP_INSERT 1", who + "OP_QUERY 2", who + "getLastError 1", who + "system.namespaces 1",
		"billing ancient SCRAM-SHA-1 1", "billing ancient an old option of find 2", "billing ancient eval 1", "billing ancient planCacheListQueryShapes 1"}, "\n"))
	equal(t, "in the metrics", a.scrape().sum("legacy_requests_total", "feature=OP_QUERY"), 2)
}

func TestCompareDoesNotPassWithoutEveryPeersFindings(t *testing.T) {
	t.Parallel()
	a, b := startPeers(t, proxyOptions{cluster: "compare: {uri: '" + standalone(t).URI() + "'}"})
	a.awaitCompared("find", func() { a.dial().ok("find", "absent") })
	a.do("compare")
	must(t, b.proxy.Freeze())
	defer func() { must(t, b.proxy.Thaw()) }()
	a.begin("compare").fails("a peer has not answered")
}
