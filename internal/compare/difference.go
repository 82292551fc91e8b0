package compare

import (
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

const maxFields, maxPath = 10, 200

// describe says how two results differ, with no value of theirs. Each has kept documents that the other lacks.
func (q *query) describe(first, other *result) *status.Difference {
	d := &status.Difference{FirstDocuments: first.count, OtherDocuments: other.count, Fields: []status.DifferingField{}, Order: sameSet(first, other)}
	others := slices.Clone(other.kept)
	for _, document := range first.kept {
		id := bsonwalk.Lookup(document, "_id")
		i := slices.IndexFunc(others, func(o []byte) bool { return q.hash(bsonwalk.Lookup(o, "_id")) == q.hash(id) })
		if i >= 0 {
			q.addFields(d, "", document, others[i])
			others = slices.Delete(others, i, i+1)
		}
	}
	return d
}

// addFields adds the paths at which two documents differ.
func (q *query) addFields(d *status.Difference, prefix string, first, other []byte) {
	for w := bsonwalk.Fields(first); w.Next(); {
		if q.hash(w.Value) != q.hash(bsonwalk.Lookup(other, string(w.Key))) {
			q.addField(d, prefix+q.shown(w.Key), w.Value, bsonwalk.Lookup(other, string(w.Key)))
		}
	}
	for w := bsonwalk.Fields(other); w.Next(); {
		if !bsonwalk.Lookup(first, string(w.Key)).Present() {
			q.addField(d, prefix+q.shown(w.Key), bsonwalk.Value{}, w.Value)
		}
	}
}

func (q *query) addField(d *status.Difference, path string, first, other bsonwalk.Value) {
	field := status.DifferingField{Path: strings.ToValidUTF8(path[:min(len(path), maxPath)], "?"), First: typeOf(first), Other: typeOf(other)}
	switch {
	case len(d.Fields) == maxFields || slices.Contains(d.Fields, field):
	case first.Document() != nil && other.Document() != nil:
		q.addFields(d, path+".", first.Data, other.Data)
	default:
		d.Fields = append(d.Fields, field)
	}
}

// shown hides a field's name if the query may have made it from a value.
func (q *query) shown(name []byte) string {
	if d := q.document(); mentions(d, "$arrayToObject", "$setField", "$function", "$accumulator") && !mentions(d, string(name)) {
		return "*"
	}
	return string(name)
}

func typeOf(v bsonwalk.Value) string {
	if !v.Present() {
		return "missing"
	}
	return v.Type.String()
}
