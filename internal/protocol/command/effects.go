package command

import (
	"bytes"
	"strings"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Scope says which parts of a Target are known.
type Scope uint8

// The scopes.
const (
	OneCollection Scope = iota
	Database            // the database itself, and none of its collections
	AnyCollection       // of the database: all of them, or one whose name the request does not show
	Anywhere            // in any database
)

// Target is what an Effect is on. Its names point into the request, and are no longer than a server allows.
type Target struct {
	Scope          Scope
	DB, Collection []byte
}

// Effect is one thing that a request asks for.
type Effect struct {
	// Like is another command that has this effect, as "delete" is for a findAndModify that removes. It may be empty.
	Like string
	Target
}

// maxNesting is beyond what a server allows of pipelines in pipelines, and of applyOps in applyOps.
const maxNesting = 64

// namespaceCommands take "db.collection" as their argument. A mongos knows two of them in lower case too.
var namespaceCommands = setOf(`renameCollection dataSize splitVector autoSplitVector cloneCollection cleanupOrphaned
	shardCollection shardcollection reshardCollection rewriteCollection unshardCollection moveCollection refineCollectionShardKey
	moveChunk movechunk moveRange split mergeChunks mergeAllChunksOnShard clearJumboFlag analyzeShardKey configureQueryAnalyzer
	configureCollectionBalancing balancerCollectionStatus`)

func setOf(names string) map[string]bool {
	set := map[string]bool{}
	for name := range strings.FieldsSeq(names) {
		set[name] = true
	}
	return set
}

// EachEffect visits all that the request itself names, at least once each, and the request's own namespace first.
// Where a server may accept a field twice, each value counts.
func (r *Request) EachEffect(visit func(Effect)) {
	w := effects{visit: visit}
	w.command(r.Msg, databaseOf(r.DB), "")
}

type effects struct {
	visit     func(Effect)
	depth     int
	explained bool // nothing is written
}

func (e *effects) add(on Target, like ...string) {
	if e.explained || len(like) == 0 {
		e.visit(Effect{Target: on})
		return
	}
	for _, name := range like {
		e.visit(Effect{name, on})
	}
}

// inner returns the walk for one level further down, or false if it has given up there and assumed the worst.
func (e *effects) inner() (effects, bool) {
	if e.depth == maxNesting {
		e.add(Target{Scope: Anywhere}, "insert", "update", "delete", "drop")
	}
	return effects{e.visit, e.depth + 1, e.explained}, e.depth < maxNesting
}

// command walks the request, or a command inside it. like is that of its effect on its own namespace.
func (e *effects) command(m opmsg.Msg, db Target, like string) {
	fields := bsonwalk.Fields(m.Body)
	fields.Next()
	info := lookUp(fields.Key)
	subject := db.subjectOf(info, fields.Key, fields.Value)
	switch info.Name {
	case "explain":
		if inner, ok := e.inner(); ok {
			inner.explained = true
			inner.command(opmsg.Msg{Body: fields.Document()}, db, "")
		}
	case "bulkWrite":
		e.bulkWrite(m, db)
	case "findAndModify":
		e.findAndModify(m.Body, subject)
	case "getMore":
		e.add(db.collection(bsonwalk.Lookup(m.Body, "collection")))
	default:
		e.add(subject, like)
		e.sideEffects(info.Name, m, db, subject)
	}
}

func (e *effects) bulkWrite(m opmsg.Msg, db Target) {
	empty := true
	eachBulkWrite(m, func(verb string, namespace bsonwalk.Value) {
		e.add(namespaceOf(namespace), verb)
		empty = false
	})
	if empty {
		e.add(db)
	}
}

func (e *effects) findAndModify(body []byte, subject Target) {
	like := "update"
	for w := bsonwalk.Fields(body); w.Next(); {
		if w.Is("remove") && w.True() {
			like = "delete"
		}
	}
	e.add(subject, like)
}

// sideEffects adds what a command does beyond what its name and its argument say.
func (e *effects) sideEffects(name string, m opmsg.Msg, db, subject Target) {
	switch name {
	case "aggregate":
		eachOf(m, "pipeline", func(stage []byte) bool {
			e.stage(stage, db)
			return true
		})
	case "createIndexes":
		eachOf(m, "indexes", func(index []byte) bool {
			e.options(index, db, subject)
			return true
		})
	case "applyOps":
		eachOf(m, "applyOps", func(entry []byte) bool {
			e.oplogEntry(entry)
			return true
		})
	case "create", "collMod":
		e.options(m.Body, db, subject)
	case "deleteIndexes":
		e.add(subject, "dropIndexes")
	case "dropDatabase":
		e.add(db.anyCollection(), "drop")
	case "convertToCapped":
		e.add(subject, "delete")
	case "cloneCollectionAsCapped":
		e.add(db.collection(bsonwalk.Lookup(m.Body, "toCollection")), "create", "insert")
	case "renameCollection":
		e.rename(m.Body, subject)
	case "mapReduce":
		e.mapReduce(m.Body, db)
	}
}

// options finds a view's sources, and the settings with which a server deletes documents by itself.
func (e *effects) options(doc []byte, db, subject Target) {
	for w := bsonwalk.Fields(doc); w.Next(); {
		switch string(w.Key) {
		case "expireAfterSeconds", "cappedSize", "cappedMax":
			if string(w.Text()) != "off" {
				e.add(subject, "delete")
			}
		case "capped":
			if w.True() {
				e.add(subject, "delete")
			}
		case "index":
			if bsonwalk.Lookup(w.Document(), "expireAfterSeconds").Present() {
				e.add(subject, "delete")
			}
		case "viewOn":
			e.add(db.collection(w.Value))
		case "pipeline":
			e.pipeline(w.Array(), db)
		}
	}
}

// rename drops its source too: under another name, no rule would guard the documents.
func (e *effects) rename(body []byte, source Target) {
	e.add(source, "drop")
	replaces := false
	for w := bsonwalk.Fields(body); w.Next(); {
		replaces = replaces || w.Is("dropTarget") && w.True()
	}
	for w := bsonwalk.Fields(body); w.Next(); {
		if w.Is("to") {
			e.output(namespaceOf(w.Value), replaces)
		}
	}
}

func (e *effects) output(to Target, replaces bool) {
	e.add(to, "create", "insert")
	if replaces {
		e.add(to, "drop")
	}
}

func (e *effects) mapReduce(body []byte, db Target) {
	for w := bsonwalk.Fields(body); w.Next(); {
		if !w.Is("out") {
			continue
		}
		if w.Document() == nil {
			e.output(db.collection(w.Value), true)
		}
		in := db.within(w.Document())
		for out := bsonwalk.Fields(w.Document()); out.Next(); {
			switch string(out.Key) {
			case "replace", "normal":
				e.output(in.collection(out.Value), true)
			case "merge", "reduce":
				e.add(in.collection(out.Value), "insert", "update")
			}
		}
	}
}

func (e *effects) pipeline(stages []byte, db Target) {
	inner, ok := e.inner()
	for w := bsonwalk.Fields(stages); ok && w.Next(); {
		inner.stage(w.Document(), db)
	}
}

func (e *effects) stage(stage []byte, db Target) {
	for w := bsonwalk.Fields(stage); w.Next(); {
		switch string(w.Key) {
		case "$out":
			e.output(db.reference(w.Value), true)
		case "$merge":
			e.merge(w.Value, db)
		case "$lookup", "$graphLookup", "$unionWith":
			e.join(w.Value, db)
		case "$facet":
			e.pipelines(w.Document(), db)
		case "$rankFusion", "$scoreFusion":
			e.pipelines(bsonwalk.Lookup(bsonwalk.Lookup(w.Document(), "input").Document(), "pipelines").Document(), db)
		}
	}
}

func (e *effects) pipelines(byName []byte, db Target) {
	for w := bsonwalk.Fields(byName); w.Next(); {
		e.pipeline(w.Array(), db)
	}
}

func (e *effects) merge(spec bsonwalk.Value, db Target) {
	if spec.Document() != nil {
		spec = bsonwalk.Lookup(spec.Document(), "into")
	}
	e.add(db.reference(spec), "insert", "update")
}

func (e *effects) join(spec bsonwalk.Value, db Target) {
	if spec.Document() == nil {
		e.add(db.collection(spec))
		return
	}
	db = db.within(spec.Document())
	for w := bsonwalk.Fields(spec.Document()); w.Next(); {
		switch string(w.Key) {
		case "from", "coll":
			e.add(db.reference(w.Value))
		case "pipeline":
			e.pipeline(w.Array(), db)
		}
	}
}

func (e *effects) oplogEntry(entry []byte) {
	on := namespaceOf(bsonwalk.Lookup(entry, "ns"))
	if bsonwalk.Lookup(entry, "ui").Present() { // a server goes by this UUID, whatever the name
		on = Target{Scope: Anywhere}
	}
	switch string(bsonwalk.Lookup(entry, "op").Text()) {
	case "n":
	case "i":
		e.add(on, "insert", "update") // it replaces a document that has the same _id
	case "u":
		e.add(on, "update")
	case "d":
		e.add(on, "delete")
	case "c":
		e.oplogCommand(bsonwalk.Lookup(entry, "o").Document(), on)
	default:
		e.add(on, "insert", "update", "delete", "drop")
	}
}

func (e *effects) oplogCommand(body []byte, on Target) {
	inner, ok := e.inner()
	name := bsonwalk.Fields(body)
	if !ok || !name.Next() {
		return
	}
	like := lookUp(name.Key).Name
	if on.Scope != Anywhere {
		on = databaseOf(on.DB)
	}
	byUUID := on.Scope == Anywhere || bsonwalk.Lookup(body, "dropTarget").Binary() != nil
	if like == "renameCollection" && byUUID {
		inner.add(Target{Scope: Anywhere}, "drop")
	}
	inner.options(body, on, on.collection(name.Value)) // here an index's options stand beside the command's name
	inner.command(opmsg.Msg{Body: body}, on, like)
}

// nameOf returns nil unless a server would take the value as a name.
func nameOf(v bsonwalk.Value) []byte {
	if v.Type == bsoncore.TypeSymbol {
		v.Type = bsoncore.TypeString
	}
	return v.Text()
}

func databaseOf(name []byte) Target {
	return Target{Scope: Database, DB: name[:min(len(name), maxDatabaseName)]}
}

// namespaceOf reads "db.collection".
func namespaceOf(v bsonwalk.Value) Target {
	if nameOf(v) == nil {
		return Target{Scope: Anywhere}
	}
	db, collection, _ := bytes.Cut(nameOf(v), []byte("."))
	return databaseOf(db).named(collection)
}

// subjectOf returns what a command's argument names in the database t.
func (t Target) subjectOf(info *Info, name []byte, argument bsonwalk.Value) Target {
	_, isNumber := argument.Int()
	switch {
	case info.onCollection && !isNumber:
		return t.collection(argument)
	case namespaceCommands[string(name)] || namespaceCommands[info.Name]:
		return namespaceOf(argument)
	}
	return t
}

func (t Target) anyCollection() Target { return Target{Scope: max(t.Scope, AnyCollection), DB: t.DB} }

func (t Target) collection(v bsonwalk.Value) Target { return t.named(nameOf(v)) }

func (t Target) named(collection []byte) Target {
	if t.Scope == Anywhere || collection == nil || len(collection) > maxNamespace {
		return t.anyCollection()
	}
	return Target{OneCollection, t.DB, collection}
}

// within returns the database that the field db of doc names, or else t.
func (t Target) within(doc []byte) Target {
	found := false
	for w := bsonwalk.Fields(doc); w.Next(); {
		if !w.Is("db") {
			continue
		}
		if found || nameOf(w.Value) == nil {
			return Target{Scope: Anywhere}
		}
		if name := nameOf(w.Value); len(name) > 0 {
			t = databaseOf(name)
		}
		found = true
	}
	return t
}

// reference reads a collection's name, or {db, coll}.
func (t Target) reference(v bsonwalk.Value) Target {
	if v.Document() == nil {
		return t.collection(v)
	}
	return t.within(v.Document()).collection(bsonwalk.Lookup(v.Document(), "coll"))
}
