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

	statements []Statement
	done       int
	ended      func() Result
}

// NewRerun starts the transaction again. It stops as soon as ended returns a reason.
func NewRerun(statements []Statement, primary Primary, ended func() Result) (*Rerun, script.Step) {
	r := &Rerun{Primary: primary, Cursors: map[int64]int64{}, statements: statements, ended: ended}
	return r, r.next()
}

func (r *Rerun) next() script.Step {
	if r.done == len(r.statements) {
		r.Result = Replayed
		return script.Step{}
	}
	s := &r.statements[r.done]
	message := s.message
	if id := r.Cursors[s.cursor]; id != 0 {
		var getMore command.Request
		_ = getMore.Parse(message) // it has been parsed before
		message = edited(&getMore, message, &command.Edits{CursorID: id})
	}
	return script.Run(script.Command{Message: message, Server: r.Primary.Address})
}

// Continue goes on only if the client would have been told the same.
func (r *Rerun) Continue(result script.Result) script.Step {
	s, reply := &r.statements[r.done], result.Reply()
	r.Primary.Election = cmp.Or(result.Election, r.Primary.Election) // the same member may have been elected again meanwhile
	r.Unanswered, r.MayStart = result.Unanswered, r.done == 0
	switch {
	case reply.Interrupted() && !result.Spent:
		r.Result = Interrupted
	case reply.Code == command.WriteConflict:
		r.Result = Changed
	case !reply.OK:
		r.Result, r.Taken = Refused, reply.Code == command.ConflictingOperation
	case digestOf(reply) != s.reply:
		r.Result = Changed
	case r.ended() != "":
		r.Result = r.ended()
	default:
		r.done++
		if reply.CursorID != 0 {
			r.Cursors[s.cursor] = reply.CursorID
		}
		return r.next()
	}
	return script.Step{}
}

// Abandon leaves the transaction half replayed, for its owner to abort.
func (r *Rerun) Abandon() script.Step {
	r.Result = Interrupted
	return script.Step{}
}
