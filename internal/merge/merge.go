// Package merge decides which waiting requests can go to a server as one command, writes that command, and
// divides its reply. It also finds how many commands to keep at the server. It has no I/O and no
// clock. What it returns points into the message that it was given, and its types belong to one loop.
package merge

import (
	"strconv"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Kind is what a group of requests does.
type Kind uint8

// The kinds.
const (
	Reads Kind = iota
	Inserts
	Kinds
)

// The bounds on a request that is merged, and on a batch.
const (
	maxRequest    = 16 << 10
	MaxBatchBytes = 256 << 10
	// A batch of reads that is larger, or that takes most of its group's, measures slower: the
	// server, the proxy and the clients then take turns instead of working together.
	leastBatch, maxReads, maxInserts = 8, 64, 256
	// An insert's batch may have to be gone through one by one, which should take no longer than this.
	sortingTime = 200 * time.Millisecond
)

// BatchSize returns the most requests that one command may stand for.
func (w *Window) BatchSize(k Kind, roundTrip time.Duration) int {
	switch {
	case k == Inserts:
		return min(max(int(sortingTime/max(roundTrip, 1)), leastBatch), maxInserts)
	case w.limit == 0:
		return maxReads
	}
	return min(max(w.usualLoad*3/5, leastBatch), maxReads)
}

// Part is what a request has of its own.
type Part struct {
	Value       bsonwalk.Value // a read's _id, or an insert's document
	clusterTime []byte
	at          command.Timestamp
}

// Examine reports whether a request can be merged. It appends to template the fields that others must have the very same.
// The read preference is left to its caller.
func Examine(kind Kind, r *command.Request, template []byte) (_ []byte, p Part, ok bool) {
	if len(r.Body) > maxRequest || r.BadMaxTime || r.Unacknowledged() || !r.IsPlain() || kind == Inserts && r.MaxTime != 0 && r.MaxTime < leastMaxTime {
		return template, p, false
	}
	w := bsonwalk.Fields(r.Body)
	w.Next()
	template = append(template, w.Element()...)
	var seen field
	for w.Next() {
		f := fieldOf(kind, &w)
		if f == 0 || seen&f != 0 {
			return template, p, false
		}
		seen |= f
		switch {
		case f&shared != 0:
			template = append(template, w.Element()...)
		case f == subject:
			p.Value = only(w.Data)
		case f == clusterTime:
			p.clusterTime, p.at = w.Data, command.TimestampOf(bsonwalk.Lookup(w.Data, "clusterTime"))
		}
	}
	for s := range r.Sequences() {
		if kind == Reads || seen&subject != 0 || string(s.Name) != "documents" || len(s.Documents) > maxRequest {
			return template, p, false
		}
		seen |= subject
		p.Value = bsonwalk.Value{Type: bsoncore.TypeEmbeddedDocument, Data: s.Documents}
	}
	if kind == Reads {
		return template, p, seen&limit != 0 && isKey(p.Value)
	}
	return template, p, bsonwalk.Validate(p.Value.Document()) == nil // which fails for none, and for several
}

// only returns the value of a document's one field, or none.
func only(doc []byte) (v bsonwalk.Value) {
	w := bsonwalk.Fields(doc)
	w.Next()
	v = w.Value
	if w.Next() || w.Err() != nil {
		return bsonwalk.Value{}
	}
	return v
}

// field has a bit for each that a request may have once.
type field uint32

const (
	subject field = 1 << iota
	session
	clusterTime
	readPreference
	maxTime
	limit
	batchSize
	singleBatch
	skip
	returnKey
	showRecordID
	ordered

	database
	apiVersion
	apiStrict
	apiDeprecationErrors
	projection
	concern
	bypassValidation

	shared = database | apiVersion | apiStrict | apiDeprecationErrors | projection | concern | bypassValidation
)

// fieldOf returns 0 for a field that is not known, or whose value a server might refuse or treat otherwise in a batch.
func fieldOf(kind Kind, w *bsonwalk.Walker) field {
	switch string(w.Key) {
	case "$db":
		return database
	case "lsid":
		return session
	case "$clusterTime":
		return clusterTime.when(bsonwalk.Lookup(w.Document(), "signature").Document() != nil && bsonwalk.Lookup(w.Data, "clusterTime").Type == bsoncore.TypeTimestamp)
	case "$readPreference":
		return readPreference
	case "maxTimeMS":
		return maxTime
	case "apiVersion":
		return apiVersion
	case "apiStrict":
		return apiStrict
	case "apiDeprecationErrors":
		return apiDeprecationErrors
	}
	if kind == Reads {
		return readField(w)
	}
	return insertField(w)
}

func (f field) when(holds bool) field {
	if holds {
		return f
	}
	return 0
}

// Batch gathers the parts of one command. The zero value is empty.
type Batch struct {
	Count  int
	values []byte // as the elements of an array
	latest Part
}

// Reset empties it, and keeps its memory.
func (b *Batch) Reset() { *b = Batch{values: b.values[:0]} }

// Full reports whether it should take no further part.
func (b *Batch) Full(size int) bool { return b.Count >= size || len(b.values) >= MaxBatchBytes }

// Add appends one, whose message must last until the command has been written.
func (b *Batch) Add(p *Part) {
	b.values = append(strconv.AppendInt(append(b.values, byte(p.Value.Type)), int64(b.Count), 10), 0)
	b.values = append(b.values, p.Value.Data...)
	b.Count++
	if p.at > b.latest.at {
		b.latest = *p
	}
}

func (b *Batch) appendArray(dst []byte, key string) []byte {
	start, dst := bsoncore.AppendArrayElementStart(dst, key)
	return end(append(dst, b.values...), start)
}

// appendClusterTime passes on the latest. A server checks no earlier one than the latest that it has checked.
func (b *Batch) appendClusterTime(dst []byte) []byte {
	if b.latest.clusterTime == nil {
		return dst
	}
	return bsoncore.AppendDocumentElement(dst, "$clusterTime", b.latest.clusterTime)
}

func end(dst []byte, start int32) []byte {
	dst = append(dst, 0)
	return bsoncore.UpdateLength(dst, start, int32(len(dst))-start)
}
