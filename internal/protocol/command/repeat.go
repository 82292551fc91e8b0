package command

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file has what it takes to judge the reply to a write that was sent again under its number.

// Record says whether a server has noted a write under its number, and so will drop any other attempt at it.
type Record uint8

// What a reply shows of that. A server notes only the statements that have changed something.
const (
	NotRecorded Record = iota
	Recorded
	MaybeRecorded // a findAndModify does not say whether its update has changed the document
)

// RecordIn reads the reply to a write of one statement, or to an insert.
func (r *Request) RecordIn(reply *Reply) Record {
	changed := false
	switch r.Info.Name {
	case "insert":
		changed = r.InsertedAll(reply)
	case "delete":
		changed = bsonwalk.Lookup(reply.Body, "n").True()
	case "update":
		changed = bsonwalk.Lookup(reply.Body, "nModified").True() || bsonwalk.Lookup(reply.Body, "upserted").Present()
	case "findAndModify":
		result := bsonwalk.Lookup(reply.Body, "lastErrorObject").Document()
		if bsonwalk.Lookup(result, "updatedExisting").True() && !reply.Repeated {
			return MaybeRecorded
		}
		changed = reply.FoundDocument()
	}
	if changed {
		return Recorded
	}
	return NotRecorded
}

// FoundDocument reports whether a findAndModify has matched a document, or inserted one.
func (r *Reply) FoundDocument() bool {
	return bsonwalk.Lookup(bsonwalk.Lookup(r.Body, "lastErrorObject").Document(), "n").True()
}

// InsertedAll reports whether the reply to an insert accounts for each document as written.
func (r *Request) InsertedAll(reply *Reply) bool {
	n, _ := bsonwalk.Lookup(reply.Body, "n").Int()
	return n == int64(r.write.documents) && reply.writeErrors == nil
}

// InsertsUnordered reports whether the request is an insert that goes on after a document has failed.
func (r *Request) InsertsUnordered() bool {
	ordered := bsonwalk.Lookup(r.Body, "ordered")
	return r.write.documents > 1 && ordered.Present() && !ordered.True()
}

// MayAwaitConcern reports whether the write's concern, or the default that stands for it, may ask for more than the primary's memory.
func (r *Request) MayAwaitConcern() bool {
	concern := bsonwalk.Lookup(r.Body, "writeConcern").Document()
	w, _ := bsonwalk.Lookup(concern, "w").Int()
	return w != 1 || bsonwalk.Lookup(concern, "j").True() || bsonwalk.Lookup(concern, "fsync").True()
}

// matchesNothing is false, as no string sorts before the empty one. A mongos cannot see that, and asks the shard all the same.
var matchesNothing = bsoncore.NewDocumentBuilder().StartDocument("$expr").AppendArray("$lt",
	bsoncore.NewArrayBuilder().AppendDocument(bsoncore.NewDocumentBuilder().AppendString("$type", "$_id").Build()).AppendString("").Build(),
).FinishDocument().Build()

// RecordQuery returns the findAndModify under n in a form that changes nothing. A server answers it from its record, if it has one.
func (r *Request) RecordQuery(n Number, maxTime time.Duration) []byte {
	conditions := bsoncore.NewArrayBuilder().AppendDocument(matchesNothing)
	if query := bsonwalk.Lookup(r.Body, "query").Document(); query != nil {
		conditions.AppendDocument(query)
	}
	body := filter(r.appendBody(nil, &Edits{Number: n, MaxTime: maxTime}), func(key []byte) bool {
		return string(key) != "query" && string(key) != "upsert"
	})
	return With(body, bsoncore.AppendDocumentElement(nil, "query", bsoncore.NewDocumentBuilder().AppendArray("$and", conditions.Build()).Build()))
}

// MaxTimeField returns the field that sets a limit, or nothing for 0.
func MaxTimeField(limit time.Duration) []byte {
	if limit == 0 {
		return nil
	}
	return bsoncore.AppendInt64Element(nil, "maxTimeMS", max(limit.Milliseconds(), 1))
}

// KindOfCollection returns the command that says what a name stands for. Any right on that collection is enough for it.
func KindOfCollection(db, collection, api string) []byte {
	b := bsoncore.NewDocumentBuilder().AppendInt32("listCollections", 1).AppendBoolean("nameOnly", true).AppendBoolean("authorizedCollections", true)
	return With(b.StartDocument("filter").AppendString("name", collection).FinishDocument().AppendString("$db", db).Build(), []byte(api))
}

// ConcernError returns the reply's writeConcernError, or nil.
func (r *Reply) ConcernError() []byte { return r.writeConcernError }

// WithConcernError returns a write's reply, which has none, with that fault.
func WithConcernError(reply, fault []byte) []byte {
	return With(reply, bsoncore.AppendDocumentElement(nil, "writeConcernError", fault))
}

// AsFirstReply returns a reply without the fields that show it to be a repeat's.
func AsFirstReply(reply []byte) []byte {
	return filter(reply, func(key []byte) bool { return string(key) != "retriedStmtId" && string(key) != "retriedStmtIds" })
}
