// Command install fetches the servers, drivers and programs that the tests would otherwise install on first use.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

func main() {
	ctx := context.Background()
	var failed atomic.Bool
	report := func(_ any, err error) {
		if errors.Is(err, mongotest.ErrUnavailable) {
			fmt.Fprintln(os.Stderr, "some tests will be skipped:", err)
		} else if err != nil {
			fmt.Fprintln(os.Stderr, err)
			failed.Store(true)
		}
	}
	// conda, npm and apt each wait for the network, so they run side by side.
	var installers sync.WaitGroup
	installers.Go(func() {
		report(mongotest.FindMongoDB(ctx, ""))
		report(mongotest.FindMongoDB(ctx, mongotest.OldVersion))
		report(mongotest.FindMongoDB(ctx, mongotest.MiddleVersion))
		report(mongotest.FindMongoDB(ctx, mongotest.NewVersion))
		report(mongotest.PyMongo(ctx))
		report(mongotest.OldPyMongo(ctx))
		report(mongotest.DatabaseTools(ctx))
	})
	installers.Go(func() {
		report(mongotest.NodeDriver(ctx))
		report(mongotest.OldNodeDrivers(ctx))
		report(mongotest.Mongoose(ctx))
		report(mongotest.Mongosh(ctx))
	})
	installers.Go(func() {
		report(mongotest.FindHAProxy(ctx))
		report(mongotest.Browser(ctx))
		report(mongotest.FindPromtool(ctx))
	})
	if installers.Wait(); failed.Load() {
		os.Exit(1)
	}
}
