package forward

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// This file has what the simulated servers are working on, and the commands that list and kill it.

// killedText tells a server's 11601 from the proxy's.
const killedText = "the server has killed the operation"

// operation is a command on a node, or on the shard behind it, from its arrival to its reply.
type operation struct {
	node    *node
	conn    *simConn // that it came on, also if a router has passed it on
	body    bson.Raw
	request *simRequest // nil for a command of the proxy's own
	id      int
	arrived time.Duration

	started bool // before that a server shows only its connection, and cannot kill it
	killed  bool
	proceed func() // ends its running time; nil once it has
}

func (o *operation) name() string { return o.body.Index(0).Key() }

func (o *operation) session() [16]byte { return command.SessionOf(o.body) }

func (o *operation) inTransaction() bool { return !o.body.Lookup("autocommit").IsZero() }

// awaited reports whether the proxy could still get its reply.
func (o *operation) awaited() bool { return o.conn.IsOpen() && !o.conn.PeerClosed() }

// mayBeKilled also holds for a cancelled request's attempt that lingers on the shard, while its connection has gone on to other work.
func (o *operation) mayBeKilled() bool {
	return !o.awaited() || o.node == o.node.shard && o.request != nil && o.request.cancelled
}

func (n *node) receive(c *simConn, body bson.Raw) *operation {
	n.lastOperation++
	o := &operation{node: n, conn: c, body: body, request: n.requests[opOf(body)], id: n.lastOperation, arrived: n.now}
	n.operations = append(n.operations, o)
	return o
}

// start calls then once the operation has run for its time, or has been killed.
func (o *operation) start(then func()) {
	n := o.node
	o.started, o.proceed = true, then
	if o.request == nil || !n.slow || !n.oneIn(8) {
		o.resume()
		return
	}
	n.within(oneOf(n.world, 30*time.Millisecond, 200*time.Millisecond, 200*time.Millisecond, 2*time.Second), func() { n.do(o.resume) })
}

func (o *operation) resume() {
	then := o.proceed
	o.proceed = nil
	if then != nil {
		then()
	}
}

func (o *operation) end() {
	o.node.operations = slices.DeleteFunc(o.node.operations, func(other *operation) bool { return other == o })
}

func (o *operation) killable() bool { return o.proceed != nil }

func (o *operation) kill() {
	o.killed = true
	o.resume()
}

// execute gives the operation's reply to done.
func (n *node) execute(o *operation, done func(bson.Raw)) {
	options, _ := o.body.Lookup("pipeline", "0", "$currentOp").DocumentOK()
	switch {
	case o.killed:
		n.abort(o.body)
		done(refusal(11601, killedText))
	case options != nil && !options.Lookup("idleConnections").IsZero():
		done(n.listConnection(number(o.body, "pipeline", "1", "$match", "connectionId")))
	case options != nil && !options.Lookup("allUsers").IsZero():
		done(n.listShard())
	case o.name() == "killOp":
		done(n.killOp(number(o.body, "op")))
	case o.name() == "killSessions":
		done(n.killSessions(o))
	case n.router != nil:
		n.router.execute(o, done)
	default:
		done(n.takeEffect(o))
	}
}

func (n *node) takeEffect(o *operation) bson.Raw {
	if r := o.request; r != nil && r.stopped {
		n.fail("operation %d runs after it was said to have stopped: %v", r.op, o.body)
	}
	if !o.body.Lookup("startTransaction").IsZero() {
		n.begun[o.session()] = o.body
	}
	return n.runInTime(o.body)
}

// abort ends the transaction that a command belongs to, and reports whether that was open here.
func (n *node) abort(body bson.Raw) bool {
	if body == nil || body.Lookup("autocommit").IsZero() {
		return false
	}
	if n.router != nil {
		delete(n.router.transactions, command.SessionOf(body))
		n = n.shard
	}
	abort := command.AbortTransaction(command.Number{Session: command.SessionOf(body), Transaction: int64(number(body, "txnNumber"))}, "")
	return succeeded(n.runInTransaction("abortTransaction", 0, abort))
}

func listOf(entries ...any) bson.Raw {
	return doc("cursor", doc("firstBatch", array(entries...), "id", 0), "ok", 1)
}

func (o *operation) describe() bson.Raw {
	pairs := []any{"opid", o.id, "op", "command", "clientMetadata", doc("platform", o.conn.name),
		"microsecs_running", int((o.node.now - o.arrived).Microseconds()), "command", doc(o.name(), 1)}
	if lsid, ok := o.body.Lookup("lsid").DocumentOK(); ok {
		pairs = append(pairs, "lsid", lsid)
	}
	return doc(pairs...)
}

// listConnection has one that the proxy has closed for as long as a command from it is unfinished.
func (n *node) listConnection(id int) bson.Raw {
	for _, c := range n.conns {
		if c.id != id || c.PeerClosed() {
			continue
		}
		i := slices.IndexFunc(n.operations, func(o *operation) bool { return o.conn == c })
		if i >= 0 && n.operations[i].started {
			return listOf(n.operations[i].describe())
		} else if i >= 0 || c.IsOpen() {
			return listOf(doc("clientMetadata", doc("platform", c.name)))
		}
	}
	return listOf()
}

// listShard ignores the filter, so that the proxy has to tell everyone's operations apart.
func (n *node) listShard() bson.Raw {
	if n.hidesShard {
		return refusal(13, "not authorized to list all users' operations")
	}
	var entries []any
	for _, o := range n.shard.operations {
		if o.started {
			entries = append(entries, o.describe())
		}
	}
	return listOf(entries...)
}

// withinReach returns the operations that a kill on this node can end.
func (n *node) withinReach() []*operation {
	all := slices.Clone(n.operations)
	if n.router != nil {
		all = append(all, n.shard.operations...)
	}
	return slices.DeleteFunc(all, func(o *operation) bool { return !o.killable() })
}

func (n *node) killOp(id int) bson.Raw {
	for _, o := range n.withinReach() {
		if o.id != id {
			continue
		}
		if !o.mayBeKilled() {
			n.fail("killOp has ended an operation whose reply is awaited: %v", o.body)
		}
		n.reach(killedByID)
		if o.node == n.shard {
			n.reach(killedOnShard)
		}
		o.kill()
	}
	return doc("ok", 1)
}

// killSessions holds the proxy to a direct client's result, although a write may run in a session of the proxy's.
func (n *node) killSessions(kill *operation) bson.Raw {
	entries, _ := kill.body.Lookup("killSessions").Array().Values()
	var sessions [][16]byte
	for _, entry := range entries {
		sessions = append(sessions, command.SessionOf(doc("lsid", entry.Document())))
	}
	for _, o := range n.withinReach() {
		named := slices.Contains(sessions, o.session())
		meant := kill.request != nil && o.request != nil && o.request.session == sessions[0]
		switch {
		case named && !meant && o.request != nil && !o.mayBeKilled():
			n.fail("killSessions has ended operation %d, which is in none of its client's sessions", o.request.op)
		case named:
			o.kill()
			if meant && o.session() != sessions[0] {
				n.reach(killedStandIn)
			}
		case meant && o.arrived < kill.request.sentAt && n.serves(o):
			n.fail("killSessions has missed operation %d", o.request.op)
		}
	}
	for _, session := range sessions {
		wasOpen := n.abort(n.begun[session])
		if wasOpen && kill.request != nil && session == sessions[0] {
			n.doomed[session] = killedTransaction
			n.reach(killedTransaction)
			n.stepDownSoon()
		}
	}
	return doc("ok", 1, "op", number(kill.body, "comment"))
}

// stepDownSoon has an election hide a kill from the transaction's next statement, so that a replay could undo it.
func (n *node) stepDownSoon() {
	if !n.replays || !n.hasFaults {
		return
	}
	n.within(10*time.Millisecond, func() {
		if n == n.primary && !n.down && !n.frozen {
			n.reach(electedAfterKill)
			n.depose()
			n.check()
		}
	})
}

// serves reports whether the proxy is waiting for this very attempt. A router may have answered for one that its shard still runs.
func (s *simSet) serves(o *operation) bool {
	return o.awaited() && slices.ContainsFunc(s.atServers(), func(at *operation) bool {
		return at.request == o.request && at.conn == o.conn && at.arrived <= o.arrived
	})
}

// atServers returns the operations of clients' requests whose replies the proxy waits for, without what it only replays.
func (s *simSet) atServers() (all []*operation) {
	for _, n := range s.nodes {
		for _, o := range n.operations {
			if o.request != nil && !o.request.answered && o.awaited() {
				all = append(all, o)
			}
		}
	}
	return all
}

// requestOn returns the client's request that a connection's server has, or else a blank one.
func (s *simSet) requestOn(connection string) *simRequest {
	for _, n := range s.nodes {
		for _, o := range n.operations {
			if o.conn.name == connection && o.request != nil {
				return o.request
			}
		}
	}
	return new(simRequest)
}
