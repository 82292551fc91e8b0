package command

import (
	"bytes"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// EachChangedField visits the top-level fields that an update or a findAndModify may change.
// It returns false if they are not all named: the request is an insert, or has a replacement, a pipeline or an upsert.
func (r *Request) EachChangedField(visit func(name []byte)) (named bool) {
	if r.Is("findAndModify") {
		return eachChangedField(r.Body, "update", visit)
	}
	named = r.Is("update")
	eachOf(r.Msg, "updates", func(statement []byte) bool {
		named = named && eachChangedField(statement, "u", visit)
		return named
	})
	return named
}

func eachChangedField(statement []byte, key string, visit func([]byte)) bool {
	operators := 0
	for w := bsonwalk.Fields(bsonwalk.Lookup(statement, key).Document()); w.Next(); operators++ {
		if !bytes.HasPrefix(w.Key, []byte("$")) {
			return false
		}
		for field := bsonwalk.Fields(w.Document()); field.Next(); {
			visit(TopField(field.Key))
			if w.Is("$rename") {
				visit(TopField(field.Text()))
			}
		}
	}
	return operators > 0 && !bsonwalk.Lookup(statement, "upsert").True()
}

// TopField returns the first part of a dotted path.
func TopField(path []byte) []byte {
	name, _, _ := bytes.Cut(path, []byte("."))
	return name
}
