package bsonwalk

import (
	"encoding/binary"
	"math"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
)

// Value is a field's value, whose length a Walker has checked. The zero Value
// stands for a field that is absent.
type Value struct {
	Type bsoncore.Type
	Data []byte
}

// Present reports whether the field exists.
func (v Value) Present() bool { return v.Type != 0 }

// Text returns a string's bytes, or nil for another type.
func (v Value) Text() []byte {
	if v.Type != bsoncore.TypeString {
		return nil
	}
	return v.Data[4 : len(v.Data)-1]
}

// Document returns an embedded document, or nil for another type.
func (v Value) Document() []byte {
	if v.Type != bsoncore.TypeEmbeddedDocument {
		return nil
	}
	return v.Data
}

// Array returns an array, or nil for another type.
func (v Value) Array() []byte {
	if v.Type != bsoncore.TypeArray {
		return nil
	}
	return v.Data
}

// Binary returns a binary value's bytes, or nil for another type.
func (v Value) Binary() []byte {
	if v.Type != bsoncore.TypeBinary {
		return nil
	}
	return v.Data[5:]
}

// Int returns a number of any type, without its fraction.
func (v Value) Int() (n int64, ok bool) {
	switch v.Type {
	case bsoncore.TypeInt32:
		return int64(int32(binary.LittleEndian.Uint32(v.Data))), true
	case bsoncore.TypeInt64:
		return int64(binary.LittleEndian.Uint64(v.Data)), true
	case bsoncore.TypeDouble, bsoncore.TypeDecimal128:
		if f := v.float(); math.Abs(f) < math.MaxInt64 {
			return int64(f), true
		}
	}
	return 0, false
}

// Whole is Int for a number that has no fraction.
func (v Value) Whole() (n int64, ok bool) {
	n, ok = v.Int()
	return n, ok && (v.Type == bsoncore.TypeInt32 || v.Type == bsoncore.TypeInt64 || v.float() == float64(n))
}

func (v Value) float() float64 {
	low := binary.LittleEndian.Uint64(v.Data)
	if v.Type == bsoncore.TypeDouble {
		return math.Float64frombits(low)
	}
	// Out of range, ParseFloat gives the infinity or the zero that is nearest.
	f, _ := strconv.ParseFloat(bson.NewDecimal128(binary.LittleEndian.Uint64(v.Data[8:]), low).String(), 64)
	return f
}

// True reports whether a server would read the value as true: it is present,
// and not false, zero, null or undefined.
func (v Value) True() bool {
	switch v.Type {
	case 0, bsoncore.TypeNull, bsoncore.TypeUndefined:
		return false
	case bsoncore.TypeBoolean:
		return v.Data[0] != 0
	case bsoncore.TypeInt32, bsoncore.TypeInt64:
		n, _ := v.Int()
		return n != 0
	case bsoncore.TypeDouble, bsoncore.TypeDecimal128:
		return v.float() != 0
	}
	return true
}

// Raw returns the value in the driver's form.
func (v Value) Raw() bson.RawValue { return bson.RawValue{Type: bson.Type(v.Type), Value: v.Data} }
