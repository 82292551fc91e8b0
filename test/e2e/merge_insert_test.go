package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func TestAMergedInsertGetsTheReplyThatItGetsAlone(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	c, random := startCrowd(t, proxyOptions{}), rand.New(rand.NewPCG(*mergeSeed, 1))
	direct := c.direct(member(t, east))
	twin := direct.on(newDatabase())
	defer direct.ok("dropDatabase", 1)
	defer twin.ok("dropDatabase", 1)
	const rounds = 20
	for round := range rounds {
		name, keys := fmt.Sprint("c", round), slices.Concat(pick(random, keyFamilies...), pick(random, keyFamilies...))
		for _, db := range []*client{direct, twin} {
			db.ok("create", name, "validator", doc("v", doc("$ne", 3)))
		}
		concern := pick(random, doc(), doc("w", 1), doc("w", "majority"), doc("w", 3, "j", true), doc("w", 4), doc("w", "nowhere"))
		requests := make([][]any, crowdSize)
		for i := range requests {
			requests[i] = []any{"insert", name, "documents", bson.A{doc("_id", pick(random, keys...), "v", random.IntN(8), "by", i)},
				"ordered", random.IntN(2) == 0, "writeConcern", concern}
		}
		replies := c.run(func(i int) []any { return requests[i] })
		// Of those with the same key any may be the first. So the twin gets those that were stored, and then the others.
		for _, stored := range []bool{true, false} {
			for i, reply := range replies {
				if n, _ := reply.Lookup("n").AsInt64OK(); stored == (n == 1) {
					alone := strings.ReplaceAll(timeless(t, twin.run(requests[i]...)), twin.db, c.db)
					equal(t, fmt.Sprint("seed ", *mergeSeed, ", the reply to ", requests[i]), timeless(t, reply), alone)
				}
			}
		}
		all := []any{"find", name, "sort", doc("by", 1)}
		equal(t, "the documents", fmt.Sprint(batch(t, direct.run(all...))), fmt.Sprint(batch(t, twin.run(all...))))
	}
	if merged := c.merged("insert"); merged < rounds {
		t.Errorf("only %d inserts were merged", merged)
	}
}

// startInserters gives each insert that goes alone a connection, once the one in the pool is blocked.
func startInserters(t *testing.T, o proxyOptions) *crowd {
	o.uri, o.relayed = member(t, east).URI(), true
	o = crowded(o)
	o.cluster = strings.Replace(o.cluster, "stallTime: 0s", "stallTime: 100ms", 1)
	a := startProxy(t, o)
	a.seed(1)
	return gather(a, a.dial)
}

func TestABlockedDocumentHoldsOnlyItsOwnInsert(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	t.Run("nearby", func(t *testing.T) { blockTwoInserts(t, startInserters(t, proxyOptions{})) })
	t.Run("while a probe waits for a connection for longer than its bound", func(t *testing.T) {
		c := startInserters(t, proxyOptions{})
		c.relay.SetRoundTrip(60 * time.Millisecond)
		c.relay.Cut()
		c.dial().count()
		blockTwoInserts(t, c)
	})
}

func blockTwoInserts(t *testing.T, c *crowd) {
	next, direct := 1, c.direct(member(t, east))
	await(t, "a batch with blocked documents", func() bool {
		before, x, blocked := c.scrape().sum("merged_commands_total"), newTransaction(), []int{10, 15}
		direct.ok(x.with(insertOf(doc("_id", next+blocked[0]))...)...)
		other := newTransaction()
		direct.ok(other.with(insertOf(doc("_id", next+blocked[1]))...)...)
		c.send(func(i int) []any { return insertOf(doc("_id", next+i, "v", 1)) })
		for i, client := range c.clients {
			if !slices.Contains(blocked, i) {
				equal(t, "n", number(t, accepted(t, client.reply()), "n"), 1)
			}
		}
		c.clients[blocked[0]].unanswered()
		direct.on("admin").ok(other.with("commitTransaction", 1)...)
		equal(t, "the code after a commit", number(t, c.clients[blocked[1]].reply(), "writeErrors", "0", "code"), 11000)
		direct.on("admin").ok(x.with("abortTransaction", 1)...)
		equal(t, "n after an abort", number(t, accepted(t, c.clients[blocked[0]].reply()), "n"), 1)
		equal(t, "documents", direct.count("v", 1, "_id", doc("$gte", next)), crowdSize-1)
		next += crowdSize
		return c.scrape().sum("merged_commands_total") > before
	})
}

func TestUnblockedInsertsEndWhileTheTransactionIsOpen(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	t.Run("behind many blocked ones", func(t *testing.T) { blockInserts(t, startInserters(t, proxyOptions{}), 14, func() {}) })
	t.Run("after a probe's reply is lost", func(t *testing.T) {
		c := startInserters(t, proxyOptions{})
		blockInserts(t, c, 2, func() { c.relay.CutReply("stmtIds", 0) })
	})
}

// blockInserts has a transaction hold the documents of so many clients, which come one after another.
func blockInserts(t *testing.T, c *crowd, count int, prepare func()) {
	const first = 6
	next, direct := 1, c.direct(member(t, east))
	await(t, "a batch with blocked documents", func() bool {
		before, x := c.scrape().sum("merged_commands_total"), newTransaction()
		for i := range count {
			direct.ok(x.with(insertOf(doc("_id", next+first+i))...)...)
		}
		prepare()
		c.send(func(i int) []any { return insertOf(doc("_id", next+i, "v", 1)) })
		for _, client := range slices.Concat(c.clients[:first], c.clients[first+count:]) {
			equal(t, "n", number(t, accepted(t, client.reply()), "n"), 1)
		}
		direct.on("admin").ok(x.with("abortTransaction", 1)...) // which fails if it has expired
		for _, client := range c.clients[first : first+count] {
			equal(t, "n after the abort", number(t, accepted(t, client.reply()), "n"), 1)
		}
		equal(t, "documents", direct.count("v", 1, "_id", doc("$gte", next)), crowdSize)
		next += crowdSize
		return c.scrape().sum("merged_commands_total") > before
	})
}

func TestAProbeThatWaitsIsNotSentOnceItsClientHasLeft(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	const unblocked = 6
	server := member(t, east)
	c, x := startCrowd(t, proxyOptions{uri: server.URI()}), newTransaction()
	direct := c.direct(server)
	direct.ok("create", coll)
	direct.ok(x.with(insertOf(numbered(crowdSize)[unblocked:]...)...)...)
	c.send(func(i int) []any { return insertOf(doc("_id", i)) })
	for _, client := range c.clients[:unblocked] {
		accepted(t, client.reply())
	}
	release := c.occupy(server, 1)
	c.awaitMetric(1, "pool_waiting_requests")
	for _, client := range c.clients {
		must(t, client.conn.Close())
	}
	c.awaitMetric(1, "client_connections")
	direct.on("admin").ok(x.with("abortTransaction", 1)...)
	release()
	c.awaitMetric(0, "pool_waiting_requests")
	equal(t, "documents", c.dial().count(), unblocked)
}

func TestABlockedBatchSearchesForAPrimaryOnlyOnce(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	const unblocked = 6
	set := failoverSet{mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: make([]mongotest.Member, 1)})}
	c := startCrowd(t, proxyOptions{uri: set.URI(), query: "&serverSelectionTimeoutMS=4000"})
	direct := c.direct(set.Members()[0])
	direct.ok("create", coll)
	direct.ok(newTransaction().with(insertOf(numbered(crowdSize)[unblocked:]...)...)...)
	c.send(func(i int) []any { return insertOf(doc("_id", i)) })
	for _, client := range c.clients[:unblocked] {
		accepted(t, client.reply())
	}
	before := c.scrape().sum("requests_held_total")
	set.removePrimary(t)
	c.awaitMetric(1, "held_requests")
	for _, client := range c.clients[:crowdSize-1] { // and with them the one whose probe is held
		must(t, client.conn.Close())
	}
	mentions(t, text(c.clients[crowdSize-1].reply(), "errmsg"), "could not reach")
	equal(t, "inserts that were held after the probe", c.scrape().sum("requests_held_total")-before, 0)
}

func TestABatchWhoseReplyIsLostIsAppliedOnce(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	c, rounds := startInserters(t, proxyOptions{}), 0
	await(t, "a batch to be lost", func() bool {
		rounds++
		before := c.scrape().sum("merged_commands_total")
		cut := c.relay.CutReply(fmt.Sprint("lost in ", rounds), 0)
		replies := c.run(func(i int) []any {
			return insertOf(doc("v", 1, "note", fmt.Sprint(map[bool]string{true: "lost in "}[i == 10], rounds)))
		})
		<-cut
		for _, reply := range replies {
			equal(t, "n", number(t, accepted(t, reply), "n"), 1)
		}
		equal(t, "documents", c.direct(member(t, east)).count("v", 1), rounds*crowdSize)
		return c.scrape().sum("merged_commands_total") > before
	})
}

func TestInsertsAreMergedOnlyIfSetAndWithNoNumberOfTheirOwn(t *testing.T) {
	t.Parallel()
	c := startCrowd(t, proxyOptions{})
	for round := range 3 {
		c.run(func(int) []any { return append(insertOf(doc()), "lsid", session(), "txnNumber", int64(round+1)) })
	}
	c.options.cluster = "pool: {stallTime: 0s}"
	c.reload()
	for range 3 {
		c.run(func(int) []any { return insertOf(doc()) })
	}
	equal(t, "documents", c.clients[0].count(), 6*crowdSize)
	equal(t, "merged commands", c.scrape().sum("merged_commands_total"), 0)
}

func TestSlowInsertsAreNotTakenForBlockedOnes(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{Members: make([]mongotest.Member, 1)})
	c, server := startCrowd(t, proxyOptions{uri: set.URI()}), set.Members()[0]
	c.clients = c.clients[:6]
	await(t, "a slow batch", func() bool {
		before := c.scrape().sum("merged_commands_total")
		must(t, server.FailPoint(t.Context(), "failCommand", "alwaysOn", doc("failCommands", bson.A{"insert"}, "blockConnection", true, "blockTimeMS", 200)))
		for _, reply := range c.run(func(int) []any { return insertOf(doc()) }) {
			equal(t, "n", number(t, accepted(t, reply), "n"), 1)
		}
		return c.scrape().sum("merged_commands_total") > before
	})
}

func TestAKillOfOneSessionSparesTheRestOfItsBatch(t *testing.T) {
	t.Parallel()
	needsServer(t, 4, 4)
	set := mongotest.Use(t, mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{ElectionTimeout: 10 * time.Minute,
		Members: []mongotest.Member{{}, {Settings: bson.M{"priority": 0, "votes": 0}}}})
	primary, secondary := set.Members()[0], set.Members()[1]
	o := crowded(proxyOptions{uri: set.URI()})
	o.cluster = strings.Replace(o.cluster, "stallTime: 0s", "stallTime: 100ms", 1)
	a := startProxy(t, o)
	c, victim := gather(a, a.dial), session()
	c.clients = c.clients[:8]
	insert := func(i int) []any {
		return append(insertOf(doc()), "writeConcern", doc("w", 2), "lsid", map[bool]bson.D{true: victim, false: session()}[i == 5])
	}
	await(t, "a batch that waits for its write concern", func() bool {
		before := c.scrape().sum("merged_commands_total")
		c.run(insert)
		must(t, secondary.Freeze())
		c.send(insert)
		a.awaitRunning(primary, "insert", len(c.clients))
		a.dial().on("admin").ok("killSessions", bson.A{victim})
		equal(t, "the victim's code", number(t, c.clients[5].reply(), "writeConcernError", "code"), 11601)
		must(t, secondary.Thaw())
		for _, client := range slices.Delete(slices.Clone(c.clients), 5, 6) {
			equal(t, "another's write concern has failed", has(accepted(t, client.reply()), "writeConcernError"), false)
		}
		return c.scrape().sum("merged_commands_total") > before
	})
}
