package command

import (
	"maps"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// KillCursor returns a command that kills one cursor, with further whole fields.
func KillCursor(db, collection []byte, id int64, fields ...[]byte) []byte {
	return bsoncore.BuildDocument(nil,
		bsoncore.AppendStringElement(nil, "killCursors", string(collection)),
		AppendIDs(nil, "cursors", []int64{id}), slices.Concat(fields...),
		bsoncore.AppendStringElement(nil, "$db", string(db)))
}

// cursorsKey names the field of a killCursors or a releaseMemory that has the ids.
func (r *Request) cursorsKey() string {
	if r.Is("releaseMemory") {
		return "releaseMemory"
	}
	return "cursors"
}

// CursorIDs returns the ids that the request names, or nil if they are not
// all of the one type that a server accepts.
func (r *Request) CursorIDs() []int64 { return idsOf(bsonwalk.Lookup(r.Body, r.cursorsKey()).Array()) }

func idsOf(array []byte) (ids []int64) {
	for w := bsonwalk.Fields(array); w.Next(); {
		if w.Type != bsoncore.TypeInt64 {
			return nil
		}
		id, _ := w.Int()
		ids = append(ids, id)
	}
	return ids
}

// WithCursorIDs returns the request's body for just these ids.
func (r *Request) WithCursorIDs(ids []int64) []byte {
	return Replace(r.Body, r.cursorsKey(), AppendIDs(nil, r.cursorsKey(), ids))
}

// AppendIDs appends a field that is an array of cursor ids.
func AppendIDs(dst []byte, key string, ids []int64) []byte {
	start, dst := bsoncore.AppendArrayElementStart(dst, key)
	for i, id := range ids {
		dst = bsoncore.AppendInt64Element(dst, strconv.Itoa(i), id)
	}
	return endDocument(dst, start)
}

// Fate is what became of a cursor. A later value outranks an earlier one, since only
// one server has the cursor and the others all say "not found".
type Fate int

// The fates.
const (
	NotFound Fate = iota
	Undetermined
	Alive
	Killed
)

var stateKeys = [...]string{NotFound: "cursorsNotFound", Undetermined: "cursorsUnknown", Alive: "cursorsAlive", Killed: "cursorsKilled"}

// CursorIDs has the id that a client knows for each that one server was asked about.
type CursorIDs map[int64]int64

// in returns the client's ids for those in an array of a reply.
func (c CursorIDs) in(body []byte, key string) []int64 {
	ids := idsOf(bsonwalk.Lookup(body, key).Array())
	for i, id := range ids {
		ids[i] = c[id]
	}
	return ids
}

// KillResults merges the replies to a killCursors that was split among servers.
type KillResults struct {
	states  map[int64]Fate
	refusal []byte
	// The times are the earliest, since a session would have its next read wait for them.
	times []byte
	time  Timestamp
}

// Add takes one server's reply.
func (k *KillResults) Add(cursors CursorIDs, body []byte) {
	reply := ReplyOf(body)
	if !reply.OK {
		if !reply.Interrupted() && reply.Code != ExceededTimeLimit {
			k.refusal = slices.Clone(body)
		}
		fate := Undetermined
		if reply.Code == Unauthorized {
			fate = Alive
		}
		k.raise(slices.Collect(maps.Values(cursors)), fate)
		return
	}
	if k.times == nil || reply.OperationTime < k.time {
		k.times, k.time = append(Fields(body, "$clusterTime"), Fields(body, "operationTime")...), reply.OperationTime
	}
	for state, key := range stateKeys {
		k.raise(cursors.in(body, key), Fate(state))
	}
}

func (k *KillResults) raise(ids []int64, state Fate) {
	if k.states == nil {
		k.states = map[int64]Fate{}
	}
	for _, id := range ids {
		k.states[id] = max(k.states[id], state)
	}
}

// Fate returns what the replies say of a cursor.
func (k *KillResults) Fate(id int64) Fate { return k.states[id] }

// Gone reports whether the cursor is known not to exist any more.
func (f Fate) Gone() bool { return f == Killed || f == NotFound }

// Document returns the reply about ids, or a server's refusal if there was one.
func (k *KillResults) Document(ids []int64) []byte {
	if k.refusal != nil {
		return k.refusal
	}
	var fields [][]byte
	for _, state := range [...]Fate{Killed, NotFound, Alive, Undetermined} {
		with := slices.DeleteFunc(slices.Clone(ids), func(id int64) bool { return k.states[id] != state })
		fields = append(fields, AppendIDs(nil, stateKeys[state], with))
	}
	return With(Success(fields...), k.times)
}
