package main

import (
	"context"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// Every account starts at 0, and may go below it.
const accountCount = 16

// accountNames has the shared accounts, and then those that have one owner.
var accountNames = func() (names []string) {
	for n := range accountCount {
		names = append(names, fmt.Sprint(n))
	}
	for _, owner := range slices.Concat([]string{scriptOwner}, workerNames("teller"), workerNames("locker"), workerNames("balanced"), workerNames("listing")) {
		from, to := ownAccounts(owner)
		names = append(names, from, to)
	}
	return names
}()

func (w *worker) inTransaction(ctx context.Context, do func(context.Context, *mongo.Database) error) error {
	db := w.driver.(*current).db
	session, err := db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	_, err = session.WithTransaction(ctx, func(ctx context.Context) (any, error) { return nil, do(ctx, db) },
		options.Transaction().SetReadConcern(readconcern.Snapshot()).SetWriteConcern(writeconcern.Majority()))
	return err
}

// transfer moves 1, and enters that in the ledger.
func transfer(ctx context.Context, w *worker) error {
	id, from, to := w.newName(), fmt.Sprint(w.random.IntN(accountCount)), fmt.Sprint(w.random.IntN(accountCount))
	err := w.inTransaction(ctx, func(ctx context.Context, db *mongo.Database) error {
		if _, err := db.Collection(accounts).UpdateByID(ctx, from, object{"$inc": object{"n": -1}}); err != nil {
			return err
		}
		if _, err := db.Collection(accounts).UpdateByID(ctx, to, addOne); err != nil {
			return err
		}
		_, err := db.Collection(ledger).UpdateByID(ctx, id, ledgerEntry(from, to), options.UpdateOne().SetUpsert(true))
		return err
	})
	w.history.recordOutcome(id, outcomeOfCommit(err))
	return err
}

// audit sums the accounts in one snapshot, over several batches.
func audit(ctx context.Context, w *worker) error {
	var all []entry
	err := w.inTransaction(ctx, func(ctx context.Context, db *mongo.Database) error {
		cursor, err := db.Collection(accounts).Find(ctx, object{}, options.Find().SetBatchSize(batchSize))
		if err != nil {
			return err
		}
		return cursor.All(ctx, &all)
	})
	sum := 0
	for _, account := range all {
		sum += account.N
	}
	if err == nil && (sum != 0 || len(all) != len(accountNames)) {
		w.history.violate(lost, "a snapshot had %d accounts that sum to %d", len(all), sum)
	}
	return err
}
