// Package replay decides how work that a failover has cut off is run again, and checks that its
// client could not tell: transactions, cursors, and writes that can have no number. When in doubt
// it gives up. It has no I/O and no clock. A script belongs to its request's loop. Any loop may end
// a Transaction or a Cursor, and the rest of either belongs to the request that has its Turn.
package replay

import (
	"hash/maphash"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/internal/rules"
)

// Result says how a replay has ended, or why some work has no protection. Metrics show the text.
type Result string

// The results.
const (
	Replayed Result = "replayed"

	Changed     Result = "changed"     // what the client has read is different now
	Unanswered  Result = "unanswered"  // the new primary may yet run a request of the transaction
	TooOld      Result = "too_old"     // the server may have ended the transaction before the failover did
	TooSlow     Result = "too_slow"    // a cursor took too long to catch up, or a write to run
	Interrupted Result = "interrupted" // by further failovers, or by its client's leaving
	Refused     Result = "refused"     // a server answered with an error
	Foreign     Result = "foreign"     // another instance began it

	TooLarge          Result = "too_large"
	NoMemory          Result = "no_memory"
	Unsuitable        Result = "unsuitable"
	UnknownCollection Result = "unknown_collection"

	// Over is for work that has ended, or was meant to: nothing is lost by not replaying it.
	Over Result = "over"
)

// Budget counts the bytes that a deployment's logs keep.
type Budget struct{ used atomic.Int64 }

// Used returns that count.
func (b *Budget) Used() int64 { return b.used.Load() }

// Limits bound one log, and all.
type Limits struct{ Each, All int64 }

// log is what a Transaction and a Cursor have in common: memory that is given back once, when protection ends.
type log struct {
	// Turn is for one request at a time, so that the log has the order that the server saw.
	Turn rules.Limiter

	mu     sync.Mutex
	budget *Budget
	bytes  int64
	ended  Result
}

const (
	maxWaiting = 16
	// overhead is about what a log, or an entry of one, takes beside its message.
	overhead = 256
)

func (l *log) open(budget *Budget) {
	l.budget = budget
	l.Turn.Configure(rules.Limits{Concurrent: 1, Waiting: maxWaiting})
}

// reserve is called under mu.
func (l *log) reserve(length int, limits Limits) Result {
	n := int64(length + overhead)
	switch {
	case l.bytes+n > limits.Each:
		return TooLarge
	case l.budget.used.Add(n) > limits.All:
		l.budget.used.Add(-n)
		return NoMemory
	}
	l.bytes += n
	return ""
}

// end is called under mu. It reports whether the work was protected until now.
func (l *log) end(why Result) bool {
	if l.ended != "" {
		return false
	}
	l.budget.used.Add(-l.bytes)
	l.ended, l.bytes = why, 0
	return true
}

// Ended says why the work is no longer protected, or is empty.
func (l *log) Ended() Result {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.ended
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

// cleanUp is script.Own for a command that runs even if the client has left.
func cleanUp(server string, body []byte) script.Step {
	step := script.Own(server, body)
	step.Commands[0].OutlivesClient = true
	return step
}

// edited returns a whole message with changes.
func edited(r *command.Request, message []byte, e *command.Edits) []byte {
	return append(r.AppendEdited(nil, message, e), r.Tail(message)...)
}
