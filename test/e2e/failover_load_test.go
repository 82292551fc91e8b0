package e2e

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/mongoroute/mongoroute/test/mongotest"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

func TestClientsUnderLoadSeeNoFailover(t *testing.T) {
	failoverCases(t, 3, mongotest.Options{}, []failoverCase{
		{"the primary steps down", func(t *testing.T, set failoverSet) {
			load := failoverLoadOn(startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, loops: 2}))
			for range 2 {
				set.stepDown(t)
				load.advance()
			}
			load.check()
		}},
		{"the primary is killed", func(t *testing.T, set failoverSet) {
			load := failoverLoadOn(startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, loops: 2}))
			revive := set.kill(t)
			load.advance()
			load.check()
			revive()
		}},
		{"the primary freezes", func(t *testing.T, set failoverSet) {
			load := failoverLoadOn(startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, loops: 2}))
			thaw := set.freeze(t)
			load.advance()
			thaw()
			load.advance()
			load.check()
		}},
		{"PyMongo writes, commits and watches through a step-down and a crash", func(t *testing.T, set failoverSet) {
			python, err := mongotest.PyMongo(t.Context())
			must(t, err)
			a, ended := startProxy(t, proxyOptions{uri: set.URI() + longTimeouts}), make(chan error, 1)
			go func() { ended <- python.Run(t.Context(), "testdata/python/failover.py", a.proxy.URI(), a.db) }()
			c, rounds := a.dial(), 0
			advance := func() {
				await(t, "further rounds", func() bool {
					return len(ended) > 0 || number(t, c.ok("count", "counters", "query", doc("n", doc("$gt", rounds+3))), "n") == 2
				})
				rounds = number(t, batch(t, c.ok("find", "counters"))[0], "n")
			}
			advance()
			set.stepDown(t)
			advance()
			revive := set.kill(t)
			advance()
			c.ok("insert", "stop", "documents", bson.A{doc()})
			must(t, <-ended)
			revive()
		}},
		{"every member is restarted in turn", func(t *testing.T, set failoverSet) {
			load := failoverLoadOn(startProxy(t, proxyOptions{uri: set.URI() + longTimeouts, loops: 2}))
			primary := set.primary(t)
			for _, m := range append(set.others(primary), primary) {
				must(t, m.Stop())
				set.elect(t, set.others(m)...)
				load.advance()
				load.boot(m)
				must(t, set.WaitHealthy(t.Context()))
			}
			load.check()
		}},
	})
}

func TestClientsUnderLoadDoNotSeeAMongosKilled(t *testing.T) {
	t.Parallel()
	cluster := mongotest.Use(t, mongotest.StartSharded, mongotest.ShardedOptions{Mongos: 2, Shards: 2})
	a := startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts + wideWindow}).spreadOver(cluster, "retries off", "retries on")
	load := failoverLoadOn(a)
	release := keepReplies(t, cluster.Shards[1].Members()...)
	for _, mongos := range cluster.Mongos {
		await(t, "writes under way", func() bool {
			return len(operationsOn(t, mongos, "appName", a.db, "command.update", doc("$exists", true))) > 0
		})
	}
	cluster.Mongos[0].Kill()
	release()
	load.advance()
	load.check()
}

func TestClientsUnderLoadDoNotSeeAShardStepDown(t *testing.T) {
	t.Parallel()
	var patient mongotest.Options
	if serverAtLeast(t, 8, 0) { // a mongos waits 15 s for a shard's primary, and an election on a busy machine can take longer
		patient.Parameters = map[string]string{"defaultFindReplicaSetHostTimeoutMS": fmt.Sprint(forever)}
	}
	cluster := mongotest.Use(t, mongotest.StartSharded, mongotest.ShardedOptions{Options: patient, Standby: true})
	load := failoverLoadOn(startProxy(t, proxyOptions{uri: cluster.URI() + longTimeouts}))
	for range 2 {
		_, err := cluster.Shards[0].StepDown(t.Context())
		must(t, err)
		load.advance()
	}
	load.check()
}

// failoverLoad is 16 clients of a driver whose retries are off and 16 of one
// whose retries are on. Beside them run transactions, which a change stream watches.
type failoverLoad struct {
	t       *testing.T
	traffic map[string]*traffic.Counters
	ledger  *failoverLedger
}

func failoverLoadOn(a *app) *failoverLoad {
	t := a.t
	t.Helper()
	l := &failoverLoad{t: t, traffic: map[string]*traffic.Counters{}}
	for name, retries := range map[string]bool{"retries off": false, "retries on": true} {
		d := failoverDriver(a, retries)
		var err error
		l.traffic[name], err = traffic.StartCounters(t.Context(), d.db.Collection(name), 16)
		must(t, err)
	}
	l.ledger = failoverLedgerOn(failoverDriver(a, true))
	l.advance()
	return l
}

// failoverDriver also fails the test if the driver ever marks the proxy Unknown.
func failoverDriver(a *app, retries bool) *driver {
	var lost atomic.Int32
	monitor := &event.ServerMonitor{ServerDescriptionChanged: func(e *event.ServerDescriptionChangedEvent) {
		if e.PreviousDescription.Kind == "Mongos" && e.NewDescription.Kind != "Mongos" {
			lost.Add(1)
		}
	}}
	d := a.driver(options.Client().SetRetryWrites(retries).SetRetryReads(retries).SetServerMonitor(monitor).SetWriteConcern(writeconcern.Majority()))
	a.t.Cleanup(func() { equal(a.t, "times that the driver marked the proxy Unknown", lost.Load(), 0) })
	return d
}

func (l *failoverLoad) advance() {
	l.t.Helper()
	for _, clients := range l.traffic {
		must(l.t, clients.Advance())
	}
	l.ledger.advance()
}

func (l *failoverLoad) boot(m *mongotest.Server) {
	l.t.Helper()
	for _, clients := range l.traffic {
		defer clients.Rest()()
	}
	must(l.t, m.Start(l.t.Context()))
}

func (l *failoverLoad) check() {
	l.t.Helper()
	for name, clients := range l.traffic {
		got, err := clients.Stop(l.t.Context())
		must(l.t, err)
		if got.Errors != 0 || got.Wrong != 0 {
			l.t.Errorf("%s: %+v", name, got)
		}
	}
	l.ledger.check()
}

// failoverLedger counts in transactions, each of which also records the count
// that it reached. A change stream must show those records as 1, 2, 3 and so on.
type failoverLedger struct {
	*driver
	committed, seen atomic.Int64
	writer          *traffic.Load
	watcher         chan error
}

func failoverLedgerOn(d *driver) *failoverLedger {
	l := &failoverLedger{driver: d, watcher: make(chan error, 1)}
	d.insert(doc("_id", 0, "n", 0))
	inserts := bson.A{doc("$match", doc("operationType", "insert", "fullDocument.reached", doc("$exists", true)))}
	stream, err := d.coll.Watch(d.t.Context(), inserts)
	must(d.t, err)
	go func() { l.watcher <- l.watch(d.t.Context(), stream) }()
	session, err := d.StartSession()
	must(d.t, err)
	l.writer = traffic.Start(d.t.Context(), traffic.Client{Name: "the ledger", Jobs: []traffic.Job{{Name: "withTransaction", Do: func(ctx context.Context) error {
		_, err := session.WithTransaction(ctx, l.count)
		if err == nil {
			l.committed.Add(1)
		}
		return err
	}}}})
	d.t.Cleanup(func() {
		_ = l.writer.Stop() // check has reported its error, unless the test failed before
		session.EndSession(d.t.Context())
	})
	return l
}

func (l *failoverLedger) count(ctx context.Context) (any, error) {
	var before struct{ N int64 }
	if err := l.coll.FindOneAndUpdate(ctx, doc("_id", 0), doc("$inc", doc("n", 1))).Decode(&before); err != nil {
		return nil, err
	}
	return l.coll.InsertOne(ctx, doc("reached", before.N+1))
}

func (l *failoverLedger) watch(ctx context.Context, stream *mongo.ChangeStream) error {
	for stream.Next(ctx) {
		if got, want := stream.Current.Lookup("fullDocument", "reached").AsInt64(), l.seen.Load()+1; got != want {
			return fmt.Errorf("got event %d, want %d", got, want)
		}
		l.seen.Add(1)
	}
	return fmt.Errorf("it ended: %w", stream.Err())
}

// advance waits until a further transaction has been committed and seen.
func (l *failoverLedger) advance() {
	l.t.Helper()
	must(l.t, l.writer.Advance())
	l.awaitSeen(l.committed.Load())
}

func (l *failoverLedger) awaitSeen(want int64) {
	l.t.Helper()
	awaitCount(l.t, "events", int(want), func() int {
		select {
		case err := <-l.watcher:
			l.t.Fatal("the change stream:", err)
		default:
		}
		return int(min(l.seen.Load(), want))
	})
}

func (l *failoverLedger) check() {
	l.t.Helper()
	must(l.t, l.writer.Stop())
	l.awaitSeen(l.committed.Load())
	total, err := l.coll.FindOne(l.t.Context(), doc("_id", 0)).Raw()
	must(l.t, err)
	equal(l.t, "the count after all transactions", int64(number(l.t, total, "n")), l.committed.Load())
}
