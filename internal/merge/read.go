package merge

import (
	"bytes"
	"hash/maphash"
	"math"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

func readField(w *bsonwalk.Walker) field {
	n, isWhole := w.Whole()
	isFalse := w.Type == bsoncore.TypeBoolean && !w.True()
	switch string(w.Key) {
	case "filter":
		first := bsonwalk.Fields(w.Document())
		return subject.when(first.Next() && first.Is("_id"))
	case "limit":
		return limit.when(isWhole && n == 1)
	case "batchSize":
		return batchSize.when(isWhole && n >= 1 && n <= math.MaxInt32)
	case "skip":
		return skip.when(isWhole && n == 0)
	case "singleBatch":
		return singleBatch.when(w.Type == bsoncore.TypeBoolean)
	case "returnKey":
		return returnKey.when(isFalse)
	case "showRecordId":
		return showRecordID.when(isFalse)
	case "projection":
		return projection.when(sparesID(w.Document()))
	case "readConcern":
		return concern.when(onlyHasLevel(w.Document()))
	}
	return 0
}

// sparesID reports whether a projection only includes or excludes fields, none of them in _id.
func sparesID(fields []byte) bool {
	w := bsonwalk.Fields(fields)
	for w.Next() {
		_, isNumber := w.Int()
		if !isNumber && w.Type != bsoncore.TypeBoolean || w.Is("_id") || bytes.HasPrefix(w.Key, []byte("_id.")) || bytes.ContainsRune(w.Key, '$') {
			return false
		}
	}
	return w.Err() == nil
}

func onlyHasLevel(concern []byte) bool {
	if len(concern) == bsoncore.EmptyDocumentLength {
		return true
	}
	level := string(bsonwalk.Lookup(concern, "level").Text())
	return only(concern).Present() && (level == "local" || level == "majority" || level == "available")
}

// isKey reports whether a filter's value stands for itself, alone and in an $in.
func isKey(v bsonwalk.Value) bool {
	switch v.Type {
	case bsoncore.TypeObjectID, bsoncore.TypeInt32, bsoncore.TypeInt64, bsoncore.TypeDouble, bsoncore.TypeDecimal128, bsoncore.TypeString,
		bsoncore.TypeBinary, bsoncore.TypeDateTime, bsoncore.TypeTimestamp, bsoncore.TypeBoolean:
		return true
	case bsoncore.TypeEmbeddedDocument:
		w := bsonwalk.Fields(v.Data)
		for w.Next() {
			if bytes.HasPrefix(w.Key, []byte("$")) || !isKey(w.Value) || w.Type == bsoncore.TypeEmbeddedDocument && len(v.Data) > maxNestedKey {
				return false
			}
		}
		return w.Err() == nil
	}
	return false
}

// maxNestedKey bounds the depth of isKey.
const maxNestedKey = 512

var idIndex = bsoncore.NewDocumentBuilder().AppendInt32("_id", 1).Build()

// AppendFind appends the body of the reads' command.
//
// The hint keeps a server from an index that covers the projection, which would show a missing field as null. allowPartialResults means
// nothing to a mongod, but has it refuse a view or a time series. There is no singleBatch, so that a cursor shows when some were left out.
func (b *Batch) AppendFind(dst, template []byte) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	filter, dst := bsoncore.AppendDocumentElementStart(append(dst, template...), "filter")
	id, dst := bsoncore.AppendDocumentElementStart(dst, "_id")
	dst = end(end(b.appendArray(dst, "$in"), id), filter)
	dst = bsoncore.AppendDocumentElement(dst, "hint", idIndex)
	dst = bsoncore.AppendInt32Element(dst, "batchSize", int32(b.Count+1))
	dst = bsoncore.AppendBooleanElement(dst, "allowPartialResults", true)
	return end(b.appendClusterTime(dst), start)
}

// maxShared is the largest document that is copied out of a batch's reply. Many may ask for the same one.
const maxShared = 64 << 10

// Found divides the reply to such a command. The zero value is ready for Read.
type Found struct {
	documents map[uint64]found // by the hash of _id
	types     [256]bool        // of their _ids
	complete  bool
	asked     int    // how many of them have been
	rest      []byte // the cursor's other fields
	after     []byte // the reply's
}

type found struct {
	id       bsonwalk.Value
	document []byte
	asked    bool
}

var seed = maphash.MakeSeed()

func hashOf(id bsonwalk.Value) uint64 { return maphash.Bytes(seed, id.Data) + uint64(id.Type) }

// Read reports whether the reply is of any use. Ask must follow for each read, before Answer does.
func (f *Found) Read(reply *command.Reply, reads int) bool {
	*f = Found{documents: make(map[uint64]found, reads), complete: reply.CursorID == 0}
	top := bsonwalk.Fields(reply.Body)
	if !reply.Clean() || !top.Next() || !top.Is("cursor") {
		return false
	}
	cursor := bsonwalk.Fields(top.Document())
	if !cursor.Next() || !cursor.Is("firstBatch") {
		return false
	}
	f.after, f.rest = reply.Body[4+len(top.Element()):], top.Data[4+len(cursor.Element()):]
	if !f.complete {
		f.rest = command.Replace(bsoncore.BuildDocument(nil, f.rest[:len(f.rest)-1]), "id", bsoncore.AppendInt64Element(nil, "id", 0))[4:]
	}
	batch := bsonwalk.Fields(cursor.Array())
	for batch.Next() {
		id := bsonwalk.Lookup(batch.Document(), "_id")
		hash := hashOf(id)
		if _, twice := f.documents[hash]; twice || !id.Present() {
			return false
		}
		f.documents[hash], f.types[id.Type] = found{id: id, document: batch.Data}, true
	}
	return batch.Err() == nil
}

func (f *Found) lookUp(id bsonwalk.Value) (hash uint64, _ found, ok bool) {
	hash = hashOf(id)
	d := f.documents[hash]
	return hash, d, d.id.Type == id.Type && bytes.Equal(d.id.Data, id.Data)
}

// Ask notes that a read wants this _id.
func (f *Found) Ask(p *Part) {
	if hash, d, ok := f.lookUp(p.Value); ok && !d.asked {
		d.asked = true
		f.documents[hash] = d
		f.asked++
	}
}

// Answer returns a read's document, or nil for a miss. Unless it is sure, the read must run alone.
func (f *Found) Answer(p *Part) (document []byte, sure bool) {
	if _, d, ok := f.lookUp(p.Value); ok {
		return d.document, len(d.document) <= maxShared
	}
	return nil, f.complete && f.asked == len(f.documents) && !f.mayHaveEqual(p.Value.Type)
}

// mayHaveEqual reports whether one of the documents might match an _id of this type, though its bytes are others.
func (f *Found) mayHaveEqual(t bsoncore.Type) bool {
	has := &f.types
	inexact := has[bsoncore.TypeDouble] || has[bsoncore.TypeDecimal128]
	switch t {
	case bsoncore.TypeInt32:
		return inexact || has[bsoncore.TypeInt64]
	case bsoncore.TypeInt64:
		return inexact || has[bsoncore.TypeInt32]
	case bsoncore.TypeDouble, bsoncore.TypeDecimal128:
		return inexact || has[bsoncore.TypeInt32] || has[bsoncore.TypeInt64]
	case bsoncore.TypeString: // by the collection's collation
		return has[bsoncore.TypeString] || has[bsoncore.TypeSymbol]
	case bsoncore.TypeEmbeddedDocument:
		return has[t]
	}
	return false
}

// ReplySize is no less than what AppendReply appends.
func (f *Found) ReplySize(document []byte) int {
	return 64 + len(document) + len(f.rest) + len(f.after)
}

// AppendReply appends the body that the read would have got alone.
func (f *Found) AppendReply(dst, document []byte) []byte {
	body, dst := bsoncore.AppendDocumentStart(dst)
	cursor, dst := bsoncore.AppendDocumentElementStart(dst, "cursor")
	batch, dst := bsoncore.AppendArrayElementStart(dst, "firstBatch")
	if document != nil {
		dst = bsoncore.AppendDocumentElement(dst, "0", document)
	}
	dst = end(append(end(dst, batch), f.rest[:len(f.rest)-1]...), cursor)
	return end(append(dst, f.after[:len(f.after)-1]...), body)
}
