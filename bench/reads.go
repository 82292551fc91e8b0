package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/test/mongotest"
)

var (
	staleReads    = metric{"stale", "stale reads", "%"}
	checkedReads  = metric{"checked", "reads checked", "count"}
	onSecondaries = metric{"onSecondaries", "reads on secondaries", "%"}
	questions     = metric{"questions", "questions to the primary", "a read"}
	slowest       = metric{"slowest", "slowest request", "ms"}

	// steadySet has three members, and holds no election.
	steadySet = &upstreamKind{start: startSteadySet}

	onPrimary = setting{}.as("on the primary")
	spread    = setting{listener: "readPreference: secondaryPreferred"}.as("secondaryPreferred")
	fresh     = setting{listener: "readPreference: secondaryPreferred, readYourWrites: true"}.as("readYourWrites")
)

func startSteadySet(ctx context.Context, _ *rig) (*upstream, error) {
	set, err := mongotest.StartReplicaSet(ctx, mongotest.ReplicaSetOptions{Options: mongotest.Options{Args: quiet}, ElectionTimeout: time.Hour, Unchained: true})
	if err != nil {
		return nil, err
	}
	primary, err := set.Primary(ctx)
	if err != nil {
		return nil, errors.Join(err, set.Close())
	}
	u := realUpstream(set, set.Close)
	u.address, u.mongod, u.set, u.description = primary.Address, primary, set, strings.Replace(u.description, "of one", "of three", 1)
	u.steady = true
	return seeded(ctx, primary, u)
}

func freshReads() scenario {
	return scenario{
		name: "reads", title: "95% reads, and 5% writes at w: 1 through another instance, each of 64 clients on a document of its own",
		upstream: steadySet, contenders: []contender{onPrimary, spread, fresh}, stretch: longRounds,
		measure: func(ctx context.Context, t trial) (sample, error) {
			t.duration *= 6 // for over 100,000 reads in all
			return measureReads(ctx, t, 64)
		},
		columns: []metric{staleReads, checkedReads, onSecondaries, questions, cpu, rate, p50, p99}, plot: staleReads,
		targets: []target{{metric: onSecondaries, of: fresh.name, limit: 80, floor: true}, {metric: questions, of: fresh.name, limit: 0.2}},
	}
}

// stuckReads has both secondaries stop in the middle of each round.
func stuckReads(name, happens string, f fault) scenario {
	return scenario{
		name: "reads-" + name, title: "The same with 4 clients, while both secondaries " + happens,
		upstream: steadySet, contenders: []contender{onPrimary, fresh}, stretch: longRounds,
		measure: func(ctx context.Context, t trial) (_ sample, err error) {
			each := func(do func(context.Context, *mongotest.Server) error) (err error) {
				for _, member := range t.upstream.set.Members() {
					if member != t.upstream.mongod {
						err = errors.Join(err, do(ctx, member))
					}
				}
				return err
			}
			caused := make(chan error, 1)
			time.AfterFunc(t.warmUp+t.duration/2, func() { caused <- each(f.cause) })
			got, err := measureReads(ctx, t, 4)
			return got, errors.Join(err, <-caused, each(f.undo), t.upstream.set.WaitHealthy(ctx))
		},
		columns: []metric{slowest, onSecondaries, p99}, plot: slowest,
		targets: []target{{metric: slowest, of: fresh.name, limit: 100}},
	}
}

var stopApplying = fault{
	cause: func(ctx context.Context, s *mongotest.Server) error {
		return s.FailPoint(ctx, "rsSyncApplyStop", "alwaysOn", nil)
	},
	undo: func(ctx context.Context, s *mongotest.Server) error {
		return s.FailPoint(ctx, "rsSyncApplyStop", "off", nil)
	},
}

// measureReads takes a stale read under readYourWrites for an error.
func measureReads(ctx context.Context, t trial, clients int) (_ sample, err error) {
	other, err := mongotest.StartProxy(ctx, mongotest.ProxyOptions{Upstream: t.upstream.uri, Binary: t.binary})
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, other.Close()) }()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var reads, stale atomic.Int64
	got, err := steady(load{clients: clients, work: readOwnWrites(ctx, other.Address, &reads, &stale)})(ctx, t)
	if err == nil && t.name == fresh.name && stale.Load() > 0 {
		err = fmt.Errorf("%d reads of %d were stale", stale.Load(), reads.Load())
	}
	if err != nil {
		return nil, err
	}
	cluster, err := t.front.status(ctx)
	if err != nil {
		return nil, err
	}
	got[checkedReads], got[staleReads] = float64(reads.Load()), 100*float64(stale.Load())/float64(reads.Load())
	got[questions] = float64(cluster.ReadQuestions) / got[checkedReads]
	for _, m := range cluster.Members {
		if m.Address != t.upstream.address {
			got[onSecondaries] += 100 * float64(m.Reads) / got[checkedReads]
		}
	}
	return got, nil
}

// readOwnWrites precedes every nineteenth read with a write through another address. Only the reads are timed.
func readOwnWrites(ctx context.Context, writeAt string, reads, stale *atomic.Int64) work {
	const cycle = 19
	return func(s session) *request {
		statement := bsoncore.NewDocumentBuilder().StartDocument("q").AppendInt64("_id", int64(s.client)).FinishDocument().
			StartDocument("u").StartDocument("$set").AppendInt64("stamp", 0).FinishDocument().FinishDocument().Build()
		command := bsoncore.NewDocumentBuilder().AppendString("update", collectionOf(smallDocument)).StartDocument("writeConcern").AppendInt32("w", 1).FinishDocument()
		write, read := updateOf(s, command, statement, 1, new(atomic.Int64)), find(smallDocument)(s)
		binary.LittleEndian.PutUint64(int64In(read.message, "_id"), uint64(s.client))
		stamp := int64In(write.message, "stamp")
		write.advance = func(int64) { binary.LittleEndian.PutUint64(stamp, uint64(time.Now().UnixNano())) }
		writer, failure := newClient(ctx, writeAt, func(session) *request { return write }, s)
		if failure == nil {
			context.AfterFunc(ctx, func() { _ = writer.conn.Close() })
		}
		return &request{
			message: read.message,
			advance: func(n int64) {
				if failure == nil && (n+int64(s.client))%cycle == 0 {
					_, failure = writer.exchange(new(tally))
				}
			},
			check: func(reply []byte, t *tally) error {
				reads.Add(1)
				if !bytes.Contains(reply, stamp) {
					stale.Add(1)
				}
				return errors.Join(failure, read.check(reply, t))
			},
		}
	}
}
