package forward

import (
	"bytes"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/opmsg"
)

// simClient sends one request at a time, checks each reply against what the
// set has really done, and may vanish at any moment.
type simClient struct {
	*simulation
	conn      *simConn
	left      int // operations
	expect    int32
	onReply   func(reply bson.Raw, more bool)
	latest    *simRequest
	gone      bool
	unordered []int // its w:0 writes, and the operations that followed them
}

func (s *simulation) addClient() {
	c := s.connect()
	if s.oneIn(3) {
		s.within(time.Second, c.leave)
	}
	c.next()
}

func (s *simulation) connect() *simClient {
	c := &simClient{simulation: s, left: 5 + s.random.IntN(20)}
	loop := s.random.IntN(len(s.loops))
	c.conn = s.loops[loop].newConn(c.receive, func() {
		if !c.gone && c.conn.MidMessage() && s.shortOfMemory && (s.set.hasFaults || c.latest.cancelled) { // no error can follow half a reply
			c.gone, s.cut = true, s.cut+1
		} else if !c.gone {
			if c.gone, s.closed = true, s.closed+1; s.closed > s.panics {
				s.fail("the proxy has closed %d clients after %d panics", s.closed, s.panics)
			}
		}
		s.connected--
	})
	c.conn.slow, c.conn.compressed = s.oneIn(3), s.oneIn(4)
	s.connected++
	s.clients = append(s.clients, c)
	s.serve(c.conn, loop)
	return c
}

func (c *simClient) leave() {
	if !c.gone {
		c.gone = true
		c.conn.PeerCloses()
	}
}

func (c *simClient) send(flags opmsg.Flags, onReply func(op int, reply bson.Raw, more bool), pairs ...any) int {
	c.lastOp++
	op := c.lastOp
	if c.gone {
		return op
	}
	var sequences []opmsg.Sequence
	if pairs[1] != points && c.oneIn(30) { // large enough to be counted, and to be sent in two parts
		sequences = append(sequences, opmsg.Sequence{Name: []byte("documents"), Documents: opmsg.Documents(doc("pad", make([]byte, 70_000)))})
	}
	if pairs[0] != "getMore" && c.oneIn(10) {
		pairs = append(pairs, "maxTimeMS", 1+c.random.IntN(200))
	}
	request := c.record(op, doc(pairs...))
	c.expect, c.onReply, c.latest = int32(op), nil, request
	if onReply != nil {
		c.onReply = func(reply bson.Raw, more bool) {
			c.checkReply(request, reply)
			onReply(op, reply, more)
		}
	}
	c.sent++
	if pairs[1] != points {
		pairs = append(pairs, "comment", op)
	}
	if flags == 0 && sequences == nil && doc(pairs...).Lookup("$readPreference").IsZero() && c.oneIn(5) {
		c.conn.sendAsAgreed(opmsg.AppendQuery(nil, int32(op), opmsg.Query{Namespace: []byte("db.$cmd"), NumberToReturn: -1, Query: doc(pairs...)}))
	} else {
		c.conn.sendAsAgreed(opmsg.AppendMsg(nil, int32(op), 0, flags, doc(append(pairs, "$db", "db")...), sequences...))
	}
	return op
}

func (c *simClient) receive(message []byte) {
	message, _ = c.inflate(message)
	header, _ := opmsg.ParseHeader(message)
	m, err := opmsg.ParseMsg(message)
	if header.OpCode == opmsg.OpReply {
		var old opmsg.Reply
		old, err = opmsg.ParseReply(message)
		m.Body = bson.Raw(old.Documents)
	}
	onReply, more := c.onReply, m.Flags&opmsg.MoreToCome != 0
	if err != nil || onReply == nil || header.ResponseTo != c.expect {
		c.fail("a client got a reply that it did not wait for: %+v %v %v", header, m.Body, err)
	}
	for _, code := range []int{number(m.Body, "code"), number(m.Body, "writeConcernError", "code")} {
		if code == 10107 || code == 13435 || code == 11602 {
			c.fail("a reply was not masked: %v", m.Body)
		}
	}
	if c.expect = header.RequestID; !more {
		c.onReply = nil
	}
	onReply(m.Body, more)
}

// checkReply wants a cause for each error that has to have one.
func (c *simClient) checkReply(r *simRequest, reply bson.Raw) {
	r.answered = true
	if !reply.Lookup("recoveryToken").IsZero() {
		c.tokens[r.session] = true
	}
	text, failed := reply.Lookup("errmsg").StringValueOK()
	if !failed {
		return
	}
	c.checkRefusal(r, reply, text)
	c.checkInterruption(r, text)
	fromServer := !strings.HasPrefix(text, "mongoroute")
	if code := number(reply, "code"); c.calm && c.set.shard != nil && fromServer && (code == 43 || code == 251) {
		c.fail("with no fault, operation %d went to a router that lacks its cursor or transaction: %v", r.op, reply)
	}
}

func (c *simClient) next() {
	c.within(40*time.Millisecond, func() {
		if c.left--; c.left < 0 || c.gone {
			c.leave()
			return
		}
		operations := []func(){c.insert, c.insert, c.updateMany, c.unacknowledged, c.find, c.find, c.transaction}
		operations[c.random.IntN(len(operations))]()
	})
}

func succeeded(reply bson.Raw) bool {
	return number(reply, "ok") == 1 && reply.Lookup("writeConcernError").IsZero()
}

// own checks that a successful reply is to this very operation.
func (c *simClient) own(op int, reply bson.Raw) bool {
	if succeeded(reply) && number(reply, "op") != op {
		c.fail("operation %d got %v", op, reply)
	}
	c.outcomes[succeeded(reply)]++
	return succeeded(reply)
}

// wrote records what the reply to a write lets its client believe.
func (c *simClient) wrote(op int, reply bson.Raw, _ bool) {
	text, _ := reply.Lookup("errmsg").StringValueOK()
	switch {
	case c.own(op, reply):
		_, at, _ := reply.Lookup("operationTime").TimestampOK()
		c.believed[op], c.acknowledged = 1, max(c.acknowledged, at)
	case strings.Contains(text, "was not run"), bytes.Contains(reply, []byte("RetryableError")):
		c.believed[op] = 0
	}
	c.next()
}

func (c *simClient) insert() {
	if c.oneIn(3) {
		c.send(0, c.wrote, "insert", "c", "lsid", c.session(), "txnNumber", 1)
	} else {
		c.write("insert", "c")
	}
}

// write sends one with no number, in a session or not.
func (c *simClient) write(pairs ...any) {
	if c.oneIn(2) {
		pairs = append(pairs, "lsid", c.session())
	}
	c.send(0, c.wrote, pairs...)
}

func (c *simClient) session() bson.Raw {
	return doc("id", []byte{0: 1, 14: byte(c.lastOp >> 8), 15: byte(c.lastOp)})
}

func (c *simClient) updateMany() {
	c.write("update", "c", "updates", array(doc("multi", true)))
}

func (c *simClient) unacknowledged() {
	for range 1 + c.random.IntN(3) {
		c.unordered = append(c.unordered, c.send(opmsg.MoreToCome, nil, "insert", "c", "writeConcern", doc("w", 0)))
	}
	c.next()
}

// checkOrder holds in a run without faults: one that is cut off or cancelled may yet run late.
func (c *simClient) checkOrder() {
	seen := slices.DeleteFunc(slices.Clone(c.set.order), func(op int) bool { return !slices.Contains(c.unordered, op) || c.requests[op].cancelled })
	if !slices.IsSorted(seen) {
		c.fail("w:0 writes ran in the order %v", seen)
	}
}

func (c *simClient) find() {
	if c.set.replays {
		c.scan()
		return
	}
	pairs := []any{"find", "c"}
	if c.oneIn(2) {
		pairs = append(pairs, "$readPreference", doc("mode", "nearest"))
	}
	c.send(0, c.checkFreshness(c.batchAfter(-1)), pairs...)
}

// batchAfter goes on with a cursor even after an error, as a careless client
// would, and accepts only the batch that follows the last one.
func (c *simClient) batchAfter(last int) func(int, bson.Raw, bool) {
	var id, errors int
	var onReply func(int, bson.Raw, bool)
	onReply = func(op int, reply bson.Raw, more bool) {
		if c.own(op, reply) {
			if id, last = number(reply, "cursor", "id"), last+1; number(reply, "batch") != last {
				c.fail("batch %d came where %d was due", number(reply, "batch"), last)
			}
			if !bytes.Equal(reply.Lookup("cursor", "nextBatch").Array(), documentsOf(op)) {
				c.fail("the documents of operation %d have changed on the way", op)
			}
		} else {
			errors++
		}
		switch {
		case more:
		case id == 0 || errors > 2:
			c.next()
		case c.oneIn(8):
			c.send(0, func(int, bson.Raw, bool) { c.next() }, "killCursors", "c", "cursors", array(id))
		default:
			flags := opmsg.Flags(c.random.IntN(2)) * opmsg.ExhaustAllowed
			c.within(20*time.Millisecond, func() { c.send(flags, onReply, "getMore", id, "collection", "c") })
		}
	}
	return onReply
}
