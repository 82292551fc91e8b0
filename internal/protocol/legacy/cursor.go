package legacy

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	// maxKills is the most ids that a server took in one OP_KILL_CURSORS.
	maxKills = 29_999
	// anyNamespace serves for a cursor that was opened elsewhere: a server finds
	// a cursor by its id alone, and lets the user who opened it kill it.
	anyNamespace = "admin.mongoroute"
	// maxResult is the most that one reply can hold.
	maxResult = 16 << 20
)

// cursor is one that is read through OP_REPLY.
type cursor struct {
	namespace string
	id        int64
	position  int32 // documents returned so far
	exhaust   bool
}

func (c *cursor) more(batchSize int64) call {
	db, collection := splitNamespace(c.namespace)
	return call{db: db, body: document(long("getMore", c.id), text("collection", collection),
		when(batchSize != 0, number("batchSize", batchSize)))}
}

func (c *cursor) kill() call { return killOf(c.namespace, c.id) }

func killOf(namespace string, ids ...int64) call {
	db, collection := splitNamespace(namespace)
	return call{db: db, body: document(text("killCursors", collection), command.AppendIDs(nil, "cursors", ids))}
}

// batch is the cursor field of a reply.
type batch struct {
	namespace string
	id        int64
	documents [][]byte
}

func batchOf(reply []byte) (b batch) {
	for w := bsonwalk.Fields(bsonwalk.Lookup(reply, "cursor").Document()); w.Next(); {
		switch string(w.Key) {
		case "id":
			b.id, _ = w.Int()
		case "ns":
			b.namespace = string(w.Text())
		case "firstBatch", "nextBatch":
			b.documents, _ = documentsIn(w.Array())
		}
	}
	return b
}

// noteCursor records a reply's open cursor, which any connection may go on to name in an old opcode.
// Drivers check the position, and expect that of a command's cursor to leave out its first batch.
func (s *Session) noteCursor(name string, reply []byte) {
	if integer(bsonwalk.Lookup(reply, "cursor").Document(), "id") == 0 {
		return
	}
	b := batchOf(reply)
	_, position := s.Host.Cursor(b.id)
	if name == "find" || name == "getMore" {
		position += int32(len(b.documents))
	}
	s.Host.NoteCursor(b.id, b.namespace, position)
}

func (s *Session) getMore(message []byte) Step {
	g, err := opmsg.ParseGetMore(message)
	if err != nil {
		return s.queryFailed(failure(command.ProtocolError, "%v", err))
	}
	if g.CursorID == 0 {
		return s.cursorNotFound()
	}
	// A cursor on a view belongs to a namespace that an OP_REPLY could not tell the client.
	namespace, position := s.Host.Cursor(g.CursorID)
	c := &cursor{namespace: cmp.Or(namespace, string(g.Namespace)), id: g.CursorID, position: position}
	n := int64(g.NumberToReturn)
	return s.fetch(c, max(n, -n))
}

func (s *Session) fetch(c *cursor, batchSize int64) Step {
	return s.send(c.more(batchSize), func(reply []byte) Step {
		s.streaming = nil
		if failedWith(reply, command.CursorNotFound) {
			return s.cursorNotFound()
		}
		_, position := s.Host.Cursor(c.id) // another instance may have told of a later one meanwhile
		c.position = max(c.position, position)
		s.noteCursor("getMore", reply)
		return s.deliver(c, reply)
	})
}

func (s *Session) cursorNotFound() Step {
	return s.reply(opmsg.Reply{Flags: opmsg.ReplyCursorNotFound})
}

// deliver passes on one batch, and for an exhaust stream asks for the next.
func (s *Session) deliver(c *cursor, reply []byte) Step {
	if !succeeded(reply) {
		return s.queryFailed(reply)
	}
	b := batchOf(reply)
	sent := s.reply(opmsg.Reply{
		Flags: opmsg.ReplyAwaitCapable, CursorID: b.id, StartingFrom: c.position,
		NumberReturned: int32(len(b.documents)), Documents: bytes.Join(b.documents, nil),
	})
	if !c.exhaust || b.id == 0 {
		return sent
	}
	c.namespace, c.id, c.position = b.namespace, b.id, c.position+int32(len(b.documents))
	s.streaming = c
	step := s.fetch(c, 0)
	step.Reply = sent.Reply
	return step
}

func (s *Session) killCursors(message []byte) (Step, error) {
	ids, err := opmsg.ParseKillCursors(message)
	if err != nil {
		return Step{}, err
	}
	if len(ids) > maxKills {
		return Step{}, fmt.Errorf("it names %d cursors, and the limit is %d", len(ids), maxKills)
	}
	groups := map[string][]int64{}
	for _, id := range ids {
		if id != 0 {
			namespace, _ := s.Host.Cursor(id)
			namespace = cmp.Or(namespace, anyNamespace)
			groups[namespace] = append(groups[namespace], id)
		}
	}
	return s.killEach(slices.Sorted(maps.Keys(groups)), groups), nil
}

func (s *Session) killEach(namespaces []string, ids map[string][]int64) Step {
	if len(namespaces) == 0 {
		return Step{}
	}
	return s.send(killOf(namespaces[0], ids[namespaces[0]]...), func([]byte) Step { return s.killEach(namespaces[1:], ids) })
}

// readAll runs a command that opens a cursor, and reads the cursor to its end.
// Errors go to fail, as a reply.
func (s *Session) readAll(c call, fail continuation, then func(documents [][]byte) Step) Step {
	var all [][]byte
	var size int
	var take continuation
	take = func(reply []byte) Step {
		if !succeeded(reply) {
			return fail(reply)
		}
		b := batchOf(reply)
		for _, doc := range b.documents {
			all = append(all, slices.Clone(doc))
			size += len(doc) + len(strconv.Itoa(len(all))) + 2
		}
		open := &cursor{namespace: b.namespace, id: b.id}
		switch tooLarge := func([]byte) Step { return fail(resultTooLarge(c)) }; {
		case size > maxResult && b.id != 0:
			return s.send(open.kill(), tooLarge)
		case size > maxResult:
			return tooLarge(nil)
		case b.id == 0:
			return then(all)
		}
		more := open.more(0)
		more.body = c.another(fieldsOf(more.body)).body
		return s.send(more, take)
	}
	return s.send(c, take)
}

func resultTooLarge(c call) []byte {
	const code = 16389 // what servers said of such an aggregation
	return failure(code, "the result of %s exceeds the maximum document size (16MB); ask for a cursor", c.name())
}
