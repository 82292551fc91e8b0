package replay

import (
	"cmp"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// Collections tells a collection or a view from any other that has had its name. Zero is unknown.
type Collections uint64

// maxViews is how deep a server lets views be nested.
const maxViews = 20

// LookUp finds what a query reads: its collection's UUID, or a view's definition and what that is on.
type LookUp struct {
	db, name, api string
	digest        digest
	depth         int
}

// NewLookUp shares no memory with the query.
func NewLookUp(query *command.Request) *LookUp {
	return &LookUp{db: string(query.DB), name: string(query.Collection()), api: query.APIFields()}
}

// Key is the same for all that would find the same.
func (l *LookUp) Key() string { return l.db + "." + l.name }

// Command returns the next one to run.
func (l *LookUp) Command() []byte {
	b := bsoncore.NewDocumentBuilder().AppendInt32("listCollections", 1).StartDocument("filter").AppendString("name", l.name).FinishDocument()
	return command.With(b.StartDocument("$readPreference").AppendString("mode", "primaryPreferred").FinishDocument().AppendString("$db", l.db).Build(), []byte(l.api))
}

// Take reads its reply.
func (l *LookUp) Take(reply []byte) (_ Collections, done bool) {
	entries, _ := command.Listed(reply)
	l.depth++
	if len(entries) != 1 || l.depth > maxViews {
		return 0, true
	}
	if id := bsonwalk.Lookup(bsonwalk.Lookup(entries[0], "info").Document(), "uuid").Binary(); id != nil {
		l.digest.add(id)
		return Collections(l.digest | 1), true
	}
	options := bsonwalk.Lookup(entries[0], "options").Document()
	l.digest.add(options)
	l.name = cmp.Or(string(bsonwalk.Lookup(options, "viewOn").Text()), "system.buckets."+l.name) // which has a time series' data
	return 0, false
}
