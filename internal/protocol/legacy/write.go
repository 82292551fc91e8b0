package legacy

import (
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	maxBatchCount = 100_000
	// maxBatchBytes leaves room in a message for the command around the documents.
	maxBatchBytes = 40 << 20
	// majorityTimeout, in milliseconds, keeps a shard that has lost its majority from blocking a connection for good.
	majorityTimeout = 30_000
)

// statementFields name the array that holds each write command's statements.
var statementFields = map[string]string{"insert": "documents", "update": "updates", "delete": "deletes"}

func (s *Session) insert(message []byte) (Step, error) {
	i, err := opmsg.ParseInsert(message)
	if err != nil {
		return Step{}, err
	}
	for doc := range i.Documents.All() {
		if err := validate(doc); err != nil {
			return Step{}, err
		}
	}
	return s.write("insert", i.Namespace, i.Documents, !i.ContinueOnError), nil
}

func (s *Session) update(message []byte) (Step, error) {
	u, err := opmsg.ParseUpdate(message)
	if err == nil {
		err = validate(u.Selector, u.Update)
	}
	if err != nil {
		return Step{}, err
	}
	statement := document(embedded("q", u.Selector), embedded("u", u.Update), boolean("upsert", u.Upsert), boolean("multi", u.Multi))
	return s.write("update", u.Namespace, statement, true), nil
}

func (s *Session) delete(message []byte) (Step, error) {
	d, err := opmsg.ParseDelete(message)
	if err == nil {
		err = validate(d.Selector)
	}
	if err != nil {
		return Step{}, err
	}
	var limit int64
	if d.Single {
		limit = 1
	}
	return s.write("delete", d.Namespace, document(embedded("q", d.Selector), number("limit", limit)), true), nil
}

// write sends an old opcode's statements as acknowledged commands. The write
// concern comes later, if at all, so they ask for the least that lets
// getLastError tell the truth: through a mongos, which hides elections, that is
// a majority, since nothing can roll it back.
func (s *Session) write(verb string, namespace []byte, statements opmsg.Documents, ordered bool) Step {
	db, collection := splitNamespace(string(namespace))
	concern := object("writeConcern", number("w", 1))
	if s.maybeSharded() {
		concern = object("writeConcern", text("w", "majority"), number("wtimeout", majorityTimeout))
	}
	c := call{db: db, body: document(text(verb, collection), boolean("ordered", ordered), concern)}
	return s.writeBatches(c, statements, nil)
}

// writeBatches sends what remains of one message. previous is the record of the batch before, or nil.
func (s *Session) writeBatches(c call, statements opmsg.Documents, previous *lastWrite) Step {
	size := batchLength(statements)
	c.sequence = opmsg.Sequence{Name: []byte(statementFields[c.name()]), Documents: statements[:size]}
	return s.recordedWrite(c, true, func([]byte) Step {
		last := s.last
		if previous != nil {
			last.follow(previous)
		}
		if size == len(statements) || last.failed() && c.get("ordered").True() {
			return Step{}
		}
		return s.writeBatches(c, statements[size:], last)
	})
}

func batchLength(statements opmsg.Documents) (size int) {
	count := 0
	for doc := range statements.All() {
		count++
		if count > maxBatchCount || size > 0 && size+len(doc) > maxBatchBytes {
			break
		}
		size += len(doc)
	}
	return size
}

// writeCommand runs a command that writes. One that asks for no
// acknowledgement is acknowledged all the same, or getLastError could not report on it.
func (s *Session) writeCommand(c call, then continuation) Step {
	c = withSequence(c)
	concern := c.get("writeConcern").Document()
	if w, isNumber := bsonwalk.Lookup(concern, "w").Int(); !isNumber || w != 0 || c.sequence.Name == nil || concernOf(concern).waits {
		return s.recordedWrite(c, false, then)
	}
	c.body = edited(c.body, "writeConcern", document(number("w", 1)))
	return s.recordedWrite(c, true, func(reply []byte) Step {
		if succeeded(reply) {
			reply = command.Success()
		}
		return then(reply)
	})
}

// recordedWrite runs a write, and keeps its outcome for getLastError.
func (s *Session) recordedWrite(c call, unacknowledged bool, then continuation) Step {
	w := &lastWrite{db: keptName(c.db), collection: keptName(c.collection()), writer: s.writer(), fresh: true, unverified: unacknowledged}
	w.durable = stringAt(c.get("writeConcern").Document(), "w") == "majority"
	if w.durable && s.maybeSharded() {
		w.target = targetOf(c)
	}
	verb := c.name()
	record := func(reply []byte) Step {
		s.record(w, verb, reply)
		return then(reply)
	}
	if verb == "insert" && w.collection == indexCatalog {
		_, indexed := splitNamespace(indexedNamespace(c))
		w.collection, w.target = keptName(indexed), nil
		return s.insertIndexes(c, record)
	}
	return s.send(c, record)
}

// keptName bounds what an idle connection keeps of a name. One that it changes is still too long for any server.
func keptName(name string) string { return strings.Clone(name[:min(len(name), command.MaxName)]) }

// withSequence moves a write command's statements out of its body, which old
// drivers fill to the limit and the proxy has to add to.
func withSequence(c call) call {
	key := statementFields[c.name()]
	if key == "" || c.sequence.Name != nil {
		return c
	}
	if statements, onlyDocuments := documentsIn(bsonwalk.Lookup(c.body, key).Array()); onlyDocuments && len(statements) > 0 {
		c.body, c.sequence = document(except(c.body, key)), opmsg.Sequence{Name: []byte(key), Documents: slices.Concat(statements...)}
	}
	return c
}
