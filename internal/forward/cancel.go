package forward

import (
	"cmp"
	"errors"
	"slices"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

var (
	errCancelled      = errors.New("it was cancelled")
	errEarlierAttempt = errors.New("an earlier attempt was cut off, and the proxy cannot tell whether that has ended")
	errOnSecondary    = errors.New("it may run on a shard's secondary, which a mongos does not list")
	errCoordinated    = errors.New("the shards may carry such a command on without their mongos")
)

// Cancel ends requests for an operator.
func (rt *Router) Cancel(f *status.Filter, transactions []route.TransactionKey, ended func(id string, err error)) (list []status.Request) {
	now := rt.loop.Now()
	rt.listed.Each(func(r *request) {
		shown := r.describe(now)
		chosen := f.Admits(shown.ID, shown.Origin, now-r.arrived) || r.cmd.InTransaction && slices.Contains(transactions, r.transactionKey())
		if !chosen || r.arrived > now || r.cmd.Kind == command.KillCursors || r.cmd.Kind == command.Abort {
			return
		}
		list = append(list, shown)
		for part := r; part != nil; part = part.parent {
			part.cancelled = true
		}
		r.cursor.End(replay.Over)
		r.txn.End(replay.Over)
		half := afterBoth(func(err error) { ended(shown.ID, err) })
		r.contain(func() {
			r.cancelTransaction(half)
			r.current().cancel(half)
		})
	})
	return list
}

// afterBoth returns a function whose second call passes the first error on.
func afterBoth(then func(error)) func(error) {
	var results []error
	return func(err error) {
		results = append(results, err)
		if len(results) == 2 {
			then(cmp.Or(results...))
		}
	}
}

// cancelTransaction makes the abort that a statement's failure would, so as to know how that ends.
func (r *request) cancelTransaction(ended func(error)) {
	rt, aborting := r.router, false
	moved := r.deployment != nil && !r.deployment.SameServers(rt.view.Deployment)
	if r.isStatement() && !moved {
		r.updateTransaction(func(pin route.Transaction) route.Transaction {
			aborting = pin.Dead == nil && !pin.CommitSent
			if aborting {
				pin.Begun = pin.Begun || !r.cmd.StartsTransaction
				rt.cluster.Abort(rt.index, r.transactionKey(), &pin, route.Cancelled(&r.history), ended)
			}
			return pin
		})
	}
	if !aborting {
		ended(nil)
	}
}

// cancel answers the request at once, and then has its server stop.
func (r *request) cancel(ended func(error)) {
	r.cancelled = true
	doubt := r.lostAttempt()
	// The next command of a script is refused, and an abort of its own frees locks.
	if r.script != nil || r.own && r.history.Class == route.Abort {
		ended(doubt)
		return
	}
	u := r.upstream
	r.enter(local)
	if u == nil {
		ended(doubt)
		r.rejectCancelled()
		return
	}
	k := &killer{router: r.router, user: r.user, member: u.member, mongos: r.server.Type == sdam.Mongos,
		work: r.workOn(u), sentAt: r.sentAt, doubt: cmp.Or(doubt, r.hiddenOnShards()), ended: ended}
	if r.history.Class == route.FirstStatement { // the transaction's own abort can overtake it
		number := command.Number{Session: r.cmd.Session, Transaction: r.cmd.TxnNumber}
		k.afterwards = [][]byte{command.EndTransaction("abortTransaction", number, []byte(r.cmd.APIFields()), command.WriteConcern(1))}
	}
	r.router.loop.Post(k.begin)
	u.Close(errCancelled)
	r.history.Record(route.Unknown)
	r.lastError = errCancelled
	if r.txn != nil {
		r.txn.Lose(u.member.Address, r.cmd.StartsTransaction)
	}
	if r.cmd.Kind == command.GetMore {
		r.loseCursor()
	}
	r.rejectCancelled()
}

func (r *request) workOn(u *upstream) command.Work {
	w := command.Work{Connection: u.identity, Session: r.cmd.Session, Kind: r.cmd.Kind}
	if r.history.OwnNumber {
		w.Session, w.OwnSession = r.number.Session, true
	} else if r.history.Class == route.NumberedWrite {
		w.Number = r.cmd.TxnNumber
	}
	return w
}

// lostAttempt returns an error if the request may run on a connection that it no longer has.
func (r *request) lostAttempt() error {
	for part := r; part != nil; part = part.parent {
		if part.history.MayHaveRun() {
			return errEarlierAttempt
		}
	}
	return nil
}

// hiddenOnShards says why the shards' lists of operations would prove nothing of a request that has been sent.
func (r *request) hiddenOnShards() error {
	if r.server.Type != sdam.Mongos {
		return nil
	}
	anyMember := r.admitsSecondaries()
	if r.cmd.Kind == command.GetMore {
		pin, found := r.deployment.Pins.Cursors.Get(r.cmd.CursorID)
		anyMember = !r.cmd.InTransaction && (!found || pin.AnyMember)
	}
	switch {
	case anyMember:
		return errOnSecondary
	case !r.cmd.Traceable():
		return errCoordinated
	}
	return nil
}

// admitsSecondaries reports whether the request has gone to a mongos that may run it on secondaries.
func (r *request) admitsSecondaries() bool {
	return r.server.Type == sdam.Mongos && !r.fresh.guarded && r.router.planner.Mode(&r.cmd, new(route.Constraints)) != selector.Primary
}

func (r *request) rejectCancelled() {
	r.stats.outcome, r.stats.refusal = status.Failed, status.Operator
	r.reject(route.Cancelled(&r.history))
}

// CancelOwn ends the proxy's own command of that name, if there is one.
func (rt *Router) CancelOwn(name string, ended func(error)) {
	for r := range rt.own.All() {
		if r.cmd.Is(name) {
			r.contain(func() { r.cancel(ended) })
			return
		}
	}
	ended(nil)
}
