package e2e

import (
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

const (
	codeInterrupted = 11601
	defaultReserve  = 10

	// Documents that a jam seeds, beside _id 0, which is the one to block on.
	smallID, largeID = 1, 2
	largeSize        = 200_000
)

// jamPath is one way for all the clients of a jam to reach the server.
type jamPath struct {
	name   string
	bypass bool // there is no proxy
	// query and cluster are as in proxyOptions.
	query, cluster string
	// places and writePlaces are how many requests, and how many writes, of one application reach the server. 0 is all.
	places, writePlaces int
}

var (
	directly         = jamPath{name: "directly", bypass: true}
	withDefaults     = jamPath{name: "with default settings"}
	underAHardCap    = jamPath{name: "under a hard cap", query: "&maxPoolSize=100", places: 100, writePlaces: 95}
	underACapOfFour  = jamPath{name: "under a hard cap", query: "&maxPoolSize=4", places: 4}
	cappedWithReplay = jamPath{name: "under a hard cap", query: "&maxPoolSize=4", cluster: "replay: {transactions: true, writes: true}", places: 4, writePlaces: 3}
	pathsOfAllJams   = []jamPath{directly, withDefaults, underAHardCap}
)

// jam is blocked work, and the clients around it. Unless a test says otherwise they are
// one application of one user, since that leaves the proxy the least to tell them apart by.
type jam struct {
	*app
	jamPath
	server  *mongotest.Server
	blocked []*client
}

// onEachPath makes a case that runs once for each path.
func onEachPath(paths []jamPath, run func(*testing.T, failoverSet, *jam)) func(*testing.T, failoverSet) {
	return func(t *testing.T, set failoverSet) {
		for _, path := range paths {
			t.Run(path.name, func(t *testing.T) { run(t, set, startJam(t, set, path)) })
		}
	}
}

func startJam(t *testing.T, set failoverSet, path jamPath) *jam {
	t.Helper()
	a := newApp(t, proxyOptions{uri: set.URI() + longTimeouts, query: path.query, cluster: path.cluster, admin: true})
	if !path.bypass {
		a.start()
	}
	j := &jam{app: a, jamPath: path, server: set.primary(t)}
	documents := append(numbered(2), doc("_id", largeID, "pad", strings.Repeat("x", largeSize)))
	a.direct(j.server).ok(failoverMajority(insertOf(documents...))...)
	return j
}

// join connects a client of the blocked application. The server knows it by the name that it knows the proxy by.
func (j *jam) join() *client {
	j.t.Helper()
	return j.joinAs(j.db)
}

func (j *jam) joinAs(application string) *client {
	j.t.Helper()
	if !j.bypass {
		return j.introduce(application, "raw")
	}
	return j.direct(j.server).introduce(application, "raw")
}

// block has n more clients each send a command that will not end.
func (j *jam) block(n int, send func(*client)) {
	j.t.Helper()
	for range n {
		c := j.join()
		send(c)
		j.blocked = append(j.blocked, c)
	}
}

// blockWrites returns once each write is at the server, or queues for a place that it may not have.
func (j *jam) blockWrites(n int, write []any) {
	j.t.Helper()
	// Clients are not read in the order in which they sent, so those that are to queue wait until the places are taken.
	if free := j.writePlaces - len(j.blocked); 0 < free && free < n {
		j.blockWrites(free, write)
		n -= free
	}
	j.block(n, func(c *client) { c.send(write...) })
	j.awaitWrites()
}

// awaitWrites proves, when it follows a step, that the writes were blocked throughout.
func (j *jam) awaitWrites() {
	j.t.Helper()
	want := len(j.blocked)
	if j.writePlaces != 0 {
		want = min(want, j.writePlaces)
	}
	awaitCount(j.t, "writes at the server", want, j.runningWrites)
	j.awaitQueued(len(j.blocked) - want)
}

func (j *jam) runningWrites() int {
	j.t.Helper()
	// An old server shows a transaction's first write as the query for its session's record.
	writes := bson.A{doc("op", "update"), doc("command.insert", coll), doc("command.find", "transactions")}
	return len(j.operations(j.server, "appName", j.db, "active", true, "$or", writes))
}

func (j *jam) awaitQueued(want int) {
	j.t.Helper()
	if !j.bypass {
		j.awaitMetric(want, "pool_waiting_requests")
	}
}

// fillUp has slow reads take the places that a hard cap keeps from writes, so that only the way out is left.
func (j *jam) fillUp() (release func()) {
	j.t.Helper()
	sleepers := make([]*client, j.places-j.writePlaces)
	for i := range sleepers {
		sleepers[i] = j.join()
		sleepers[i].sleep()
	}
	j.awaitSleepers(j.server, len(sleepers))
	return func() {
		j.t.Helper()
		j.wake(j.server)
		for _, c := range sleepers {
			refusedWith(j.t, c.reply(), codeInterrupted)
		}
	}
}

func (j *jam) awaitAccepted() {
	j.t.Helper()
	for _, c := range j.blocked {
		accepted(j.t, c.reply())
	}
}

// readsGoOn makes a bystander's small and large reads.
func (c *client) readsGoOn() {
	c.t.Helper()
	for range 3 {
		equal(c.t, "v", c.value(smallID), 0)
		found := batch(c.t, c.run("find", coll, "filter", doc("_id", largeID)))
		equal(c.t, "documents found", len(found), 1)
		equal(c.t, "bytes read", len(text(found[0], "pad")), largeSize)
	}
}

// currentOp returns the operations that match, by the command of that name.
func (c *client) currentOp(match ...any) []bson.Raw {
	c.t.Helper()
	var reply struct {
		Operations []bson.Raw `bson:"inprog"`
	}
	must(c.t, bson.Unmarshal(c.on("admin").ok(append([]any{"currentOp", 1}, match...)...), &reply))
	return reply.Operations
}

// listSleepers reads a $currentOp cursor, all of whose documents come from getMore commands.
func (c *client) listSleepers(application string) (found []bson.Raw) {
	c.t.Helper()
	c = c.on("admin")
	reply := c.run("aggregate", 1, "cursor", doc("batchSize", 0), "pipeline", bson.A{
		doc("$currentOp", doc("allUsers", true)), doc("$match", doc("appName", application, "command.waitForFailPoint", "dummy")),
	})
	for cursorID(c.t, reply) != 0 {
		reply = c.run("getMore", cursorID(c.t, reply), "collection", "$cmd.aggregate", "batchSize", 1)
		found = append(found, batch(c.t, reply)...)
	}
	return found
}
