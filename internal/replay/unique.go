package replay

import (
	"maps"
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// A member guards a unique index's keys against a transaction on an older snapshot only if it has written them as the
// primary. A replay neither sees nor conflicts with one that it copied as a secondary, and would commit a duplicate.
// So this file keeps a replayed transaction from committing if it may have added a key to such an index. That on _id is safe.

const (
	maxChangedCollections = 64
	maxChangedFields      = 64
	// listingTime ends a listIndexes that waits behind DDL, which in turn waits for the transaction.
	listingTime = 5 * time.Second
)

// Changes are the fields that a transaction's statements may have given new values. The zero value has none.
type Changes struct {
	api     string
	fields  map[namespace]map[string]bool // a nil set stands for every field
	unknown bool                          // there are further collections
}

// ChangesOf returns those of statements that are about to be replayed.
func ChangesOf(statements []Statement) *Changes {
	c := new(Changes)
	for _, s := range statements {
		var r command.Request
		_ = r.Parse(s.message) // it has been parsed before
		c.Add(&r)
	}
	return c
}

// Add takes a further statement, and shares no memory with it.
func (c *Changes) Add(r *command.Request) {
	if r.Kind == command.Read || r.Kind == command.GetMore || r.Is("delete") {
		return
	}
	c.api = r.APIFields()
	r.EachEffect(func(e command.Effect) {
		n := namespace{string(e.DB), string(e.Collection)}
		_, known := c.fields[n]
		switch {
		case e.Like == "delete":
		case e.Scope != command.OneCollection || !known && len(c.fields) == maxChangedCollections:
			c.unknown = true
		default:
			c.addFields(n, r)
		}
	})
}

func (c *Changes) addFields(n namespace, r *command.Request) {
	if c.fields == nil {
		c.fields = map[namespace]map[string]bool{}
	}
	fields, known := c.fields[n]
	if known && fields == nil {
		return
	}
	if !known {
		fields = map[string]bool{}
	}
	fits := true
	named := r.EachChangedField(func(name []byte) {
		fits = fits && len(fields) < maxChangedFields && len(name) <= 255
		if fits {
			fields[string(name)] = true
		}
	})
	if !named || !fits {
		fields = nil
	}
	c.fields[n] = fields
}

// Any reports whether there is something to check. c may be nil.
func (c *Changes) Any() bool { return c != nil && (c.unknown || len(c.fields) > 0) }

// IndexCheck is the script that looks for a unique index on what a replayed transaction has changed.
// The transaction's locks keep each collection's indexes as they are.
type IndexCheck struct {
	// Result is Replayed if the transaction may commit.
	Result Result

	changes *Changes
	primary Primary
	left    []namespace
}

// CheckIndexes is for changes of which there are Any.
func CheckIndexes(c *Changes, primary Primary) (*IndexCheck, script.Step) {
	check := &IndexCheck{changes: c, primary: primary, left: slices.Collect(maps.Keys(c.fields))}
	if c.unknown {
		check.Result = UnknownCollection
		return check, script.Step{}
	}
	step := check.next()
	step.Limit = listingTime
	return check, step
}

func (c *IndexCheck) next() script.Step {
	if len(c.left) == 0 {
		c.Result = Replayed
		return script.Step{}
	}
	list := bsoncore.NewDocumentBuilder().AppendString("listIndexes", c.left[0].name).AppendString("$db", c.left[0].db)
	return script.Send(c.primary.Address, command.With(list.Build(), []byte(c.changes.api)))
}

// Continue takes one collection's indexes.
func (c *IndexCheck) Continue(result script.Result) script.Step {
	reply, fields := result.Reply(), c.changes.fields[c.left[0]]
	indexes, complete := command.Listed(result.Body)
	switch {
	case !result.TimedOut && !result.Spent && (reply.Interrupted() || result.Election != c.primary.Election):
		c.Result = Interrupted
	case !complete && reply.Code != command.NamespaceNotFound: // which the transaction itself creates, with no index
		c.Result = UnknownCollection
	case slices.ContainsFunc(indexes, func(index []byte) bool { return mayGainUniqueKey(index, fields) }):
		c.Result = UniqueIndex
	default:
		c.left = c.left[1:]
		return c.next()
	}
	return script.Step{}
}

func mayGainUniqueKey(index []byte, changed map[string]bool) bool {
	unique := bsonwalk.Lookup(index, "unique").True() || bsonwalk.Lookup(index, "prepareUnique").True()
	if !unique || bsonwalk.Lookup(index, "clustered").True() {
		return false
	}
	for key := bsonwalk.Fields(bsonwalk.Lookup(index, "key").Document()); key.Next(); {
		if changed == nil || changed[string(command.TopField(key.Key))] {
			return true
		}
	}
	return bsonwalk.Lookup(index, "partialFilterExpression").Present()
}

// Abandon leaves the transaction unchecked.
func (c *IndexCheck) Abandon() script.Step {
	c.Result = Interrupted
	return script.Step{}
}
