package command

import (
	"bytes"
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

const (
	// maxSkeletonPart bounds what may come before a reply's bulk, and what after it.
	maxSkeletonPart = 16 << 10
	bodyAt          = opmsg.HeaderSize + 4 + 1 // behind the flags and the section's kind
	// standIn takes the bulk's place. It is [null], so that a batch does not seem empty.
	standIn = "\x08\x00\x00\x00\x0a0\x00\x00"
)

// Skeleton is a large reply without its bulk: the one array or document that
// holds its results. It says all that the whole reply would tell Reply.Parse.
type Skeleton struct {
	// Message lacks its end until the reply's last Tail bytes have been appended.
	Message []byte
	Tail    int
}

// SkeletonOf starts on the reply that begins with head. It reports false for one
// of another shape, and for one whose head shows an error.
func SkeletonOf(head []byte) (Skeleton, bool) {
	head = head[:min(len(head), maxSkeletonPart)]
	length, plain := bodyAlone(head)
	if !plain {
		return Skeleton{}, false
	}
	lengthsAt := []int{0, bodyAt}
	key, start, end := openField(head, bodyAt, length)
	if key == "cursor" {
		lengthsAt = append(lengthsAt, start)
		key, start, end = openField(head, start, end)
		if key != "firstBatch" && key != "nextBatch" {
			key = ""
		}
	}
	if key == "" || showsError([]byte(key)) || length-end > maxSkeletonPart {
		return Skeleton{}, false
	}
	s := Skeleton{Message: slices.Concat(head[:start], []byte(standIn)), Tail: length - end}
	for _, at := range lengthsAt {
		bsoncore.UpdateLength(s.Message, int32(at), int32(lengthAt(head, at)-(end-start)+len(standIn)))
	}
	return s, true
}

// bodyAlone returns the length of the message, and whether it is an OP_MSG with a body and nothing else.
func bodyAlone(head []byte) (length int, ok bool) {
	header, err := opmsg.ParseHeader(head)
	if err != nil || header.OpCode != opmsg.OpMsg || len(head) < bodyAt+4 {
		return 0, false
	}
	flags, rest, _ := wiremessage.ReadMsgFlags(head[opmsg.HeaderSize:])
	kind, _, _ := wiremessage.ReadMsgSectionType(rest)
	length = int(header.Length)
	return length, flags&^wiremessage.MoreToCome == 0 && kind == wiremessage.SingleDocument && bodyAt+lengthAt(head, bodyAt) == length
}

func lengthAt(b []byte, at int) int {
	n, _, _ := bsoncore.ReadLength(b[at:])
	return int(n)
}

// openField finds the array or document in which head ends, among the fields of the
// document that lies from one offset to another. key is empty if there is none.
func openField(head []byte, from, to int) (key string, start, end int) {
	w := bsonwalk.Prefix(head[from+4:])
	at := from + 4
	for ; w.Next(); at += len(w.Element()) {
		if showsError(w.Key) || w.Is("ok") && !w.True() {
			return "", 0, 0
		}
	}
	t, rest, _ := bsoncore.ReadType(head[at:])
	name, value, _ := bytes.Cut(rest, []byte{0})
	if t != bsoncore.TypeArray && t != bsoncore.TypeEmbeddedDocument || len(value) < 4 {
		return "", 0, 0
	}
	start = len(head) - len(value)
	end = start + lengthAt(head, start)
	if end <= len(head) || end >= to {
		return "", 0, 0
	}
	return string(name), start, end
}

func showsError(key []byte) bool {
	switch string(key) {
	case "writeErrors", "writeConcernError", "nErrors", "errorLabels", "errmsg", "topologyVersion":
		return true
	}
	return false
}
