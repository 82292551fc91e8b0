package shape

import (
	"bytes"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

const (
	maxText  = 1024 // the rest of a longer shape is left out
	maxDepth = 16
	// maxStatements is how many of a batch's statements decide its shape.
	maxStatements = 16
)

// grammar says how to read a value.
type grammar uint8

const (
	literal    grammar = iota // data, of which nothing is shown
	filter                    // fields with conditions, and logical operators
	condition                 // a field's operators, or else a literal
	expression                // a pipeline, a stage or an expression
	update                    // operators, a pipeline, or else a replacement
	assignment                // the fields under an update's operator
	sortOrder
	direction
	statement // of a write command
	omitted
)

// argument returns the grammar of a field of a command or a statement.
func argument(key []byte) grammar {
	switch string(key) {
	case "filter", "query", "q":
		return filter
	case "sort":
		return sortOrder
	case "update", "u", "updateMods":
		return update
	case "pipeline":
		return expression
	case "updates", "deletes", "ops", "explain":
		return statement
	}
	return omitted
}

// below returns the grammar of a field of a document that has grammar g.
func (g grammar) below(key []byte) grammar {
	switch g {
	case filter, condition:
		switch string(key) {
		case "$and", "$or", "$nor", "$elemMatch":
			return filter
		case "$not":
			return condition
		case "$expr":
			return expression
		}
		if !isOperator(key) {
			return condition
		}
	case expression:
		switch string(key) {
		case "$match", "query", "restrictSearchWithMatch":
			return filter
		case "$sort":
			return sortOrder
		case "$literal", "$const", "$documents":
			return literal
		}
		return expression
	case update:
		return assignment
	case sortOrder:
		return direction
	}
	return literal
}

func isOperator(key []byte) bool { return len(key) > 0 && key[0] == '$' }

type writer struct{ text []byte }

func (w *writer) full() bool { return len(w.text) >= maxText }

func (w *writer) put(text string) { w.text = append(w.text, text...) }

func (w *writer) request(r *command.Request) {
	if !r.Info.HasQuery {
		return
	}
	fields := bsonwalk.Fields(r.Body)
	if !r.Is("explain") {
		fields.Next()
	}
	for fields.Next() && !w.full() {
		if g := argument(fields.Key); g != omitted {
			w.label(fields.Key)
			w.value(fields.Value, g, 0)
		}
	}
	for s := range r.Sequences() {
		if g := argument(s.Name); g != omitted {
			w.label(s.Name)
			items := w.beginList()
			for doc := range s.Documents.All() {
				if !w.item(&items, bsonwalk.Value{Type: bsoncore.TypeEmbeddedDocument, Data: doc}, g, 1) {
					break
				}
			}
			w.put("]")
		}
	}
	if w.full() {
		w.text = append(w.text[:maxText], "..."...)
	}
}

func (w *writer) label(key []byte) { w.text = append(append(append(w.text, ' '), key...), ' ') }

func (w *writer) value(v bsonwalk.Value, g grammar, depth int) {
	switch {
	case g == literal || depth > maxDepth:
		w.put("?")
	case g == direction:
		if n, isNumber := v.Int(); !isNumber {
			w.put("?")
		} else if n < 0 {
			w.put("-1")
		} else {
			w.put("1")
		}
	case v.Array() != nil && g != condition && g != assignment:
		if g == update {
			g = expression
		}
		w.list(v.Array(), g, depth)
	case v.Document() != nil && (g != condition && g != update || hasOperators(v.Document())):
		w.document(v.Document(), g, depth)
	default:
		w.put("?")
	}
}

// hasOperators tells a condition from a document to compare with, such as a DBRef.
func hasOperators(doc []byte) bool {
	first := bsonwalk.Fields(doc)
	return first.Next() && isOperator(first.Key) && !first.Is("$ref")
}

func (w *writer) document(doc []byte, g grammar, depth int) {
	w.put("{")
	start := len(w.text)
	for fields := bsonwalk.Fields(doc); fields.Next() && !w.full(); {
		inner := g.below(fields.Key)
		if g == statement {
			inner = argument(fields.Key)
			if inner == omitted {
				continue
			}
		}
		if len(w.text) > start {
			w.put(", ")
		}
		w.text = append(append(w.text, fields.Key[:min(len(fields.Key), maxText)]...), ": "...)
		w.value(fields.Value, inner, depth+1)
	}
	w.put("}")
}

// list is an array that is being written. An item like the one before it is left out, so that its length does not show.
type list struct{ count, lastStart, lastEnd int }

func (w *writer) beginList() list {
	w.put("[")
	return list{}
}

func (w *writer) list(array []byte, g grammar, depth int) {
	items := w.beginList()
	for each := bsonwalk.Fields(array); each.Next(); {
		if !w.item(&items, each.Value, g, depth+1) {
			break
		}
	}
	w.put("]")
}

// item reports whether the list takes more.
func (w *writer) item(l *list, v bsonwalk.Value, g grammar, depth int) bool {
	l.count++
	if l.count > 1 {
		w.put(", ")
	}
	start := len(w.text)
	w.value(v, g, depth)
	if l.count > 1 && bytes.Equal(w.text[start:], w.text[l.lastStart:l.lastEnd]) {
		w.text = w.text[:l.lastEnd]
	} else {
		l.lastStart, l.lastEnd = start, len(w.text)
	}
	return !w.full() && (g != statement || l.count < maxStatements)
}
