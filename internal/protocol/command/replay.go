package command

import (
	"bytes"
	"encoding/binary"
	"math"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file has what replay needs to know of requests and replies.

// Ordinary reports whether the request is acknowledged, unencrypted, and in a plain session or none.
func (r *Request) Ordinary() bool { return !r.write.unnumberable && !r.Unacknowledged() }

// WritesMany reports whether the request is a write, outside a transaction, that no number can make safe to repeat.
func (r *Request) WritesMany() bool {
	return !r.InTransaction && (r.Is("bulkWrite") || (r.Is("update") || r.Is("delete")) && (r.write.multi || r.write.statements > 1))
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
	return !isInternal(r.DB, r.Collection()) && !r.BadMaxTime && hasAtMost(r.Body, "readConcern", "afterClusterTime") &&
		r.hasPlainCursor() && !r.repeats("cursor") && !r.repeats("$readPreference") && (r.write.statements == 1 || r.namesEachDocument())
}

func (r *Request) hasPlainCursor() bool {
	cursor := bsonwalk.Lookup(r.Body, "cursor")
	if !cursor.Present() {
		return true
	}
	w := bsonwalk.Fields(cursor.Document())
	if !w.Next() {
		return r.Is("bulkWrite") && cursor.Document() != nil
	}
	size, whole := w.Whole()
	return r.Is("bulkWrite") && w.Is("batchSize") && whole && size >= 0 && !w.Next()
}

func (r *Request) repeats(key string) bool {
	count := 0
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		if w.Is(key) {
			count++
		}
	}
	return count > 1
}

// namesEachDocument reports whether each of a batch's statements is for one document, by its _id. All statements of a
// transaction read one snapshot, and those of a batch do not. So only one that changes all that it reads may be wrapped.
func (r *Request) namesEachDocument() bool {
	all := r.write.statements > 0
	for _, key := range [...]string{"updates", "deletes", "ops"} {
		eachOf(r.Msg, key, func(statement []byte) bool {
			all = all && namesDocument(statement)
			return all
		})
	}
	return all
}

func namesDocument(statement []byte) bool {
	filter := bsonwalk.Lookup(statement, "q").Document()
	if filter == nil {
		filter = bsonwalk.Lookup(statement, "filter").Document()
	}
	if filter == nil {
		return bsonwalk.Lookup(statement, "insert").Present()
	}
	id := bsonwalk.Lookup(filter, "_id")
	operator := bsonwalk.Fields(id.Document())
	return id.Present() && id.Type != bsoncore.TypeRegex && !bsonwalk.Lookup(statement, "collation").Present() &&
		(!operator.Next() || !bytes.HasPrefix(operator.Key, []byte("$")))
}

// WriteNothing returns an update or a delete like the request, which matches no document and so only waits for its write concern.
func (r *Request) WriteNothing(maxTime time.Duration) []byte {
	statement := bsoncore.NewDocumentBuilder().StartDocument("q").StartDocument("_id").AppendArray("$in", bsoncore.NewArrayBuilder().Build()).FinishDocument().FinishDocument()
	if r.Is("delete") {
		statement.AppendInt32("limit", 0)
	} else {
		statement.AppendBoolean("multi", true).StartDocument("u").StartDocument("$unset").AppendInt32("mongoroute", 1).FinishDocument().FinishDocument()
	}
	b := bsoncore.NewDocumentBuilder().AppendString(r.Info.Name, string(r.Collection())).AppendString("$db", string(r.DB))
	b.AppendArray(r.Info.Name+"s", bsoncore.NewArrayBuilder().AppendDocument(statement.Build()).Build())
	return With(b.Build(), slices.Concat(r.Fields("writeConcern"), MaxTimeField(maxTime), []byte(r.APIFields())))
}

// Statements counts a write's updates, deletes or operations.
func (r *Request) Statements() int64 { return int64(r.write.statements) }

// Changes returns how many documents the reply to a write that WritesMany says that it has changed.
func (r *Request) Changes(reply *Reply) (count int64) {
	keys := []string{"nInserted", "nModified", "nDeleted", "nUpserted"}
	if r.Is("delete") {
		keys = []string{"n"}
	}
	for _, key := range keys {
		n, _ := bsonwalk.Lookup(reply.Body, key).Int()
		count += n
	}
	return count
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

// AsksBeyondMajority reports whether a majority might not meet the request's write concern, or the set's default that stands for it.
func (r *Request) AsksBeyondMajority() bool {
	w := bsonwalk.Lookup(bsonwalk.Lookup(r.Body, "writeConcern").Document(), "w")
	if n, isNumber := w.Int(); isNumber {
		return n > 1
	}
	return string(w.Text()) != "majority"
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

// MayRefuseSnapshot reports whether a statement may have failed only because its transaction reads a snapshot of the past.
func (r *Reply) MayRefuseSnapshot() bool {
	switch r.FirstFault().Code {
	case InvalidOptions, notSupportedInTransaction, snapshotTooOld, snapshotUnavailable:
		return true
	}
	return false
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
