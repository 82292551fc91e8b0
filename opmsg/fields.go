package opmsg

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"
)

// minSized is a length and a terminator: an empty document, or an empty sequence with an empty name.
const minSized = 5

// fields reads a payload from left to right. The first failure sticks, so a
// parser reads all its fields and checks once.
type fields struct {
	rest []byte
	err  error
}

func fieldsOf(message []byte, op OpCode) fields {
	rest, err := payload(message, op)
	return fields{rest, err}
}

func (f *fields) fail(format string, args ...any) {
	if f.err == nil {
		f.err = malformed(format, args...)
	}
	f.rest = nil
}

func (f *fields) more() bool { return len(f.rest) > 0 }

func (f *fields) take(n int, what string) []byte {
	if n > len(f.rest) {
		f.fail("%s needs %d bytes, but %d remain", what, n, len(f.rest))
		return nil
	}
	b := f.rest[:n:n]
	f.rest = f.rest[n:]
	return b
}

// read takes one field of a fixed size with one of the driver's readers.
func read[T any](f *fields, reader func([]byte) (T, []byte, bool), what string) T {
	value, rest, ok := reader(f.rest)
	f.rest = rest
	if !ok {
		f.take(binary.Size(value), what) // it fails, and says how much is missing
	}
	return value
}

func (f *fields) int32(what string) int32 { return read(f, bsoncore.ReadInt32, what) }

func (f *fields) cstring(what string) []byte {
	n := bytes.IndexByte(f.rest, 0)
	if n < 0 {
		f.fail("%s is not terminated", what)
		return nil
	}
	return f.take(n+1, what)[:n]
}

// sized reads a document or a document sequence, which start with their own length.
func (f *fields) sized(what string) []byte {
	n, _, ok := bsoncore.ReadInt32(f.rest)
	switch {
	case !ok:
		return f.take(4, what)
	case n < minSized:
		f.fail("%s has the impossible length %d", what, n)
		return nil
	}
	return f.take(int(n), what)
}

func (f *fields) document(what string) []byte {
	doc, rest, ok := wiremessage.ReadMsgSectionSingleDocument(f.rest)
	if ok && len(doc) >= minSized && doc[len(doc)-1] == 0 {
		f.rest = rest
		return slices.Clip(doc)
	}
	if f.err == nil {
		f.sized(what) // a wrong length is named first
		f.fail("%s is not terminated", what)
		f.err = fmt.Errorf("%w (%w)", f.err, ErrBadDocument)
	}
	return nil
}

// documents reads documents up to the end of the payload.
func (f *fields) documents(what string) Documents {
	all := f.rest
	for f.more() {
		f.document(what)
	}
	return all
}

// end reports the first failure, or bytes left over.
func (f *fields) end() error {
	if f.more() {
		f.fail("%d bytes follow the last field", len(f.rest))
	}
	return f.err
}
