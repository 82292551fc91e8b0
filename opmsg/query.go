package opmsg

import (
	"encoding/binary"

	"go.mongodb.org/mongo-driver/v2/bson"
)

// QueryFlags are the flag bits of an OP_QUERY.
type QueryFlags uint32

// The flags of an OP_QUERY.
const (
	QueryTailable QueryFlags = 1 << (iota + 1)
	QuerySecondaryOK
	QueryOplogReplay
	QueryNoCursorTimeout
	QueryAwaitData
	QueryExhaust
	QueryPartial
)

// Query is an OP_QUERY: a command if Namespace ends in ".$cmd", else a find.
type Query struct {
	Flags          QueryFlags
	Namespace      []byte
	NumberToSkip   int32
	NumberToReturn int32
	Query          bson.Raw
	Projection     bson.Raw // nil if absent
}

// ParseQuery parses an OP_QUERY.
func ParseQuery(message []byte) (Query, error) {
	f := fieldsOf(message, OpQuery)
	q := Query{
		Flags:          QueryFlags(f.int32("the flag word")),
		Namespace:      f.cstring("the namespace"),
		NumberToSkip:   f.int32("numberToSkip"),
		NumberToReturn: f.int32("numberToReturn"),
		Query:          f.document("the query"),
	}
	if f.more() {
		q.Projection = f.document("the projection")
	}
	return q, f.end()
}

// AppendQuery appends an OP_QUERY to dst.
func AppendQuery(dst []byte, requestID int32, q Query) []byte {
	start := len(dst)
	dst = appendInt32(appendHeader(dst, requestID, 0, OpQuery), int32(q.Flags))
	dst = append(append(dst, q.Namespace...), 0)
	dst = appendInt32(appendInt32(dst, q.NumberToSkip), q.NumberToReturn)
	return endMessage(append(append(dst, q.Query...), q.Projection...), start)
}

// ReplyFlags are the flag bits of an OP_REPLY.
type ReplyFlags uint32

// The flags of an OP_REPLY.
const (
	ReplyCursorNotFound ReplyFlags = 1 << 0
	ReplyQueryFailure   ReplyFlags = 1 << 1
	ReplyAwaitCapable   ReplyFlags = 1 << 3
)

// Reply is an OP_REPLY, the answer to an OP_QUERY or an OP_GET_MORE.
type Reply struct {
	Flags          ReplyFlags
	CursorID       int64
	StartingFrom   int32
	NumberReturned int32
	Documents      Documents
}

// ParseReply parses an OP_REPLY.
func ParseReply(message []byte) (Reply, error) {
	f := fieldsOf(message, OpReply)
	r := Reply{
		Flags:          ReplyFlags(f.int32("the flag word")),
		CursorID:       f.int64("the cursor id"),
		StartingFrom:   f.int32("startingFrom"),
		NumberReturned: f.int32("numberReturned"),
		Documents:      f.documents("a returned document"),
	}
	return r, f.end()
}

// AppendReply appends an OP_REPLY to dst.
func AppendReply(dst []byte, requestID, responseTo int32, r Reply) []byte {
	start := len(dst)
	dst = appendInt32(appendHeader(dst, requestID, responseTo, OpReply), int32(r.Flags))
	dst = binary.LittleEndian.AppendUint64(dst, uint64(r.CursorID))
	dst = appendInt32(appendInt32(dst, r.StartingFrom), r.NumberReturned)
	return endMessage(append(dst, r.Documents...), start)
}
