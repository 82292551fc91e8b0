package command

import (
	"slices"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// ReleaseResults merges the replies to a releaseMemory that was split among servers.
type ReleaseResults struct {
	released, pinned, failed []int64
	failures                 [][]byte
	refusal                  []byte
}

// Add takes one server's reply.
func (r *ReleaseResults) Add(cursors CursorIDs, body []byte) {
	if !bsonwalk.Lookup(body, "ok").True() {
		r.refusal = slices.Clone(body)
	}
	r.released = append(r.released, cursors.in(body, "cursorsReleased")...)
	r.pinned = append(r.pinned, cursors.in(body, "cursorsCurrentlyPinned")...)
	for w := bsonwalk.Fields(bsonwalk.Lookup(body, "cursorsWithErrors").Array()); w.Next(); {
		id, _ := bsonwalk.Lookup(w.Document(), "cursorId").Int()
		failure := Replace(w.Document(), "cursorId", bsoncore.AppendInt64Element(nil, "cursorId", cursors[id]))
		r.failed, r.failures = append(r.failed, cursors[id]), append(r.failures, failure)
	}
}

// Fate is always Alive, since the command ends no cursor.
func (*ReleaseResults) Fate(int64) Fate { return Alive }

// Document returns the reply about ids, or a server's refusal if there was one.
func (r *ReleaseResults) Document(ids []int64) []byte {
	if r.refusal != nil {
		return r.refusal
	}
	found, failures := slices.Concat(r.released, r.pinned, r.failed), bsoncore.NewArrayBuilder()
	slices.Sort(found)
	for _, failure := range r.failures {
		failures.AppendDocument(failure)
	}
	return Success(AppendIDs(nil, "cursorsReleased", r.released),
		AppendIDs(nil, "cursorsNotFound", slices.DeleteFunc(slices.Clone(ids), func(id int64) bool {
			_, isFound := slices.BinarySearch(found, id)
			return isFound
		})),
		AppendIDs(nil, "cursorsCurrentlyPinned", r.pinned),
		bsoncore.AppendArrayElement(nil, "cursorsWithErrors", failures.Build()))
}
