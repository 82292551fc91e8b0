package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"golang.org/x/sync/errgroup"
)

const (
	readers, products = 256, 10_000
	warmUp, timed     = 2 * time.Second, 2 * time.Second
)

// showMerging has many clients read by _id, directly and through the proxy.
func showMerging(ctx context.Context, d *deployment, out narrator) error {
	out.sayf("\n%d clients each read one product after another by its _id. The proxy merges the reads that wait together.", readers)
	for i, way := range [][2]string{{d.set.URI() + "&", "directly"}, {d.uri() + "/?", "through mongoroute"}} {
		rate, err := readRate(ctx, fmt.Sprint(way[0], "maxConnecting=32&maxPoolSize=", readers), i == 0)
		if err != nil {
			return fmt.Errorf("%s: %w", way[1], err)
		}
		out.sayf("  %-24s %6.0f reads a second", way[1], rate)
	}
	return nil
}

func readRate(ctx context.Context, uri string, first bool) (float64, error) {
	client, err := connect(uri, "catalog")
	if err != nil {
		return 0, err
	}
	defer func() { _ = client.Disconnect(ctx) }()
	catalog := client.Database(database).Collection("products")
	if first {
		all := make([]bson.M, products)
		for id := range all {
			all[id] = bson.M{"_id": id}
		}
		if _, err := catalog.InsertMany(ctx, all); err != nil {
			return 0, err
		}
	}
	var reads atomic.Int64
	var group errgroup.Group
	from := time.Now().Add(warmUp)
	for range readers {
		group.Go(func() (err error) {
			for err == nil && time.Since(from) < timed {
				if time.Now().After(from) {
					reads.Add(1)
				}
				err = catalog.FindOne(ctx, bson.M{"_id": rand.IntN(products)}).Err()
			}
			return err
		})
	}
	err = group.Wait()
	return float64(reads.Load()) / timed.Seconds(), err
}
