package command

import (
	"encoding/binary"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// Timestamp is a cluster time as one number, which orders as the times do. Zero is none.
type Timestamp uint64

// TimestampOf returns zero for a value of another type.
func TimestampOf(v bsonwalk.Value) Timestamp {
	if v.Type != bsoncore.TypeTimestamp {
		return 0
	}
	return Timestamp(binary.LittleEndian.Uint64(v.Data))
}

// TimestampFrom takes the driver's form.
func TimestampFrom(t bson.Timestamp) Timestamp { return Timestamp(t.T)<<32 | Timestamp(t.I) }

// AppendSnapshot appends the readConcern for a snapshot at that time.
func AppendSnapshot(dst []byte, at Timestamp) []byte {
	concern := bsoncore.BuildDocument(nil, bsoncore.AppendStringElement(nil, "level", "snapshot"), at.Append(nil, "atClusterTime"))
	return bsoncore.AppendDocumentElement(dst, "readConcern", concern)
}

// Append appends a field with this value.
func (t Timestamp) Append(dst []byte, key string) []byte {
	return bsoncore.AppendTimestampElement(dst, key, uint32(t>>32), uint32(t))
}

// SigningKey returns the id of the key that signed a $clusterTime, or 0. Servers leave it unsigned
// for clients that may set their clocks, which is everyone if they demand no login.
func SigningKey(clusterTime []byte) int64 {
	key, _ := bsonwalk.Lookup(bsonwalk.Lookup(clusterTime, "signature").Document(), "keyId").Int()
	return key
}

// ClusterTime returns the $clusterTime of a request or reply, and the id of the key that signed it.
func ClusterTime(body []byte) (at time.Time, key int64, ok bool) {
	doc := bsonwalk.Lookup(body, "$clusterTime").Document()
	stamp := bsonwalk.Lookup(doc, "clusterTime")
	if stamp.Type != bsoncore.TypeTimestamp {
		return at, 0, false
	}
	seconds, _ := stamp.Raw().Timestamp()
	return time.Unix(int64(seconds), 0), SigningKey(doc), true
}

// IsCausal reports whether a request must see what its session has seen before.
func IsCausal(body []byte) bool {
	return bsonwalk.Lookup(bsonwalk.Lookup(body, "readConcern").Document(), "afterClusterTime").Present()
}

// appendTimeless appends a readConcern without its afterClusterTime. A server refuses one that it has not been shown.
func appendTimeless(dst, concern []byte) []byte {
	return bsoncore.AppendDocumentElement(dst, "readConcern", filter(concern, func(key []byte) bool { return string(key) != "afterClusterTime" }))
}
