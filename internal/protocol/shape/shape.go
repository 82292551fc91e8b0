// Package shape says what kind of query a request is: its command, its namespace, and
// the structure of its filter, sort, update or pipeline. A shape has field names and
// operators, and never a value. The package is pure. A Cache belongs to one loop.
package shape

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// IDLength is the number of hexadecimal digits in an ID.
const IDLength = 12

// Shape never changes, so any goroutine may read it. Its strings are the client's text.
type Shape struct {
	// ID is a digest of Text. Rules name it, so the form of Text must not change.
	ID        string
	Text      string
	Command   string
	Namespace string // a database alone, if the command names no collection
}

// maxCached, with maxText, bounds a Cache to about 3 MB.
const maxCached = 2048

// Cache spares the steady path any allocation. The zero value is ready.
type Cache struct {
	shapes  map[string]*Shape
	scratch writer
}

// Of returns the shape of a request.
func (c *Cache) Of(r *command.Request) *Shape {
	w := &c.scratch
	w.text = append(w.text[:0], r.CanonicalName()...)
	nameEnd := len(w.text)
	w.text = r.AppendNamespace(append(w.text, ' '))
	namespaceEnd := len(w.text)
	w.request(r)
	textEnd := len(w.text)
	// Names can hold any text, so two requests with one text may still differ in where those end.
	w.text = append(w.text, byte(nameEnd), byte(namespaceEnd), byte(namespaceEnd>>8))
	if known := c.shapes[string(w.text)]; known != nil {
		return known
	}
	if c.shapes == nil || len(c.shapes) >= maxCached {
		c.shapes = map[string]*Shape{}
	}
	key, digest := string(w.text), sha256.Sum256(w.text[:textEnd])
	valid := func(text string) string { return strings.ToValidUTF8(text, "?") }
	s := &Shape{ID: hex.EncodeToString(digest[:IDLength/2]), Text: valid(key[:textEnd]), Command: valid(key[:nameEnd]),
		Namespace: valid(key[nameEnd+1 : namespaceEnd])}
	c.shapes[key] = s
	return s
}
