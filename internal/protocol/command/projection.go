package command

import (
	"bytes"
	"strconv"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file applies a findAndModify's fields argument, which a server ignores when it answers a repeat.

// maxDottedProjection bounds the search for paths that overlap, which compares each with all the others.
const maxDottedProjection = 4 << 10

// plainProjection reports whether fields only includes, or only excludes, paths that do not overlap.
func plainProjection(fields []byte) (inclusion, plain bool) {
	var includes, excludes, includesID bool
	for w := bsonwalk.Fields(fields); w.Next(); {
		_, isNumber := w.Int()
		if !isNumber && w.Type != bsoncore.TypeBoolean || !plainPath(w.Key, fields) {
			return false, false
		}
		switch {
		case w.Is("_id"):
			includesID = w.True()
		case w.True():
			includes = true
		default:
			excludes = true
		}
	}
	return includes || includesID && !excludes, !includes || !excludes
}

func plainPath(path, fields []byte) bool {
	if bytes.ContainsRune(path, '$') || bytes.HasPrefix(path, []byte("_id.")) {
		return false
	}
	for i, b := range path {
		if b == '.' && (len(fields) > maxDottedProjection || bsonwalk.Lookup(fields, string(path[:i])).Present()) {
			return false
		}
	}
	return true
}

// paths is a tree of field names. An empty one stands for all of its field.
type paths map[string]paths

func pathsOf(fields []byte, inclusion bool) paths {
	root := paths{}
	if inclusion && !bsonwalk.Lookup(fields, "_id").Present() {
		root["_id"] = paths{}
	}
	for w := bsonwalk.Fields(fields); w.Next(); {
		if w.True() != inclusion { // only _id may differ from the rest
			continue
		}
		node := root
		for name := range strings.SplitSeq(string(w.Key), ".") {
			if node[name] == nil {
				node[name] = paths{}
			}
			node = node[name]
		}
	}
	return root
}

func (p paths) project(doc []byte, inclusion bool) []byte {
	return rebuild(nil, doc, func(dst []byte, w *bsonwalk.Walker) []byte {
		below, named := p[string(w.Key)]
		switch {
		case len(below) > 0:
			return below.appendProjected(dst, string(w.Key), w.Value, inclusion)
		case named == inclusion:
			return append(dst, w.Element()...)
		}
		return dst
	})
}

// appendProjected appends a field that paths lead into. An inclusion drops a value that has no fields.
func (p paths) appendProjected(dst []byte, key string, v bsonwalk.Value, inclusion bool) []byte {
	switch {
	case v.Document() != nil:
		return bsoncore.AppendDocumentElement(dst, key, p.project(v.Data, inclusion))
	case v.Array() != nil:
		kept := 0
		return rebuild(bsoncore.AppendHeader(dst, v.Type, key), v.Data, func(dst []byte, w *bsonwalk.Walker) []byte {
			longer := p.appendProjected(dst, strconv.Itoa(kept), w.Value, inclusion)
			if len(longer) > len(dst) {
				kept++
			}
			return longer
		})
	case inclusion:
		return dst
	}
	return append(bsoncore.AppendHeader(dst, v.Type, key), v.Data...)
}

// Projects reports whether the request is a findAndModify that asks for less than its whole document.
func (r *Request) Projects() bool {
	return len(r.write.projection) > bsoncore.EmptyDocumentLength && r.Is("findAndModify")
}

// Projectable reports whether Project can do what the request's projection asks.
func (r *Request) Projectable() bool {
	_, plain := plainProjection(r.write.projection)
	return plain
}

// Project returns the reply with the request's projection applied. To do that twice changes nothing.
func (r *Request) Project(reply []byte) []byte {
	inclusion, plain := plainProjection(r.write.projection)
	value := bsonwalk.Lookup(reply, "value").Document()
	if !plain || value == nil {
		return reply
	}
	value = pathsOf(r.write.projection, inclusion).project(value, inclusion)
	return Replace(reply, "value", bsoncore.AppendDocumentElement(nil, "value", value))
}
