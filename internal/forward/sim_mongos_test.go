package forward

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// simRouter makes its node a mongos. All routers lead to one shard, which has the data and goes on when a router dies.
// Cursors, and the knowledge of who takes part in a transaction, are the router's.
type simRouter struct {
	*node
	process      byte
	transactions map[[16]byte]bool // by session
}

// shardAll turns the members into routers.
func (s *simSet) shardAll() {
	s.shard = &node{simSet: s, address: "shard:1"}
	s.primary, s.homes = s.shard, map[[16]byte]*simRouter{}
	for _, n := range s.nodes {
		n.router = &simRouter{node: n}
		n.router.restart()
	}
}

func (r *simRouter) restart() { r.process, r.transactions = r.process+1, map[[16]byte]bool{} }

func (r *simRouter) hello() bson.Raw {
	return doc("ok", 1, "msg", "isdbgrid", "isWritablePrimary", true, "maxWireVersion", 25, "logicalSessionTimeoutMinutes", 30,
		"topologyVersion", doc("processId", bson.ObjectID{0: r.address[0], 11: r.process}, "counter", 0))
}

func (r *simRouter) execute(o *operation, done func(bson.Raw)) {
	switch name := o.name(); {
	case name == "isMaster":
		done(r.hello())
	case name == "listCollections":
		done(listOf(doc("name", "c", "type", "collection")))
	case o.inTransaction():
		r.executeInTransaction(o, done)
	case name == "insert" || name == "update":
		r.forward(o, done)
	default:
		if name == "getMore" {
			r.reach(routerCursor)
		}
		r.shard.cursors = r.cursors
		done(r.shard.takeEffect(o))
	}
}

func (r *simRouter) executeInTransaction(o *operation, done func(bson.Raw)) {
	session, name := o.session(), o.name()
	if !o.body.Lookup("startTransaction").IsZero() {
		r.transactions[session], r.homes[session] = true, r
	}
	switch home := r.homes[session]; {
	case r.transactions[session]:
		r.forward(o, func(reply bson.Raw) { done(r.concludeStatement(o, reply)) })
	case name == "commitTransaction":
		done(r.recoverCommit(o))
	case name != "abortTransaction" && home != nil && home != r:
		r.fail("a statement went to %s, and its transaction began on %s", r.address, home.address)
	default:
		r.reach(routerForgot)
		done(doc("ok", 0, "code", 251, "errmsg", "cannot continue txnId -1 for this session", "errorLabels", array("TransientTransactionError")))
	}
}

// concludeStatement aborts the transaction at an error, as a mongos does, unless the statement was only shed.
func (r *simRouter) concludeStatement(o *operation, reply bson.Raw) bson.Raw {
	switch {
	case o.name() == "commitTransaction" || number(reply, "code") == 462:
	case succeeded(reply):
		return command.With(reply, bsoncore.AppendDocumentElement(nil, "recoveryToken", doc("recoveryShardId", "shard")))
	default:
		r.abort(o.body)
	}
	return reply
}

// recoverCommit can only find out what another router has done. A transaction that is still open is aborted.
func (r *simRouter) recoverCommit(o *operation) bson.Raw {
	if o.body.Lookup("recoveryToken").IsZero() {
		if r.tokens[o.session()] {
			r.fail("a commit went to %s without the recoveryToken that the proxy has seen", r.address)
		}
		return refusal(50940, "cannot recover the transaction decision without a recoveryToken")
	}
	r.abort(o.body)
	reply := r.shard.takeEffect(o)
	if succeeded(reply) {
		r.reach(commitRecovered)
	}
	return reply
}

// forward has the shard run a command. The router may answer sooner, if it is killed or loses the shard, and the shard goes on regardless.
func (r *simRouter) forward(o *operation, done func(bson.Raw)) {
	remote, reply := r.shard.receive(o.conn, o.body), refusal(6, "Write results unavailable from shard:1 :: caused by :: Connection reset by peer")
	o.proceed = func() {
		if o.killed {
			reply = refusal(11601, killedText)
		}
		done(reply)
	}
	if r.losesShard && r.oneIn(12) {
		r.reach(shardQuoted)
		r.do(o.resume)
	}
	r.within(3*time.Millisecond, func() {
		remote.start(func() {
			late := !o.killable() || !o.awaited()
			r.shard.execute(remote, func(result bson.Raw) { reply = r.quote(result) })
			remote.end()
			if late && !remote.killed {
				r.reach(ranLate)
			}
			r.do(o.resume)
		})
	})
}

// quote sometimes gives the refusal of a second shard, in the very words that from a mongod would prove that nothing ran.
func (r *simRouter) quote(result bson.Raw) bson.Raw {
	if r.losesShard && succeeded(result) && r.oneIn(30) {
		r.reach(refusalQuoted)
		return refusal(10107, "not primary")
	}
	return result
}
