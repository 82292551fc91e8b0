package cluster

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file ends transactions, and finds those that have ended out of the proxy's sight.

// Abort asks a server to abort a transaction, unless abort is nil. done runs on the given loop.
func (c *Cluster) Abort(loop int, abort *session.Abort, done func(error)) {
	c.post(loop, func(rt Router) {
		if abort == nil {
			done(nil)
			return
		}
		rt.Call(abort.User.(*User), abort.Command, abort.Server, func(reply []byte) { done(command.AbortError(reply, abort.Mongos)) })
	})
}

// noteTerms keeps what the monitors have seen of the members' last writes, for the replay of transactions.
func (v *View) noteTerms() {
	if !v.Config.Replay.Transactions {
		return
	}
	for i := range v.Discovered.Servers {
		v.Deployment.Memory.Terms.Observe(&v.Discovered.Servers[i], time.Time{})
	}
}

// noteElection closes the transactions of an earlier primary. It is called under Cluster.mu.
func (c *Cluster) noteElection(v *View) {
	d := v.Deployment
	primary, known := v.Description.Primary()
	if !known || primary.ElectionID == d.election {
		return
	}
	d.election = primary.ElectionID
	lost := d.Memory.Sessions.Elected(d.election)
	c.Timeline.Note(time.Now(), func(f *status.Failover) { f.LostTransactions, f.Failed = f.LostTransactions+lost, f.Failed+lost })
}

// idleTransactionTime is how long a transaction is idle before the primary is asked about it, and how often.
const idleTransactionTime = time.Second

// transactionCheck belongs to the first loop.
type transactionCheck struct {
	last    time.Duration
	running int
}

// idleTransactions are one user's, by session.
type idleTransactions map[[16]byte]*session.Transaction

// CheckTransactions finds the idle transactions that the primary no longer has: they have expired,
// were killed, or ended through another instance. The first loop calls it every so often.
func (c *Cluster) CheckTransactions() {
	v, now, check := c.View(), c.now(), &c.transactionCheck
	primary, known := v.Description.Primary()
	if !known || check.running > 0 || now-check.last < idleTransactionTime {
		return
	}
	check.last = now
	idle, idleSince := map[*User]idleTransactions{}, now-idleTransactionTime
	for t := range v.Deployment.Memory.Sessions.Transactions {
		if d := t.Describe(); d.State.AtServer() && d.Used <= idleSince && d.Home.Election == primary.ElectionID {
			u := d.Client.User.(*User)
			if idle[u] == nil {
				idle[u] = idleTransactions{}
			}
			idle[u][d.Session] = t
		}
	}
	for u, transactions := range idle {
		check.running++
		c.findEnded(u, primary, transactions, func() {
			check.running--
			for _, t := range transactions {
				t.Vanished(idleSince)
			}
		})
	}
}

// findEnded leaves only those that the primary has ended while it was the primary.
func (c *Cluster) findEnded(u *User, primary *sdam.Server, transactions idleTransactions, done func()) {
	rt := c.Routers[0]
	rt.Call(u, command.OpenTransactions(), primary.Address, func(reply []byte) {
		open, complete := command.Listed(reply)
		for _, operation := range open {
			delete(transactions, command.SessionOf(operation))
		}
		if !complete || len(transactions) == 0 {
			clear(transactions)
			done()
			return
		}
		rt.Call(u, command.IsMaster(), primary.Address, func(reply []byte) {
			if now := sdam.ParseHello(primary.Address, reply); now.Type != sdam.RSPrimary || now.ElectionID != primary.ElectionID {
				clear(transactions)
			}
			done()
		})
	})
}
