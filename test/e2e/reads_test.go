package e2e

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"gopkg.in/mgo.v2"
	mgobson "gopkg.in/mgo.v2/bson"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	freshReads = "readPreference: secondaryPreferred, readYourWrites: true"
	// patientReads keeps a busy machine from being why a read falls back.
	patientReads = "reads: {maxWait: 1m}"
)

func (a *app) readsOn(servers ...*mongotest.Server) (n int) {
	a.t.Helper()
	metrics := a.scrape()
	for _, s := range servers {
		n += metrics.sum("member_reads_total", "member="+s.Address)
	}
	return n
}

func (a *app) fallbacks(reason string) int {
	a.t.Helper()
	return a.scrape().sum("read_fallbacks_total", "reason="+reason)
}

// startReading returns a proxy that knows every member, in front of numbered(2).
func startReading(t *testing.T, set failoverSet, options proxyOptions) *app {
	t.Helper()
	options.uri, options.admin = set.URI()+longTimeouts+wideWindow, true
	a := startProxy(t, options)
	a.dial().ok(everywhere(insertOf(numbered(2)...))...)
	a.awaitMetric(3, "member_up")
	return a
}

// explainedBy returns the address of the member that a query goes to.
func (c *client) explainedBy() string {
	c.t.Helper()
	return fmt.Sprint("127.0.0.1:", number(c.t, c.ok("explain", doc("find", coll)), "serverInfo", "port"))
}

func atOnce(write []any) []any { return append(write, "writeConcern", doc("w", 1)) }

// stopApplying keeps the secondaries from all further writes, until resume is called.
func stopApplying(t *testing.T, primary *mongotest.Server, secondaries ...*mongotest.Server) (resume func()) {
	t.Helper()
	for _, s := range secondaries {
		stopCopying(t, s, primary)
	}
	return func() {
		for _, s := range secondaries {
			must(t, s.FailPoint(t.Context(), "stopReplProducer", "off", nil))
		}
	}
}

func TestReadYourWrites(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"a secondary's read waits for each kind of write", readsWaitForEachKindOfWrite},
		{"secondaries serve reads that follow writes", readsAreServedBySecondaries},
		{"a member that is behind is left until it has caught up", readsLeaveAMemberThatIsBehind},
		{"a frozen member's reads are moved", readsLeaveAFrozenMember},
		{"mode secondary waits or fails", readsInModeSecondary},
		{"they go on after an election", readsAfterAnElection},
		{"a majority read waits for a new primary's first majority", readsOnANewPrimary},
		{"they keep to the set's default read concern", readsAtTheDefaultConcern},
		{"they see writes through another instance, or none", readsSeeAnyonesWrites},
		{"views and time series are read on secondaries", readsOfViews},
		{"what each member has for itself is read on the primary", readsOfLocal},
		{"a getMore waits too, and goes on if it cannot", readsOfLaterBatches},
		{"one that misses an index goes to the primary", readsThatMissAnIndex},
		{"with no primary they wait for one", readsWithNoPrimary},
		{"maxLag", readsKeepToMaxLag},
		{"a slow member, and one that has just started, get less", readsAreShared},
	})
}

func readsWaitForEachKindOfWrite(t *testing.T, set failoverSet) {
	plain := reserveAddress(t)
	a := startReading(t, set, proxyOptions{listener: freshReads, cluster: patientReads + ", replay: {writes: true}", otherListeners: []string{"address: '" + plain + "'"}})
	primary, reader, writer := set.primary(t), a.dial(), dial(t, plain, a.db)
	merge := func(cursor bson.D) []any {
		return atOnce([]any{"aggregate", "source", "cursor", cursor, "pipeline", bson.A{doc("$project", doc("_id", 0)), doc("$merge", coll)}})
	}
	writer.ok("insert", "source", "documents", numbered(1))
	documents := 2
	for name, write := range map[string]func(){
		"an insert":      func() { writer.ok(atOnce(insertOf(doc()))...) },
		"one that fails": func() { writer.run(atOnce(insertOf(doc(), doc("_id", 0)))...) },
		"an old opcode":  func() { old := legacyOver(writer); old.insert(0, doc()); old.lastError("w", 1) },
		"w: 0":           func() { reader.write(reader.unacknowledged(0, insertOf(doc())...)) },
		"$merge":         func() { writer.ok(merge(doc())...) },
		"a later $merge": func() {
			writer.ok("getMore", cursorID(t, writer.ok(merge(doc("batchSize", 0))...)), "collection", "source")
		},
		"a transaction": func() {
			x := newTransaction()
			writer.ok(x.with(insertOf(doc())...)...)
			writer.on("admin").ok(atOnce(x.with("commitTransaction", 1))...)
		},
	} {
		resume := stopApplying(t, primary, set.others(primary)...)
		write()
		reader.send("count", coll, "query", doc("_id", doc("$exists", true)))
		await(t, "the read after "+name+" to wait", func() bool {
			return slices.ContainsFunc(list[status.Activity](a, "requests").Requests, func(r status.Request) bool { return r.Stage == "held" })
		})
		resume()
		documents++
		equal(t, "documents after "+name, number(t, accepted(t, reader.reply()), "n"), documents)
	}
	resume := stopApplying(t, primary, set.others(primary)...)
	writer.ok(atOnce([]any{"create", "made"})...)
	reader.send("listCollections", 1, "filter", doc("name", "made"))
	reader.unanswered()
	resume()
	equal(t, "collections", len(batch(t, reader.reply())), 1)
	equal(t, "reads on the primary", a.readsOn(primary), 0)
}

func readsAreServedBySecondaries(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads, cluster: patientReads})
	reader, writer, primary := a.dial(), a.dial(), set.primary(t)
	for i := range 200 {
		acknowledged := atOnce
		if i%4 == 2 {
			acknowledged = failoverMajority
		}
		at := writer.ok(acknowledged(failoverIncrement(0))...).Lookup("operationTime")
		concern := []bson.D{doc(), doc("level", "local"), doc("level", "majority"), doc("afterClusterTime", at)}[i%4]
		if i%4 == 2 && serverAtLeast(t, 5, 0) { // whose reply tells of more than a majority has
			reader.ok("find", coll, "readConcern", doc("level", "snapshot"))
		}
		equal(t, "v", number(t, batch(t, reader.ok("find", coll, "filter", doc("_id", 0), "readConcern", concern))[0], "v"), i+1)
	}
	for _, m := range set.others(primary) {
		equal(t, "a secondary has had reads", a.readsOn(m) > 0, true)
	}
	equal(t, "reads on the primary", a.readsOn(primary), 0)
	reader.ok("find", coll, "readConcern", doc("level", "available"))
	equal(t, "reads on the primary, and for their concern", fmt.Sprint(a.readsOn(primary), a.fallbacks("read_concern")), "1 1")
}

func readsLeaveAMemberThatIsBehind(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c, primary := a.dial(), set.primary(t)
	stuck, locked := set.others(primary)[0], set.others(primary)[1]
	resume := stopApplying(t, primary, stuck)
	must(t, locked.Admin(t.Context(), doc("fsync", 1, "lock", true)))
	unlock := sync.OnceFunc(func() { must(t, locked.Admin(t.Context(), doc("fsyncUnlock", 1))) })
	defer unlock()
	v := 0
	read := func() {
		found := batch(t, c.ok("find", coll, "filter", doc("_id", 0), "readConcern", doc("level", "local"))) // members are behind at each level apart
		equal(t, "v", number(t, found[0], "v"), v)
	}
	for v < 50 {
		c.ok(atOnce(failoverIncrement(0))...)
		v++
		read()
	}
	equal(t, "waits", a.scrape().sum("read_waits_total"), 2)
	equal(t, "the reasons", fmt.Sprint(a.fallbacks("timeout"), a.fallbacks("behind"), a.scrape().sum("member_behind")), "2 48 2")
	resume()
	unlock()
	// With a write before each read, a member of a busy machine would rightly stay behind.
	await(t, "both to serve reads again", func() bool {
		read()
		return a.readsOn(stuck) > 0 && a.readsOn(locked) > 0
	})
	a.awaitMetric(0, "member_behind")
}

func readsLeaveAFrozenMember(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c, secondaries := a.dial(), set.others(set.primary(t))
	await(t, "both to serve reads", func() bool { return c.value(0) == 0 && a.readsOn(secondaries[0]) > 0 && a.readsOn(secondaries[1]) > 0 })
	for _, m := range secondaries {
		must(t, m.Freeze())
	}
	for range 10 { // with no write since, both are known to have all
		equal(t, "v", c.value(0), 0)
	}
	for _, m := range secondaries {
		must(t, m.Thaw())
	}
	before := a.readsOn(secondaries...)
	await(t, "them to serve reads again", func() bool { return c.value(0) == 0 && a.readsOn(secondaries...) > before })
}

func readsInModeSecondary(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: "readPreference: secondary, readYourWrites: true"})
	c, primary := a.dial(), set.primary(t)
	resume := stopApplying(t, primary, set.others(primary)...)
	c.ok(atOnce(failoverIncrement(0))...)
	reply := c.run("find", coll, "maxTimeMS", 300)
	refusedWith(t, reply, failoverCodeMaxTime)
	mentions(t, text(reply, "errmsg"), "lack writes")
	c.on("admin").ok("currentOp", 1, "$readPreference", prefer("secondary"))
	c.send("find", coll, "filter", doc("_id", 0))
	a.awaitHeld(1)
	resume()
	equal(t, "v", number(t, batch(t, c.reply())[0], "v"), 1)
	equal(t, "reads on the primary", a.readsOn(primary), 0)
}

func readsAfterAnElection(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c, old := a.dial(), set.primary(t)
	set.stepDown(t)
	const v = 20
	for i := range v {
		c.ok(atOnce(failoverIncrement(0))...)
		equal(t, "v", c.value(0), i+1)
	}
	before := a.readsOn(old)
	await(t, "the old primary to serve reads", func() bool {
		equal(t, "v", c.value(0), v)
		return a.readsOn(old) > before
	})

	primary := set.primary(t)
	defer stopApplying(t, primary, set.others(primary)...)()
	c.ok(atOnce(failoverIncrement(0))...)
	equal(t, "v through an instance that has just started", a.secondInstance().dial().value(0), v+1)
}

// stopSnapshots keeps the members' majority reads at the present, until resume is called or the test ends.
func stopSnapshots(t *testing.T, members ...*mongotest.Server) (resume func()) {
	t.Helper()
	return turnOn(t, "disableSnapshotting", members...)
}

func readsOnANewPrimary(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: "readYourWrites: true", cluster: patientReads})
	c, next := a.dial(), set.others(set.primary(t))[0]
	direct, read := a.direct(next), []any{"count", coll, "query", doc("v", 1), "readConcern", doc("level", "majority")}
	await(t, "a majority read to see the collection", func() bool {
		return len(batch(t, direct.ok("find", coll, "readConcern", doc("level", "majority"), "$readPreference", prefer("secondary")))) == 2
	})
	before, resume := c.count("v", 1), stopSnapshots(t, next)
	c.ok(everywhere(failoverIncrement(0))...)
	must(t, set.StepUp(t.Context(), next))
	if !serverAtLeast(t, 8, 1) { // later servers make the read wait themselves
		equal(t, "documents directly", number(t, direct.ok(read...), "n"), before)
	}
	c.ok(atOnce([]any{"insert", "other", "documents", bson.A{doc()}})...) // so that the proxy knows the new primary
	c.send(read...)
	c.unanswered()
	resume()
	direct.ok("insert", "other", "documents", numbered(1))
	equal(t, "documents", number(t, accepted(t, c.reply()), "n"), before+1)
}

func readsAtTheDefaultConcern(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	primary := set.primary(t)
	must(t, primary.Admin(t.Context(), doc("setDefaultRWConcern", 1, "defaultReadConcern", doc("level", "majority"))))
	defer func() {
		must(t, primary.Admin(t.Context(), doc("setDefaultRWConcern", 1, "defaultReadConcern", doc())))
	}()
	a := startReading(t, set, proxyOptions{listener: freshReads})
	c, v := a.dial(), 1
	c.ok(failoverMajority(failoverIncrement(0))...)
	await(t, "a secondary to serve reads", func() bool {
		equal(t, "v", c.value(0), v)
		return a.readsOn(set.others(primary)...) > 0
	})
	stopSnapshots(t, set.others(primary)...)
	at := c.ok(failoverMajority(failoverIncrement(0))...).Lookup("operationTime")
	for range 10 {
		equal(t, "v", c.value(0), v+1)
		c.ok("find", coll, "readConcern", doc("afterClusterTime", at)) // which a server runs at the level local
		if serverAtLeast(t, 6, 0) {
			joined := c.ok("aggregate", 1, "cursor", doc(), "pipeline", bson.A{doc("$documents", bson.A{}), doc("$unionWith", coll), doc("$match", doc("_id", 0))})
			equal(t, "v through aggregate: 1", number(t, batch(t, joined)[0], "v"), v+1)
		}
	}
}

func readsKeepToMaxLag(t *testing.T, set failoverSet) {
	a := startReading(t, set, proxyOptions{listener: "readPreference: {mode: secondaryPreferred, maxLag: 1s}"})
	c, primary := a.dial(), set.primary(t)
	stuck, sound := set.others(primary)[0], set.others(primary)[1]
	awaitReadsOn := func(want ...*mongotest.Server) {
		t.Helper()
		await(t, "reads to settle", func() bool {
			served := map[string]bool{}
			for range 30 {
				served[c.explainedBy()] = true
			}
			return len(served) == len(want) && served[want[0].Address] && served[want[len(want)-1].Address]
		})
	}
	awaitReadsOn(stuck, sound)
	resume := stopApplying(t, primary, stuck)
	c.ok(atOnce(failoverIncrement(0))...)
	awaitReadsOn(sound)
	resumeOther := stopApplying(t, primary, sound)
	c.ok(atOnce(failoverIncrement(0))...)
	awaitReadsOn(primary)
	equal(t, "reads have fallen back", a.fallbacks("max_lag") > 0, true)
	resume()
	resumeOther()
	awaitReadsOn(stuck, sound)
}

func readsAreShared(t *testing.T, set failoverSet) {
	needsServer(t, 5, 0)
	a := startReading(t, set, proxyOptions{listener: "readPreference: secondary", cluster: "reads: {warmUp: 1h}", query: "&heartbeatFrequencyMS=500"})
	c, secondaries := a.dial(), set.others(set.primary(t))
	var usual time.Duration // what a read took, in the last round, on a member that is not delayed
	getsLess := func(m *mongotest.Server) bool {
		before, took := a.readsOn(m), make([]time.Duration, 200)
		for i := range took {
			began := time.Now()
			c.value(0)
			took[i] = time.Since(began)
		}
		slices.Sort(took)
		usual = took[len(took)/4]
		n := a.readsOn(m) - before
		return n > 0 && n < 40
	}
	await(t, "the slow one to get less", func() bool {
		// A member is slow only beside another, and on a busy machine that one takes long too.
		delay := 30*time.Millisecond + 10*usual
		must(t, secondaries[0].FailPoint(t.Context(), "failCommand", "alwaysOn",
			doc("failCommands", bson.A{"find"}, "appName", a.db, "blockConnection", true, "blockTimeMS", delay.Milliseconds())))
		return getsLess(secondaries[0])
	})
	must(t, secondaries[0].FailPoint(t.Context(), "failCommand", "off", nil))

	secondaries[1].Kill()
	must(t, secondaries[1].Start(t.Context()))
	// It would get less in the round in which it is found again, with or without a warm-up.
	before := a.readsOn(secondaries[1])
	await(t, "the new one to be found", func() bool { c.value(0); return a.readsOn(secondaries[1]) > before })
	await(t, "the new one to get less", func() bool { return getsLess(secondaries[1]) })
}

func TestARuleMovesReadsByAReload(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), admin: true})
	a.seed(1)
	reports, other := a.introduce("reports", "raw"), a.dial()
	reports.readsReach(nil, member(t, east))
	a.setRules("{name: west, match: {appName: reports}, readPreference: {mode: secondary, tags: 'dc:west'}, readYourWrites: true}, {name: later, match: {appName: reports}, readPreference: nearest}")
	reports.readsReach(nil, member(t, west))
	reports.readsReach(prefer("primary"), member(t, east))
	other.readsReach(nil, member(t, east))
	for v := range 50 {
		other.ok(atOnce(failoverIncrement(0))...)
		equal(t, "v", reports.value(0), v+1)
	}
}

func TestFreshReadsRunAsTheirOwnUser(t *testing.T) {
	t.Parallel()
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Options: mongotest.Options{Security: mongotest.Security{Login: true}},
		ElectionTimeout: 10 * time.Minute, Members: make([]mongotest.Member, 2)})
	a := startProxy(t, proxyOptions{uri: set.URI(), admin: true, cluster: patientReads, listener: "readPreference: {mode: secondary, maxLag: 1m}, readYourWrites: true"})
	primary, err := set.Primary(t.Context())
	must(t, errors.Join(err, primary.CreateUser(t.Context(), a.db, "app", "secret", "readWrite")))
	client, err := mongo.Connect(options.Client().ApplyURI("mongodb://app:secret@" + a.proxy.Address + "/" + a.db + "?w=1"))
	must(t, err)
	defer func() { must(t, client.Disconnect(t.Context())) }()
	for i := range int64(50) {
		_, err := client.Database(a.db).Collection(coll).InsertOne(bounded(t), doc())
		n, countErr := client.Database(a.db).Collection(coll).CountDocuments(bounded(t), doc())
		must(t, errors.Join(err, countErr))
		equal(t, "documents", n, i+1)
	}
	_, err = client.Database(a.db).Collection(coll).InsertOne(bounded(t), doc())
	must(t, err)
	mentions(t, fmt.Sprint(client.Database("forbidden").Collection(coll).FindOne(bounded(t), doc()).Err()), "not authorized")

	must(t, primary.CreateUser(t.Context(), a.db, "monitor", "secret", "dbAdmin")) // who may not run find
	monitor := legacyConnect(t, "mongodb://monitor:secret@"+a.proxy.Address+"/"+a.db).Database(a.db).Collection(coll)
	for i := range 10 {
		_, err = client.Database(a.db).Collection(coll).InsertOne(bounded(t), doc())
		stats, statsErr := monitor.Aggregate(bounded(t), bson.A{doc("$collStats", doc("count", doc()))})
		must(t, errors.Join(err, statsErr))
		equal(t, "a result", stats.Next(bounded(t)), true)
		equal(t, "documents by $collStats", number(t, stats.Current, "count"), 52+i)
	}
	equal(t, "reads on the primary", a.readsOn(primary), 0)
}

func TestFreshReadsGoToAShardsPrimary(t *testing.T) {
	t.Parallel()
	a := startProxy(t, proxyOptions{uri: sharded(t).URI(), admin: true, listener: "readPreference: secondary, readYourWrites: true"})
	c := a.dial()
	c.ok(insertOf(numbered(1)...)...)
	equal(t, "v", c.value(0), 0) // the shards have no secondary
	equal(t, "reads that fell back", a.fallbacks("sharded"), 1)
}

func TestASecondListenerStandsAsTheSetsSecondary(t *testing.T) {
	t.Parallel()
	second := "present: replicaSet, role: secondary, address: '" + reserveAddress(t) + "'"
	tagged := "present: replicaSet, role: secondary, readPreference: {mode: secondary, tags: 'dc:north'}, address: '" + reserveAddress(t) + "'"
	a := startProxy(t, proxyOptions{uri: replicaSet(t).URI(), admin: true, listener: "present: replicaSet, setName: shown", otherListeners: []string{second, tagged}})
	a.seed(1)
	a.awaitMetric(3, "member_up")
	client, err := mongo.Connect(options.Client().ApplyURI(a.proxy.URI() + "/?replicaSet=shown&readPreference=secondary"))
	must(t, err)
	defer func() { must(t, client.Disconnect(t.Context())) }()
	must(t, client.Database(a.db).Collection(coll).FindOne(bounded(t), doc()).Err())
	equal(t, "the Go driver's reads on secondaries", a.readsOn(member(t, west), member(t, north)), 1)

	old, err := mgo.Dial(a.proxy.URI() + "/?replicaSet=shown")
	must(t, err)
	defer old.Close()
	must(t, old.DB(a.db).C(coll).Insert(map[string]int{"_id": 1}))
	old.SetMode(mgo.Secondary, true)
	old.SelectServers(mgobson.D{{Name: "dc", Value: "north"}})
	var server struct{ Host string }
	must(t, old.DB(a.db).C(coll).Pipe([]mgobson.M{{"$collStats": mgobson.M{}}}).One(&server))
	equal(t, "the member that mgo has reached", addressOf(t, server.Host), member(t, north).Address)
}
