package compare

import (
	"context"
	"time"

	"github.com/mongoroute/mongoroute/internal/panics"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// recheckAfter are the waits before each further look at a difference. The other cluster may be that far behind.
var recheckAfter = [...]time.Duration{time.Second, 4 * time.Second}

// check takes one sample to its outcome.
type check struct {
	*Sample
	comparison *Comparison
	query      *query
	outcome    outcome

	// Once the results have differed, these are of the latest look.
	looks        int
	first, other *result
}

// step does what is due, and records the outcome unless another look must follow.
func (k *check) step(ctx context.Context, conn *connection) (err error) {
	c, again := k.comparison, false
	defer func() {
		if !again && k.first != nil {
			c.suspects.release(k)
		}
	}()
	defer panics.Catch(&err)
	if k.query == nil {
		again = k.begin(ctx, conn)
	} else {
		again = k.lookAgain(ctx, conn)
	}
	switch {
	case again:
		c.suspects.await(k, recheckAfter[k.looks])
	case k.outcome.dropped:
		c.table.drop()
	default:
		c.table.record(k.Sample, &k.outcome)
	}
	return nil
}

func (k *check) begin(ctx context.Context, conn *connection) (again bool) {
	q, c := newQuery(k.Sample), k.comparison
	if q.writes() {
		k.explain(ctx, q, conn)
		return false
	}
	first := q.resultOf(k.Sample)
	k.Message, k.Reply = nil, nil
	other, ok := k.onOther(ctx, q, conn, nil)
	switch {
	case first != nil:
	case ok:
		first, ok = k.onFirst(ctx, q, nil)
	case k.outcome.failed != 0: // the client has seen only a part, and the rest may fail on both
		k.onFirst(ctx, q, nil)
	}
	if k.outcome.notChecked == tooSlow {
		k.outcome.firstTook, k.outcome.otherTook, k.outcome.timed = k.Took, other.took, true
	}
	if !ok {
		return false
	}
	k.outcome.firstTook, k.outcome.otherTook, k.outcome.timed = first.took, other.took, true
	if c.table.planIsDue(k.Shape.ID) {
		k.comparePlans(ctx, q, conn)
	}
	switch {
	case q.same(first, other):
	case q.random:
		k.outcome.unstable = true
	case first.partial && other.partial:
		k.outcome.notChecked = tooLarge
	case !c.suspects.admit(ctx, k):
		k.outcome.dropped = true
	default:
		k.query, k.first, k.other = q.withoutTies(), first, other
		return true
	}
	return false
}

// lookAgain lets a difference count only if it lasts, while neither cluster's answer changes.
func (k *check) lookAgain(ctx context.Context, conn *connection) (again bool) {
	q, o := k.query, &k.outcome
	other, ok := k.onOther(ctx, q, conn, k.first)
	if !ok {
		if o.failed != 0 { // the client's own form of the query has run there
			o.notChecked = inAnyOrder
		}
		return false
	}
	first, ok := k.onFirst(ctx, q, k.other)
	k.looks++
	switch {
	case !ok || q.same(first, other):
	case first.partial && other.partial:
		o.notChecked = tooLarge
	case k.looks < len(recheckAfter): // with its ties broken, the query may have another result than its client got
		k.first, k.other = first, other
		first.kept, other.kept = nil, nil
		return true
	case !q.steady(k.first, first) || !q.steady(k.other, other):
		o.unstable = true
	case q.arbitrary && first.count == other.count || q.tied && sameSet(first, other):
		o.notChecked = inAnyOrder
	default:
		o.difference = q.describe(first, other)
	}
	return false
}

func (k *check) onOther(ctx context.Context, q *query, conn *connection, unlike *result) (r *result, ok bool) {
	r, err := q.fetch(ctx, conn.run, unlike)
	k.outcome.blameOther(err)
	return r, err == nil
}

func (k *check) onFirst(ctx context.Context, q *query, unlike *result) (r *result, ok bool) {
	ok = k.look(ctx, func() (err error) {
		r, err = q.fetch(ctx, k.First, unlike)
		return err
	})
	return r, ok
}

// look asks the first cluster for something without which the sample has no outcome.
func (k *check) look(ctx context.Context, ask func() error) (ok bool) {
	k.outcome.dropped = !k.comparison.looks.take(ctx, k.Rare || k.query != nil, func() {
		ok = ask() == nil
		if !ok {
			k.outcome.notChecked = noSecondLook
		}
	})
	return ok
}

// explain is all that a write gets.
func (k *check) explain(ctx context.Context, q *query, conn *connection) {
	scans, exists, err := q.plan(ctx, conn.run)
	k.outcome.blameOther(err)
	switch {
	case k.outcome.failed != 0: // an unacknowledged write may have failed on both
		k.look(ctx, func() error {
			_, _, err := q.plan(ctx, k.First)
			return err
		})
	case err != nil:
	case !exists:
		k.outcome.notChecked = noCollection
	case k.comparison.table.planIsDue(k.Shape.ID):
		k.judgePlan(ctx, q, scans)
	}
}

func (k *check) comparePlans(ctx context.Context, q *query, conn *connection) {
	if scans, exists, err := q.plan(ctx, conn.run); err == nil && exists {
		k.judgePlan(ctx, q, scans)
	}
}

// judgePlan asks the first cluster only if the other scans the collection.
func (k *check) judgePlan(ctx context.Context, q *query, otherScans bool) {
	if !otherScans {
		k.outcome.lostIndex = new(false)
		return
	}
	k.comparison.looks.take(ctx, k.Rare, func() {
		if scans, exists, err := q.plan(ctx, k.First); err == nil && exists {
			k.outcome.lostIndex = new(!scans)
		}
	})
}

// plan explains the query only on a collection that exists, since a mongos would create its database.
func (q *query) plan(ctx context.Context, run Runner) (scans, exists bool, _ error) {
	ctx, cancel := withTimeLimit(ctx)
	defer cancel()
	reply, _, err := ask(ctx, run, q.listCollection())
	if err != nil || !reply.HasDocuments() {
		return false, false, err
	}
	reply, _, err = ask(ctx, run, q.explain())
	return err == nil && scansCollection(reply.Body), true, err
}

func scansCollection(plan []byte) bool {
	for w := bsonwalk.Fields(plan); w.Next(); {
		switch string(w.Key) {
		case "rejectedPlans", "parsedQuery", "filter", "command":
		case "stage":
			if string(w.Text()) == "COLLSCAN" {
				return true
			}
		default:
			if scansCollection(w.Document()) || scansCollection(w.Array()) {
				return true
			}
		}
	}
	return false
}
