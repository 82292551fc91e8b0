package main

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
)

// sharedLock is the document that the workers contend for. Scripted transfers have another, named after their owner.
const sharedLock = "shared"

// hold is a time for all of which a transaction had a lock, by what its client was told:
// from the reply to its increment until before its commit was sent.
type hold struct {
	lock, transfer string
	began, end     time.Duration
}

func (h *history) release(held hold) {
	held.end = h.now()
	h.record(func() { h.holds = append(h.holds, held) })
}

// transferUnderLock learns nothing from the reply to its increment, so only a write conflict can tell that the lock was lost.
func transferUnderLock(ctx context.Context, w *worker) error {
	held := hold{lock: sharedLock, transfer: w.newName()}
	take := func(ctx context.Context) error {
		_, err := w.driver.update(ctx, locks, held.lock, addOne, false)
		held.began = w.history.now()
		return err
	}
	release := func(context.Context) error {
		w.history.release(held)
		return nil
	}
	return w.runByHand(ctx, held.transfer, slices.Concat([]statement{take}, w.transferStatements(held.transfer), []statement{release}))
}

// lostLock has another transfer take the lock and commit, between an election and the holder's replay.
func lostLock(ctx context.Context, x *scripted) error {
	held, err := x.lock(ctx)
	err = errors.Join(err, stepDown(ctx, x.faultEnv))
	if err != nil {
		return err
	}
	other := x.newTransfer()
	taken, err := other.lock(ctx)
	if err != nil {
		return err
	}
	other.finishUnder(ctx, taken)
	x.finishUnder(ctx, held)
	return nil
}

func (x *scripted) lock(ctx context.Context) (hold, error) {
	_, err := x.send(ctx, x.proxy, database, "update", locks, "updates", []object{{"q": object{"_id": scriptOwner}, "u": addOne}})
	return hold{lock: scriptOwner, transfer: x.id, began: x.history.now()}, err
}

func (x *scripted) finishUnder(ctx context.Context, held hold) {
	_ = x.read(ctx, 0) // the history has the error
	x.debit(ctx)
	x.credit(ctx, x.proxy)
	x.history.release(held)
	x.commit(ctx, x.proxy)
}

// checkLocks takes the ledger's word for which transactions have committed, since a client may not know.
func checkLocks(h *history, s state) {
	committed := map[string]bool{}
	for _, e := range s.ledger {
		committed[e.ID] = true
	}
	slices.SortFunc(h.holds, func(a, b hold) int { return cmp.Compare(a.began, b.began) })
	latest := map[string]hold{} // by lock
	for _, next := range h.holds {
		if !committed[next.transfer] {
			continue
		}
		if last := latest[next.lock]; next.began < last.end {
			h.violate(unisolated, "%s and %s held the lock %q at once, and both committed", last.transfer, next.transfer, next.lock)
		}
		latest[next.lock] = next
	}
}
