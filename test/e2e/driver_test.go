package e2e

import (
	"bytes"
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// driver is the Go driver, given only the proxy's address. The test fails if it ever clears its pool.
type driver struct {
	*mongo.Client
	t    *testing.T
	ctx  context.Context
	db   *mongo.Database
	coll *mongo.Collection
}

func (a *app) driver(extra ...*options.ClientOptions) *driver {
	t := a.t
	t.Helper()
	d := &driver{t: t, ctx: bounded(t)}
	var cleared atomic.Int32
	base := options.Client().ApplyURI(a.proxy.URI()).SetPoolMonitor(&event.PoolMonitor{Event: func(e *event.PoolEvent) {
		if e.Type == event.ConnectionPoolCleared {
			cleared.Add(1)
		}
	}})
	var err error
	d.Client, err = mongo.Connect(append(extra, base)...)
	must(t, err)
	t.Cleanup(func() {
		equal(t, "times that the driver cleared its pool", cleared.Load(), 0)
		must(t, d.Disconnect(context.Background()))
	})
	d.db = d.Database(a.db)
	d.coll = d.db.Collection(coll)
	return d
}

func (d *driver) insert(documents ...bson.D) {
	d.t.Helper()
	_, err := d.coll.InsertMany(d.ctx, documents)
	must(d.t, err)
}

func (d *driver) count(filter ...any) int {
	d.t.Helper()
	n, err := d.coll.CountDocuments(d.ctx, doc(filter...))
	must(d.t, err)
	return int(n)
}

func onReplicaSet(t *testing.T) *app {
	return startProxy(t, proxyOptions{uri: replicaSet(t).URI() + wideWindow, loops: 2})
}

func onTwoMongos(t *testing.T) *app {
	return startProxy(t, proxyOptions{uri: sharded(t).URI() + wideWindow, loops: 2}).spreadOver(sharded(t))
}

func TestTheGoDriverWorks(t *testing.T) {
	t.Parallel()
	basic := map[string]func(*testing.T, *driver){
		"CRUD": crud, "bulk writes": bulkWrites, "cursors": cursors, "tailable cursors": tailableCursors, "GridFS": gridFS,
	}
	replicated := map[string]func(*testing.T, *driver){
		"change streams": changeStreams, "transactions": transactions, "w:0": unacknowledgedWrites,
	}
	type scenarios = []map[string]func(*testing.T, *driver)
	for name, deployment := range map[string]struct {
		start     func(*testing.T) *app
		scenarios scenarios
	}{
		"replica set": {onReplicaSet, scenarios{basic, replicated, {"causal consistency": causalConsistency}}},
		"two mongos":  {onTwoMongos, scenarios{basic, replicated}},
		"standalone":  {func(t *testing.T) *app { return startProxy(t, proxyOptions{uri: standalone(t).URI()}) }, scenarios{basic}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a := deployment.start(t)
			for _, group := range deployment.scenarios {
				for name, scenario := range group {
					t.Run(name, func(t *testing.T) {
						own := &app{t: t, proxy: a.proxy, db: newDatabase()}
						scenario(t, own.spreadOver(a.sharded).driver())
					})
				}
			}
		})
	}
}

func crud(t *testing.T, d *driver) {
	d.insert(numbered(10)...)
	_, err := d.coll.InsertOne(d.ctx, doc("_id", 0))
	equal(t, "a duplicate key is reported", mongo.IsDuplicateKeyError(err), true)

	updated, err := d.coll.UpdateMany(d.ctx, doc("_id", doc("$lt", 4)), doc("$inc", doc("v", 1)))
	must(t, err)
	equal(t, "modified", updated.ModifiedCount, 4)
	after, err := d.coll.FindOneAndUpdate(d.ctx, doc("_id", 0), doc("$inc", doc("v", 1)),
		options.FindOneAndUpdate().SetReturnDocument(options.After).SetProjection(doc("_id", 0))).Raw()
	must(t, err)
	equal(t, "the document", after.String(), `{"v": {"$numberInt":"2"}}`)
	deleted, err := d.coll.DeleteMany(d.ctx, doc("v", 0))
	must(t, err)
	equal(t, "deleted", deleted.DeletedCount, 6)

	_, err = d.coll.Indexes().CreateOne(d.ctx, mongo.IndexModel{Keys: doc("v", 1)})
	must(t, err)
	indexes, err := d.coll.Indexes().ListSpecifications(d.ctx, options.ListIndexes().SetBatchSize(1))
	must(t, err)
	equal(t, "indexes", len(indexes), 2)
	equal(t, "documents", d.count(), 4)
}

func bulkWrites(t *testing.T, d *driver) {
	result, err := d.coll.BulkWrite(d.ctx, []mongo.WriteModel{
		mongo.NewInsertOneModel().SetDocument(doc("_id", 0)),
		mongo.NewInsertOneModel().SetDocument(doc("_id", 0)),
		mongo.NewUpdateOneModel().SetFilter(doc("_id", 1)).SetUpdate(doc("$set", doc("v", 1))).SetUpsert(true),
	}, options.BulkWrite().SetOrdered(false))
	equal(t, "a duplicate key is reported", mongo.IsDuplicateKeyError(err), true)
	equal(t, "inserted and upserted", [2]int64{result.InsertedCount, result.UpsertedCount}, [2]int64{1, 1})
	if !serverAtLeast(t, 8, 0) {
		return
	}
	across, err := d.BulkWrite(d.ctx, []mongo.ClientBulkWrite{
		{Database: d.db.Name(), Collection: coll, Model: mongo.NewClientDeleteOneModel().SetFilter(doc("_id", 0))},
		{Database: d.db.Name(), Collection: "other", Model: mongo.NewClientInsertOneModel().SetDocument(doc("_id", 0))},
	}, options.ClientBulkWrite().SetVerboseResults(true))
	must(t, err)
	equal(t, "deleted and inserted", [2]int64{across.DeletedCount, across.InsertedCount}, [2]int64{1, 1})
}

func cursors(t *testing.T, d *driver) {
	d.insert(numbered(100)...)
	cursor, err := d.coll.Aggregate(d.ctx, bson.A{doc("$sort", doc("_id", 1))}, options.Aggregate().SetBatchSize(7))
	must(t, err)
	var all []bson.Raw
	must(t, cursor.All(d.ctx, &all))
	equal(t, "documents", len(all), 100)
	for i, document := range all {
		equal(t, "_id", number(t, document, "_id"), i)
	}
}

func tailableCursors(t *testing.T, d *driver) {
	d.coll = d.db.Collection("capped")
	must(t, d.db.CreateCollection(d.ctx, d.coll.Name(), options.CreateCollection().SetCapped(true).SetSizeInBytes(1<<16)))
	d.insert(doc("_id", 0))
	cursor, err := d.coll.Find(d.ctx, doc(), options.Find().SetCursorType(options.TailableAwait))
	must(t, err)
	for i := range 3 {
		if !cursor.Next(d.ctx) {
			t.Fatal("the cursor ended:", cursor.Err())
		}
		equal(t, "_id", number(t, cursor.Current, "_id"), i)
		d.insert(doc("_id", i+1))
	}
	must(t, cursor.Close(d.ctx))
}

func gridFS(t *testing.T, d *driver) {
	bucket := d.db.GridFSBucket()
	file := bytes.Repeat([]byte("a line of a file\n"), 100_000)
	id, err := bucket.UploadFromStream(d.ctx, "file", bytes.NewReader(file))
	must(t, err)
	var got bytes.Buffer
	_, err = bucket.DownloadToStream(d.ctx, id, &got)
	must(t, err)
	equal(t, "the file came back intact", bytes.Equal(got.Bytes(), file), true)
}

func changeStreams(t *testing.T, d *driver) {
	stream, err := d.coll.Watch(d.ctx, bson.A{})
	must(t, err)
	d.insert(numbered(2)...)
	for i := range 2 {
		if !stream.Next(d.ctx) {
			t.Fatal("the stream ended:", stream.Err())
		}
		equal(t, "_id", number(t, stream.Current, "documentKey", "_id"), i)
		must(t, stream.Close(d.ctx))
		if i == 0 {
			stream, err = d.coll.Watch(d.ctx, bson.A{}, options.ChangeStream().SetResumeAfter(stream.ResumeToken()))
			must(t, err)
		}
	}
}

func transactions(t *testing.T, d *driver) {
	d.insert(numbered(1)...)
	s, err := d.StartSession()
	must(t, err)
	defer s.EndSession(d.ctx)
	for round, outcome := range []error{nil, errors.New("give up"), nil} {
		before := d.count()
		_, err := s.WithTransaction(d.ctx, func(ctx context.Context) (any, error) {
			for _, id := range []int{-1 - round, 1 + round} {
				if _, err := d.coll.InsertOne(ctx, doc("_id", id, "v", 1)); err != nil {
					return nil, err
				}
			}
			equal(t, "documents outside the transaction", d.count(), before)
			return nil, outcome
		})
		equal(t, "outcome", err, outcome)
	}
	equal(t, "documents committed", d.count("v", 1), 4)
}

func unacknowledgedWrites(t *testing.T, d *driver) {
	unacknowledged := d.coll.Clone(options.Collection().SetWriteConcern(writeconcern.Unacknowledged()))
	for i := range 20 {
		result, err := unacknowledged.InsertOne(d.ctx, doc("_id", i))
		must(t, err)
		equal(t, "acknowledged", result.Acknowledged, false)
	}
	awaitCount(t, "documents", 20, func() int { return d.count() })
}

func causalConsistency(t *testing.T, d *driver) {
	c := d.coll.Clone(options.Collection().SetWriteConcern(writeconcern.W1()).
		SetReadPreference(readpref.Secondary()).SetReadConcern(readconcern.Local()))
	must(t, d.UseSession(d.ctx, func(ctx context.Context) error {
		for i := range 20 {
			_, err := c.InsertOne(ctx, doc("_id", i))
			must(t, err)
			must(t, c.FindOne(ctx, doc("_id", i)).Err())
		}
		return nil
	}))
}

func TestTheStableAPIIsEnforcedForTheClientThatAsks(t *testing.T) {
	t.Parallel()
	needsServer(t, 5, 0)
	a := startProxy(t, proxyOptions{uri: anyCluster(t) + "&maxPoolSize=1"}).spread()
	strict := a.driver(options.Client().SetServerAPIOptions(options.ServerAPI(options.ServerAPIVersion1).SetStrict(true)))
	cursors(t, strict)
	const codeAPIStrictError = 323
	var refusal mongo.CommandError
	if err := strict.db.RunCommand(strict.ctx, doc("dbStats", 1)).Err(); !errors.As(err, &refusal) || refusal.Code != codeAPIStrictError {
		t.Errorf("got %v, want APIStrictError", err)
	}
	a.dial().ok("dbStats", 1)
}
