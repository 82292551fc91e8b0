package command

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file has what replay needs to know of requests and replies.

// Ordinary reports whether the request is acknowledged, unencrypted, and in a plain session or none.
func (r *Request) Ordinary() bool { return !r.write.unnumberable && !r.Unacknowledged() }

// WritesMany reports whether the request is a write, outside a transaction, that no number can make safe to repeat.
func (r *Request) WritesMany() bool {
	return !r.InTransaction && (r.Is("bulkWrite") || r.Is("update") && r.write.statements > 1 || (r.Is("update") || r.Is("delete")) && r.write.multi)
}

// BuildsIndexes reports whether the request is a createIndexes whose repeat joins the build, or finds it done.
func (r *Request) BuildsIndexes() bool {
	return r.Is("createIndexes") && r.Ordinary() && !r.HasTxnNumber
}

// Wrappable reports whether such a write means the same in a transaction. Under its client's number, that client's
// retry would apply it twice. Two upserts in transactions do not see each other, and both insert.
func (r *Request) Wrappable() bool {
	if !r.Ordinary() || r.HasTxnNumber || r.StartsTransaction || r.write.upsert || len(r.Body) > maxNumberedBody {
		return false
	}
	if r.Is("bulkWrite") && slices.ContainsFunc(r.BulkOperations(), func(o Operation) bool {
		db, collection, _ := bytes.Cut([]byte(o.Namespace), []byte("."))
		return isInternal(db, collection)
	}) {
		return false
	}
	// Whatever the wrap replaces must be something that a server would have taken.
	limit, isNumber := bsonwalk.Lookup(r.Body, "maxTimeMS").Int()
	return !isInternal(r.DB, r.Collection()) && (!r.hasMaxTime || r.MaxTime != 0 || isNumber && limit == 0) &&
		hasAtMost(r.Body, "readConcern", "afterClusterTime") && (r.Is("bulkWrite") && hasAtMost(r.Body, "cursor", "batchSize") || r.Fields("cursor") == nil)
}

// hasAtMost reports whether a field is absent, or a document with no other field than inner.
func hasAtMost(doc []byte, key, inner string) bool {
	value := bsonwalk.Lookup(doc, key)
	for w := bsonwalk.Fields(value.Document()); w.Next(); {
		if !w.Is(inner) {
			return false
		}
	}
	return !value.Present() || value.Document() != nil
}

// Fields returns a copy of each of the request's fields of that name.
func (r *Request) Fields(key string) []byte { return Fields(r.Body, key) }

// AsksBeyondMajority reports whether a majority might not meet the request's write concern.
func (r *Request) AsksBeyondMajority() bool {
	w := bsonwalk.Lookup(bsonwalk.Lookup(r.Body, "writeConcern").Document(), "w")
	if n, isNumber := w.Int(); isNumber {
		return n > 1
	}
	return w.Present() && string(w.Text()) != "majority"
}

// HasWTimeout reports whether the request bounds its wait for its write concern.
func (r *Request) HasWTimeout() bool {
	return bsonwalk.Lookup(bsonwalk.Lookup(r.Body, "writeConcern").Document(), "wtimeout").Present()
}

// GetMore returns the command that asks a query's cursor for so many documents.
func (r *Request) GetMore(id, batchSize int64) []byte {
	return bsoncore.BuildDocument(nil, bsoncore.AppendInt64Element(nil, "getMore", id), bsoncore.AppendStringElement(nil, "collection", string(r.Collection())),
		bsoncore.AppendInt64Element(nil, "batchSize", min(batchSize, math.MaxInt32)), r.Fields("lsid"), []byte(r.APIFields()), r.Fields("$db"))
}

// LastBatch returns the answer to a getMore whose cursor has nothing left.
func (r *Request) LastBatch() []byte {
	cursor := bsoncore.NewDocumentBuilder().AppendArray("nextBatch", bsoncore.NewArrayBuilder().Build()).AppendInt64("id", 0)
	return Success(bsoncore.AppendDocumentElement(nil, "cursor", cursor.AppendString("ns", string(r.AppendNamespace(nil))).Build()))
}

// KillsSessions reports whether the command ends the work of sessions.
func (r *Request) KillsSessions() bool {
	return r.Kind == OneMember && (r.Is("killSessions") || r.Is("killAllSessions") || r.Is("killAllSessionsByPattern"))
}

// KillsSession reports whether such a command may have ended this one, which is or is not its own user's.
func (r *Request) KillsSession(session [16]byte, own bool) bool {
	named := 0
	for w := bsonwalk.Fields(r.argument.Array()); r.Is("killSessions") && w.Next(); named++ {
		if bytes.Equal(bsonwalk.Lookup(w.Document(), "id").Binary(), session[:]) && (own || bsonwalk.Lookup(w.Document(), "uid").Present()) {
			return true
		}
	}
	return named == 0 && (own || !r.Is("killSessions"))
}

// DeniesTransaction reports whether the reply says that there is no such transaction, and has met its write concern.
func (r *Reply) DeniesTransaction() bool {
	return r.Code == NoSuchTransaction && r.writeConcernError == nil
}

// ConcernTimedOut reports whether the reply's write concern has met its wtimeout.
func (r *Reply) ConcernTimedOut() bool {
	return bsonwalk.Lookup(bsonwalk.Lookup(r.writeConcernError, "errInfo").Document(), "wtimeout").True()
}

// FirstFault returns the reply's error: its own, or else a write's, or else its write concern's.
func (r *Reply) FirstFault() Fault {
	if !r.OK {
		return r.Fault
	}
	for _, list := range [...][]byte{r.writeErrors, r.batchErrors()} {
		for w := bsonwalk.Fields(list); w.Next(); {
			if fault := faultOf(w.Document()); fault.Code != 0 {
				return fault
			}
		}
	}
	return faultOf(r.writeConcernError)
}

// SnapshotTime returns the time at which a snapshot read has read, or 0.
func (r *Reply) SnapshotTime() Timestamp {
	return TimestampOf(bsonwalk.Lookup(r.cursor, "atClusterTime"))
}

// SetCursorID changes, in the reply's own bytes, the id of a cursor that stays open.
func (r *Reply) SetCursorID(id int64) {
	if field := bsonwalk.Lookup(r.cursor, "id"); r.CursorID != 0 && field.Type == bsoncore.TypeInt64 {
		binary.LittleEndian.PutUint64(field.Data, uint64(id))
		r.CursorID = id
	}
}

// TermOf returns the term of an election, which its id ends with.
func TermOf(election bson.ObjectID) int64 { return int64(binary.BigEndian.Uint64(election[4:])) }
