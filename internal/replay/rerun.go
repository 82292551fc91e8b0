package replay

import (
	"cmp"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/sdam"
)

// Primary is one member in one election. A transaction lives and dies with it.
type Primary struct {
	Address  string
	Election bson.ObjectID
}

// PrimaryOf has no election for any other server.
func PrimaryOf(s *sdam.Server) Primary { return Primary{s.Address, s.ElectionID} }

// Statement is one of a transaction's that has succeeded, and what its client was told.
type Statement struct {
	message []byte
	reply   digest
	cursor  int64 // that it has opened or continued, by the client's id
}

// NewStatement shares no memory with its arguments.
func NewStatement(r *command.Request, message []byte, reply *command.Reply) Statement {
	return Statement{slices.Clone(message), digestOf(reply), cmp.Or(r.CursorID, reply.CursorID)}
}

// digestOf covers what a reply has told its client, but for times, the election and the id of a cursor.
func digestOf(reply *command.Reply) (d digest) {
	for w := bsonwalk.Fields(reply.Body); w.Next(); {
		switch string(w.Key) {
		case "operationTime", "$clusterTime", "opTime", "electionId", "lastCommittedOpTime", "$gleStats", "$configServerState":
		case "cursor":
			d.addDocuments(reply.Batch())
			if reply.CursorID != 0 {
				d.add(nil)
			}
		default:
			d.add(w.Element())
		}
	}
	return d
}

// Rerun is the script that runs a transaction's statements on a new primary, under the client's own session and number.
type Rerun struct {
	Result Result
	// Primary has the election in which it has really run.
	Primary Primary
	// Cursors has the new primary's id for each that the client knows.
	Cursors map[int64]int64
	// Taken is set if the server refuses the number, as it does one that has committed.
	Taken bool
	// Unanswered is set if the server may yet run a statement, and MayStart if that is the first.
	Unanswered, MayStart bool

	record Record
	done   int     // statements, and then collections
	lookUp *LookUp // nil until the statements are done
	ended  func() Result
}

// Record is what it takes to run a transaction again.
type Record struct {
	Statements []Statement
	Snapshot   Snapshot
	// Used is for servers that do not notice a drop or a rename after the snapshot.
	Used []Used
}

// Used is what some of a transaction's statements have found under the names that they use.
type Used struct {
	Key         string
	LookUp      *LookUp
	Collections Collections
}

// NewRerun starts the transaction again. It stops as soon as ended returns a reason.
func NewRerun(record Record, primary Primary, ended func() Result) (*Rerun, script.Step) {
	r := &Rerun{Primary: primary, Cursors: map[int64]int64{}, record: record, ended: ended}
	return r, r.next()
}

func (r *Rerun) next() script.Step {
	used := r.done - len(r.record.Statements)
	switch {
	case used == len(r.record.Used):
		r.Result = Replayed
		return script.Step{}
	case used >= 0: // the statements' locks now keep each collection as it is
		r.lookUp = r.record.Used[used].LookUp.Again()
		return script.Send(r.Primary.Address, r.lookUp.Command())
	}
	s := &r.record.Statements[r.done]
	edits := command.Edits{CursorID: r.Cursors[s.cursor]}
	if r.done == 0 {
		edits.Snapshot = r.record.Snapshot.At
	}
	var statement command.Request
	_ = statement.Parse(s.message) // it has been parsed before
	return script.Run(script.Command{Message: edited(&statement, s.message, &edits), Server: r.Primary.Address})
}

// Continue goes on only if the client would have been told the same.
func (r *Rerun) Continue(result script.Result) script.Step {
	reply := result.Reply()
	r.Unanswered, r.MayStart = result.Unanswered && r.lookUp == nil, r.done == 0
	switch {
	case !result.Election.IsZero() && result.Election != r.Primary.Election: // the same member, elected again: the snapshot may not be safe there
		r.Result, r.Primary.Election = NoSnapshot, result.Election
	case reply.Interrupted() && !result.Spent:
		r.Result = Interrupted
	case reply.Code == command.WriteConflict:
		r.Result = Changed
	case reply.MayRefuseSnapshot():
		r.Result = NoSnapshot
	case !reply.OK:
		r.Result, r.Taken = Refused, reply.Code == command.ConflictingOperation
	case r.ended() != "":
		r.Result = r.ended()
	case r.lookUp != nil:
		return r.checkCollections(result.Body)
	default:
		return r.checkStatement(reply)
	}
	return script.Step{}
}

func (r *Rerun) checkStatement(reply *command.Reply) script.Step {
	s := &r.record.Statements[r.done]
	if digestOf(reply) != s.reply {
		r.Result = Changed
		return script.Step{}
	}
	if reply.CursorID != 0 {
		r.Cursors[s.cursor] = reply.CursorID
	}
	r.done++
	return r.next()
}

func (r *Rerun) checkCollections(reply []byte) script.Step {
	collections, done := r.lookUp.Take(reply)
	switch {
	case !done:
		return script.Send(r.Primary.Address, r.lookUp.Command())
	case collections != r.record.Used[r.done-len(r.record.Statements)].Collections:
		r.Result = Changed
		return script.Step{}
	}
	r.done++
	return r.next()
}

// Abandon leaves the transaction half replayed, for its owner to abort.
func (r *Rerun) Abandon() script.Step {
	r.Result = Interrupted
	return script.Step{}
}
