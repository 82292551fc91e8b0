package main

import (
	"context"
	"errors"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"golang.org/x/sync/errgroup"
)

// crowdSize is enough requests at once for the proxy to find that merging them pays.
const crowdSize = 48

// insertAndFindAtOnce has many clients each insert a document and read it back.
func insertAndFindAtOnce(ctx context.Context, w *worker) error {
	var all errgroup.Group
	for range crowdSize {
		id := w.newName()
		all.Go(func() error { return w.insertAndFind(ctx, id) })
	}
	return all.Wait()
}

func (w *worker) insertAndFind(ctx context.Context, id string) error {
	if err := w.insert(ctx, id); err != nil {
		return err
	}
	var found entry
	switch err := w.driver.(*current).db.Collection(ledger).FindOne(ctx, object{"_id": id}).Decode(&found); {
	case errors.Is(err, mongo.ErrNoDocuments): // a primary that has been replaced may not know yet, directly too
	case err != nil:
		return err
	case found.ID != id:
		w.history.violate(misdirected, "a find of %s returned %q", id, found.ID)
	}
	return nil
}

// countMerged is called after each fault, since an instance forgets its counts when it restarts.
func (r *rig) countMerged(ctx context.Context) error {
	for _, in := range r.instances {
		s, _, err := in.admin.Status(ctx, steeringTimeout)
		if err != nil {
			return err
		}
		r.mergedReads, r.mergedInserts = max(r.mergedReads, s.Clusters[0].MergedReads.Requests), max(r.mergedInserts, s.Clusters[0].MergedInserts.Requests)
	}
	return nil
}
