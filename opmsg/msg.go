package opmsg

import (
	"hash/crc32"
	"iter"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// Flags are the flag bits of an OP_MSG.
type Flags uint32

// The defined flags. A reader must refuse any other among the low 16 bits.
const (
	ChecksumPresent Flags = 1 << 0  // a CRC-32C ends the message
	MoreToCome      Flags = 1 << 1  // the sender goes on without waiting for an answer
	ExhaustAllowed  Flags = 1 << 16 // the sender accepts several replies
)

const (
	requiredFlags Flags = 0xffff

	bodySection     = 0
	sequenceSection = 1
	checksumSize    = 4
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Documents are BSON documents laid end to end.
type Documents []byte

// All yields each document, and stops at one whose length is impossible.
func (d Documents) All() iter.Seq[bson.Raw] {
	return func(yield func(bson.Raw) bool) {
		for f := (fields{rest: d}); f.more(); {
			if doc := f.document("a document"); doc == nil || !yield(doc) {
				return
			}
		}
	}
}

// Sequence is a section of kind 1: an array argument kept outside the body.
type Sequence struct {
	Name      []byte
	Documents Documents
}

// Msg is a parsed OP_MSG.
type Msg struct {
	Flags Flags
	Body  bson.Raw

	sections []byte // all of them, the body included; nil when the body is alone
}

// ParseMsg parses an OP_MSG and verifies its checksum, if it has one. It knows
// the sections of kinds 0 and 1, and refuses any other. Flags is set even when
// there is an error: it says whether the sender awaits a reply.
func ParseMsg(message []byte) (Msg, error) {
	f := fieldsOf(message, OpMsg)
	m := Msg{Flags: Flags(f.int32("the flag word"))}
	if unknown := m.Flags & requiredFlags &^ (ChecksumPresent | MoreToCome); unknown != 0 {
		f.fail("unknown required flag bits %#x", uint32(unknown))
	}
	if m.Flags&ChecksumPresent != 0 {
		f.checksum(message)
	}
	for sections := f.rest; f.more(); {
		switch kind := f.take(1, "a section")[0]; {
		case kind == bodySection && m.Body == nil:
			m.Body = f.document("the body")
		case kind == bodySection:
			f.fail("more than one body section")
		case kind == sequenceSection:
			f.checkSequence()
			m.sections = sections
		default:
			f.fail("unknown section kind %d", kind)
		}
	}
	if m.Body == nil {
		f.fail("no body section")
	}
	if f.err != nil {
		return Msg{Flags: m.Flags}, f.err
	}
	return m, nil
}

// checksum verifies the checksum at the end of message and sets it aside.
func (f *fields) checksum(message []byte) {
	if len(f.rest) < checksumSize {
		f.fail("the checksum is missing")
		return
	}
	end := len(message) - checksumSize
	f.rest = f.rest[:len(f.rest)-checksumSize]
	if crc32.Checksum(message[:end], castagnoli) != uint32(int32At(message, end)) {
		f.fail("the checksum does not match the contents")
	}
}

// sequence reads a sequence section, and returns a reader of its documents.
func (f *fields) sequence() (name []byte, documents fields) {
	inner := fields{rest: f.sized(5, "a document sequence")}
	inner.take(4, "a document sequence")
	return inner.cstring("a document sequence's name"), inner
}

func (f *fields) checkSequence() {
	_, inner := f.sequence()
	inner.documents("a document in a sequence")
	if f.err == nil && inner.err != nil {
		f.rest, f.err = nil, inner.err
	}
}

// Sequences yields the message's document sequences in order.
func (m Msg) Sequences() iter.Seq[Sequence] {
	return func(yield func(Sequence) bool) {
		for f := (fields{rest: m.sections}); f.more(); {
			if f.take(1, "a section")[0] == bodySection {
				f.document("the body")
			} else if name, inner := f.sequence(); !yield(Sequence{name, inner.rest}) {
				return
			}
		}
	}
}

// AppendMsg appends an OP_MSG to dst, with a checksum if flags ask for one.
func AppendMsg(dst []byte, requestID, responseTo int32, flags Flags, body []byte, sequences ...Sequence) []byte {
	start := len(dst)
	dst = appendHeader(dst, requestID, responseTo, OpMsg)
	dst = append(appendInt32(dst, int32(flags)), bodySection)
	dst = append(dst, body...)
	for _, s := range sequences {
		dst = appendInt32(append(dst, sequenceSection), int32(4+len(s.Name)+1+len(s.Documents)))
		dst = append(append(dst, s.Name...), 0)
		dst = append(dst, s.Documents...)
	}
	if flags&ChecksumPresent == 0 {
		return endMessage(dst, start)
	}
	dst = endMessage(appendInt32(dst, 0), start)
	end := len(dst) - checksumSize
	putInt32(dst[end:], int32(crc32.Checksum(dst[start:end], castagnoli)))
	return dst
}

// StripChecksum removes the checksum, if there is one, from a message that
// ParseMsg accepted. It works in place and returns the shorter message.
func StripChecksum(message []byte) []byte {
	flags := Flags(int32At(message, HeaderSize))
	if flags&ChecksumPresent == 0 {
		return message
	}
	putInt32(message[HeaderSize:], int32(flags&^ChecksumPresent))
	return endMessage(message[:len(message)-checksumSize], 0)
}
