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

// Write is the script that runs a write in a transaction of the proxy's own. Nothing has happened before
// the commit, and a commit can be repeated. It makes one try. The commit has the statement's place in the pool,
// as the plain write would: in the reserve it would keep clients' transactions waiting.
type Write struct {
	// Once the script has ended, one of these is set.
	Answer *command.Reply // for the client
	Error  *command.Error // likewise
	Again  bool           // nothing has happened, and the primary or its connection was lost
	Plain  Result         // nothing has happened, and the write must run unprotected, for this reason

	// Reusable says whether no command may still be running in the session.
	Reusable bool
	// Repeated is set if the commit has met a failover.
	Repeated bool

	request     *command.Request
	number      command.Number
	timeLeft    func() time.Duration
	proxysLimit bool // the statement's maxTimeMS is the proxy's, not the client's
	next        func(script.Result, *command.Reply) script.Step
	reply       []byte // to the statement
	election    bson.ObjectID
}

// Wrap starts on a request that is Wrappable. timeLeft returns the client's own limit, or 0.
func Wrap(r *command.Request, message []byte, n command.Number, maxTime time.Duration, timeLeft func() time.Duration) (*Write, script.Step) {
	w := &Write{Reusable: true, request: r, number: n, timeLeft: timeLeft}
	limit := timeLeft()
	w.proxysLimit = limit == 0 || maxTime < limit
	if w.proxysLimit {
		limit = maxTime
	}
	w.next = w.afterStatement
	return w, script.Run(script.Command{Message: edited(r, message, &command.Edits{Number: n, MaxTime: limit, Wrap: true}), KeepsConnection: true})
}

// Continue takes each command's result.
func (w *Write) Continue(result script.Result) script.Step {
	w.Reusable = w.Reusable && !result.MayHaveRun
	return w.next(result, result.Reply())
}

// Abandon aborts, which frees the locks and does nothing to a transaction that has committed.
func (w *Write) Abandon() script.Step {
	w.Reusable = false
	return w.abort(end)
}

func end(script.Result, *command.Reply) script.Step { return script.Step{} }

func (w *Write) ending(name string, fields ...[]byte) []byte {
	return command.EndTransaction(name, w.number, append(fields, []byte(w.request.APIFields()))...)
}

func (w *Write) abort(then func(script.Result, *command.Reply) script.Step) script.Step {
	w.next = then
	return cleanUp("", command.AbortTransaction(w.number, w.request.APIFields()))
}

func (w *Write) notRun(code command.Code, cause string) {
	w.Error = command.Failed(code, cause, command.NotRun)
}

func (w *Write) afterStatement(result script.Result, reply *command.Reply) script.Step {
	switch fault := reply.FirstFault(); {
	case reply.Clean() && reply.CursorID == 0:
		return w.conclude(result, reply)
	case reply.Clean(): // a bulkWrite's results do not fit one reply, and its cursor would end with the transaction
		w.Plain = TooLarge
	case result.Spent, fault.Code == command.Interrupted:
		w.notRun(command.Interrupted, result.Cause)
	case reply.Interrupted(), fault.Code == command.MaxTimeMSExpired && w.proxysLimit && result.Moved: // an election may have taken its time
		w.Again = true
	case fault.Code == command.MaxTimeMSExpired && w.proxysLimit:
		w.Plain = TooSlow
	case fault.Code == command.MaxTimeMSExpired:
		w.notRun(fault.Code, result.Cause)
	default:
		w.Plain = Refused
	}
	if result.Election.IsZero() && !result.MayHaveRun { // it has reached no server
		return script.Step{}
	}
	return w.abort(end)
}

// conclude follows a statement that has succeeded.
func (w *Write) conclude(result script.Result, reply *command.Reply) script.Step {
	w.reply, w.election = slices.Clone(result.Body), result.Election
	concern := [][]byte{w.request.Fields("writeConcern"), command.MaxTimeField(w.timeLeft())}
	switch changes, statements := w.request.Changes(reply), w.request.Statements(); {
	case changes == 0 && w.request.Is("bulkWrite"): // a commit would write to the oplog, and from MongoDB 8.0 on an abort waits too
		w.next = w.afterNoChange
		return script.Send("", w.ending("abortTransaction", concern...))
	case changes == 0:
		w.next = w.awaitConcern
		step := script.Send("", command.AbortTransaction(w.number, w.request.APIFields()))
		step.Commands[0].KeepsConnection = true
		return step
	case statements > 1 && changes != statements:
		w.Plain = Unsuitable
		return w.abort(end)
	}
	w.next = w.afterCommit
	return script.Send("", w.ending("commitTransaction", concern...))
}

// awaitConcern follows the abort of a write that has changed nothing. What it has read must still meet its write concern.
func (w *Write) awaitConcern(result script.Result, reply *command.Reply) script.Step {
	if !reply.OK || reply.Interrupted() {
		return w.afterNoChange(result, reply)
	}
	w.next = func(result script.Result, reply *command.Reply) script.Step {
		w.concludeNoChange(result, reply)
		return script.Step{}
	}
	return script.Send("", w.request.WriteNothing(w.timeLeft()))
}

func (w *Write) afterNoChange(result script.Result, reply *command.Reply) script.Step {
	w.concludeNoChange(result, reply)
	if w.Answer != nil {
		return script.Step{}
	}
	return w.abort(end)
}

func (w *Write) concludeNoChange(result script.Result, reply *command.Reply) {
	switch {
	case reply.Code == command.Interrupted || reply.Code == command.MaxTimeMSExpired:
		w.notRun(reply.Code, result.Cause)
	case reply.Interrupted() || result.MayHaveRun || result.Election != w.election: // what it has read may have been rolled back
		w.Again = true
	case reply.OK:
		w.Answer = command.ReplyOf(committed(w.reply, reply, result.Election))
	case reply.Code == command.NoSuchTransaction:
		w.notRun(command.Interrupted, endedEarly)
	default: // as for its write concern
		w.Plain = Refused
	}
}

const endedEarly = "the server ended the write before its commit"

func (w *Write) afterCommit(result script.Result, reply *command.Reply) script.Step {
	w.Repeated = result.Majority
	switch {
	case reply.OK:
		w.Answer = command.ReplyOf(committed(w.reply, reply, result.Election))
		return script.Step{}
	case reply.DeniesTransaction() && result.Majority:
		return w.afterDenial(result, reply)
	case reply.DeniesTransaction():
		return w.askMajority(w.afterDenial)
	case result.MayHaveRun || reply.Interrupted() || reply.Code == command.Interrupted || reply.Code == command.MaxTimeMSExpired:
		return w.undecided(result)
	}
	// The commit itself was refused, as for its write concern. A plain run says so in the usual way.
	return w.abort(func(result script.Result, abort *command.Reply) script.Step {
		if !abort.OK && abort.Code != command.NoSuchTransaction { // it may be open still, and the next command would commit it
			return w.undecided(result)
		}
		return w.askMajority(func(result script.Result, reply *command.Reply) script.Step {
			if !reply.DeniesTransaction() {
				return w.undecided(result)
			}
			w.Plain = Refused
			return script.Step{}
		})
	})
}

// askMajority sends the commit again, since only a majority can say that there was none.
func (w *Write) askMajority(then func(script.Result, *command.Reply) script.Step) script.Step {
	w.next = then
	step := script.Send("", w.ending("commitTransaction"))
	step.Commands[0].Majority = true
	return step
}

func (w *Write) afterDenial(result script.Result, reply *command.Reply) script.Step {
	switch {
	case !reply.DeniesTransaction():
		return w.undecided(result)
	case result.Election != w.election:
		w.Again = true
	default:
		w.notRun(command.Interrupted, endedEarly)
	}
	return script.Step{}
}

func (w *Write) undecided(result script.Result) script.Step {
	reply := result.Reply()
	w.Error = Undecided("the write's commit failed: " + result.Cause)
	if reply.Code == command.MaxTimeMSExpired {
		w.Error.Code = reply.Code
	}
	w.Reusable = false
	return w.abort(end)
}

// committed returns the statement's reply with the commit's times and write concern error.
func committed(statement []byte, commit *command.Reply, election bson.ObjectID) []byte {
	var fields [][]byte
	for w := bsonwalk.Fields(statement); w.Next(); {
		switch key := string(w.Key); key {
		case "operationTime", "$clusterTime":
			fields = append(fields, command.Fields(commit.Body, key))
		case "electionId":
			fields = append(fields, bsoncore.AppendObjectIDElement(nil, key, election))
		case "opTime":
			term := bsoncore.AppendInt64Element(nil, "t", command.TermOf(election))
			fields = append(fields, bsoncore.AppendDocumentElement(nil, key, bsoncore.BuildDocument(nil, commit.OperationTime.Append(nil, "ts"), term)))
		case "ok":
			fields = append(fields, command.Fields(commit.Body, "writeConcernError"), w.Element())
		default:
			fields = append(fields, w.Element())
		}
	}
	return bsoncore.BuildDocument(nil, fields...)
}
