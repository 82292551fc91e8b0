package command

import (
	"bytes"
	"errors"
	"math"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file has the commands with which the proxy finds and ends a user's work. Each runs as
// that user, who needs no privilege to see and end its own, except on the shards behind a mongos.

func listOperations(options, match *bsoncore.DocumentBuilder, fields ...string) *bsoncore.DocumentBuilder {
	stage := func(name string, b *bsoncore.DocumentBuilder) []byte {
		return bsoncore.NewDocumentBuilder().AppendDocument(name, b.Build()).Build()
	}
	project := bsoncore.NewDocumentBuilder()
	for _, field := range fields {
		project.AppendInt32(field, 1)
	}
	pipeline := bsoncore.NewArrayBuilder().AppendDocument(stage("$currentOp", options)).AppendDocument(stage("$match", match)).
		AppendDocument(stage("$project", project))
	b := bsoncore.NewDocumentBuilder().AppendInt32("aggregate", 1).AppendArray("pipeline", pipeline.Build())
	return b.StartDocument("cursor").AppendInt32("batchSize", math.MaxInt32).FinishDocument()
}

func onAnyMember(b *bsoncore.DocumentBuilder) []byte {
	return b.StartDocument("$readPreference").AppendString("mode", "primaryPreferred").FinishDocument().AppendString("$db", "admin").Build()
}

// OperationsOn returns the command that lists a connection, for as long as the server has it.
// It leaves out idle sessions, which keep the id of the last connection that they used.
func OperationsOn(c Connection) []byte {
	options := bsoncore.NewDocumentBuilder().AppendBoolean("idleConnections", true).AppendBoolean("idleSessions", false).AppendBoolean("localOps", true)
	return onAnyMember(listOperations(options, bsoncore.NewDocumentBuilder().AppendInt64("connectionId", c.ID), "opid", nameField))
}

// ShardOperationsOf returns the command that lists what the shards' primaries may be doing for some work. It needs the inprog privilege.
func ShardOperationsOf(w *Work) []byte {
	signs := bsoncore.NewArrayBuilder().AppendDocument(bsoncore.NewDocumentBuilder().AppendString(nameField, w.Connection.Name).Build())
	switch {
	case w.Session != noSession:
		signs.AppendDocument(bsoncore.NewDocumentBuilder().AppendBinary("lsid.id", bson.TypeBinaryUUID, w.Session[:]).Build())
	case w.Kind == GetMore:
		signs.AppendDocument(bsoncore.NewDocumentBuilder().AppendString("op", "getmore").Build())
	case w.Kind == Write:
		signs.AppendDocument(bsoncore.NewDocumentBuilder().StartDocument("lsid.txnUUID").AppendBoolean("$exists", true).FinishDocument().Build())
	}
	match := bsoncore.NewDocumentBuilder().AppendArray("$or", signs.Build()).StartDocument("opid").AppendBoolean("$exists", true).FinishDocument()
	return listOperations(bsoncore.NewDocumentBuilder().AppendBoolean("allUsers", true).AppendBoolean("idleSessions", false), match,
		"opid", "op", "lsid", "microsecs_running", nameField, "command.abortTransaction", "command.killCursors").AppendString("$db", "admin").Build()
}

// KillSession returns the command that ends all that runs in one of the user's sessions, also on the shards.
func KillSession(session [16]byte) []byte {
	lsid := bsoncore.NewDocumentBuilder().AppendBinary("id", bson.TypeBinaryUUID, session[:]).Build()
	return onAnyMember(bsoncore.NewDocumentBuilder().AppendArray("killSessions", bsoncore.NewArrayBuilder().AppendDocument(lsid).Build()))
}

// KillOp returns the command that ends one of those operations, or nil for an idle connection.
func KillOp(operation []byte) []byte {
	id := bsonwalk.Lookup(operation, "opid")
	if !id.Present() {
		return nil
	}
	return onAnyMember(bsoncore.NewDocumentBuilder().AppendInt32("killOp", 1).AppendValue("op", bsoncore.Value{Type: id.Type, Data: id.Data}))
}

// OpenTransactions returns the command that lists the sessions that have one.
func OpenTransactions() []byte {
	return onAnyMember(listOperations(bsoncore.NewDocumentBuilder().AppendBoolean("idleSessions", true).AppendBoolean("localOps", true),
		bsoncore.NewDocumentBuilder().StartDocument("transaction").AppendBoolean("$exists", true).FinishDocument(), "lsid.id"))
}

// Listed returns the documents of a reply to one of the commands above, and whether they are all there are.
func Listed(body []byte) (documents [][]byte, complete bool) {
	var reply Reply
	complete = reply.ParseBody(body) == nil && reply.OK && reply.CursorID == 0
	for w := bsonwalk.Fields(reply.Batch()); w.Next(); {
		documents = append(documents, w.Document())
	}
	return documents, complete
}

// APIFields returns the request's Stable API fields, which every command of its transaction or cursor must repeat.
func (r *Request) APIFields() string {
	var fields []byte
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		if (w.Is("apiVersion") || w.Is("apiStrict") || w.Is("apiDeprecationErrors")) && len(fields)+len(w.Element()) <= 128 {
			fields = append(fields, w.Element()...)
		}
	}
	return string(fields)
}

// EndTransaction returns a commitTransaction or an abortTransaction, with further whole fields.
func EndTransaction(name string, n Number, fields ...[]byte) []byte {
	return bsoncore.BuildDocument(nil, bsoncore.AppendInt32Element(nil, name, 1), n.Append(nil),
		bsoncore.AppendBooleanElement(nil, "autocommit", false), slices.Concat(fields...), bsoncore.AppendStringElement(nil, "$db", "admin"))
}

// AbortTransaction returns one that waits for no secondary.
func AbortTransaction(n Number, api string) []byte {
	return EndTransaction("abortTransaction", n, []byte(api), WriteConcern(1))
}

// AbortError reads the reply to an abortTransaction. It is nil only if no server has the transaction open.
func AbortError(body []byte, mongos bool) error {
	if !mongos {
		return ErrorOf(body, NoSuchTransaction, TransactionTooOld)
	}
	// A shard's NoSuchTransaction has the same code, but other words.
	if bytes.HasPrefix(bsonwalk.Lookup(body, "errmsg").Text(), []byte("cannot continue txnId")) {
		return errForgotten
	}
	return ErrorOf(body, NoSuchTransaction)
}

var errForgotten = errors.New("its mongos no longer knows it, so the shards keep it until it expires")

// WriteConcern returns the field that asks for so many members.
func WriteConcern(w int32) []byte {
	return bsoncore.AppendDocumentElement(nil, "writeConcern", bsoncore.NewDocumentBuilder().AppendInt32("w", w).Build())
}

// SessionOf returns the id in a document's lsid.
func SessionOf(doc []byte) [16]byte { return idOf(bsonwalk.Lookup(doc, "lsid").Document()) }

// IsMaster returns the form of hello that every server knows.
func IsMaster() []byte { return onAnyMember(bsoncore.NewDocumentBuilder().AppendInt32("isMaster", 1)) }

// ErrorOf returns a reply's top-level error, unless it has one of the harmless codes.
func ErrorOf(body []byte, harmless ...Code) error {
	var reply Reply
	if err := reply.ParseBody(body); err != nil || reply.OK || slices.Contains(harmless, reply.Code) {
		return err
	}
	return &Error{Code: reply.Code, Message: string(reply.Message)}
}
