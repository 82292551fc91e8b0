package forward

import (
	"cmp"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

func (r *request) transactionKey() route.TransactionKey {
	return route.TransactionKey{Owner: r.user.Owner, Session: r.cmd.Session}
}

// continueTransaction sends a statement to the mongos that began its
// transaction. In a replica set the primary is the only place to go, and one
// that does not know the transaction says so.
func (r *request) continueTransaction() {
	v := r.router.view
	if r.cmd.InTransaction && !r.cmd.StartsTransaction && v.Description.Type == sdam.Sharded {
		pin, found := v.Deployment.Pins.Transactions.Get(r.transactionKey())
		server, present := v.Description.Server(pin.Server)
		ends := r.history.Class == route.Commit || r.history.Class == route.Abort
		// Another mongos can recover the outcome of a commit.
		if found && pin.Number == r.cmd.TxnNumber && present && (server.Type.Known() || !ends) {
			r.pin(pin.Server)
		}
	}
	r.plan()
}

// isStatement reports whether the request is a client's, in a transaction that it does not end.
func (r *request) isStatement() bool {
	class := r.history.Class
	return (class == route.FirstStatement || class == route.LaterStatement) && r.stats.counted && !r.client.mustLogIn()
}

// transaction returns the pin of the request's own transaction.
func (r *request) transaction() (route.Transaction, bool) {
	if !r.cmd.InTransaction {
		return route.Transaction{}, false
	}
	pin, found := r.router.view.Deployment.Pins.Transactions.Get(r.transactionKey())
	return pin, found && pin.Number == r.cmd.TxnNumber
}

// updateTransaction changes that pin, which it makes if need be, unless the session has gone on to a later one.
func (r *request) updateTransaction(change func(pin route.Transaction) route.Transaction) {
	d := cmp.Or(r.deployment, r.router.view.Deployment)
	d.Pins.Transactions.Update(r.transactionKey(), r.arrived, func(pin route.Transaction, found bool) (route.Transaction, bool) {
		if found && pin.Number > r.cmd.TxnNumber {
			return pin, true
		}
		if !found || pin.Number < r.cmd.TxnNumber {
			pin.Log.End(replay.Over)
			pin = route.Transaction{Number: r.cmd.TxnNumber, ID: r.serial, Began: r.arrived, Origin: r.origin(), API: r.cmd.APIFields(),
				Foreign: !r.cmd.StartsTransaction && r.router.mayBeReplaying().Transactions}
		}
		return change(pin), true
	})
}

// deadFor returns the answer to a request whose transaction is dead. One that no server has seen may start again.
func (r *request) deadFor(pin *route.Transaction) *command.Error {
	if r.history.Class == route.Abort || r.cmd.StartsTransaction && !pin.Begun {
		return nil
	}
	return pin.Dead
}

// noteSending is the last look at a transaction's pin before a request leaves. It returns the answer if that is dead.
func (r *request) noteSending() (dead *command.Error) {
	if !r.election.IsZero() && r.election != r.server.ElectionID {
		return route.Failure(&r.history, command.HostUnreachable, "there has been an election")
	}
	if r.server.Type == sdam.Standalone && r.history.Class == route.NumberedWrite && !r.history.MayHaveRun() {
		return r.deployment.Pins.Numbers.Claim(r.transactionKey(), r.cmd.TxnNumber)
	}
	if !r.cmd.InTransaction || !r.stats.counted || r.cmd.Kind == command.KillCursors {
		return nil
	}
	r.updateTransaction(func(pin route.Transaction) route.Transaction {
		if dead = r.deadFor(&pin); dead != nil {
			return pin
		}
		pin.Used, pin.CommitSent = r.arrived+r.stats.queued, pin.CommitSent || r.history.Class == route.Commit
		if r.history.Class == route.FirstStatement {
			pin.Server, pin.Election, pin.Open, pin.Begun, pin.Dead = r.member.Address, r.server.ElectionID, true, true, nil
		}
		return pin
	})
	return dead
}

// noteTransaction keeps a pin in step with a reply.
func (r *request) noteTransaction(reply *command.Reply, outcome route.Outcome) {
	if !r.cmd.InTransaction || !r.stats.counted || r.cmd.Kind == command.KillCursors {
		return
	}
	if r.txn != nil {
		r.logReply(reply, outcome)
	}
	// A server aborts a transaction at any error in it.
	if !r.isStatement() || !reply.Clean() && outcome != route.Overloaded {
		r.closeTransaction()
		return
	}
	r.updateTransaction(func(pin route.Transaction) route.Transaction {
		pin.Server, pin.Election, pin.Open, pin.Begun = r.member.Address, r.server.ElectionID, pin.Dead == nil, true // another instance may have begun it
		if token := reply.RecoveryToken(); token != nil && pin.RecoveryToken != string(token) {
			pin.RecoveryToken = string(token)
		}
		return pin
	})
}

// abortTransaction follows a statement that the proxy has failed. The server knows of no error, and would commit the rest.
func (r *request) abortTransaction(cause *command.Error) {
	rt := r.router
	if r.deployment != nil && !r.deployment.SameServers(rt.view.Deployment) {
		return
	}
	r.updateTransaction(func(pin route.Transaction) route.Transaction {
		if pin.Dead == nil && !pin.CommitSent {
			pin.Begun = pin.Begun || !r.cmd.StartsTransaction // perhaps through another instance
			rt.cluster.Abort(rt.index, r.transactionKey(), &pin, cause, nil)
		}
		return pin
	})
}

// recoveryToken returns the token that a commit lacks, if it is known.
func (r *request) recoveryToken() string {
	if pin, _ := r.deployment.Pins.Transactions.Get(r.transactionKey()); pin.Number == r.cmd.TxnNumber && !r.cmd.HasRecoveryToken() {
		return pin.RecoveryToken
	}
	return ""
}

// closeTransaction keeps the pin, since a commit may be sent again.
func (r *request) closeTransaction() {
	if r.own {
		return
	}
	r.router.view.Deployment.Pins.Transactions.Update(r.transactionKey(), r.arrived, func(pin route.Transaction, found bool) (route.Transaction, bool) {
		pin.Open = pin.Open && pin.Number > r.cmd.TxnNumber
		return pin, found
	})
}

// abortedAlready reports whether the proxy's own abort has come before the client's.
func (r *request) abortedAlready() bool {
	pin, found := r.transaction()
	return found && pin.Dead != nil && r.client != nil
}
