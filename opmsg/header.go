// Package opmsg reads and writes the MongoDB wire format. It does no I/O and
// keeps no state, so any goroutine may use it.
//
// Parsing borrows: a parsed value points into the message that it came from
// and is valid for as long as those bytes are. Encoding appends. A parser takes
// one whole message, header included, and checks every length in it, but not
// the contents of its BSON documents. Every error wraps [ErrMalformed], and
// comes with the fields that were read before the damage, or with zero values.
package opmsg

import (
	"encoding/binary"
	"errors"
	"fmt"
)

const (
	// HeaderSize is the length of the header that starts every message.
	HeaderSize = 16
	// MaxMessageSize is the length of the largest message that a server accepts.
	MaxMessageSize = 48_000_000
)

// ErrMalformed is wrapped by every error that reports a damaged message.
var ErrMalformed = errors.New("malformed message")

// ErrBadDocument is wrapped too if the damage is to a document's length or end.
var ErrBadDocument = errors.New("invalid BSON")

func malformed(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrMalformed, fmt.Sprintf(format, args...))
}

// OpCode names the layout of a message.
type OpCode int32

// The opcodes that clients and servers exchange.
const (
	OpReply       OpCode = 1
	OpUpdate      OpCode = 2001
	OpInsert      OpCode = 2002
	OpQuery       OpCode = 2004
	OpGetMore     OpCode = 2005
	OpDelete      OpCode = 2006
	OpKillCursors OpCode = 2007
	OpCompressed  OpCode = 2012
	OpMsg         OpCode = 2013
)

var opCodeNames = map[OpCode]string{
	OpReply: "OP_REPLY", OpUpdate: "OP_UPDATE", OpInsert: "OP_INSERT", OpQuery: "OP_QUERY",
	OpGetMore: "OP_GET_MORE", OpDelete: "OP_DELETE", OpKillCursors: "OP_KILL_CURSORS",
	OpCompressed: "OP_COMPRESSED", OpMsg: "OP_MSG",
}

// String returns a name such as "OP_MSG".
func (op OpCode) String() string {
	if name, ok := opCodeNames[op]; ok {
		return name
	}
	return fmt.Sprintf("opcode %d", int32(op))
}

// Header is the start of every message.
type Header struct {
	Length     int32 // of the whole message, header included
	RequestID  int32
	ResponseTo int32
	OpCode     OpCode
}

// ParseHeader reads the header at the start of b, which need not hold the
// rest of the message yet.
func ParseHeader(b []byte) (Header, error) {
	if len(b) < HeaderSize {
		return Header{}, malformed("%d bytes are too few for a header", len(b))
	}
	length, err := Length(b)
	return Header{int32(length), int32At(b, 4), int32At(b, 8), OpCode(int32At(b, 12))}, err
}

// Length reads a message's length from its first four bytes, so that a reader
// can refuse an impossible one without waiting for more.
func Length(b []byte) (int, error) {
	if len(b) < 4 {
		return 0, malformed("%d bytes are too few for a length", len(b))
	}
	n := int(int32At(b, 0))
	if n < HeaderSize || n > MaxMessageSize {
		return 0, malformed("length %d is not between %d and %d", n, HeaderSize, MaxMessageSize)
	}
	return n, nil
}

// SetIDs overwrites the identifiers in a message's header. An OP_MSG's checksum
// covers them, so call [StripChecksum] on one first.
func SetIDs(message []byte, requestID, responseTo int32) {
	putInt32(message[4:], requestID)
	putInt32(message[8:], responseTo)
}

// payload returns what follows the header of a whole message of opcode op.
func payload(message []byte, op OpCode) ([]byte, error) {
	h, err := ParseHeader(message)
	switch {
	case err != nil:
		return nil, err
	case int(h.Length) != len(message):
		return nil, malformed("the header says %d bytes, but there are %d", h.Length, len(message))
	case h.OpCode != op:
		return nil, malformed("%v where %v was expected", h.OpCode, op)
	}
	return message[HeaderSize:], nil
}

// appendHeader starts a message; endMessage fills in its length.
func appendHeader(dst []byte, requestID, responseTo int32, op OpCode) []byte {
	dst = appendInt32(dst, 0)
	dst = appendInt32(dst, requestID)
	dst = appendInt32(dst, responseTo)
	return appendInt32(dst, int32(op))
}

func endMessage(dst []byte, start int) []byte {
	putInt32(dst[start:], int32(len(dst)-start))
	return dst
}

func int32At(b []byte, i int) int32 { return int32(binary.LittleEndian.Uint32(b[i:])) }

func putInt32(b []byte, v int32) { binary.LittleEndian.PutUint32(b, uint32(v)) }

func appendInt32(dst []byte, v int32) []byte {
	return binary.LittleEndian.AppendUint32(dst, uint32(v))
}
