package replay

import (
	"slices"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// Query is a cursor's, with how much of its result the client has been given.
type Query struct {
	// Collections says what it read when it began.
	Collections Collections

	body      []byte
	delivered int64
	digest    digest
}

// SuitsCursor reports whether a request's cursor could be opened again.
func SuitsCursor(r *command.Request) bool {
	for range r.Sequences() {
		return false
	}
	return r.Kind == command.Read && (r.Is("find") || r.Is("aggregate")) && r.Collection() != nil &&
		!r.Tailable && !r.InTransaction && !r.Controls && r.Ordinary()
}

// NewQuery takes a request and its first batch, and shares no memory with them.
func NewQuery(r *command.Request, first *command.Reply) Query {
	body := []byte(r.Body)
	if r.DefaultPreference != nil {
		body = command.With(body, bsoncore.AppendDocumentElement(nil, "$readPreference", r.DefaultPreference))
	}
	q := Query{body: reopening(body, first)}
	q.Record(first)
	return q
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
func (q *Query) Record(reply *command.Reply) { q.delivered += q.digest.addDocuments(reply.Batch()) }

// Reopen is the script that runs a cursor's query again, and reads past what the client has.
type Reopen struct {
	Result Result
	// Server and ID are the new cursor's. ID is 0 if nothing is left to read.
	Server string
	ID     int64

	told    Query
	query   command.Request
	lookUp  *LookUp // nil unless its command is running
	maxTime time.Duration
	ended   func() Result
	read    int64
	digest  digest
}

// NewReopen starts the query again. maxTime bounds the reading, and it stops as soon as ended returns a reason.
func NewReopen(told Query, maxTime time.Duration, ended func() Result) (*Reopen, script.Step) {
	r, step := &Reopen{told: told, maxTime: maxTime, ended: ended}, script.Send("", told.body)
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
	r.read += r.digest.addDocuments(reply.Batch())
	if opened {
		return r.readOn()
	}
	r.lookUp = NewLookUp(&r.query) // after the query, whose cursor dies with its collection
	step := script.Send(r.Server, r.lookUp.Command())
	step.Limit = r.maxTime
	return step
}

func (r *Reopen) checkCollection(reply []byte) script.Step {
	collections, done := r.lookUp.Take(reply)
	switch {
	case !done:
		return script.Send(r.Server, r.lookUp.Command())
	case collections != r.told.Collections:
		return r.giveUp(Changed)
	}
	r.lookUp = nil
	return r.readOn()
}

// readOn asks for no more than the client has had, so that the next batch is the client's own.
func (r *Reopen) readOn() script.Step {
	left := r.told.delivered - r.read
	switch ended := r.ended(); {
	case ended != "":
		return r.giveUp(ended)
	case left > 0 && r.ID != 0:
		return script.Send(r.Server, r.query.GetMore(r.ID, left))
	case left != 0 || r.digest != r.told.digest:
		return r.giveUp(Changed)
	}
	r.Result = Replayed
	return script.Step{}
}

func (r *Reopen) giveUp(why Result) script.Step {
	r.Result = why
	if r.ID == 0 || why == Interrupted && r.lookUp == nil { // a getMore that is cut off has its cursor killed already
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
