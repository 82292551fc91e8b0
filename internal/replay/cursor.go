package replay

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// Cursor is a query, and how much of its result the client has been given.
type Cursor struct {
	log
	query      []byte // guarded by mu, as is collection
	collection Collection

	// Session is the one that each getMore must name.
	Session [16]byte
	// Home is the process that has the cursor.
	Home      Process
	delivered int64
	digest    digest
}

// Process tells a member that has restarted from one that has not.
type Process struct {
	ID         bson.ObjectID // zero before MongoDB 4.4
	Generation uint64        // of its pool, which must do there
}

// Replaced reports whether now is another process.
func (p Process) Replaced(now Process) bool {
	return now.ID != p.ID || p.ID.IsZero() && now.Generation != p.Generation
}

// SuitsCursor reports whether a request's cursor could be opened again.
func SuitsCursor(r *command.Request) bool {
	for range r.Sequences() {
		return false
	}
	return r.Kind == command.Read && (r.Is("find") || r.Is("aggregate")) && r.Collection() != nil &&
		!r.Tailable && !r.InTransaction && !r.Controls && r.Ordinary()
}

// NewCursor takes a query's body, as it was sent, and its first batch. A cursor over the limits has Ended at once.
func NewCursor(budget *Budget, limits Limits, query []byte, first *command.Reply) *Cursor {
	c := &Cursor{Session: command.SessionOf(query)}
	c.open(budget)
	if why := c.reserve(len(query), limits); why != "" {
		c.end(why)
		return c
	}
	c.query = reopening(query, first)
	c.Record(first)
	return c
}

// reopening returns the query with an empty first batch, and at the time of the snapshot that it has read, if any.
func reopening(query []byte, first *command.Reply) []byte {
	none := bsoncore.AppendInt32Element(nil, "batchSize", 0)
	if bsonwalk.Lookup(query, "aggregate").Present() {
		query = command.Replace(query, "cursor", bsoncore.AppendDocumentElement(nil, "cursor", bsoncore.BuildDocument(nil, none)))
	} else {
		query = command.With(command.Replace(query, "batchSize", nil), none)
	}
	if at := first.SnapshotTime(); at != 0 {
		concern := bsoncore.BuildDocument(nil, bsoncore.AppendStringElement(nil, "level", "snapshot"), at.Append(nil, "atClusterTime"))
		query = command.With(command.Replace(query, "readConcern", nil), bsoncore.AppendDocumentElement(nil, "readConcern", concern))
	}
	return query
}

// Record adds a batch that the client is given.
func (c *Cursor) Record(reply *command.Reply) { c.delivered += c.digest.addDocuments(reply.Batch()) }

// End stops protecting the cursor, and reports whether it was. c may be nil.
func (c *Cursor) End(why Result) bool {
	if c == nil {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.query = nil
	return c.end(why)
}

// SetCollection says what the query's collection was when it began.
func (c *Cursor) SetCollection(collection Collection) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.collection = collection
}

// Reopen is the script that runs a cursor's query again, and reads past what the client has.
type Reopen struct {
	Result Result
	// Server and ID are the new cursor's. ID is 0 if nothing is left to read.
	Server string
	ID     int64

	cursor     *Cursor
	query      command.Request
	collection Collection
	lookUp     *LookUp // nil unless its command is running
	maxTime    time.Duration
	read       int64
	digest     digest
}

// Replay starts the query again, unless the result says why not. maxTime bounds the reading.
func (c *Cursor) Replay(maxTime time.Duration) (*Reopen, script.Step) {
	c.mu.Lock()
	defer c.mu.Unlock()
	r := &Reopen{Result: c.ended, cursor: c, collection: c.collection, maxTime: maxTime}
	if r.Result == "" && c.collection == 0 {
		r.Result = UnknownCollection
	}
	if r.Result != "" {
		return r, script.Step{}
	}
	step := script.Own("", c.query)
	_ = r.query.Parse(slices.Clone(step.Commands[0].Message)) // it has been parsed before
	return r, step
}

// Continue takes the query's reply, then those of the look-up, then the batches.
func (r *Reopen) Continue(result script.Result) script.Step {
	if r.Result != "" { // it was the kill
		return script.Step{}
	}
	reply, opened := result.Reply(), r.Server != ""
	switch {
	case result.TimedOut:
		return r.giveUp(TooSlow)
	case reply.Interrupted() && !result.Spent:
		return r.giveUp(Interrupted)
	case !reply.OK:
		return r.giveUp(Refused)
	case r.lookUp != nil:
		return r.checkCollection(result.Body)
	}
	r.ID, r.Server = reply.CursorID, result.Server
	if r.read += r.digest.addDocuments(reply.Batch()); opened {
		return r.readOn()
	}
	r.lookUp = NewLookUp(&r.query) // after the query, whose cursor dies with its collection
	step := script.Own(r.Server, r.lookUp.Command())
	step.Limit = r.maxTime
	return step
}

func (r *Reopen) checkCollection(reply []byte) script.Step {
	switch collection, done := r.lookUp.Take(reply); {
	case !done:
		return script.Own(r.Server, r.lookUp.Command())
	case collection != r.collection:
		return r.giveUp(Changed)
	}
	r.lookUp = nil
	return r.readOn()
}

// readOn asks for no more than the client has had, so that the next batch is the client's own.
func (r *Reopen) readOn() script.Step {
	left := r.cursor.delivered - r.read
	switch ended := r.cursor.Ended(); {
	case ended != "":
		return r.giveUp(ended)
	case left > 0 && r.ID != 0:
		return script.Own(r.Server, r.query.GetMore(r.ID, left))
	case left != 0 || r.digest != r.cursor.digest:
		return r.giveUp(Changed)
	}
	r.Result = Replayed
	return script.Step{}
}

func (r *Reopen) giveUp(why Result) script.Step {
	if r.Result = why; r.ID == 0 || why == Interrupted && r.lookUp == nil { // a getMore that is cut off has its cursor killed already
		return script.Step{}
	}
	return cleanUp(r.Server, command.KillCursor(r.query.DB, r.query.Collection(), r.ID, []byte(r.query.APIFields())))
}

// Abandon kills the new cursor.
func (r *Reopen) Abandon() script.Step {
	if r.Result != "" {
		return script.Step{}
	}
	return r.giveUp(Over)
}
