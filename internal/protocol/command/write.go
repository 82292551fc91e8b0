package command

import (
	"bytes"
	"regexp"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// maxNumberedBody leaves room for a session and a number below the size of the
// largest command that a server takes.
const maxNumberedBody = 16 << 20

// writeFacts are what decides whether a write can safely run twice under one number.
type writeFacts struct {
	statements   int    // updates, deletes or bulkWrite operations
	documents    int    // of an insert
	multi        bool   // one of them may change several documents
	upsert       bool   // one of them may insert what it does not find
	unnumberable bool   // w:0, encrypted, numbered statement by statement, or in an unusual session
	projection   []byte // findAndModify's fields
}

func (f *writeFacts) note(w *bsonwalk.Walker) {
	switch string(w.Key) {
	case "updates", "deletes", "ops":
		for each := bsonwalk.Fields(w.Array()); each.Next(); {
			f.noteStatement(each.Document())
		}
	case "documents":
		for each := bsonwalk.Fields(w.Array()); each.Next(); {
			f.documents++
		}
	case "writeConcern":
		if n, isNumber := bsonwalk.Lookup(w.Document(), "w").Int(); isNumber && n == 0 {
			f.unnumberable = true
		}
	case "encryptionInformation", "stmtId", "stmtIds":
		f.unnumberable = true
	case "fields":
		f.projection = w.Document()
	}
}

func (f *writeFacts) noteSequence(s opmsg.Sequence) {
	switch string(s.Name) {
	case "updates", "deletes", "ops":
		for statement := range s.Documents.All() {
			f.noteStatement(statement)
		}
	case "documents":
		for range s.Documents.All() {
			f.documents++
		}
	}
}

func (f *writeFacts) noteStatement(statement []byte) {
	f.statements++
	for w := bsonwalk.Fields(statement); w.Next(); {
		if w.Is("multi") && w.True() || w.Is("limit") && !w.True() {
			f.multi = true
		}
		f.upsert = f.upsert || w.Is("upsert") && w.True()
	}
}

// Retryable reports whether a server that is sent this write twice, under one
// transaction number, applies it once.
func (r *Request) Retryable() bool {
	switch r.Info.Name {
	case "insert", "findAndModify", "update", "delete", "bulkWrite":
		return !r.write.multi
	}
	return false
}

// Numberable reports whether the proxy may give this write a transaction
// number of its own, and repeat it unseen.
func (r *Request) Numberable() bool {
	switch {
	case !r.Retryable() || r.HasTxnNumber || r.InTransaction || r.StartsTransaction:
		return false
	case r.write.unnumberable || r.Unacknowledged() || len(r.Body) > maxNumberedBody:
		return false
	case r.Is("bulkWrite") || r.write.statements > 1:
		// A server remembers only the statements that changed something, so on
		// a repeat the others would run after statements that follow them.
		return false
	case isInternal(r.DB, r.Collection()):
		return false
	}
	return r.Projectable()
}

// IsPlain reports whether the request is for an application's collection, outside any transaction, and has no unusual session.
func (r *Request) IsPlain() bool {
	return !r.HasTxnNumber && !r.write.unnumberable && r.OnOwnCollection()
}

// OnOwnCollection reports whether the request names a collection, and none of the server's.
func (r *Request) OnOwnCollection() bool {
	return r.Collection() != nil && !isInternal(r.DB, r.Collection())
}

func isInternal(db, collection []byte) bool {
	return string(db) == "local" || string(db) == "config" || bytes.HasPrefix(collection, []byte("system."))
}

// RefusesNumber reports whether reply, to a write under the proxy's number,
// may be failing because of the number, and shows that nothing was written.
func (r *Request) RefusesNumber(reply *Reply) bool {
	fault := reply.Fault
	if reply.OK {
		if written, _ := bsonwalk.Lookup(reply.Body, "n").Int(); written != 0 || reply.writeErrors == nil {
			return false
		}
		fault = faultOf(bsonwalk.Lookup(reply.writeErrors, "0").Document())
	}
	switch fault.Code {
	case tooManyLogicalSessions, retryableTimeSeriesUnsupported, retryableTimeSeriesModify, retryableTimeSeriesOnShard:
		return true
	case overflow: // the copy of the document that is kept for a repeat lies one level deeper
		return r.Is("findAndModify") && bytes.Contains(fault.Message, []byte("maximum nesting depth"))
	case IllegalOperation, InvalidOptions, commandNotSupported, notSupportedInTransaction:
		// At the top level these could follow some statements of a batch.
		return reply.OK || r.Is("findAndModify") || r.write.statements == 1 || mentionsRetryableWrites(fault.Message)
	}
	// Servers give each such limit a code of its own.
	return mentionsRetryableWrites(fault.Message) && bytes.Contains(fault.Message, []byte("not supported"))
}

// RefusesBatch reports whether a reply to a numbered insert shows that none of its documents was tried.
func (r *Reply) RefusesBatch() bool {
	return r.Code == Unauthorized || r.Code == tooManyLogicalSessions || r.RefusesAllNumbers()
}

var noRetryableWrites = regexp.MustCompile(`(?i)^retryable writes are not supported(\.|$)`)

// RefusesAllNumbers reports whether a reply that refuses a number does so for the whole service, as Amazon DocumentDB and Cosmos DB can.
func (r *Reply) RefusesAllNumbers() bool {
	const documentDBUnsupported = 301
	return r.Code == documentDBUnsupported || noRetryableWrites.Match(r.Message)
}

func mentionsRetryableWrites(message []byte) bool {
	message = bytes.ToLower(message)
	return bytes.Contains(message, []byte("retryable")) || bytes.Contains(message, []byte("transaction number"))
}
