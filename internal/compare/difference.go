package compare

import (
	"slices"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

const maxFields, maxPath = 10, 200

// describe says how two results differ, with no value of theirs. Each has kept documents that the other lacks.
func (u rules) describe(first, other *result) *status.Difference {
	d := &status.Difference{FirstDocuments: first.count, OtherDocuments: other.count, Fields: []status.DifferingField{}, Order: sameSet(first, other)}
	others := slices.Clone(other.kept)
	for _, document := range first.kept {
		id := bsonwalk.Lookup(document, "_id")
		i := slices.IndexFunc(others, func(o []byte) bool { return u.hash(bsonwalk.Lookup(o, "_id")) == u.hash(id) })
		if i >= 0 {
			u.addFields(d, "", document, others[i])
			others = slices.Delete(others, i, i+1)
		}
	}
	return d
}

// addFields adds the paths at which two documents differ.
func (u rules) addFields(d *status.Difference, prefix string, first, other []byte) {
	for w := bsonwalk.Fields(first); w.Next(); {
		if u.hash(w.Value) != u.hash(bsonwalk.Lookup(other, string(w.Key))) {
			u.addField(d, prefix+string(w.Key), w.Value, bsonwalk.Lookup(other, string(w.Key)))
		}
	}
	for w := bsonwalk.Fields(other); w.Next(); {
		if !bsonwalk.Lookup(first, string(w.Key)).Present() {
			u.addField(d, prefix+string(w.Key), bsonwalk.Value{}, w.Value)
		}
	}
}

func (u rules) addField(d *status.Difference, path string, first, other bsonwalk.Value) {
	field := status.DifferingField{Path: strings.ToValidUTF8(path[:min(len(path), maxPath)], "?"), First: typeOf(first), Other: typeOf(other)}
	switch {
	case len(d.Fields) == maxFields || slices.Contains(d.Fields, field):
	case first.Type == other.Type && first.Type == bsoncore.TypeEmbeddedDocument:
		u.addFields(d, path+".", first.Data, other.Data)
	default:
		d.Fields = append(d.Fields, field)
	}
}

func typeOf(v bsonwalk.Value) string {
	if !v.Present() {
		return "missing"
	}
	return v.Type.String()
}
