package merge

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// A document that an open transaction has written blocks its command, and the session under which that runs. These bound the wait of the others.
const (
	batchTime = 150 * time.Millisecond
	probeTime = 50 * time.Millisecond
	// maxDoublings takes that to about an hour.
	maxDoublings = 16
	// An insert with a shorter maxTimeMS goes alone, or another's wait could use it up.
	leastMaxTime = 5 * time.Second
)

// ProbeTime returns the time limit of a probe. It doubles with each earlier one of the same insert that has run out of it, since that
// may only be slow. It does not double beyond share, unless that is 0. lastTook is the time of the batch's last probe that has not run out, or 0.
func ProbeTime(expired int, share, lastTook time.Duration) time.Duration {
	doubled := probeTime << min(expired, maxDoublings)
	if share != 0 {
		doubled = min(doubled, share)
	}
	return max(probeTime, doubled, 2*lastTook)
}

func insertField(w *bsonwalk.Walker) field {
	switch string(w.Key) {
	case "documents":
		return subject.when(w.Array() != nil)
	case "ordered":
		return ordered.when(w.Type == bsoncore.TypeBoolean)
	case "writeConcern":
		return concern
	case "bypassDocumentValidation":
		return bypassValidation
	}
	return 0
}

// AppendInsert appends the body of the inserts' command. Each statement's id is its place in the batch.
func (b *Batch) AppendInsert(dst, template []byte, n command.Number) []byte {
	start, dst := bsoncore.AppendDocumentStart(dst)
	dst = bsoncore.AppendBooleanElement(b.appendArray(append(dst, template...), "documents"), "ordered", false)
	dst = append(n.Append(dst), command.MaxTimeField(batchTime)...)
	return end(b.appendClusterTime(dst), start)
}

// Statement returns the field that makes a single insert a repeat of the statement at that place.
func Statement(index int) []byte {
	return bsoncore.AppendArrayElement(nil, "stmtIds", bsoncore.NewArrayBuilder().AppendInt32(int32(index)).Build())
}

// Probe returns a repeat of one statement that only finds out whether it blocks. It waits for no other member.
func Probe(template []byte, p *Part, index int, n command.Number, limit time.Duration) []byte {
	var b Batch
	b.Add(p)
	start, dst := bsoncore.AppendDocumentStart(nil)
	for w := bsonwalk.Prefix(template); w.Next(); {
		if !w.Is("writeConcern") {
			dst = append(dst, w.Element()...)
		}
	}
	dst = bsoncore.AppendDocumentElement(b.appendArray(dst, "documents"), "writeConcern", bsoncore.NewDocumentBuilder().AppendInt32("w", 1).Build())
	return end(slices.Concat(n.Append(b.appendClusterTime(dst)), Statement(index), command.MaxTimeField(limit)), start)
}

// Blocked reports whether the proxy's own bound has ended a command before its statements had all run.
func Blocked(reply *command.Reply) bool {
	for errors := bsonwalk.Fields(bsonwalk.Lookup(reply.Body, "writeErrors").Array()); errors.Next(); {
		if expired(errors.Document()) {
			return true
		}
	}
	return reply.Code == command.MaxTimeMSExpired
}

// Killed reports whether a kill has ended a command, which may have been meant for only one of its clients.
func Killed(reply *command.Reply) bool {
	code, _ := bsonwalk.Lookup(reply.ConcernError(), "code").Int()
	return reply.FirstFault().Code == command.Interrupted || command.Code(code) == command.Interrupted
}

func expired(fault []byte) bool {
	code, _ := bsonwalk.Lookup(fault, "code").Int()
	return command.Code(code) == command.MaxTimeMSExpired
}

// Inserted divides the reply to the inserts' command.
type Inserted struct {
	body   []byte
	errors map[int][]byte // by index
}

// ReadInserted reports whether the reply has the whole result of each of so many statements.
func ReadInserted(reply *command.Reply, count int) (Inserted, bool) {
	result := Inserted{body: reply.Body}
	if !reply.OK || reply.Interrupted() || Killed(reply) || Blocked(reply) || expired(bsonwalk.Lookup(reply.Body, "writeConcernError").Document()) {
		return result, false
	}
	for errors := bsonwalk.Fields(bsonwalk.Lookup(reply.Body, "writeErrors").Array()); errors.Next(); {
		index, isNumber := bsonwalk.Lookup(errors.Document(), "index").Int()
		if !isNumber || len(bsonwalk.Lookup(errors.Data, "errmsg").Text()) == 0 { // a server leaves messages out once they are many
			return result, false
		}
		if result.errors == nil {
			result.errors = map[int][]byte{}
		}
		result.errors[int(index)] = errors.Data
	}
	n, _ := bsonwalk.Lookup(reply.Body, "n").Int()
	return result, int(n)+len(result.errors) == count
}

// Failed reports whether the statement at that place has an error.
func (i *Inserted) Failed(index int) bool { return i.errors[index] != nil }

// Reply returns the body that the insert at that place would have got alone.
func (i *Inserted) Reply(index int) []byte {
	fault := i.errors[index]
	start, dst := bsoncore.AppendDocumentStart(nil)
	for w := bsonwalk.Fields(i.body); w.Next(); {
		switch {
		case w.Is("n") && fault == nil:
			dst = bsoncore.AppendInt32Element(dst, "n", 1)
		case w.Is("n"):
			dst = bsoncore.AppendInt32Element(dst, "n", 0)
		case !w.Is("writeErrors"):
			dst = append(dst, w.Element()...)
		case fault != nil:
			first := command.Replace(fault, "index", bsoncore.AppendInt32Element(nil, "index", 0))
			dst = bsoncore.AppendArrayElement(dst, "writeErrors", bsoncore.NewArrayBuilder().AppendDocument(first).Build())
		}
	}
	return end(dst, start)
}
