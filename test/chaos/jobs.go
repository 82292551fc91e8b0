package main

import (
	"context"
	"fmt"
	"time"
)

// The collections.
const (
	ledger    = "ledger"    // each write makes a document of its own, whose n says how often it ran
	registers = "registers" // a few documents that all read and write
	catalog   = "catalog"   // each worker has documents of its own there, which never change, and some have a tail
	accounts  = "accounts"
	counters  = "counters" // groups, each of which one worker increments as a whole
	shifting  = "shifting" // the documents with an even n stay, and the others come and go
	beacons   = "beacons"  // only rise
	locks     = "locks"    // a transaction holds one by incrementing it
	flags     = "flags"    // pairs of batches race to set them
)

const catalogSize = 60

type job struct {
	name string
	do   func(context.Context, *worker) error
}

var (
	commonJobs = []job{
		{"insert", insert}, {"increment", increment}, {"findAndModify", modify},
		{"register write", writeRegister}, {"register read", readRegister}, {"register read", readRegister}, {"cursor", scan},
		{"identity", checkIdentity},
	}
	// The proxy can give these no number, so it must never send them twice.
	manyJobs = []job{{"update of many", incrementMany}}
	bankJobs = []job{{"transfer", transfer}, {"transfer", transfer}, {"audit", audit}}
)

var addOne = object{"$inc": object{"n": 1}}

func insert(ctx context.Context, w *worker) error { return w.insert(ctx, w.newName()) }

func (w *worker) insert(ctx context.Context, id string) error {
	err := w.driver.insert(ctx, ledger, object{"_id": id, "n": 1})
	w.history.recordOutcome(id, outcomeOf(err))
	if isDuplicate(err) {
		w.history.violate(repeated, "the only insert of %s met a duplicate", id)
		return nil // the check has had its say. As an error, it could keep a whole crowd from ever succeeding
	}
	return err
}

func increment(ctx context.Context, w *worker) error     { return w.addOne(ctx, false) }
func incrementMany(ctx context.Context, w *worker) error { return w.addOne(ctx, true) }

func (w *worker) addOne(ctx context.Context, multi bool) error {
	id := w.newName()
	upserted, err := w.driver.update(ctx, ledger, id, addOne, multi)
	w.history.recordOutcome(id, outcomeOf(err))
	switch {
	case err != nil, upserted == id:
	case upserted == nil: // the reply is to a second run, or to another client
		w.history.violate(misreported, "the upsert of %s was said to have made no document", id)
	default:
		w.history.violate(misdirected, "the upsert of %s was answered with %v", id, upserted)
	}
	return err
}

func modify(ctx context.Context, w *worker) error {
	id := w.newName()
	after, err := w.driver.modify(ctx, ledger, id, addOne)
	w.history.recordOutcome(id, outcomeOf(err))
	if err == nil && after.ID != id {
		w.history.violate(misdirected, "findAndModify of %s returned %q", id, after.ID)
	}
	return err
}

// register moves everyone on to new keys now and then, which keeps each key's history short enough to check.
func (w *worker) register() (key int, id string) {
	const atOnce, lifetime = 2, 15 * time.Second
	key = atOnce*int(w.history.now()/lifetime) + w.random.IntN(atOnce)
	return key, fmt.Sprint(key)
}

func writeRegister(ctx context.Context, w *worker) error {
	key, id := w.register()
	a := access{key: key, write: true, value: w.newName(), began: w.history.now()}
	_, err := w.driver.update(ctx, registers, id, object{"$set": object{"value": a.value}}, false)
	a.outcome, a.end = outcomeOf(err), w.history.now()
	w.history.record(func() { w.history.accesses = append(w.history.accesses, a) })
	return err
}

func readRegister(ctx context.Context, w *worker) error {
	key, id := w.register()
	a := access{key: key, began: w.history.now()}
	found, err := w.driver.readLatest(ctx, registers, id)
	if err != nil {
		return err
	}
	if found.ID != "" && found.ID != id {
		w.history.violate(misdirected, "a read of register %s returned %q", id, found.ID)
	}
	a.value, a.end = found.Value, w.history.now()
	w.history.record(func() { w.history.accesses = append(w.history.accesses, a) })
	return nil
}

// scan may end early with an error, but never skip or repeat.
func scan(ctx context.Context, w *worker) error { return w.scanWith(ctx, 0) }

// scanSlowly keeps its cursor open long enough for a fault to meet it.
func scanSlowly(ctx context.Context, w *worker) error { return w.scanWith(ctx, thinkTime/batchSize) }

func (w *worker) scanWith(ctx context.Context, pause time.Duration) error {
	due := 0
	err := w.driver.scan(ctx, catalog, w.name, w.random.IntN(2) == 0, func(e entry) {
		if e.Value != w.name {
			w.history.violate(misdirected, "%s's cursor gave a document of %s", w.name, e.Value)
		} else if e.N != due {
			w.history.violate(disordered, "%s's cursor gave document %d where %d was due", w.name, e.N, due)
		}
		due = e.N + 1
		time.Sleep(pause)
	})
	if err == nil && due != catalogSize {
		w.history.violate(lost, "%s's cursor ended after %d of %d documents, with no error", w.name, due, catalogSize)
	}
	return err
}

// checkIdentity finds a request that ran on another user's connection.
func checkIdentity(ctx context.Context, w *worker) error {
	reply, err := w.driver.identity(ctx)
	if got := reply.AuthInfo.Users; err == nil && (len(got) != 1 || got[0].User != w.user) {
		w.history.violate(misdirected, "%s was taken for %v", w.name, got)
	}
	return err
}
