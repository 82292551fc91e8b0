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
	seen      command.Timestamp // how far its member had got at the last batch, at the query's read concern; 0 for a snapshot
	snapshot  bool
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
	q := Query{body: reopening(body, first), snapshot: first.SnapshotTime() != 0}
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
		query = command.With(command.Replace(query, "readConcern", nil), command.AppendSnapshot(nil, at))
	}
	return query
}

// Record adds a batch that the client is given.
func (q *Query) Record(reply *command.Reply) {
	q.delivered += q.digest.addDocuments(reply.Batch())
	if !q.snapshot {
		q.seen = max(q.seen, reply.OperationTime)
	}
}

// Members that are behind are tried so often, with a pause once each has been.
const maxBehind, behindPause = 25, 200 * time.Millisecond

// Reopen is the script that runs a cursor's query again, and reads past what the client has.
type Reopen struct {
	Result Result
	// Server and ID are the new cursor's. ID is 0 if nothing is left to read.
	Server string
	ID     int64

	told    Query
	query   command.Request
	maxTime time.Duration
	ended   func() Result
	next    func(script.Result, *command.Reply) script.Step
	behind  []string // each member that has had older data, for each time that it had
	lookUp  *LookUp  // nil unless its command is running
	read    int64
	digest  digest
}

// NewReopen starts the query again. maxTime bounds the reading, and it stops as soon as ended returns a reason.
func NewReopen(told Query, maxTime time.Duration, ended func() Result) (*Reopen, script.Step) {
	r := &Reopen{told: told, maxTime: maxTime, ended: ended}
	step := r.open(0)
	_ = r.query.Parse(slices.Clone(step.Commands[0].Message)) // it has been parsed before
	return r, step
}

func (r *Reopen) open(delay time.Duration) script.Step {
	r.next = r.opened
	step := script.Send("", r.told.body)
	step.Commands[0].Avoid, step.Commands[0].Delay = r.behind, delay
	return step
}

// Continue takes the query's reply, then those of the look-up, then the batches.
func (r *Reopen) Continue(result script.Result) script.Step {
	reply := result.Reply()
	switch {
	case r.Result != "": // it was the kill
		return script.Step{}
	case r.next == nil: // it was that of a cursor on a member that is behind
		return r.tryAgain()
	case result.TimedOut:
		return r.giveUp(TooSlow)
	case reply.Interrupted() && !result.Spent:
		return r.giveUp(Interrupted)
	case !reply.OK:
		return r.giveUp(Refused)
	}
	return r.next(result, reply)
}

// opened relies on the empty first batch: every document is read after this reply's operationTime.
func (r *Reopen) opened(result script.Result, reply *command.Reply) script.Step {
	r.ID, r.Server = reply.CursorID, result.Server
	if reply.OperationTime >= r.told.seen {
		r.read += r.digest.addDocuments(reply.Batch())
		r.lookUp, r.next = NewLookUp(&r.query, true), r.checkCollections // after the query, whose cursor dies with its collection
		step := script.Send(r.Server, r.lookUp.Command())
		step.Limit = r.maxTime
		return step
	}
	return r.leaveBehind()
}

func (r *Reopen) leaveBehind() script.Step {
	r.behind, r.next, r.lookUp = append(r.behind, r.Server), nil, nil
	r.read, r.digest = 0, 0
	if r.ID == 0 {
		return r.tryAgain()
	}
	return r.kill()
}

func (r *Reopen) tryAgain() script.Step {
	switch {
	case len(r.behind) >= maxBehind:
		return r.giveUp(Behind)
	case slices.Contains(r.behind[:len(r.behind)-1], r.Server):
		return r.open(behindPause)
	}
	return r.open(0)
}

func (r *Reopen) checkCollections(result script.Result, reply *command.Reply) script.Step {
	collections, done := r.lookUp.Take(result.Body)
	switch {
	case reply.OperationTime < r.told.seen: // MongoDB 4.2 gives a majority read the set's time, though the member has not got there
		return r.leaveBehind()
	case !done:
		return script.Send(r.Server, r.lookUp.Command())
	case collections != r.told.Collections:
		return r.giveUp(Changed)
	}
	r.lookUp, r.next = nil, r.takeBatch
	return r.readOn()
}

func (r *Reopen) takeBatch(_ script.Result, reply *command.Reply) script.Step {
	r.ID = reply.CursorID
	r.read += r.digest.addDocuments(reply.Batch())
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
	return r.kill()
}

func (r *Reopen) kill() script.Step {
	id := r.ID
	r.ID = 0
	return cleanUp(r.Server, command.KillCursor(r.query.DB, r.query.Collection(), id, []byte(r.query.APIFields())))
}

// Abandon kills the new cursor.
func (r *Reopen) Abandon() script.Step {
	if r.Result != "" {
		return script.Step{}
	}
	return r.giveUp(Over)
}
