package command

import (
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// The longest names that a server takes. Longer ones are cut.
const maxCommandName, maxDatabaseName, maxNamespace = 64, 64, 255

// CanonicalName returns the command's name, whichever alias the client used.
func (r *Request) CanonicalName() []byte {
	if r.Info.canonical != nil {
		return r.Info.canonical
	}
	return r.Name[:min(len(r.Name), maxCommandName)]
}

// AppendNamespace appends "db.collection", or the database alone. Of a bulkWrite's namespaces it takes the first.
func (r *Request) AppendNamespace(dst []byte) []byte {
	var collection, whole []byte
	switch {
	case r.Info.onCollection:
		collection = r.Collection()
	case r.Is("explain"):
		inner := bsonwalk.Fields(r.argument.Document())
		if inner.Next() && lookUp(inner.Key).onCollection {
			collection = inner.Text()
		}
	case r.Is("renameCollection"):
		whole = r.argument.Text()
	case r.Is("bulkWrite"):
		eachOf(r.Msg, "nsInfo", func(entry []byte) bool {
			whole = bsonwalk.Lookup(entry, "ns").Text()
			return false
		})
	}
	if whole != nil {
		return append(dst, whole[:min(len(whole), maxNamespace)]...)
	}
	dst = append(dst, r.DB[:min(len(r.DB), maxDatabaseName)]...)
	if collection == nil {
		return dst
	}
	return append(append(dst, '.'), collection[:min(len(collection), maxNamespace)]...)
}

// eachOf visits the documents of an array, which may be in the body or a sequence, until visit returns false.
func eachOf(m opmsg.Msg, key string, visit func(doc []byte) bool) {
	for w := bsonwalk.Fields(bsonwalk.Lookup(m.Body, key).Array()); w.Next(); {
		if !visit(w.Document()) {
			return
		}
	}
	for s := range m.Sequences() {
		if string(s.Name) != key {
			continue
		}
		for doc := range s.Documents.All() {
			if !visit(doc) {
				return
			}
		}
	}
}

// Operation is a command on a namespace.
type Operation struct{ Command, Namespace string }

// BulkOperations returns each kind of write that a bulkWrite makes to each namespace, once.
func (r *Request) BulkOperations() (operations []Operation) {
	seen := map[Operation]bool{}
	eachBulkWrite(r.Msg, func(verb string, namespace bsonwalk.Value) {
		if o := (Operation{verb, string(namespace.Text())}); !seen[o] {
			seen[o], operations = true, append(operations, o)
		}
	})
	return operations
}

// eachBulkWrite visits each of a bulkWrite's operations.
func eachBulkWrite(m opmsg.Msg, visit func(verb string, namespace bsonwalk.Value)) {
	namespaces := make([]bsonwalk.Value, 0, 16) // so many stay on the stack
	eachOf(m, "nsInfo", func(entry []byte) bool {
		namespaces = append(namespaces, bsonwalk.Lookup(entry, "ns"))
		return true
	})
	eachOf(m, "ops", func(op []byte) bool {
		for _, verb := range [...]string{"insert", "update", "delete"} {
			if i, ok := bsonwalk.Lookup(op, verb).Int(); ok && i >= 0 && i < int64(len(namespaces)) {
				visit(verb, namespaces[i])
			}
		}
		return true
	})
}
