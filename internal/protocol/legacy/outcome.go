package legacy

import (
	"cmp"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// outcome is a write's result, in the fields that getLastError reports.
type outcome struct {
	counts  []byte // n, updatedExisting, upserted
	fault   []byte // err, code and codeName, or nil
	unknown bool   // the fault does not show how much was written
}

func (o *outcome) failed() bool { return o.fault != nil }

var noCounts = number("n", 0)

// unknownOutcome has the code that a server gave for an election after the write.
func unknownOutcome(cause string) outcome {
	return outcome{counts: noCounts, unknown: true, fault: fieldsOf(document(
		text("err", "mongoroute: the outcome is unknown: "+cause),
		number("code", int64(command.WriteConcernFailed)), text("codeName", "WriteConcernFailed")))}
}

func outcomeOf(verb string, reply []byte) outcome {
	var parsed command.Reply
	_ = parsed.ParseBody(reply) // the proxy has parsed it before
	faults, _ := documentsIn(bsonwalk.Lookup(reply, "writeErrors").Array())
	if !parsed.OK {
		faults = append(faults, reply)
	}
	if len(faults) > 0 {
		last := faults[len(faults)-1]
		return outcome{counts: noCounts, unknown: parsed.Interrupted(),
			fault: append(text("err", command.Shorten(stringAt(last, "errmsg"), command.MaxErrorText)), only(last, "code", "codeName")...)}
	}
	if concern := bsonwalk.Lookup(reply, "writeConcernError").Document(); concern != nil {
		return unknownOutcome("the write was not confirmed: " + stringAt(concern, "errmsg"))
	}
	return outcome{counts: countsOf(verb, reply)}
}

func countsOf(verb string, reply []byte) []byte {
	n := integer(reply, "n")
	switch verb {
	case "update":
		upserted := bsonwalk.Lookup(bsonwalk.Lookup(bsonwalk.Lookup(reply, "upserted").Array(), "0").Document(), "_id")
		return fieldsOf(document(boolean("updatedExisting", n > 0 && !upserted.Present()), field("upserted", upserted), number("n", n)))
	case "delete":
		return number("n", n)
	}
	return noCounts // even for an insert
}

// lastWrite is what a connection remembers for getLastError.
type lastWrite struct {
	outcome
	db, collection string
	writer         bson.ObjectID // who applied it; see Session.writer
	sharded        bool          // it went through a mongos, so writer is not known
	durable        bool          // it asked for a majority
	target         []byte        // for a durable write through a mongos; see targetOf

	fresh    bool // no other request has come since, so getLastError shows its outcome
	reported bool // a getLastError has checked it
	// A getLastError that waits confirms all of the connection's earlier writes.
	unverified bool // an unacknowledged write under this writer has not been confirmed
	maybeLost  bool // one before that may have been lost, and the client does not know yet
	wroteInMsg bool // the client has written in OP_MSG since

	probe int // the first of probes that the user may have the right to run
}

// markStale notes a request that is not getLastError.
func (w *lastWrite) markStale() {
	if w != nil {
		w.fresh = false
	}
}

// follow makes w stand for the batch before it too, which came in the same message.
func (w *lastWrite) follow(previous *lastWrite) {
	w.target = nil
	switch {
	case previous.unknown, previous.failed() && !w.failed():
		w.outcome = previous.outcome
	case previous.writer != w.writer:
		w.outcome = unknownOutcome("the primary changed in the middle of the write")
	}
}

// record completes w from its reply, and makes it the last write.
func (s *Session) record(w *lastWrite, verb string, reply []byte) {
	w.outcome = outcomeOf(verb, reply)
	// Not every reply names the election. The one known before the write was sent is at worst too old.
	w.writer = cmp.Or(electionOf(reply), w.writer, s.writer())
	w.sharded = w.writer.IsZero() && s.maybeSharded()
	if before := s.last; before != nil {
		w.maybeLost = before.maybeLost || before.unverified && (before.unknown || before.writer != w.writer)
		w.unverified = w.unverified || before.unverified
		if before.db == w.db && before.collection == w.collection {
			w.probe = before.probe
		}
	}
	s.last = w
}

func electionOf(reply []byte) (id bson.ObjectID) {
	if v := bsonwalk.Lookup(reply, "electionId"); v.Type == bsoncore.TypeObjectID {
		copy(id[:], v.Data)
	}
	return id
}
