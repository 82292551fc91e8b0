package replay

import (
	"cmp"
	"slices"
	"strconv"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Collections tells the collections and views that some work has used from any others that have had their names. Zero is unknown.
type Collections uint64

// maxLookUps bounds the commands of one LookUp. A server lets views be nested 20 deep.
const maxLookUps = 64

type namespace struct{ db, name string }

// LookUp finds what a request uses: each collection's UUID, and each view's definition and what that is on.
type LookUp struct {
	api       string
	named     []namespace // by the request, its own first
	mustExist bool        // its own must

	found  []namespace // named, and what their views name
	next   int
	digest digest
	opaque bool // something is not named
}

// NewLookUp shares no memory with the request. A cursor's own collection must exist.
func NewLookUp(r *command.Request, ofCursor bool) *LookUp {
	l := &LookUp{api: r.APIFields(), mustExist: ofCursor}
	l.add(r)
	l.named = l.found
	return l
}

// Again returns a look-up of the same names that has yet to begin.
func (l *LookUp) Again() *LookUp {
	return &LookUp{api: l.api, named: l.named, mustExist: l.mustExist, found: slices.Clone(l.named)}
}

func (l *LookUp) add(r *command.Request) {
	r.EachEffect(func(e command.Effect) {
		switch n := (namespace{string(e.DB), string(e.Collection)}); {
		case e.Scope > command.Database || len(l.found) == maxLookUps:
			l.opaque = true
		case e.Scope == command.OneCollection && !slices.Contains(l.found, n):
			l.found = append(l.found, n)
		}
	})
}

// Empty reports whether the request names no collection.
func (l *LookUp) Empty() bool { return len(l.named) == 0 }

// Key is the same for all that would find the same.
func (l *LookUp) Key() string {
	var key []byte
	for _, n := range l.named {
		key = append(append(append(append(key, n.db...), 0), n.name...), 0)
	}
	return string(strconv.AppendBool(strconv.AppendBool(key, l.mustExist), l.opaque))
}

// Command returns the next one to run.
func (l *LookUp) Command() []byte {
	n := l.found[l.next]
	b := bsoncore.NewDocumentBuilder().AppendInt32("listCollections", 1).StartDocument("filter").AppendString("name", n.name).FinishDocument()
	return command.With(b.StartDocument("$readPreference").AppendString("mode", "primaryPreferred").FinishDocument().AppendString("$db", n.db).Build(), []byte(l.api))
}

// Take reads its reply.
func (l *LookUp) Take(reply []byte) (_ Collections, done bool) {
	entries, complete := command.Listed(reply)
	switch {
	case !complete || len(entries) == 0 && l.next == 0 && l.mustExist:
		return 0, true
	case len(entries) == 0:
		l.digest.add(nil)
	default:
		l.identify(l.found[l.next], entries[0])
	}
	l.next++
	if l.opaque {
		return 0, true
	}
	return Collections(l.digest | 1), l.next == len(l.found)
}

func (l *LookUp) identify(n namespace, entry []byte) {
	if id := bsonwalk.Lookup(bsonwalk.Lookup(entry, "info").Document(), "uuid").Binary(); id != nil {
		l.digest.add(id)
		return
	}
	options := bsonwalk.Lookup(entry, "options").Document()
	l.digest.add(options)
	source := cmp.Or(string(bsonwalk.Lookup(options, "viewOn").Text()), "system.buckets."+n.name) // which has a time series' data
	var view command.Request
	_ = view.Parse(opmsg.AppendMsg(nil, 0, 0, 0, bsoncore.BuildDocument(nil, // its parts have been parsed before
		bsoncore.AppendStringElement(nil, "aggregate", source), command.Fields(options, "pipeline"), bsoncore.AppendStringElement(nil, "$db", n.db))))
	l.add(&view)
}
