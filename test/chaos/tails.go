package main

import (
	"context"
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"
)

// A worker's tail follows its documents in the catalog, and rises before each of its cursors. A member that
// lags has all of that cursor's result but the tail, so a replay there passes its digest and then ends short.

// tailer is a driver that can tell the times of its replies.
type tailer interface {
	// raiseTail returns a time at which the tail had that height.
	raiseTail(ctx context.Context, owner string, height int) (bson.Timestamp, error)
	// scanToTail counts the owner's documents, with the tail if it has that height, and returns the time of the first batch.
	scanToTail(ctx context.Context, owner string, height int, level *readconcern.ReadConcern) (int, bson.Timestamp, error)
}

var errOpenedBehind = errors.New("the cursor was opened on a member that was behind, as its read preference allows")

func scanLocalTail(ctx context.Context, w *worker) error { return w.scanTail(ctx, readconcern.Local()) }

func scanMajorityTail(ctx context.Context, w *worker) error {
	return w.scanTail(ctx, readconcern.Majority())
}

// scanTail may fail, but a cursor that began on a member that had the tail must not end without it.
func (w *worker) scanTail(ctx context.Context, level *readconcern.ReadConcern) error {
	w.made++
	d := w.driver.(tailer)
	raised, err := d.raiseTail(ctx, w.name, w.made)
	if err != nil {
		return err
	}
	n, opened, err := d.scanToTail(ctx, w.name, w.made, level)
	switch {
	case err != nil:
		return err
	case opened.Before(raised):
		return errOpenedBehind
	case n != catalogSize+1:
		w.history.violate(lost, "%s's cursor ended after %d of %d acknowledged documents, with no error", w.name, n, catalogSize+1)
	}
	return nil
}

func tailID(owner string) string { return owner + "-tail" }

// timed runs do in a session that is not causal, since a member would otherwise wait until it had caught up.
func (c *current) timed(ctx context.Context, do func(ctx context.Context, lastReply func() bson.Timestamp) error) error {
	return c.db.Client().UseSessionWithOptions(ctx, options.Session().SetCausalConsistency(false), func(ctx context.Context) error {
		return do(ctx, func() bson.Timestamp { return *mongo.SessionFromContext(ctx).OperationTime() })
	})
}

func (c *current) raiseTail(ctx context.Context, owner string, height int) (raised bson.Timestamp, err error) {
	err = c.timed(ctx, func(ctx context.Context, lastReply func() bson.Timestamp) error {
		_, err := c.update(ctx, catalog, tailID(owner), object{"$max": object{"n": height}}, false)
		if err == nil {
			raised = lastReply()
		}
		return err
	})
	return raised, err
}

// scanToTail follows the index, so that the tail is read with the last batch.
func (c *current) scanToTail(ctx context.Context, owner string, height int, level *readconcern.ReadConcern) (n int, opened bson.Timestamp, err error) {
	from := c.db.Collection(catalog, options.Collection().SetReadPreference(readpref.PrimaryPreferred()).SetReadConcern(level))
	filter := object{"$or": []object{{"value": owner}, {"_id": tailID(owner), "n": height}}}
	err = c.timed(ctx, func(ctx context.Context, lastReply func() bson.Timestamp) error {
		cursor, err := from.Find(ctx, filter, options.Find().SetHint(object{"_id": 1}).SetBatchSize(batchSize))
		if err != nil {
			return err
		}
		defer cursor.Close(ctx)
		for opened = lastReply(); cursor.Next(ctx); n++ {
			time.Sleep(thinkTime / batchSize)
		}
		return cursor.Err()
	})
	return n, opened, err
}
