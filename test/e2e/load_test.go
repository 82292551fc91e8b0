package e2e

import (
	"context"
	"fmt"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"

	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

// connectLoad returns a driver that, unlike app.driver, may clear its pool.
func connectLoad(t *testing.T, uri, db string, more ...*options.ClientOptions) *mongo.Database {
	t.Helper()
	client, err := mongo.Connect(append(more, options.Client().ApplyURI(uri).SetWriteConcern(writeconcern.Majority()).SetServerSelectionTimeout(stepTimeout))...)
	must(t, err)
	t.Cleanup(func() { _ = client.Disconnect(t.Context()) }) // with no wait for a proxy that has gone
	return client.Database(db)
}

const (
	loadDocuments = 4
	loadClients   = 2 // for each workload
	loadPause     = 10 * time.Millisecond
)

// A workload adds one to v in each of a collection's documents.
type workload func(context.Context, *mongo.Collection) error

// byUpdateOne can be repeated by a driver.
func byUpdateOne(ctx context.Context, c *mongo.Collection) error {
	for id := range loadDocuments {
		if _, err := c.UpdateByID(ctx, id, doc("$inc", doc("v", 1))); err != nil {
			return err
		}
	}
	return nil
}

// byUpdateMany cannot be repeated by the driver or the proxy.
func byUpdateMany(ctx context.Context, c *mongo.Collection) error {
	_, err := c.UpdateMany(ctx, doc(), doc("$inc", doc("v", 1)))
	return err
}

// byCursor needs a getMore for each document.
func byCursor(ctx context.Context, c *mongo.Collection) error {
	cursor, err := c.Find(ctx, doc(), options.Find().SetBatchSize(1).SetSort(doc("_id", 1)))
	if err != nil {
		return err
	}
	defer cursor.Close(ctx)
	for cursor.Next(ctx) {
		if _, err := c.UpdateByID(ctx, cursor.Current.Lookup("_id"), doc("$inc", doc("v", 1))); err != nil {
			return err
		}
	}
	return cursor.Err()
}

// byTransaction tries only once, so that even a transient error shows.
func byTransaction(ctx context.Context, c *mongo.Collection) error {
	return c.Database().Client().UseSession(ctx, func(ctx context.Context) error {
		session := mongo.SessionFromContext(ctx)
		if err := session.StartTransaction(); err != nil {
			return err
		}
		if err := byUpdateOne(ctx, c); err != nil {
			return err
		}
		return session.CommitTransaction(ctx)
	})
}

var everyWorkload = map[string]workload{"updateOne": byUpdateOne, "updateMany": byUpdateMany, "cursor": byCursor, "transaction": byTransaction}

// checkedLoad is clients that each repeat one workload on a collection of their own, until their first error.
type checkedLoad struct {
	t    *testing.T
	load *traffic.Load
}

func (a *app) load(db *mongo.Database, workloads map[string]workload) *checkedLoad {
	a.t.Helper()
	return a.loadOf(loadClients, db, workloads)
}

func (a *app) loadOf(count int, db *mongo.Database, workloads map[string]workload) *checkedLoad {
	t := a.t
	t.Helper()
	var clients []traffic.Client
	for name, work := range workloads {
		for i := range count {
			c := db.Collection(fmt.Sprint(name, i))
			if a.sharded != nil {
				must(t, a.sharded.Spread(t.Context(), a.db, c.Name()))
			}
			_, err := c.InsertMany(t.Context(), numbered(loadDocuments))
			must(t, err)
			clients = append(clients, traffic.Client{Name: c.Name(), Pause: loadPause, Jobs: []traffic.Job{{Name: name, Do: checked(work, c)}}})
		}
	}
	l := &checkedLoad{t, traffic.Start(t.Context(), clients...)}
	t.Cleanup(func() { _ = l.load.Stop() }) // check has reported its error, unless the test failed before
	l.advance()
	return l
}

// checked follows each round of work with a count that finds a lost or repeated write.
func checked(work workload, c *mongo.Collection) func(context.Context) error {
	rounds := 0
	return func(ctx context.Context) error {
		if err := work(ctx, c); err != nil {
			return err
		}
		rounds++
		n, err := c.CountDocuments(ctx, doc("v", rounds))
		if err == nil && n != loadDocuments {
			err = fmt.Errorf("after %d rounds, only %d documents have been incremented that often", rounds, n)
		}
		return err
	}
}

// advance waits until every client has begun and ended a further round.
func (l *checkedLoad) advance() {
	l.t.Helper()
	must(l.t, l.load.Advance())
}

func (l *checkedLoad) check() {
	l.t.Helper()
	l.advance()
	must(l.t, l.load.Stop())
}
