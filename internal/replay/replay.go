// Package replay has the scripts that run again what a failover has cut off, and check that its client
// could not tell: transactions, cursors, and writes that can have no number. When in doubt they give
// up. It has no I/O and no clock. A script belongs to its request's loop. Package session says when one runs.
package replay

import (
	"hash/maphash"
	"unsafe"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// MaxReplays bounds those of one request, as its attempts are bounded.
const MaxReplays = 3

// Kind is the kind of work that is replayed. Metrics show the text.
type Kind string

// The kinds.
const (
	OfTransaction Kind = "transaction"
	OfCursor      Kind = "cursor"
	OfWrite       Kind = "write"
	OfIndex       Kind = "index"
)

// Result says how a replay has ended, or why some work has no protection. Metrics show the text.
type Result string

// The results.
const (
	Replayed Result = "replayed"

	Changed     Result = "changed"      // what the client has read is different now
	Unanswered  Result = "unanswered"   // the new primary may yet run a request of the transaction
	TooOld      Result = "too_old"      // the server may have ended the transaction before the failover did
	TooSlow     Result = "too_slow"     // a cursor took too long to catch up, or a write to run
	Interrupted Result = "interrupted"  // by further failovers, or by its client's leaving
	Refused     Result = "refused"      // a server answered with an error
	Behind      Result = "behind"       // no member has data as new as the cursor has given
	NoSnapshot  Result = "no_snapshot"  // the new primary is not known to have the transaction's
	UniqueIndex Result = "unique_index" // the replay may have added a key to one
	Foreign     Result = "foreign"      // another instance began it

	Released          Result = "released" // to another instance
	TooLarge          Result = "too_large"
	NoMemory          Result = "no_memory"
	Unsuitable        Result = "unsuitable"
	UnknownCollection Result = "unknown_collection"

	// Over is for work that has ended, or was meant to: nothing is lost by not replaying it.
	Over Result = "over"
)

// Tally is something for the counters. The zero value is nothing.
type Tally struct {
	Kind   Kind
	Result Result
	// Unprotected says that the work goes on, and no failover has cut it off.
	Unprotected bool
}

// Outcome returns the tally for work that a failover has cut off.
func Outcome(kind Kind, result Result) Tally {
	if result == "" || result == Over {
		return Tally{}
	}
	return Tally{Kind: kind, Result: result}
}

// Unprotected returns the tally for work that loses its protection.
func Unprotected(kind Kind, why Result) Tally {
	t := Outcome(kind, why)
	t.Unprotected = t.Result != ""
	return t
}

// seed is secret, so that nobody can make two results with one digest.
var seed = maphash.MakeSeed()

// digest stands for a series of byte strings, in their order.
type digest uint64

// add goes by way of a string, which is hashed in one piece and several times as fast.
func (d *digest) add(data []byte) {
	*d = digest(maphash.Comparable(seed, struct {
		before digest
		length int
		data   string
	}{*d, len(data), unsafe.String(unsafe.SliceData(data), len(data))}))
}

// addDocuments returns how many a batch has.
func (d *digest) addDocuments(batch []byte) (count int64) {
	for w := bsonwalk.Fields(batch); w.Next(); count++ {
		d.add(w.Data)
	}
	return count
}

// cleanUp is script.Send for a command that runs even if the client has left.
func cleanUp(server string, body []byte) script.Step {
	step := script.Send(server, body)
	step.Commands[0].OutlivesClient = true
	return step
}

// edited returns a whole message with changes.
func edited(r *command.Request, message []byte, e *command.Edits) []byte {
	return append(r.AppendEdited(nil, message, e), r.Tail(message)...)
}
