package opmsg

import (
	"bytes"
	"encoding/binary"
	"fmt"
)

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

func (f *fields) int32(what string) int32 {
	if b := f.take(4, what); b != nil {
		return int32At(b, 0)
	}
	return 0
}

func (f *fields) int64(what string) int64 {
	if b := f.take(8, what); b != nil {
		return int64(binary.LittleEndian.Uint64(b))
	}
	return 0
}

func (f *fields) cstring(what string) []byte {
	n := bytes.IndexByte(f.rest, 0)
	if n < 0 {
		f.fail("%s is not terminated", what)
		return nil
	}
	return f.take(n+1, what)[:n]
}

// sized reads a value that starts with its own length, which is at least least.
func (f *fields) sized(least int, what string) []byte {
	if len(f.rest) < 4 {
		return f.take(4, what)
	}
	n := int(int32At(f.rest, 0))
	if n < least {
		f.fail("%s has the impossible length %d", what, n)
		return nil
	}
	return f.take(n, what)
}

func (f *fields) document(what string) []byte {
	if f.err != nil {
		return nil
	}
	doc := f.sized(5, what)
	if doc != nil && doc[len(doc)-1] != 0 {
		f.fail("%s is not terminated", what)
	}
	if f.err != nil {
		f.err = fmt.Errorf("%w (%w)", f.err, ErrBadDocument)
		return nil
	}
	return doc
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
