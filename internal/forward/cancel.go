package forward

import (
	"cmp"
	"errors"
	"slices"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// cancellation says why a request has been ended from outside.
type cancellation uint8

const (
	notCancelled cancellation = iota
	byOperator
	bySessionKill
	byTimeLimit // a rule's maxTime, or a script's limit
)

var (
	errCancelled      = errors.New("it was cancelled")
	errEarlierAttempt = errors.New("an earlier attempt was cut off, and the proxy cannot tell whether that has ended")
	errOnSecondary    = errors.New("it may run on a shard's secondary, which a mongos does not list")
	errCoordinated    = errors.New("the shards may carry such a command on without their mongos")
)

// Cancel ends requests for an operator.
func (rt *Router) Cancel(f *status.Filter, transactions []*session.Transaction, ended func(id string, err error)) (list []status.Request) {
	now, list := rt.loop.Now(), rt.leftovers.cancel(f, ended)
	rt.listed.Each(func(r *request) {
		shown := rt.describe(r, now)
		chosen := f.Admits(shown.ID, shown.Origin, now-r.arrived) || slices.Contains(transactions, r.work.Transaction())
		if !chosen || r.arrived > now || r.cmd.Kind == command.KillCursors || r.cmd.Kind == command.Abort {
			return
		}
		list = append(list, shown)
		r.contain(func() { rt.cancelWhole(r, byOperator, func(err error) { ended(shown.ID, err) }) })
	})
	return list
}

// cancelWhole ends a client's request, with its script and its transaction.
func (rt *Router) cancelWhole(r *request, why cancellation, ended func(error)) {
	for part := r; part != nil; part = part.origin.parent() {
		part.cancelled = why
	}
	half := afterBoth(ended)
	r.obey(r.work.Unprotect(replay.Over))
	verdict := r.work.Failed(r.cancelError()) // as its rejection would, but so as to know how the abort ends
	rt.cluster.Abort(rt.index, verdict.Abort(), half)
	r.current().cancel(why, half)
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

// CancelHousekeeping ends the proxy's own command of that name, if there is one.
func (rt *Router) CancelHousekeeping(name string, ended func(error)) {
	for r := range rt.housekeeping.All() {
		if r.cmd.Is(name) {
			r.contain(func() { r.cancel(byOperator, ended) })
			return
		}
	}
	ended(nil)
}

// cancel answers the request at once, and then has its server stop.
func (r *request) cancel(why cancellation, ended func(error)) {
	r.cancelled = why
	// The next command of a script is refused, and an abort of its own frees locks.
	if r.run() != nil || r.origin.kind == scriptStep && r.history.Class == route.Abort && r.outlivesClient {
		ended(lostAttempt(r))
		return
	}
	u := r.upstream
	r.enter(local)
	if u == nil {
		ended(lostAttempt(r))
		r.rejectCancelled()
		return
	}
	r.router.loop.Post(newKiller(r, u, ended).begin)
	u.Close(errCancelled)
	r.history.Record(route.Unknown)
	r.history.Cause = errCancelled
	r.noteUnanswered(u)
	r.obey(r.work.BatchLost(u.member.Address))
	r.rejectCancelled()
}

func (r *request) cancelError() *command.Error {
	switch r.cancelled {
	case byTimeLimit:
		return overdueError()
	case bySessionKill:
		return route.Cancelled(&r.history, "its session was killed")
	}
	return route.Cancelled(&r.history, "an operator cancelled the request")
}

func (r *request) rejectCancelled() {
	r.stats.cancel([...]status.Refusal{byOperator: status.Operator, bySessionKill: status.Operator, byTimeLimit: status.MaxTime}[r.cancelled])
	r.reject(r.cancelError())
}

// newKiller is for a request that has been sent on u.
func newKiller(r *request, u *upstream, ended func(error)) *killer {
	k := &killer{router: r.router, user: r.user, member: u.member, mongos: r.server.Type == sdam.Mongos, sentAt: r.sentAt,
		work: command.Work{Connection: u.identity, Session: r.cmd.Session, Kind: r.cmd.Kind}, doubt: cmp.Or(lostAttempt(r), hiddenOnShards(r)), ended: ended}
	switch {
	case r.history.OwnNumber:
		r.merge.killing()
		k.work.Session, k.work.OwnSession = r.number.number.Session, true
	case r.history.Class == route.NumberedWrite:
		k.work.Number = r.cmd.TxnNumber
	case r.history.Class == route.FirstStatement: // the transaction's own abort can overtake it
		k.afterwards = [][]byte{command.AbortTransaction(command.Number{Session: r.cmd.Session, Transaction: r.cmd.TxnNumber}, r.cmd.APIFields())}
	}
	return k
}

// lostAttempt returns an error if the request may run on a connection that it no longer has.
func lostAttempt(r *request) error {
	for part := r; part != nil; part = part.origin.parent() {
		if part.unanswered || part.history.MayHaveRun() {
			return errEarlierAttempt
		}
	}
	return nil
}

// hiddenOnShards says why the shards' lists of operations would prove nothing of a request that has been sent.
func hiddenOnShards(r *request) error {
	anyMember := r.fresh.admitsSecondaries()
	if r.cmd.Kind == command.GetMore {
		anyMember = !r.cmd.InTransaction && r.work.Traits.AnyMember
	}
	switch {
	case r.server.Type != sdam.Mongos:
		return nil
	case anyMember:
		return errOnSecondary
	case !r.cmd.Traceable():
		return errCoordinated
	}
	return nil
}
