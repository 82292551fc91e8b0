package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/writeconcern"
)

// thinkTime is between a transaction's statements, or a cursor's batches.
const thinkTime = 30 * time.Millisecond

var (
	// replayKinds have their driver's retries off, and run nothing again themselves.
	replayKinds = []kind{
		{"teller", dialPlain, []job{{"hand-run transfer", transferByHand}}},
		{"counter", dialPlain, []job{{"updateMany", countAll}, {"slow cursor", scanSlowly}}},
		{"oldcounter", dialMgo, []job{{"updateMany", countAll}, {"slow cursor", scanSlowly}}},
		{"shifter", dialPlain, []job{{"shift", shift}, {"changing cursor", scanShifting}}},
	}
	replayedWork = []string{"hand-run transfer", "updateMany", "slow cursor", "cursor"}
	failovers    = []string{"step-down", "kill", "freeze", "restart", "switchover", "lag", "lag-and-kill", "changed-read", "changed-reply", "lost-lock", "second-election"}
)

// ownAccounts are two that no other worker changes.
func ownAccounts(owner string) (from, to string) { return owner + "-from", owner + "-to" }

// statement is one step of a transaction, whose session is in ctx.
type statement func(ctx context.Context) error

func transferByHand(ctx context.Context, w *worker) error {
	id := w.newName()
	return w.runByHand(ctx, id, w.transferStatements(id))
}

// transferStatements write a balance that they have worked out from what they read.
func (w *worker) transferStatements(id string) []statement {
	db := w.driver.(*current).db
	from, to := ownAccounts(w.name)
	var balance entry
	change := func(ctx context.Context, collection, id string, change object) error {
		_, err := w.driver.update(ctx, collection, id, change, false)
		return err
	}
	return []statement{
		func(ctx context.Context) error {
			return db.Collection(accounts).FindOne(ctx, object{"_id": from}).Decode(&balance)
		},
		func(ctx context.Context) error {
			return change(ctx, accounts, from, object{"$set": object{"n": balance.N - 1}})
		},
		func(ctx context.Context) error { return change(ctx, ledger, id, ledgerEntry(from, to)) },
		func(ctx context.Context) error { return change(ctx, accounts, to, addOne) },
	}
}

// runByHand tries a transaction once, and records the outcome of its entry in the ledger.
func (w *worker) runByHand(ctx context.Context, id string, statements []statement) error {
	session, err := w.driver.(*current).db.Client().StartSession()
	if err != nil {
		return err
	}
	defer session.EndSession(ctx)
	if err := session.StartTransaction(options.Transaction().SetWriteConcern(writeconcern.Majority())); err != nil {
		return err
	}
	ctx = mongo.NewSessionContext(ctx, session)
	w.history.recordOutcome(id, notApplied)
	for _, run := range statements {
		if err := run(ctx); err != nil {
			return err
		}
		time.Sleep(thinkTime)
	}
	err = session.CommitTransaction(ctx)
	if !isTransient(err) {
		w.history.recordOutcome(id, outcomeOfCommit(err))
	}
	return err
}

func ledgerEntry(from, to string) object {
	return object{"$inc": object{"n": 1}, "$set": object{"from": from, "to": to}}
}

func isTransient(err error) bool {
	labelled, ok := errors.AsType[mongo.LabeledError](err)
	return ok && labelled.HasErrorLabel("TransientTransactionError")
}

// outcomeOfCommit takes no error's word, since that is about the last attempt alone.
func outcomeOfCommit(err error) outcome {
	if err == nil {
		return applied
	}
	return unknown
}

const groupSize = 5

// tally is how often a group of counters has been incremented. After an unknown outcome, the group is left.
type tally struct {
	group        string
	acknowledged int
	unsure       bool
}

func countAll(ctx context.Context, w *worker) error {
	if w.tally == nil {
		group := w.newName()
		for i := range groupSize {
			if err := w.driver.insert(ctx, counters, object{"_id": fmt.Sprint(group, "-", i), "value": group, "n": 0}); err != nil {
				return err
			}
		}
		w.tally = &tally{group: group}
		w.history.record(func() { w.history.tallies[group] = w.tally })
	}
	t := w.tally
	n, err := w.driver.updateAll(ctx, counters, t.group, addOne)
	switch outcomeOf(err) {
	case applied:
		t.acknowledged++
		if n != groupSize {
			w.history.violate(misreported, "an update of %s counted %d documents", t.group, n)
		}
	case unknown:
		t.unsure, w.tally = true, nil
	case notApplied:
	}
	return err
}

func checkCounters(h *history, s state) {
	for _, e := range s.counters {
		switch t := h.tallies[e.Value]; {
		case t == nil: // its group was never complete
		case e.N < t.acknowledged:
			h.violate(lost, "%s is at %d, after %d increments", e.ID, e.N, t.acknowledged)
		case e.N > t.acknowledged+1 || e.N > t.acknowledged && !t.unsure:
			h.violate(repeated, "%s is at %d, after %d increments", e.ID, e.N, t.acknowledged)
		}
	}
}

func shiftingID(n int) string { return fmt.Sprintf("%03d", n) }

// shift adds or removes a document between those that stay.
func shift(ctx context.Context, w *worker) error {
	n, collection := 1+2*w.random.IntN(catalogSize/2), w.driver.(*current).db.Collection(shifting)
	removed, err := collection.DeleteOne(ctx, object{"_id": shiftingID(n)})
	if err == nil && removed.DeletedCount == 0 {
		_, err = w.driver.update(ctx, shifting, shiftingID(n), object{"$set": object{"n": n, "value": shifting}}, false)
	}
	return err
}

// scanShifting must see each document that stays once, and all in order.
func scanShifting(ctx context.Context, w *worker) error {
	last := -1
	err := w.driver.scan(ctx, shifting, shifting, w.random.IntN(2) == 0, func(e entry) {
		if e.N <= last || e.N > last+2-last&1 {
			w.history.violate(disordered, "%s's cursor gave document %d after %d", w.name, e.N, last)
		}
		last = e.N
		time.Sleep(thinkTime / batchSize)
	})
	if err == nil && last < catalogSize-2 {
		w.history.violate(lost, "%s's cursor ended at document %d, with no error", w.name, last)
	}
	return err
}
