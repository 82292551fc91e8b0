package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/mongotest"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

const failoverClients = 16

var (
	failures      = metric{"errors", "errors", "requests"}
	appliedAnyway = metric{"appliedAnyway", "of those, applied anyway", "writes"}
	miscounted    = metric{"miscounted", "lost or repeated", "counter readings"}
	stall         = metric{"stall", "longest stall", "ms"}
	election      = metric{"election", "until a new primary", "ms"}
	outage        = metric{"outage", "until it has a majority", "ms"}
	addedStall    = metric{"addedStall", "stall beyond that", "ms"}

	threeMembers     = &upstreamKind{start: startThreeMembers}
	retryingDirect   = contender{name: direct.name + ", retries on", start: startDirect}
	followingHAProxy = contender{name: haproxy.name, start: startFollowingHAProxy, needsHAProxy: true}
)

// fault takes the primary out of service. undo makes it an ordinary member again.
type fault struct {
	cause, undo func(context.Context, *mongotest.Server) error
}

var (
	stepDown = fault{
		cause: func(ctx context.Context, s *mongotest.Server) error {
			return s.Admin(ctx, mongotest.Doc("replSetStepDown", 60))
		},
		undo: func(ctx context.Context, s *mongotest.Server) error {
			return s.Admin(ctx, mongotest.Doc("replSetFreeze", 0))
		},
	}
	kill = fault{
		cause: func(_ context.Context, s *mongotest.Server) error { s.Kill(); return nil },
		undo:  func(ctx context.Context, s *mongotest.Server) error { return s.Start(ctx) },
	}
	freeze = fault{
		cause: func(_ context.Context, s *mongotest.Server) error { return s.Freeze() },
		undo:  func(_ context.Context, s *mongotest.Server) error { return s.Thaw() },
	}
)

func failover(name, what string, f fault) scenario {
	own := func(m metric, limit float64) target { return target{metric: m, of: mongoroute.name, limit: limit} }
	return scenario{
		name: "failover-" + name, stretch: veryLongRounds,
		title:    fmt.Sprintf("The primary %s under %d clients that increment and read at w: majority, with retries off unless stated", what, failoverClients),
		upstream: threeMembers, contenders: []contender{direct, retryingDirect, followingHAProxy, mongoroute},
		measure: f.measure,
		columns: []metric{failures, appliedAnyway, miscounted, stall, election, outage, addedStall}, plot: failures,
		targets: []target{own(failures, 0), own(miscounted, 0), own(addedStall, 250)},
	}
}

func startThreeMembers(ctx context.Context, _ *rig) (*upstream, error) {
	const electionTimeout = 2 * time.Second
	set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{Options: mongotest.Options{Args: quiet}, ElectionTimeout: electionTimeout})
	if err != nil {
		return nil, err
	}
	u := realUpstream(set, set.Close)
	u.set = set
	u.description = fmt.Sprintf("MongoDB %s, three members, an election timeout of %v. Everything shares all cores. "+
		"The time until a new primary, and until it acknowledges a write with a majority, comes from polling the members.",
		u.mongod.MongoDB.Version, electionTimeout)
	return u, nil
}

// The check passes on the member whose reply has ismaster: true. Without min-recv,
// it would wait out its timeout on the others. When one fails, its clients are
// disconnected, so that they come back to the new primary.
const followingConfig = `defaults
  mode tcp
  timeout connect 1s
  timeout check 1s
  timeout client 1h
  timeout server 1h
listen bench
  bind $LISTEN
  option tcp-check
  tcp-check send-binary %x
  tcp-check expect min-recv 200 binary %x
  default-server check inter 250ms rise 1 fall 1 on-marked-down shutdown-sessions
`

func startFollowingHAProxy(ctx context.Context, r *rig, _ scenario) (*front, error) {
	config := fmt.Sprintf(followingConfig, opmsg.AppendMsg(nil, 1, 0, 0, wire.Handshake("")), "\x08ismaster\x00\x01")
	for i, member := range r.upstream.set.Members() {
		config += fmt.Sprintf("  server member%d %s\n", i, member.Address)
	}
	return r.startBalancer(ctx, config)
}

// measure runs clients through one failover. The old primary stays away until they have all recovered.
func (f fault) measure(ctx context.Context, t trial) (_ sample, err error) {
	set := t.upstream.set
	counters, err := t.freshCounters(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, counters.Database().Client().Disconnect(ctx)) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	clients, err := traffic.StartCounters(ctx, counters, failoverClients)
	if err == nil {
		err = sleep(ctx, t.warmUp)
	}
	if err != nil {
		return nil, err
	}
	old, err := set.Primary(ctx)
	if err != nil {
		return nil, err
	}
	got, err := f.inject(ctx, old, slices.DeleteFunc(set.Members(), func(m *mongotest.Server) bool { return m == old }))
	if err == nil {
		err = clients.Advance()
	}
	if err != nil {
		return nil, err
	}
	seen, err := clients.Stop(ctx)
	got[failures], got[appliedAnyway], got[miscounted] = float64(seen.Errors), float64(seen.AppliedAnyway), float64(seen.Wrong)
	got[stall] = millis(seen.LongestStall)
	got[addedStall] = got[stall] - got[outage]
	return got, errors.Join(err, f.undo(ctx, old))
}

// freshCounters waits until every member is up to date, and returns an empty collection as the contender's clients reach it.
func (t trial) freshCounters(ctx context.Context) (*mongo.Collection, error) {
	set, name := t.upstream.set, fmt.Sprint("counters", time.Now().UnixNano())
	err := mongotest.Wait(ctx, "every member to catch up", func(ctx context.Context) error {
		primary, err := set.Primary(ctx)
		if err != nil {
			return err
		}
		return writeMark(ctx, primary, len(set.Members()))
	})
	if err != nil {
		return nil, err
	}
	// HAProxy counts every member as up until its first check.
	if err := sleep(ctx, time.Second); err != nil {
		return nil, err
	}
	uri, retries := set.URI(), t.name == retryingDirect.name
	if t.front.pid != 0 {
		uri = "mongodb://" + t.front.address + "/?directConnection=true"
	}
	client, err := mongo.Connect(options.Client().ApplyURI(uri).SetRetryWrites(retries).SetRetryReads(retries))
	if err != nil {
		return nil, err
	}
	return client.Database(database).Collection(name), nil
}

func millis(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }
