package compare

import (
	"bytes"
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// query is a request as it is sent again.
type query struct {
	name, db, collection string
	fields               []byte // the command's own, without any that belong to its client or its cursor
	comment              string
	// whole says that a reply with no cursor has all of the result, given its number of documents.
	whole func(documents int) bool
	rules
}

// rules say what a server is free to vary in a query's result.
type rules struct {
	sorted      bool // the order of its documents counts
	random      bool // it may differ at every run
	tied        bool // that order leaves ties
	arbitrary   bool // it picks documents by an order that leaves ties
	looseArrays bool // it makes arrays in no given order
	sums        bool // it may add doubles up in any order
	anyNumber   bool // of equal numbers with several types, it returns any one
}

var clientFields = strings.Fields(`$db lsid txnNumber autocommit startTransaction $clusterTime $readPreference readConcern writeConcern
	maxTimeMS comment batchSize cursor singleBatch noCursorTimeout allowPartialResults`)

func newQuery(s *Sample) *query {
	var r command.Request
	_ = r.Parse(s.Message) // it has been parsed before
	q := &query{name: r.Info.Name, db: string(r.DB), collection: string(r.Collection()), comment: s.Shape.ID}
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		switch {
		case w.Is("updates") || w.Is("deletes"): // an explain takes one
			q.fields = appendArray(q.fields, string(w.Key), bsonwalk.Lookup(w.Array(), "0").Document())
		case !slices.ContainsFunc(clientFields, w.Is):
			q.fields = append(q.fields, w.Element()...)
		}
	}
	for sequence := range r.Sequences() {
		documents := slices.Collect(sequence.Documents.All())
		if q.writes() {
			documents = documents[:min(len(documents), 1)]
		}
		q.fields = appendArray(q.fields, string(sequence.Name), documents...)
	}
	limit, _ := q.get("limit").Int()
	singleBatch, inTransaction := bsonwalk.Lookup(r.Body, "singleBatch").True(), r.InTransaction // which sees its own writes
	q.whole = func(documents int) bool {
		return !inTransaction && (!singleBatch || int64(documents) == limit || limit == 1)
	}
	q.sorted, q.sums, q.anyNumber = q.sorts(), q.name == "aggregate", q.name == "distinct"
	q.random = mentions(q.document(), "$sample", "$sampleRate", "$rand")
	q.looseArrays = mentions(q.document(), "$addToSet", "$push", "$setUnion", "$setIntersection", "$setDifference", "$lookup", "$graphLookup", "$facet")
	return q
}

func appendArray[D ~[]byte](dst []byte, key string, documents ...D) []byte {
	array := bsoncore.NewArrayBuilder()
	for _, d := range documents {
		array.AppendDocument(d)
	}
	return bsoncore.AppendArrayElement(dst, key, array.Build())
}

func (q *query) document() []byte { return bsoncore.BuildDocument(nil, q.fields) }

func (q *query) get(key string) bsonwalk.Value { return bsonwalk.Lookup(q.document(), key) }

func (q *query) writes() bool {
	return q.name == "update" || q.name == "delete" || q.name == "findAndModify"
}

// mentions reports whether a document has one of the names, at any depth.
func mentions(document []byte, names ...string) bool {
	for w := bsonwalk.Fields(document); w.Next(); {
		if slices.ContainsFunc(names, w.Is) || mentions(w.Document(), names...) || mentions(w.Array(), names...) {
			return true
		}
	}
	return false
}

const batchSize = 1000

// withCursor returns the query's fields, with what it needs in order to have a cursor.
func (q *query) withCursor() []byte {
	size := bsoncore.AppendInt32Element(nil, "batchSize", batchSize)
	switch q.name {
	case "find":
		return slices.Concat(q.fields, size)
	case "aggregate":
		return bsoncore.AppendDocumentElement(slices.Clip(q.fields), "cursor", bsoncore.BuildDocument(nil, size))
	}
	return q.fields
}

var anyMember = bsoncore.NewDocumentBuilder().AppendString("mode", "primaryPreferred").Build()

// bounded returns a command of these fields that any member runs, within the time limit.
func (q *query) bounded(fields []byte) []byte {
	return q.command(fields, command.MaxTimeField(timeLimit), bsoncore.AppendDocumentElement(nil, "$readPreference", anyMember))
}

func (q *query) command(fields ...[]byte) []byte {
	return bsoncore.BuildDocument(nil, append(fields, bsoncore.AppendStringElement(nil, "$db", q.db))...)
}

func (q *query) commented() []byte {
	return bsoncore.AppendStringElement(slices.Clip(q.withCursor()), "comment", q.comment)
}

// read returns the command that runs it. A write has none.
func (q *query) read() []byte {
	if q.writes() {
		panic("a write was about to be run again")
	}
	return q.bounded(q.commented())
}

// explain returns the command that plans it, and runs nothing.
func (q *query) explain() []byte {
	var inner, outer []byte
	for w := bsonwalk.Prefix(q.withCursor()); w.Next(); {
		if bytes.HasPrefix(w.Key, []byte("api")) {
			outer = append(outer, w.Element()...)
		} else {
			inner = append(inner, w.Element()...)
		}
	}
	return q.bounded(slices.Concat(bsoncore.AppendDocumentElement(nil, "explain", bsoncore.BuildDocument(nil, inner)), outer,
		bsoncore.AppendStringElement(nil, "verbosity", "queryPlanner"), bsoncore.AppendStringElement(nil, "comment", q.comment)))
}

// listCollection returns the command that shows whether its collection exists.
func (q *query) listCollection() []byte {
	list := bsoncore.NewDocumentBuilder().AppendInt32("listCollections", 1).AppendBoolean("nameOnly", true).AppendBoolean("authorizedCollections", true).
		StartDocument("filter").AppendString("name", q.collection).FinishDocument().Build()
	return q.bounded(list[4 : len(list)-1])
}

// apiFields are those that a getMore must repeat.
func (q *query) apiFields() []byte {
	d := q.document()
	return slices.Concat(command.Fields(d, "apiVersion"), command.Fields(d, "apiStrict"), command.Fields(d, "apiDeprecationErrors"))
}
