package command

import (
	"encoding/binary"
	"encoding/hex"
	"iter"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// ResumeToken is the _data of one: text from MongoDB 4.2 on, and binary before.
type ResumeToken bsonwalk.Value

func tokenIn(doc []byte, key string) ResumeToken {
	return ResumeToken(bsonwalk.Lookup(bsonwalk.Lookup(doc, key).Document(), "_data"))
}

// Time returns the cluster time with which every token starts, or 0 if this is none.
func (t ResumeToken) Time() Timestamp {
	const timestampTag, length = 0x82, 9
	start := bsonwalk.Value(t).Binary()
	if text := bsonwalk.Value(t).Text(); len(text) >= 2*length {
		start, _ = hex.AppendDecode(nil, text[:2*length])
	}
	if len(start) < length || start[0] != timestampTag {
		return 0
	}
	return Timestamp(binary.BigEndian.Uint64(start[1:]))
}

// StreamStart returns where a change stream asks to begin. Both are zero for one that begins now.
func (r *Request) StreamStart() (token ResumeToken, at Timestamp) {
	eachOf(r.Msg, "pipeline", func(stage []byte) bool {
		options := bsonwalk.Lookup(stage, "$changeStream").Document()
		token, at = tokenIn(options, "resumeAfter"), TimestampOf(bsonwalk.Lookup(options, "startAtOperationTime"))
		if token.Time() == 0 {
			token = tokenIn(options, "startAfter")
		}
		return false
	})
	return token, at
}

// ResumeTokens yields those of a change stream's batch, in order.
func (r *Reply) ResumeTokens() iter.Seq[ResumeToken] {
	return func(yield func(ResumeToken) bool) {
		for events := bsonwalk.Fields(r.Batch()); events.Next(); {
			if !yield(tokenIn(events.Document(), "_id")) {
				return
			}
		}
		yield(tokenIn(r.cursor, "postBatchResumeToken"))
	}
}

// ResumableByCode returns an error that has the label ResumableChangeStreamError with the one code at which every
// driver resumes, also one that is older than that label. It returns any other reply as it is.
func ResumableByCode(body []byte) []byte {
	var reply Reply
	if reply.ParseBody(body) != nil || reply.OK || !reply.HasLabel(ResumableChangeStreamError) {
		return body
	}
	body = Replace(body, "code", bsoncore.AppendInt32Element(nil, "code", int32(CursorNotFound)))
	return Replace(body, "codeName", bsoncore.AppendStringElement(nil, "codeName", CursorNotFound.String()))
}
