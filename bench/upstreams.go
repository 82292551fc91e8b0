package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/auth"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// upstreamKind is something for the contenders to stand in front of.
type upstreamKind struct {
	start func(ctx context.Context, r *rig) (*upstream, error)
	// isolated gives the contender a core to itself, and all else the others.
	isolated bool
}

type upstream struct {
	description string
	address     string
	uri         string
	mongod      *mongotest.Server     // nil for the responder
	mongos      *mongotest.Server     // nil unless the upstream is a shard
	set         *mongotest.ReplicaSet // nil unless it has three members
	steady      bool                  // the set's primary is always mongod
	clusterTime bsoncore.Document     // for the clients to pass along, as drivers do
	connect     connector             // nil for plain connections
	beforeLogin connector             // if it demands logins
	readers     []auth.Credential     // of the users, if it demands logins
	accepted    int                   // by the relay of a far server, before this round
	tls         tlsFiles
	close       func() error
}

var (
	responder  = &upstreamKind{start: startResponder, isolated: true}
	realMongod = &upstreamKind{start: startMongod}
	realShard  = &upstreamKind{start: startShard}
)

func startResponder(ctx context.Context, r *rig) (*upstream, error) {
	return startResponderWith(ctx, r)
}

func startResponderWith(ctx context.Context, r *rig, env ...string) (*upstream, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	p, err := mongotest.StartProgram(ctx, mongotest.ProgramOptions{Path: self, Env: append(env, responderVariable+"=$LISTEN"), Cores: r.backCores})
	if err != nil {
		return nil, err
	}
	return &upstream{
		description: "The contender has one core to itself; the clients and the responder share the rest.",
		address:     p.Address,
		uri:         "mongodb://" + p.Address + "/?replicaSet=" + responderSet,
		close:       p.Close,
	}, nil
}

// quiet keeps a server from logging each request that queued behind thousands of others.
var quiet = []string{"--slowms", "60000", "--quiet"}

func startMongod(ctx context.Context, _ *rig) (*upstream, error) {
	set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{
		Options: mongotest.Options{Args: quiet},
		Members: make([]mongotest.Member, 1),
	})
	if err != nil {
		return nil, err
	}
	return seeded(ctx, set.Members()[0], realUpstream(set, set.Close))
}

func startShard(ctx context.Context, _ *rig) (*upstream, error) {
	cluster, err := mongotest.StartSharded(ctx, mongotest.ShardedOptions{Options: mongotest.Options{Args: quiet}, MongodArgs: quiet})
	if err != nil {
		return nil, err
	}
	u := realUpstream(cluster.Shards[0], cluster.Close)
	u.mongos = cluster.Mongos[0]
	return seeded(ctx, u.mongos, u)
}

func realUpstream(set *mongotest.ReplicaSet, closeAll func() error) *upstream {
	primary := set.Members()[0]
	return &upstream{
		description: fmt.Sprintf("MongoDB %s, a replica set of one. Clients, contender and server share all cores.", primary.MongoDB.Version),
		address:     primary.Address,
		uri:         set.URI(),
		mongod:      primary,
		close:       closeAll,
	}
}

// seeded stores the documents that the responder makes up, and closes u if it cannot.
func seeded(ctx context.Context, through *mongotest.Server, u *upstream) (*upstream, error) {
	if err := store(ctx, through, 0); err != nil {
		return nil, errors.Join(err, u.close())
	}
	return u, nil
}

// store inserts documentCount documents, whose ids begin at from.
func store(ctx context.Context, through *mongotest.Server, from int) error {
	documents := make([]bson.Raw, documentCount)
	for i := range documents {
		documents[i] = bson.Raw(document(int64(from+i), smallDocument))
	}
	_, err := through.Command(ctx, database, mongotest.Doc("insert", collectionOf(smallDocument), "documents", documents))
	return err
}

func (u *upstream) readClusterTime(ctx context.Context) error {
	conn, hello, err := u.connect.orPlain()(ctx, u.address)
	if err != nil {
		return err
	}
	var ok bool
	if u.clusterTime, ok = hello.Lookup("$clusterTime").DocumentOK(); !ok {
		err = errors.New("the upstream's hello has no $clusterTime")
	}
	return errors.Join(err, conn.Close())
}

// settle keeps one round's leftovers from the next: writes that the secondaries
// have yet to apply, and thousands of connections whose threads have yet to end.
func (u *upstream) settle(ctx context.Context) error {
	if u.mongod == nil {
		return nil
	}
	few := int64(500) // above what a mongos keeps open
	if relay := u.mongod.Relay; relay != nil {
		few, u.accepted = 10, relay.Accepted()
	}
	if u.steady {
		write := mongotest.Doc("insert", "rounds", "documents", []struct{}{{}}, "writeConcern", mongotest.Doc("w", len(u.set.Members())))
		if _, err := u.mongod.Command(ctx, "settling", write); err != nil {
			return err
		}
	}
	return mongotest.Wait(ctx, "the server to drop the last round's connections", func(ctx context.Context) error {
		status, err := u.mongod.Command(ctx, "admin", mongotest.Doc("serverStatus", 1))
		if err != nil {
			return err
		}
		if open := status.Lookup("connections", "current").AsInt64(); open > few {
			return fmt.Errorf("%d are open", open)
		}
		return nil
	})
}
