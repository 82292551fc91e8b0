// Package e2e tests the mongoroute binary from outside, between real drivers or
// raw sockets and real servers. It shares no wire code with the product's data path.
//
// Each test has its own proxy and database. Tests share the deployments in this
// file; one that breaks or reconfigures a server starts its own. Those that suit
// any deployment take theirs from sharded_test.go.
package e2e

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"sync"
	"testing"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

// The members of the shared replica set. Only the first can be primary.
const (
	east = iota
	west
	north
)

// manyTickets is for servers on which a hundred writers wait for one transaction. Each keeps a ticket
// while it sleeps between tries. A small machine starts with a handful, and any other write could then starve.
var manyTickets = []string{"--setParameter", "wiredTigerConcurrentWriteTransactions=256"}

var (
	replicaSet = shared(mongotest.StartReplicaSet, mongotest.ReplicaSetOptions{
		Options:         mongotest.Options{Args: manyTickets},
		ElectionTimeout: 10 * time.Minute,
		Members: []mongotest.Member{
			east:  {Tags: map[string]string{"dc": "east"}},
			west:  {Tags: map[string]string{"dc": "west", "use": "reports"}, Settings: bson.M{"priority": 0}},
			north: {Tags: map[string]string{"dc": "north"}, Settings: bson.M{"priority": 0}},
		},
	})
	sharded    = shared(mongotest.StartSharded, mongotest.ShardedOptions{Mongos: 2, Shards: 2, MongodArgs: manyTickets})
	standalone = shared(mongotest.StartStandalone, mongotest.Options{})
)

var started sync.Map // its keys are the shared deployments to close

func TestMain(m *testing.M) {
	flag.BoolVar(&mongotest.RaceProxy, "proxy.race", false, "build the proxy with the race detector")
	code := m.Run()
	for deployment := range started.Range {
		if err := deployment.(io.Closer).Close(); err != nil {
			fmt.Fprintln(os.Stderr, err)
			code = 1
		}
	}
	os.Exit(code)
}

// shared returns a function that starts a deployment for the first test that asks.
func shared[O any, T io.Closer](start func(context.Context, O) (T, error), options O) func(*testing.T) T {
	once := sync.OnceValues(func() (T, error) {
		deployment, err := start(context.Background(), options)
		if err == nil {
			started.Store(deployment, nil)
		}
		return deployment, err
	})
	return func(t *testing.T) T {
		t.Helper()
		deployment, err := once()
		must(t, err)
		return deployment
	}
}

func member(t *testing.T, i int) *mongotest.Server {
	t.Helper()
	return replicaSet(t).Members()[i]
}

func serverAtLeast(t *testing.T, major, minor int) bool {
	t.Helper()
	db, err := mongotest.FindMongoDB(t.Context(), "")
	must(t, err)
	return db.AtLeast(major, minor)
}

// needsServer leaves a test out only of a run that asked for an older server by name.
func needsServer(t *testing.T, major, minor int) {
	t.Helper()
	if serverAtLeast(t, major, minor) {
		return
	}
	if os.Getenv("MONGOROUTE_MONGODB_VERSION") == "" {
		t.Fatalf("this needs MongoDB %d.%d: set MONGOROUTE_MONGODB_VERSION=%s", major, minor, mongotest.DefaultVersion)
	}
	t.Skipf("this needs MongoDB %d.%d", major, minor)
}
