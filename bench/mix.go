package main

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/mongoroute/mongoroute/test/mongotest"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

const (
	mixClients = 256
	rangeSize  = 10
)

func driverMix() scenario {
	s := merging("mix", "80% point finds of which a tenth miss, 10% ranges and 10% updates, from the Go driver, real mongod, 256 clients",
		fullMongod, measureMix, atLeast(1, rate, direct))
	s.contenders = append(s.contenders, unmerged)
	return s
}

func measureMix(ctx context.Context, t trial) (sample, error) {
	driver, err := mongo.Connect(options.Client().ApplyURI("mongodb://" + t.front.address + "/?directConnection=true").SetMaxPoolSize(mixClients).SetMaxConnecting(connecting))
	if err != nil {
		return nil, err
	}
	documents := driver.Database(database).Collection(collectionOf(smallDocument))
	var c clientSet
	var clients []traffic.Client
	for range mixClients {
		own := new(client)
		c.busy = append(c.busy, own)
		clients = append(clients, traffic.Client{Name: "a client", Jobs: []traffic.Job{{Name: "its request", Do: func(ctx context.Context) error {
			start := time.Now()
			err := oneOfMix(ctx, documents)
			if err == nil && c.measuring.Load() {
				own.tally.latencies = append(own.tally.latencies, time.Since(start))
			}
			return err
		}}}})
	}
	var w window
	running := traffic.Start(ctx, clients...)
	if err := errors.Join(w.observe(running, t, &c), running.Stop(), driver.Disconnect(ctx)); err != nil {
		return nil, err
	}
	got := sample{}
	return got, c.count(w, got)
}

func oneOfMix(ctx context.Context, documents *mongo.Collection) error {
	doc, id := mongotest.Doc, rand.Int64N(storedKeys-rangeSize)
	switch share := rand.IntN(100); {
	case share < 10:
		result, err := documents.UpdateOne(ctx, doc("_id", id), doc("$inc", doc("n", 1)))
		if err == nil && result.ModifiedCount != 1 {
			err = errors.New("an update did not change its document")
		}
		return err
	case share < 20:
		var found []bson.Raw
		cursor, err := documents.Find(ctx, doc("_id", doc("$gte", id, "$lt", id+rangeSize)))
		if err == nil {
			err = cursor.All(ctx, &found)
		}
		if err == nil && (len(found) != rangeSize || found[0].Lookup("_id").Int64() != id) {
			err = errors.New("a range did not have the documents that it asked for")
		}
		return err
	case share < 28:
		if err := documents.FindOne(ctx, doc("_id", storedKeys+id)).Err(); !errors.Is(err, mongo.ErrNoDocuments) {
			return cmp.Or(err, errors.New("a find returned a document that does not exist"))
		}
		return nil
	}
	found, err := documents.FindOne(ctx, doc("_id", id)).Raw()
	if err == nil && (found.Lookup("_id").Int64() != id || !intact(found, smallDocument)) {
		err = errors.New("a find did not return the document that it asked for")
	}
	return err
}
