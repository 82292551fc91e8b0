package command

import (
	"cmp"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// Number identifies a retryable write.
type Number struct {
	Session     [16]byte
	Transaction int64 // from 1
}

// Append appends the fields that give a write the number.
func (n *Number) Append(dst []byte) []byte {
	lsid, dst := bsoncore.AppendDocumentElementStart(dst, "lsid")
	dst = endDocument(bsoncore.AppendBinaryElement(dst, "id", bson.TypeBinaryUUID, n.Session[:]), lsid)
	return bsoncore.AppendInt64Element(dst, "txnNumber", n.Transaction)
}

// Edits are the changes that one attempt makes to a request.
type Edits struct {
	Number         Number        // replaces the session, unless zero
	ReadPreference []byte        // replaces $readPreference, unless nil
	MaxTime        time.Duration // replaces maxTimeMS, unless 0
	RecoveryToken  string        // a document to add, unless empty
	Comment        []byte        // text to add, unless nil
	Extra          []byte        // whole fields to add
	CursorID       int64         // replaces a getMore's, unless 0
	Snapshot       Timestamp     // replaces the read concern with a snapshot at that time, unless 0
	WTimeout       time.Duration // of Majority, unless 0
	Wrap           bool          // makes a write the first statement of a transaction, whose commit has its write concern
	StripNumber    bool
	StripComment   bool
	StripTime      bool // $clusterTime, and the afterClusterTime that depends on it
	Majority       bool // w: "majority", with a wtimeout, as a repeated commit needs
}

// None reports whether the request goes as it came.
func (e *Edits) None() bool {
	return e.Number.Transaction == 0 && e.ReadPreference == nil && e.MaxTime == 0 && !e.StripNumber && !e.StripComment && !e.StripTime && !e.Majority &&
		e.RecoveryToken == "" && e.Extra == nil && e.Comment == nil && e.CursorID == 0 && e.Snapshot == 0 && !e.Wrap
}

// Growth returns the most bytes that the edits can add to a message.
func (e *Edits) Growth() int {
	return 256 + len(e.ReadPreference) + len(e.RecoveryToken) + len(e.Extra) + len(e.Comment)
}

// repeatedWTimeout is the specification's wtimeout for a repeated commit.
const repeatedWTimeout = 10 * time.Second

// AppendEdited appends the edited form of message, which is r's own after
// Normalize, all but its Tail.
func (r *Request) AppendEdited(dst, message []byte, e *Edits) []byte {
	return r.AppendHead(dst, message, func(dst []byte) []byte { return r.appendBody(dst, e) })
}

func (r *Request) appendBody(dst []byte, e *Edits) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	for w := bsonwalk.Fields(r.Body); w.Next(); {
		switch {
		case e.StripTime && w.Is("readConcern") && w.Document() != nil:
			dst = appendTimeless(dst, w.Document())
		case e.CursorID != 0 && w.Is("getMore"):
			dst = bsoncore.AppendInt64Element(dst, "getMore", e.CursorID)
		case !e.replaces(w.Key):
			dst = append(dst, w.Element()...)
		}
	}
	if e.Number.Transaction != 0 {
		dst = e.Number.Append(dst)
	}
	if e.ReadPreference != nil {
		dst = bsoncore.AppendDocumentElement(dst, "$readPreference", e.ReadPreference)
	}
	if e.MaxTime != 0 {
		dst = bsoncore.AppendInt32Element(dst, "maxTimeMS", int32(max(e.MaxTime.Milliseconds(), 1)))
	}
	if e.RecoveryToken != "" {
		dst = append(bsoncore.AppendHeader(dst, bsoncore.TypeEmbeddedDocument, "recoveryToken"), e.RecoveryToken...)
	}
	if e.Snapshot != 0 {
		dst = AppendSnapshot(dst, e.Snapshot)
	}
	if e.Wrap {
		dst = bsoncore.AppendBooleanElement(bsoncore.AppendBooleanElement(dst, "startTransaction", true), "autocommit", false)
	}
	if e.Comment != nil {
		dst = bsoncore.AppendInt32(bsoncore.AppendHeader(dst, bsoncore.TypeString, "comment"), int32(len(e.Comment)+1))
		dst = append(append(dst, e.Comment...), 0)
	}
	dst = append(dst, e.Extra...)
	if e.Majority {
		dst = appendMajority(dst, bsonwalk.Lookup(r.Body, "writeConcern").Document(), e.WTimeout)
	}
	return endDocument(dst, start)
}

func (e *Edits) replaces(key []byte) bool {
	switch string(key) {
	case "lsid":
		return e.Number.Transaction != 0
	case "$clusterTime":
		return e.StripTime
	case "readConcern":
		return e.Snapshot != 0
	case "txnNumber":
		return e.StripNumber
	case "comment":
		return e.StripComment
	case "$readPreference":
		return e.ReadPreference != nil || e.Wrap
	case "cursor": // so that all of a bulkWrite's results come in the first batch
		return e.Wrap
	case "maxTimeMS":
		return e.MaxTime != 0
	case "writeConcern":
		return e.Majority || e.Wrap
	}
	return false
}

func appendMajority(dst, concern []byte, timeout time.Duration) []byte {
	start, dst := bsoncore.AppendDocumentElementStart(dst, "writeConcern")
	dst = bsoncore.AppendStringElement(dst, "w", "majority")
	for w := bsonwalk.Fields(concern); w.Next(); {
		if !w.Is("w") && (timeout == 0 || !w.Is("wtimeout")) {
			dst = append(dst, w.Element()...)
		}
	}
	if timeout != 0 || !bsonwalk.Lookup(concern, "wtimeout").Present() {
		dst = bsoncore.AppendInt32Element(dst, "wtimeout", int32(cmp.Or(timeout, repeatedWTimeout).Milliseconds()))
	}
	return endDocument(dst, start)
}

func endDocument(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}

// rebuild appends a document made of what field appends for each field of doc.
func rebuild(dst, doc []byte, field func(dst []byte, w *bsonwalk.Walker) []byte) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	for w := bsonwalk.Fields(doc); w.Next(); {
		dst = field(dst, &w)
	}
	return endDocument(dst, start)
}

// filter returns doc with only the fields that keep accepts.
func filter(doc []byte, keep func(key []byte) bool) []byte {
	return rebuild(nil, doc, func(dst []byte, w *bsonwalk.Walker) []byte {
		if keep(w.Key) {
			return append(dst, w.Element()...)
		}
		return dst
	})
}

// Replace returns doc with element, which is a whole field, in place of the field named key.
func Replace(doc []byte, key string, element []byte) []byte {
	return rebuild(nil, doc, func(dst []byte, w *bsonwalk.Walker) []byte {
		if w.Is(key) {
			return append(dst, element...)
		}
		return append(dst, w.Element()...)
	})
}

// With returns doc with further whole fields.
func With(doc, fields []byte) []byte { return bsoncore.BuildDocument(nil, doc[4:len(doc)-1], fields) }

// Fields returns a copy of each field of doc that has that name.
func Fields(doc []byte, key string) (fields []byte) {
	for w := bsonwalk.Fields(doc); w.Next(); {
		if w.Is(key) {
			fields = append(fields, w.Element()...)
		}
	}
	return fields
}
