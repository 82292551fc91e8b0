package hello

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Times are the cluster's, as far as they are known and the client may see them.
type Times struct {
	Operation   command.Timestamp
	ClusterTime []byte // nil if there is none

	LastWrite, MajorityWrite OpTime
	MajorityWriteDate        time.Time
}

// OpTime names an entry of the oplog.
type OpTime struct {
	At   command.Timestamp
	Term int64
}

func (o OpTime) append(dst []byte, key string) []byte {
	if o.At == 0 {
		return dst
	}
	start, dst := bsoncore.AppendDocumentElementStart(dst, key)
	dst, _ = bsoncore.AppendDocumentEnd(bsoncore.AppendInt64Element(o.At.Append(dst, "ts"), "t", o.Term), start) // start is in it
	return dst
}

// appendLastWrite always has a lastWriteDate of now, since maxStalenessSeconds needs one and the proxy is never behind.
func (t *Times) appendLastWrite(doc []byte, now time.Time) []byte {
	start, doc := bsoncore.AppendDocumentElementStart(doc, "lastWrite")
	doc = bsoncore.AppendDateTimeElement(t.LastWrite.append(doc, "opTime"), "lastWriteDate", now.UnixMilli())
	if t.MajorityWrite.At != 0 {
		doc = bsoncore.AppendDateTimeElement(t.MajorityWrite.append(doc, "majorityOpTime"), "majorityWriteDate", t.MajorityWriteDate.UnixMilli())
	}
	doc, _ = bsoncore.AppendDocumentEnd(doc, start) // start is in it
	return doc
}

// AppendClock appends $clusterTime and operationTime, if they are known.
func (t *Times) AppendClock(doc []byte) []byte {
	if t.ClusterTime == nil {
		return doc
	}
	return t.Operation.Append(bsoncore.AppendDocumentElement(doc, "$clusterTime", t.ClusterTime), "operationTime")
}
