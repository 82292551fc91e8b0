package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.mongodb.org/mongo-driver/v2/mongo"
)

// flagCount is how many flags each worker has. A flag is set in a round if its n has reached the round's number.
const flagCount = 4

func flagID(owner string, n int) string { return fmt.Sprint(owner, "-", n) }

// flagger is a driver that can send batches.
type flagger interface {
	// setFlags sends one ordered batch, which sets its own flags and then updates the other flag if that is set.
	setFlags(ctx context.Context, round int, own []string, other string) (sawOther bool, err error)
}

// raceByID has batches whose statements each name one document.
func raceByID(ctx context.Context, w *worker) error { return w.race(ctx, 1) }

// raceByFilter has batches that change as many documents as they have statements, even if the second changes none.
func raceByFilter(ctx context.Context, w *worker) error { return w.race(ctx, 2) }

// race sends two batches at once. Whichever sets its flags last must see the other's.
func (w *worker) race(ctx context.Context, flagsEach int) error {
	w.made++
	sides := [2][]string{{flagID(w.name, 0), flagID(w.name, 1)}, {flagID(w.name, 2), flagID(w.name, 3)}}
	var (
		saw  [2]bool
		errs [2]error
		both sync.WaitGroup
	)
	for i, own := range sides {
		both.Go(func() { saw[i], errs[i] = w.driver.(flagger).setFlags(ctx, w.made, own[:flagsEach], sides[1-i][0]) })
	}
	both.Wait()
	err := errors.Join(errs[:]...)
	if err == nil && !saw[0] && !saw[1] {
		w.history.violate(unisolated, "neither of %s's batches saw the other's flag in round %d", w.name, w.made)
	}
	return err
}

// setFlags uses updates of many, which can have no number. With $max, a late write of an earlier round does no harm.
func (c *current) setFlags(ctx context.Context, round int, own []string, other string) (bool, error) {
	var ids any = own[0]
	if len(own) > 1 {
		ids = object{"$in": own}
	}
	result, err := c.db.Collection(flags).BulkWrite(ctx, []mongo.WriteModel{
		&mongo.UpdateManyModel{Filter: object{"_id": ids}, Update: object{"$max": object{"n": round}}},
		&mongo.UpdateManyModel{Filter: object{"_id": other, "n": round}, Update: object{"$max": object{"seen": round}}},
	})
	return err == nil && int(result.MatchedCount) > len(own), err
}
