package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// state is what the database holds at the end. It is read, as the start is written, past the proxy.
type state struct{ ledger, accounts, counters []entry }

func directly(ctx context.Context, r *rig, do func(*mongo.Database) error) error {
	client, err := mongo.Connect(options.Client().ApplyURI(r.set.URI()).SetWriteConcern(&writeconcern.WriteConcern{W: len(r.set.Members())}))
	if err != nil {
		return err
	}
	return errors.Join(do(client.Database(database)), client.Disconnect(ctx))
}

func populate(ctx context.Context, r *rig) error {
	documents := map[string][]object{locks: {{"_id": sharedLock}, {"_id": scriptOwner}}} // by collection
	add := func(collection string, document object) {
		documents[collection] = append(documents[collection], document)
	}
	for _, kind := range slices.Concat(r.kinds(), sparedKinds) {
		for _, owner := range workerNames(kind.name) {
			for n := range catalogSize {
				add(catalog, object{"_id": fmt.Sprintf("%s-%03d", owner, n), "n": n, "value": owner})
			}
			for n := range flagCount {
				add(flags, object{"_id": flagID(owner, n)})
			}
		}
	}
	for _, name := range accountNames {
		add(accounts, object{"_id": name, "n": 0})
	}
	for n := 0; n < catalogSize; n += 2 {
		add(shifting, object{"_id": shiftingID(n), "n": n, "value": shifting})
	}
	return directly(ctx, r, func(db *mongo.Database) error {
		for collection, all := range documents {
			if _, err := db.Collection(collection).InsertMany(ctx, all); err != nil {
				return err
			}
		}
		return errors.Join(db.CreateCollection(ctx, ledger), db.CreateCollection(ctx, registers))
	})
}

func readState(ctx context.Context, r *rig) (s state, err error) {
	err = directly(ctx, r, func(db *mongo.Database) error {
		return errors.Join(readAll(ctx, db.Collection(ledger), &s.ledger), readAll(ctx, db.Collection(accounts), &s.accounts),
			readAll(ctx, db.Collection(counters), &s.counters))
	})
	s.ledger = slices.DeleteFunc(s.ledger, func(e entry) bool { return e.ID == lastEntry })
	return s, err
}

func readAll(ctx context.Context, from *mongo.Collection, into *[]entry) error {
	cursor, err := from.Find(ctx, object{})
	if err != nil {
		return err
	}
	return cursor.All(ctx, into)
}
