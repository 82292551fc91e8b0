package forward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

func lengthOf(message []byte) int {
	n, _ := opmsg.Length(message)
	return n
}

// doc builds a document from keys and values in turn.
func doc(pairs ...any) bson.Raw {
	b := bsoncore.NewDocumentBuilder()
	for i := 0; i < len(pairs); i += 2 {
		switch key := pairs[i].(string); v := pairs[i+1].(type) {
		case int:
			b.AppendInt64(key, int64(v))
		case string:
			b.AppendString(key, v)
		case bool:
			b.AppendBoolean(key, v)
		case []byte:
			b.AppendBinary(key, bson.TypeBinaryUUID, v)
		case bson.Timestamp:
			b.AppendTimestamp(key, v.T, v.I)
		case bson.ObjectID:
			b.AppendObjectID(key, v)
		case bson.Raw:
			b.AppendDocument(key, v)
		case bson.RawArray:
			b.AppendArray(key, v)
		}
	}
	return bson.Raw(b.Build())
}

func array(items ...any) bson.RawArray {
	var pairs []any
	for i, item := range items {
		pairs = append(pairs, fmt.Sprint(i), item)
	}
	return bson.RawArray(doc(pairs...))
}

func number(d bson.Raw, path ...string) int {
	n, _ := d.Lookup(path...).AsInt64OK()
	return int(n)
}

func refusal(code int, message string) bson.Raw { return doc("ok", 0, "code", code, "errmsg", message) }

// simSet is a replica set whose writes reach a majority the moment they are
// applied, or the routers of a sharded cluster. It is also the proxy's topology and network.
type simSet struct {
	*world
	machine *sdam.Machine
	changed func()
	nodes   []*node
	primary *node
	term    int

	applied       map[int]int      // how often each operation has taken effect
	order         []int            // in which order
	numbers       map[string]bool  // of the retryable writes that have run
	latestNumbers map[[16]byte]int // by session, of those that insert points
	overloaded    bool             // it sheds many requests, and loses many replies
	compresses    bool             // it has a compressor in common with the proxy
	hasFaults     bool             // among them, a connection may break in the middle of a large reply
	maxConns      int              // that the proxy may have to one node

	slow          bool // some operations run for long
	lastOperation int
	begun         map[[16]byte]bson.Raw // the first statement of each session's latest transaction
	onArrival     func(*operation)      // of a client's request

	shard      *node                   // nil unless the nodes are routers
	homes      map[[16]byte]*simRouter // where each session's transaction began
	losesShard bool                    // a router's connection to it may break
	hidesShard bool                    // the user may not list its operations

	simStore

	damage     []byte // if not nil, the reply to the next damageLeft requests
	damageLeft int
}

type node struct {
	*simSet
	address      string
	down, frozen bool
	checking     bool
	epoch        int // rises when it loses what was in progress
	conns        []*simConn
	lastConn     int // a new process uses the ids again
	operations   []*operation
	router       *simRouter     // nil unless it is one
	stalled      []func()       // until it thaws
	cursors      map[int]int    // batches returned
	copied       reads.Position // while it is a secondary
}

func (s *simSet) node(address string) *node { return s.nodes[address[0]-'a'] }

// do runs something on the node a little later, unless it has died by then.
func (n *node) do(work func()) {
	n.within(3*time.Millisecond, func() {
		if n.frozen {
			n.stalled = append(n.stalled, work)
		} else {
			work()
		}
	})
}

func (n *node) hello() bson.Raw {
	if n.router != nil {
		return n.router.hello()
	}
	return doc("ok", 1, "setName", "rs", "hosts", array("a:1", "b:1", "c:1"), "me", n.address, "maxWireVersion", 25, "setVersion", 1,
		"isWritablePrimary", n == n.primary, "secondary", n != n.primary, "logicalSessionTimeoutMinutes", 30, "electionId", bson.ObjectID{11: byte(n.term)},
		"lastWrite", doc("opTime", doc("ts", n.lastWrite(), "t", int(n.position().Term))))
}

// check is a monitor's. It learns the truth a little late, and of a frozen node very late.
func (n *node) check() {
	if n.checking {
		return
	}
	n.checking = true
	n.within(40*time.Millisecond, func() {
		n.checking = false
		switch {
		case n.down:
			n.apply(n.machine.ReportCheck(sdam.Server{Address: n.address, Err: syscall.ECONNREFUSED}))
		case !n.frozen:
			n.apply(n.machine.ReportCheck(sdam.ParseHello(n.address, n.hello())))
		}
	})
}

func (s *simSet) apply(effects sdam.Effects) {
	for _, address := range effects.Check {
		s.node(address).check()
	}
	s.within(time.Millisecond, s.changed)
}

func (s *simSet) Description() *sdam.Description         { return s.machine.Description() }
func (s *simSet) Interrupt(address string, cause error)  { s.apply(s.machine.Interrupt(address, cause)) }
func (s *simSet) Watch(_ context.Context, notify func()) { s.changed = notify; s.RequestCheck() }

func (s *simSet) ReportError(e sdam.AppError) {
	if e.Phase == sdam.Established { // the others are reported off the loops
		s.mayPanic(2)
	}
	s.apply(s.machine.ReportError(e))
}

func (s *simSet) ReportHandshake(address string, generation uint64, hello bson.Raw) {
	s.apply(s.machine.ReportHandshake(generation, sdam.ParseHello(address, hello)))
}

func (s *simSet) RequestCheck() {
	for _, n := range s.nodes {
		n.check()
	}
}

func (*simSet) Open(context.Context, string, uint64) (*wire.Conn, []byte, error) {
	return nil, nil, errors.ErrUnsupported
}

func (s *simSet) Probe(_ context.Context, address string, done func(error)) {
	n := s.node(address)
	n.do(func() {
		if n.down {
			done(syscall.ECONNREFUSED)
		} else {
			done(nil)
		}
	})
}

func (s *simSet) Connect(_ context.Context, d cluster.Dial) {
	n, loop := s.node(d.Address), d.Loop.(*simLoop)
	n.do(func() {
		if n.down {
			s.ReportError(sdam.AppError{Address: d.Address, Generation: d.Generation, Phase: sdam.Connecting, Err: syscall.ECONNREFUSED})
			loop.Post(func() { d.Failed(syscall.ECONNREFUSED) })
			return
		}
		s.ReportHandshake(n.address, d.Generation, n.hello())
		c := n.accept(loop, d.Name)
		hello := command.With(n.hello(), bsoncore.AppendInt64Element(nil, "connectionId", int64(c.id)))
		if s.compresses {
			hello = command.With(hello, bsoncore.AppendArrayElement(nil, "compression", array("snappy")))
		}
		loop.Post(func() {
			c.Attach(loop)
			c.Handler = d.Connected(c, cluster.Greeting{Hello: hello})
			n.checkConnections()
		})
	})
}

// checkConnections counts each user's, since the proxy's own account has a pool beside the clients'.
func (n *node) checkConnections() {
	open := map[uint64]int{}
	for _, c := range n.conns {
		if u, ok := c.Handler.(*upstream); ok && c.IsOpen() {
			user := u.slot.User().ID()
			if open[user]++; open[user] > n.maxConns {
				n.fail("one user has more than %d connections to %s", n.maxConns, n.address)
			}
		}
	}
}

func (n *node) accept(loop *simLoop, name string) *simConn {
	c, busy := loop.newConn(nil, nil), false
	n.lastConn++
	c.id, c.name = n.lastConn, name
	if n.shortOfMemory {
		c.PieceSize = transport.LargeMessage + n.random.IntN(10_000)
	}
	c.OnMessage = func(message []byte) {
		message, c.compressed = n.inflate(message)
		if busy {
			n.fail("a connection was used with a reply outstanding")
		}
		busy = true
		header, _ := opmsg.ParseHeader(message)
		m, err := opmsg.ParseMsg(message)
		if err != nil {
			n.fail("the proxy sent a damaged message: %v", err)
		}
		if replied := func() { busy = false }; n.damage != nil {
			n.serveDamaged(c, header.RequestID, replied)
		} else {
			n.serve(c, m, header.RequestID, replied)
		}
	}
	n.conns = append(n.conns, c)
	return c
}

// serve runs a command in two steps, so that a fault can fall between its effect and its reply.
func (n *node) serve(c *simConn, m opmsg.Msg, id int32, replied func()) {
	do := n.do
	if n.delays && n.oneIn(15) {
		do = func(work func()) { n.within(time.Second, func() { n.do(work) }) }
	}
	o := n.receive(c, wholeBody(m))
	n.arrive(o)
	answer := func(reply bson.Raw) {
		switch {
		case c.PeerClosed():
		case n.overloaded && n.oneIn(8):
			c.PeerCloses()
		case m.Flags&opmsg.ExhaustAllowed != 0 && number(reply, "cursor", "id") != 0 && c.IsOpen():
			n.reply(c, opmsg.AppendMsg(nil, id+1, id, opmsg.MoreToCome, reply))
			n.serve(c, m, id+1, replied)
		default:
			replied()
			n.reply(c, opmsg.AppendMsg(nil, 0, id, 0, reply))
		}
	}
	do(func() { o.start(func() { n.complete(o, answer) }) })
}

// complete follows an operation's running time.
func (n *node) complete(o *operation, answer func(bson.Raw)) {
	if o.conn.PeerClosed() {
		o.end()
		return
	}
	epoch := n.epoch
	n.execute(o, func(reply bson.Raw) {
		n.do(func() {
			if count := number(reply, "n"); n.epoch != epoch && count > 0 {
				reply = doc("ok", 1, "n", count, "op", number(reply, "op"), "writeConcernError", doc("code", 11602, "errmsg", "interrupted"))
			}
			o.end()
			answer(reply)
		})
	})
}

func (n *node) reply(c *simConn, message []byte) {
	if len(message) > transport.LargeMessage && n.hasFaults && n.oneIn(10) {
		c.PeerSends(message[:opmsg.HeaderSize+n.random.IntN(len(message)-opmsg.HeaderSize)])
		c.PeerCloses()
		return
	}
	c.sendAsAgreed(message)
}

func (n *node) run(body bson.Raw) bson.Raw {
	op, name := number(body, "comment"), body.Index(0).Key()
	switch {
	case n.oneIn(60) || n.overloaded && n.oneIn(2):
		return doc("ok", 0, "code", 462, "errmsg", "shed", "errorLabels", array("SystemOverloadedError", "RetryableError"))
	case onPoints(body):
		return n.runPoints(body)
	case !body.Lookup("autocommit").IsZero():
		return n.runInTransaction(name, op, body)
	case n.replays && name != "killCursors" && (name == "find" || name == "getMore" || name == "listCollections"):
		return n.runQuery(name, op, body)
	case op == 0: // the proxy's own abort, or its look at transactions
		if name != "killCursors" {
			return doc("ok", 1)
		}
		delete(n.cursors, number(body, "cursors", "0"))
		return doc("ok", 1, "cursorsKilled", body.Lookup("cursors").Array())
	case name == "getMore":
		return n.batch(number(body, "getMore"), op)
	case name == "killCursors":
		delete(n.cursors, number(body, "cursors", "0"))
		return doc("ok", 1, "op", op, "cursorsKilled", body.Lookup("cursors").Array())
	case name == "find" && n != n.primary && body.Lookup("$readPreference").IsZero():
		return refusal(13435, "not primary and secondaryOk=false")
	case name == "find":
		n.order = append(n.order, op)
		id := 1 + n.random.IntN(1<<40)
		n.cursors[id] = 0
		return n.batch(id, op)
	case n != n.primary:
		return refusal(10107, "not primary")
	}
	key := body.Lookup("lsid").String() + body.Lookup("txnNumber").String()
	if numbered := number(body, "txnNumber") != 0; !numbered || !n.numbers[key] {
		n.numbers[key] = numbered
		n.applied[op]++
		n.order = append(n.order, op)
	}
	return doc("ok", 1, "n", 1, "op", op)
}

const batchesInCursor = 4

// documentsOf returns the documents in the reply to an operation. Some are large, and end anywhere in a piece.
func documentsOf(op int) bson.RawArray {
	if op%9 != 0 {
		return array()
	}
	return array(doc("pad", bytes.Repeat(fmt.Append(nil, op%10, op%7), 11_000+op*997%15_000)))
}

func (n *node) batch(id, op int) bson.Raw {
	returned, found := n.cursors[id]
	if !found {
		return refusal(43, "no such cursor")
	}
	if n.cursors[id]++; returned+1 == batchesInCursor {
		delete(n.cursors, id)
		id = 0
	}
	return doc("cursor", doc("nextBatch", documentsOf(op), "id", id, "ns", "db.c"), "batch", returned, "op", op, "ok", 1)
}

// injectFault causes one fault, and arranges its end.
func (s *simSet) injectFault() {
	n := s.nodes[s.random.IntN(len(s.nodes))]
	if s.primary != nil && s.oneIn(2) {
		n = s.primary
	}
	if n == s.shard { // its routers hide the election, which only ends transactions
		s.term++
		n = oneOf(s.world, s.nodes...)
	}
	if n.down || n.frozen {
		return
	}
	switch s.random.IntN(4) {
	case 0:
		if len(n.conns) > 0 {
			n.conns[len(n.conns)-1-s.random.IntN(min(len(n.conns), 3))].PeerCloses()
		}
		return
	case 1:
		n.kill()
	case 2:
		n.freeze()
	}
	if n == s.primary {
		n.depose()
	}
	n.check()
}

func (n *node) depose() {
	n.primary, n.epoch = nil, n.epoch+1
	n.within(300*time.Millisecond, n.elect)
}

func (n *node) noteRouterFault(m milestone) {
	if n.router != nil && len(n.operations) > 0 {
		n.reach(m)
	}
}

func (n *node) kill() {
	n.down, n.cursors, n.lastConn = true, map[int]int{}, 0
	n.noteRouterFault(routerDied)
	if n.router != nil {
		n.router.restart()
	}
	for _, c := range n.conns {
		c.PeerCloses()
	}
	n.within(time.Second, func() { n.down = false; n.check() })
}

func (n *node) freeze() {
	n.frozen = true
	n.noteRouterFault(routerFroze)
	n.within(3*time.Second, func() {
		if n.oneIn(2) {
			n.apply(n.machine.ReportCheck(sdam.Server{Address: n.address, Err: os.ErrDeadlineExceeded}))
		}
		n.within(time.Second, func() {
			n.frozen = false
			for _, work := range n.stalled {
				n.do(work)
			}
			n.stalled = nil
			n.check()
		})
	})
}

func (s *simSet) elect() {
	n := s.nodes[s.random.IntN(len(s.nodes))]
	if n.down || n.frozen {
		s.within(50*time.Millisecond, s.elect)
		return
	}
	if s.primary, s.term = n, s.term+1; s.oneIn(4) {
		s.version++
	}
	n.copied = n.position()
	s.replicate()
	n.check()
}
