package forward

import (
	"bytes"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/internal/session"
)

// simStore is as much of a database as it takes to tell a right replay from a wrong one.
type simStore struct {
	replays bool // the proxy does
	delays  bool // a request may wait in a server through elections
	version int  // of the data, which other clients change at some elections

	writes    int                        // so far, which is the primary's time
	open      map[string]*simTransaction // by session and number
	committed map[string]bool
	saw       map[int]int    // the version that each committed statement has seen
	versionAt map[uint32]int // by the primary's time
}

type simTransaction struct {
	term, version int
	statements    []int
	aborted       bool
}

func (n *node) position() reads.Position {
	if n == n.primary {
		return reads.Position{Term: int64(n.term), At: command.Timestamp(n.writes + 1)}
	}
	return n.copied
}

func (n *node) lastWrite() bson.Timestamp { return bson.Timestamp{I: uint32(n.position().At)} }

// replicate has each secondary copy what the primary has now: soon, late or never.
func (s *simSet) replicate() {
	for _, n := range s.nodes {
		written := s.primary.position()
		s.within([]time.Duration{time.Millisecond, 10 * time.Millisecond, time.Second}[s.random.IntN(3)], func() {
			if written.After(n.copied) && !n.frozen {
				n.copied = written
			}
		})
	}
}

// runInTime answers the proxy's probes, and gives each other reply its time.
func (n *node) runInTime(body bson.Raw) (reply bson.Raw) {
	switch name := body.Index(0).Key(); name {
	case "isMaster":
		return n.hello()
	case "listIndexes":
		return doc("cursor", doc("firstBatch", array(), "id", 0), "ok", 1)
	default:
		if reply = n.run(body); n == n.primary && name != "find" && name != "getMore" {
			n.writes++
			n.copied = n.position()
			if n.versionAt == nil {
				n.versionAt = map[uint32]int{}
			}
			n.versionAt[n.lastWrite().I] = n.version
			n.replicate()
		}
	}
	return command.With(reply, n.position().At.Append(nil, "operationTime"))
}

// checkFreshness returns a check that a read which is sent now sees all that clients have been told of.
func (c *simClient) checkFreshness(next func(int, bson.Raw, bool)) func(int, bson.Raw, bool) {
	due := c.acknowledged
	return func(op int, reply bson.Raw, more bool) {
		if _, at, _ := reply.Lookup("operationTime").TimestampOK(); succeeded(reply) && at < due && c.listener.Config.Load().ReadYourWrites {
			c.fail("read %d saw the time %d, after a write at %d", op, at, due)
		}
		next(op, reply, more)
	}
}

func (n *node) runInTransaction(name string, op int, body bson.Raw) bson.Raw {
	if n != n.primary {
		return refusal(10107, "not primary")
	}
	key := body.Lookup("lsid").String() + body.Lookup("txnNumber").String()
	x := n.open[key]
	if x != nil && x.term != n.term {
		x = nil
	}
	switch starts := !body.Lookup("startTransaction").IsZero(); {
	case starts && (x != nil || n.committed[key]):
		return refusal(117, "that number has been used")
	case starts:
		x = &simTransaction{term: n.term, version: n.version}
		n.open[key] = x
		if _, at, past := body.Lookup("readConcern", "atClusterTime").TimestampOK(); past {
			x.version = n.versionAt[at]
			if x.aborted = x.version != n.version && n.version%2 == 0; x.aborted { // every other change is to what it writes
				return doc("ok", 0, "code", 112, "errmsg", "write conflict", "errorLabels", array("TransientTransactionError"))
			}
		}
	case n.committed[key] && name == "commitTransaction":
		return doc("ok", 1, "n", 1, "op", op)
	case n.committed[key]:
		return refusal(256, "it has been committed")
	case x == nil || x.aborted:
		return doc("ok", 0, "code", 251, "errmsg", "no such transaction", "errorLabels", array("TransientTransactionError"))
	}
	switch name {
	case "abortTransaction":
		x.aborted = true
	case "commitTransaction":
		n.committed[key] = true
		for _, statement := range x.statements {
			n.applied[statement]++
			n.saw[statement] = x.version
		}
	default:
		x.statements = append(x.statements, op)
	}
	return doc("ok", 1, "n", 1, "nModified", 1, "op", op, "version", x.version)
}

const documentsInCursor = 9

// runQuery serves cursors that can be opened again. A node keeps a cursor's version and position as one number.
func (n *node) runQuery(name string, op int, body bson.Raw) bson.Raw {
	id, size := number(body, "getMore"), 2
	switch _, found := n.cursors[id]; {
	case name == "listCollections":
		return doc("cursor", doc("firstBatch", array(doc("info", doc("uuid", make([]byte, 16)))), "id", 0), "ok", 1)
	case name == "find":
		id = 1 + n.random.IntN(1<<40)
		n.cursors[id] = 100 * n.version
	case !found:
		return refusal(43, "no such cursor")
	}
	if !body.Lookup("batchSize").IsZero() {
		size = number(body, "batchSize")
	}
	var documents []any
	for ; len(documents) < size && n.cursors[id]%100 < documentsInCursor; n.cursors[id]++ {
		documents = append(documents, doc("n", n.cursors[id]))
	}
	if n.cursors[id]%100 == documentsInCursor {
		delete(n.cursors, id)
		id = 0
	}
	return doc("cursor", doc("nextBatch", array(documents...), "id", id, "ns", "db.c"), "op", op, "ok", 1)
}

// scan accepts only documents that follow each other in one version, and goes on even after an error.
func (c *simClient) scan() {
	var id, errors int
	last := -1
	var onReply func(int, bson.Raw, bool)
	onReply = func(op int, reply bson.Raw, _ bool) {
		if c.own(op, reply) {
			id = number(reply, "cursor", "id")
			documents, _ := reply.Lookup("cursor", "nextBatch").Array().Values()
			for _, d := range documents {
				if n := number(d.Document(), "n"); last >= 0 && n != last+1 || last < 0 && n%100 != 0 {
					c.fail("document %d came after %d", n, last)
				}
				last = number(d.Document(), "n")
			}
			if id == 0 && last%100 != documentsInCursor-1 {
				c.fail("a cursor ended at %d", last)
			}
		} else {
			errors++
		}
		if id == 0 || errors > 2 {
			c.next()
		} else {
			c.within(40*time.Millisecond, func() { c.send(0, onReply, "getMore", id, "collection", "c") })
		}
	}
	c.send(0, c.checkFreshness(onReply), "find", "c", "$readPreference", doc("mode", []string{"nearest", "primary"}[c.random.IntN(2)]))
}

// transaction repeats a commit whose outcome is unknown, and may commit after an error, as a careless client would.
func (c *simClient) transaction() {
	in := []any{"lsid", c.session(), "txnNumber", 1, "autocommit", false}
	var statements []int
	conclude := func(applied int) {
		for _, op := range statements {
			if before, told := c.believed[op]; told && before != applied {
				c.fail("statement %d was said to have run %d times, and then %d", op, before, applied)
			}
			c.believed[op] = applied
		}
	}
	var commit func(tries int)
	commit = func(tries int) {
		c.send(0, func(op int, reply bson.Raw, _ bool) {
			switch {
			case c.own(op, reply):
				conclude(1)
			case bytes.Contains(reply, []byte("TransientTransactionError")) && c.set.replays:
				conclude(0)
			case tries > 0:
				commit(tries - 1)
				return
			}
			c.next()
		}, append([]any{"commitTransaction", 1}, in...)...)
	}
	var run func(left int, more ...any)
	run = func(left int, more ...any) {
		statements = append(statements, c.send(0, func(op int, reply bson.Raw, _ bool) {
			switch {
			case c.own(op, reply):
				if c.told[op] = number(reply, "version"); left == 0 {
					c.within(20*time.Millisecond, func() { commit(2) })
				} else {
					c.within(20*time.Millisecond, func() { run(left - 1) })
				}
			case number(reply, "code") == 462:
				c.next()
			case !bytes.Contains(reply, []byte("TransientTransactionError")) && !endedOnPurpose(reply):
				c.fail("a statement failed with no label: %v", reply)
			default:
				conclude(0)
				commit(0)
			}
		}, slices.Concat([]any{"insert", "c"}, more, in)...))
		c.transactions[statements[0]] = statements
	}
	run(1+c.random.IntN(2), "startTransaction", true)
}

func (s *simulation) checkTransactions() {
	for _, statements := range s.transactions {
		for _, op := range statements {
			if applied := s.set.applied[op]; applied != s.set.applied[statements[0]] || applied > 0 && s.set.saw[op] != s.told[op] {
				s.fail("of the transaction %v, statement %d ran %d times at version %d; its client saw %d", statements, op, applied, s.set.saw[op], s.told[op])
			}
		}
	}
	tables := s.cluster.View().Deployment.Memory.Sessions
	for range session.Sweeps {
		tables.Expire(s.now+time.Hour, 0, 0)
	}
	if used := tables.LoggedBytes(); used != 0 {
		s.fail("%d bytes are kept for replay", used)
	}
}
