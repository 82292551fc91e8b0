package cluster

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/replay"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file ends transactions, and forgets those that have ended out of the proxy's sight.

// Abort makes a transaction dead in the proxy, and asks its server to abort it. The caller
// has the pin's lock, and stores t. done, which may be nil, runs on the given loop.
func (c *Cluster) Abort(loop int, key route.TransactionKey, t *route.Transaction, cause *command.Error, done func(error)) {
	t.Open, t.Dead = false, cmp.Or(t.Dead, route.Aborted(cause))
	t.Log.End(replay.Over)
	if done == nil {
		done = func(error) {}
	}
	if !t.Begun {
		c.post(loop, func(Router) { done(nil) })
		return
	}
	user, server := t.User.(*User), t.Server
	mongos := t.Election.IsZero() // only a primary has one
	if c.View().Description.Type != sdam.Sharded {
		server = ""
	}
	abort := command.EndTransaction("abortTransaction", command.Number{Session: key.Session, Transaction: t.Number}, []byte(t.API), command.WriteConcern(1))
	c.post(loop, func(rt Router) {
		rt.Call(user, abort, server, func(reply []byte) { done(command.AbortError(reply, mongos)) })
	})
}

// noteElection closes the transactions of an earlier primary, and has reads wait for what the new one has. It is called under Cluster.mu.
func (c *Cluster) noteElection(v *View) {
	d := v.Deployment
	primary, known := v.Description.Primary()
	if !known || primary.ElectionID == d.election {
		return
	}
	d.election = primary.ElectionID
	d.Pins.Written.Raise(reads.PositionOf(primary))
	var lost int64
	d.Pins.Transactions.Each(func(_ route.TransactionKey, t *route.Transaction) bool {
		if !t.Open || t.Election == d.election {
			return false
		}
		if t.Open = false; !t.CommitSent && (t.Log == nil || t.Log.Ended() != "") {
			lost++
		}
		return true
	})
	c.Timeline.Note(time.Now(), func(f *status.Failover) { f.LostTransactions, f.Failed = f.LostTransactions+lost, f.Failed+lost })
}

// idleTransactionTime is how long a transaction is idle before the primary is asked about it, and how often.
const idleTransactionTime = time.Second

// transactionCheck belongs to the first loop.
type transactionCheck struct {
	last    time.Duration
	running int
}

// CheckTransactions forgets the idle transactions that the primary no longer has: they have expired,
// were killed, or ended through another instance. The first loop calls it every so often.
func (c *Cluster) CheckTransactions() {
	v, now, check := c.View(), c.now(), &c.transactionCheck
	primary, known := v.Description.Primary()
	if !known || check.running > 0 || now-check.last < idleTransactionTime {
		return
	}
	check.last = now
	idle := map[*User]map[[16]byte]bool{}
	v.Deployment.Pins.Transactions.Each(func(key route.TransactionKey, t *route.Transaction) bool {
		if t.Open && now-t.Used >= idleTransactionTime && t.Election == primary.ElectionID {
			u := t.User.(*User)
			if idle[u] == nil {
				idle[u] = map[[16]byte]bool{}
			}
			idle[u][key.Session] = true
		}
		return false
	})
	for u, sessions := range idle {
		check.running++
		c.findEnded(u, primary, sessions, func() {
			check.running--
			c.forget(v.Deployment, u, sessions, now-idleTransactionTime)
		})
	}
}

// findEnded leaves in sessions only those whose transactions the primary has ended while it was the primary.
func (c *Cluster) findEnded(u *User, primary *sdam.Server, sessions map[[16]byte]bool, done func()) {
	rt := c.Routers[0]
	rt.Call(u, command.OpenTransactions(), primary.Address, func(reply []byte) {
		open, complete := command.Listed(reply)
		for _, operation := range open {
			delete(sessions, command.SessionOf(operation))
		}
		if !complete || len(sessions) == 0 {
			clear(sessions)
			done()
			return
		}
		rt.Call(u, command.IsMaster(), primary.Address, func(reply []byte) {
			if now := sdam.ParseHello(primary.Address, reply); now.Type != sdam.RSPrimary || now.ElectionID != primary.ElectionID {
				clear(sessions)
			}
			done()
		})
	})
}

func (c *Cluster) forget(d *Deployment, u *User, sessions map[[16]byte]bool, idleSince time.Duration) {
	for session := range sessions {
		d.Pins.Transactions.Update(route.TransactionKey{Owner: u.Owner, Session: session}, c.now(), func(t route.Transaction, found bool) (route.Transaction, bool) {
			if t.Used <= idleSince && !t.CommitSent {
				t.Log.End(replay.Over)
			}
			if t.Used <= idleSince {
				t.Open = false
			}
			return t, found
		})
	}
}
