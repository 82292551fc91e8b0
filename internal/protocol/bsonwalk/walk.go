// Package bsonwalk steps through BSON that may be damaged, in one pass and with
// no panic. Only Strings and AppendStrings allocate; all else that it returns
// points into the document. Its errors never quote the document. It keeps no state.
package bsonwalk

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

var (
	errDocument = errors.New("invalid BSON: a document's length does not match its bytes")
	errName     = errors.New("invalid BSON: a field name is not terminated")
	errType     = errors.New("invalid BSON: a field has an unknown type")
	errValue    = errors.New("invalid BSON: a value has an impossible length")
	errDepth    = errors.New("invalid BSON: documents are nested too deeply")
)

// maxDepth is above the nesting that any server accepts.
const maxDepth = 256

// Walker visits the top-level fields of a document or an array:
//
//	for w := bsonwalk.Fields(doc); w.Next(); { ... }
type Walker struct {
	Key []byte
	Value

	rest []byte // the fields not yet visited, without the document's terminator
	last []byte // what rest was before the current field
	err  error
}

// Fields returns a Walker that stands before doc's first field.
func Fields(doc []byte) Walker {
	if len(doc) < 5 || lengthAt(doc) != len(doc) || doc[len(doc)-1] != 0 {
		return Walker{err: errDocument}
	}
	return Walker{rest: doc[4 : len(doc)-1]}
}

// Prefix returns a Walker over fields that may be cut off anywhere. It stops before the first that is not whole.
func Prefix(fields []byte) Walker { return Walker{rest: fields} }

// Next moves to the next field. It returns false at the end, or at damage.
func (w *Walker) Next() bool {
	b := w.rest
	if len(b) == 0 {
		return false
	}
	end := shortName(b[1:]) + 1
	if end == 0 {
		end = bytes.IndexByte(b[1:], 0) + 1
	}
	if end == 0 {
		return w.fail(errName)
	}
	t, value := bsoncore.Type(b[0]), b[end+1:]
	n := int(fixedSizes[t]) - 1
	if n < 0 {
		n = variableSize(t, value)
		if n == unknownType {
			return w.fail(errType)
		}
	}
	if n < 0 || n > len(value) {
		return w.fail(errValue)
	}
	w.Key, w.Type, w.Data, w.rest, w.last = b[1:end], t, value[:n], value[n:], b
	return true
}

// shortName returns the place of the first zero among eight bytes, or -1. Most names end there, and a call of IndexByte costs more.
func shortName(b []byte) int {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	if len(b) >= 8 {
		if v := binary.LittleEndian.Uint64(b); (v-ones)&^v&highBits != 0 {
			return bits.TrailingZeros64((v-ones)&^v&highBits) / 8
		}
	}
	return -1
}

func (w *Walker) fail(err error) bool {
	w.rest, w.err = nil, err
	return false
}

// Err says why Next returned false, if it was not the end.
func (w *Walker) Err() error { return w.err }

// Element returns the current field whole: type, name and value.
func (w *Walker) Element() []byte { return w.last[:len(w.last)-len(w.rest)] }

// Is reports whether the current field has the given name.
func (w *Walker) Is(key string) bool { return string(w.Key) == key }

// fixedSizes holds one more than the size of each type of fixed size.
var fixedSizes = [256]uint8{
	bsoncore.TypeDouble: 9, bsoncore.TypeUndefined: 1, bsoncore.TypeObjectID: 13, bsoncore.TypeBoolean: 2,
	bsoncore.TypeDateTime: 9, bsoncore.TypeNull: 1, bsoncore.TypeInt32: 5, bsoncore.TypeTimestamp: 9,
	bsoncore.TypeInt64: 9, bsoncore.TypeDecimal128: 17, bsoncore.TypeMinKey: 1, bsoncore.TypeMaxKey: 1,
}

const (
	badLength   = -1
	unknownType = -2
)

func variableSize(t bsoncore.Type, b []byte) int {
	switch t {
	case bsoncore.TypeString, bsoncore.TypeJavaScript, bsoncore.TypeSymbol:
		return terminated(b, 4, 1)
	case bsoncore.TypeEmbeddedDocument, bsoncore.TypeArray, bsoncore.TypeCodeWithScope:
		return terminated(b, 0, 5)
	case bsoncore.TypeBinary:
		if n := lengthAt(b); n >= 0 {
			return n + 5
		}
	case bsoncore.TypeDBPointer:
		if n := terminated(b, 4, 1); n >= 0 {
			return n + 12
		}
	case bsoncore.TypeRegex:
		pattern := bytes.IndexByte(b, 0) + 1
		if options := bytes.IndexByte(b[pattern:], 0) + 1; options > 0 {
			return pattern + options
		}
	default:
		return unknownType
	}
	return badLength
}

// terminated sizes a value that states its length, less overhead, and ends in a zero.
func terminated(b []byte, overhead, least int) int {
	n := lengthAt(b)
	if n < least || n > len(b)-overhead || b[n+overhead-1] != 0 {
		return badLength
	}
	return n + overhead
}

func lengthAt(b []byte) int {
	if len(b) < 4 {
		return badLength
	}
	return int(int32(binary.LittleEndian.Uint32(b)))
}

// Lookup returns the first top-level field named key, or the zero Value.
func Lookup(doc []byte, key string) Value {
	for w := Fields(doc); w.Next(); {
		if w.Is(key) {
			return w.Value
		}
	}
	return Value{}
}

// Validate checks doc's structure at every depth.
func Validate(doc []byte) error { return validate(doc, 0) }

func validate(doc []byte, depth int) error {
	if depth > maxDepth {
		return errDepth
	}
	w := Fields(doc)
	for w.Next() {
		if w.Type == bsoncore.TypeEmbeddedDocument || w.Type == bsoncore.TypeArray {
			if err := validate(w.Data, depth+1); err != nil {
				return err
			}
		}
	}
	return w.Err()
}
