package main

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

// storedKeys is how many documents the scenarios of merging choose from.
const storedKeys = 100_000

var (
	fullMongod = withStoredKeys(startMongod)
	fullSet    = withStoredKeys(startSteadySet)

	unmerged       = setting{cluster: "merge: {reads: false}"}.as("not merging")
	mergingInserts = contender{name: mongoroute.name, start: setting{cluster: "merge: {inserts: true}"}.start}
)

func withStoredKeys(start func(context.Context, *rig) (*upstream, error)) *upstreamKind {
	return &upstreamKind{start: func(ctx context.Context, r *rig) (*upstream, error) {
		u, err := start(ctx, r)
		if err != nil {
			return nil, err
		}
		for from := documentCount; from < storedKeys; from += documentCount {
			if err := store(ctx, u.mongod, from); err != nil {
				return nil, errors.Join(err, u.close())
			}
		}
		return u, nil
	}}
}

// merging compares the proxy with direct connections. Its warm-up lets the proxy find out that merging pays.
func merging(name, title string, kind *upstreamKind, measure measurement, targets ...target) scenario {
	return scenario{
		name: "merge-" + name, title: title, upstream: kind, contenders: []contender{direct, mongoroute},
		stretch: longRounds, warmUp: time.Second, measure: measure, columns: []metric{rate, p50, p99, cpu}, plot: rate, targets: targets,
	}
}

func mergedReads(clients int, targets ...target) scenario {
	s := merging(strconv.Itoa(clients), english.Sprintf("Point find of a random key, real mongod, %d at once", clients), fullMongod,
		steady(load{clients: clients, work: randomFind}), targets...)
	if clients > 1000 {
		s.files, s.stretch, s.warmUp = 2*clients, veryLongRounds, 4*time.Second
	}
	return s
}

func mergedReadsOfSet() scenario {
	return merging("set", "Point find of a random key, the primary of three, 256 clients", fullSet, steady(load{clients: 256, work: randomFind}), atLeast(1, rate, direct))
}

func randomFind(s session) *request {
	r := find(smallDocument)(s)
	id := int64In(r.message, "_id")
	r.advance = func(int64) { binary.LittleEndian.PutUint64(id, rand.Uint64N(storedKeys)) }
	return r
}

const insertedCollection = "inserted"

func mergedInserts(name string, kind *upstreamKind, w any) scenario {
	title := fmt.Sprintf("Single insert at w: %v, %s, 256 clients", w, map[*upstreamKind]string{fullMongod: "real mongod", fullSet: "a set of three"}[kind])
	s := merging(name, title, kind, func(ctx context.Context, t trial) (sample, error) { return measureInserts(ctx, t, w) }, atLeast(3.5, rate, direct))
	s.contenders = []contender{direct, mergingInserts}
	return s
}

// measureInserts also checks that the server has exactly as many documents as were acknowledged.
func measureInserts(ctx context.Context, t trial, w any) (sample, error) {
	doc, server := mongotest.Doc, t.upstream.mongod
	concern, err := bson.Marshal(doc("w", w))
	if err != nil {
		return nil, err
	}
	if _, err := server.Command(ctx, database, doc("create", insertedCollection)); err != nil {
		return nil, err
	}
	var acknowledged atomic.Int64
	got, err := steady(load{clients: 256, work: newInsert(concern, &acknowledged)})(ctx, t)
	if err != nil {
		return nil, err
	}
	reply, err := server.Command(ctx, database, doc("count", insertedCollection))
	if err != nil {
		return nil, err
	}
	if stored := reply.Lookup("n").AsInt64(); stored != acknowledged.Load() {
		return nil, fmt.Errorf("%d inserts were acknowledged, and the server has %d", acknowledged.Load(), stored)
	}
	_, err = server.Command(ctx, database, doc("drop", insertedCollection))
	return got, err
}

func newInsert(concern []byte, acknowledged *atomic.Int64) work {
	return func(s session) *request {
		command := bsoncore.NewDocumentBuilder().AppendString("insert", insertedCollection).AppendBoolean("ordered", true).AppendDocument("writeConcern", concern)
		message := opmsg.AppendMsg(nil, 0, 0, 0, s.finish(command), opmsg.Sequence{Name: []byte("documents"), Documents: []byte(document(0, smallDocument))})
		id := int64In(message, "_id")
		return &request{
			message: message,
			advance: func(int64) { binary.LittleEndian.PutUint64(id, rand.Uint64()) },
			check: func(reply []byte, t *tally) error {
				if bsonwalk.Lookup(reply, "writeConcernError").Present() {
					return errors.New("an insert has a write concern error")
				}
				acknowledged.Add(1)
				return checkInserted(reply, 1, t)
			},
		}
	}
}
