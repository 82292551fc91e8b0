package forward

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/opmsg"
)

// This file has the requests that may be merged. They carry no comment, so an operation's number is its _id.

const (
	points = "points"

	mergedRead        milestone = "a batch of reads"
	mergedInsert      milestone = "a batch of inserts"
	repeatedAlone     milestone = "a merged insert that is repeated alone"
	droppedAsRepeat   milestone = "such a repeat that the server has applied already"
	blockedInBatch    milestone = "a blocked insert in a batch"
	duplicateInBatch  milestone = "a duplicate in a batch"
	missInBatch       milestone = "a miss in a batch"
	mergedOnSecondary milestone = "a batch on a secondary"
)

func isMissing(op int) bool   { return op%5 == 0 }
func isDuplicate(op int) bool { return op%7 == 0 }
func (n *node) isBlocked(op int) bool {
	return op%23 == 0 && n.now < n.requests[op].sentAt+100*time.Millisecond
}

func onPoints(body bson.Raw) bool {
	collection, _ := body.Index(0).Value().StringValueOK()
	return collection == points && slices.Contains([]string{"find", "insert"}, body.Index(0).Key())
}

// wholeBody puts a point's document back, which the translation of an old opcode makes a sequence.
func wholeBody(m opmsg.Msg) bson.Raw {
	for s := range m.Sequences() {
		if onPoints(m.Body) {
			return command.With(m.Body, doc("documents", array(bson.Raw(s.Documents))).Index(0))
		}
	}
	return m.Body
}

// keysOf returns the operations that a command on points stands for.
func keysOf(body bson.Raw) (ops []int) {
	if list, isBatch := body.Lookup("filter", "_id", "$in").ArrayOK(); isBatch {
		keys, _ := list.Values()
		for _, key := range keys {
			ops = append(ops, int(key.Int64()))
		}
		return ops
	}
	list, isInsert := body.Lookup("documents").ArrayOK()
	if !isInsert {
		return []int{number(body, "filter", "_id")}
	}
	documents, _ := list.Values()
	for _, d := range documents {
		ops = append(ops, number(d.Document(), "_id"))
	}
	return ops
}

// opOf returns the number of a client's own command, or 0 for one that the proxy has made.
func opOf(body bson.Raw) int {
	if !onPoints(body) {
		return number(body, "comment")
	}
	if ops := keysOf(body); len(ops) == 1 && body.Lookup("stmtIds").IsZero() {
		return ops[0]
	}
	return 0
}

// addCrowd has some runs bring enough such requests at once.
func (s *simulation) addCrowd() {
	if !s.oneIn(3) {
		return
	}
	for range 4 + s.random.IntN(12) {
		s.within(300*time.Millisecond, func() {
			c := s.connect()
			if s.oneIn(5) {
				s.within(300*time.Millisecond, c.leave)
			}
			c.nextPoint()
		})
	}
}

func (c *simClient) nextPoint() {
	c.within(2*time.Millisecond, func() {
		c.left--
		switch key := doc("_id", c.lastOp+1); {
		case c.left < 0 || c.gone:
			c.leave()
		case c.oneIn(2):
			c.send(0, c.insertedPoint, "insert", points, "documents", array(key), "lsid", c.session())
		default:
			c.send(0, c.checkFreshness(c.foundPoint), "find", points, "filter", key, "limit", 1, "$readPreference", doc("mode", oneOf(c.world, "primary", "nearest")))
		}
	})
}

func (c *simClient) foundPoint(op int, reply bson.Raw, _ bool) {
	if succeeded(reply) {
		want := array(doc("_id", op))
		if isMissing(op) {
			want = array()
		}
		if !bytes.Equal(reply.Lookup("cursor", "firstBatch").Array(), want) {
			c.fail("read %d got %v", op, reply)
		}
	}
	c.checkBound(op, reply)
	c.nextPoint()
}

func (c *simClient) insertedPoint(op int, reply bson.Raw, _ bool) {
	text, _ := reply.Lookup("errmsg").StringValueOK()
	switch code := number(reply, "writeErrors", "0", "code"); {
	case code == 11000 && isDuplicate(op) && number(reply, "n")+number(reply, "writeErrors", "0", "index") == 0, strings.Contains(text, "was not run"):
		c.believed[op] = 0
	case code == 11000 || succeeded(reply) && code == 0 && number(reply, "n") != 1:
		c.fail("insert %d got %v", op, reply)
	case succeeded(reply) && code == 0:
		_, at, _ := reply.Lookup("operationTime").TimestampOK()
		c.believed[op], c.acknowledged = 1, max(c.acknowledged, at)
	}
	c.checkBound(op, reply)
	c.nextPoint()
}

// checkBound allows no error that only merging has brought.
func (c *simClient) checkBound(op int, reply bson.Raw) {
	c.outcomes[succeeded(reply)]++
	timed := c.requests[op].timed || c.hadRule(0, c.requests[op].command, func(r *rules.Rule) bool { return r.MaxTime != 0 })
	if code := number(reply, "code"); code == 225 || code == 50 && !timed {
		c.fail("operation %d got %v", op, reply)
	}
}

func (n *node) runPoints(body bson.Raw) bson.Raw {
	switch ops := keysOf(body); {
	case body.Index(0).Key() == "find":
		return n.findPoints(body, ops)
	case n != n.primary:
		return refusal(10107, "not primary")
	default:
		return n.insertPoints(body, ops)
	}
}

func (n *node) reachIf(holds bool, m milestone) {
	if holds {
		n.reach(m)
	}
}

func (n *node) findPoints(body bson.Raw, ops []int) bson.Raw {
	if mode, _ := body.Lookup("$readPreference", "mode").StringValueOK(); n != n.primary && mode != "nearest" {
		return refusal(13435, "not primary and secondaryOk=false")
	}
	n.reachIf(len(ops) > 1, mergedRead)
	n.reachIf(len(ops) > 1 && n != n.primary, mergedOnSecondary)
	var found []any
	for _, op := range slices.Sorted(slices.Values(ops)) {
		n.reachIf(len(ops) > 1 && isMissing(op), missInBatch)
		if !isMissing(op) {
			found = append(found, doc("_id", op))
		}
	}
	return listOf(found...)
}

func (n *node) insertPoints(body bson.Raw, ops []int) bson.Raw {
	session, txnNumber, repeats := command.SessionOf(body), number(body, "txnNumber"), !body.Lookup("stmtIds").IsZero()
	if txnNumber != 0 && txnNumber < n.latestNumbers[session] {
		return refusal(225, "a later number has been used")
	}
	n.latestNumbers[session] = max(n.latestNumbers[session], txnNumber)
	n.reachIf(len(ops) > 1, mergedInsert)
	n.reachIf(repeats, repeatedAlone)
	var faults []any
	for i, op := range ops {
		key := fmt.Sprint(session, txnNumber, i+number(body, "stmtIds", "0"))
		switch {
		case txnNumber != 0 && n.numbers[key]:
			n.reachIf(repeats, droppedAsRepeat)
		case n.isBlocked(op) && number(body, "maxTimeMS") != 0:
			n.reachIf(len(ops) > 1, blockedInBatch)
			return refusal(50, "operation exceeded time limit")
		case isDuplicate(op):
			n.reachIf(len(ops) > 1, duplicateInBatch)
			faults = append(faults, doc("index", i, "code", 11000, "errmsg", "duplicate key"))
		default:
			n.numbers[key] = true
			n.applied[op]++
		}
	}
	if faults == nil {
		return doc("n", len(ops), "ok", 1)
	}
	return doc("n", len(ops)-len(faults), "writeErrors", array(faults...), "ok", 1)
}

// arrive holds each client's part of a command to its rules. A repeat was admitted with its batch.
func (n *node) arrive(o *operation) {
	if o.request != nil {
		n.onArrival(o)
	} else if onPoints(o.body) && o.body.Lookup("stmtIds").IsZero() {
		for _, op := range keysOf(o.body) {
			part := *o
			part.request = n.requests[op]
			n.onArrival(&part)
		}
	}
}

func (s *simulation) checkGroups(m *member) {
	for _, g := range m.groups {
		if g.load != 0 || g.atServer != 0 || g.queued != 0 || g.waiting.Len()+g.batches.Len() != 0 {
			s.fail("a group is left with %d requests, %d commands, %d in the pool's queue and %d batches", g.load, g.atServer, g.queued, g.batches.Len())
		}
	}
}
