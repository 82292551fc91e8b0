package route

import (
	"slices"
	"strings"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file judges the reply to a write that was sent again. A server drops the repeat, but does not always say what is true of it.

// The wire versions from which a server has time series, and keeps the errors of a repeated insert (5.0), and from which it says what it has dropped (6.0).
const (
	timeSeriesWireVersion   = 13
	keepsErrorsWireVersion  = 13
	showsRepeatsWireVersion = 17
)

// Process is one run of a server. Its ID is zero before MongoDB 4.4.
type Process struct {
	Address string
	ID      bson.ObjectID
	Mongos  bool
}

// ProcessOf returns the one that has answered hello.
func ProcessOf(s *sdam.Server) Process {
	p := Process{Address: s.Address, Mongos: s.Type == sdam.Mongos}
	if s.TopologyVersion != nil {
		p.ID = s.TopologyVersion.ProcessID
	}
	return p
}

// reaches reports whether a request that was sent to p could yet be run by the server that other writes to.
func (p Process) reaches(other Process) bool {
	return p.Mongos || other.Mongos || p.ID == other.ID && (!p.ID.IsZero() || p.Address == other.Address)
}

// TakesNumber reports whether this server may get the write under a number of the proxy's. A mongos
// sends a numbered write again by itself, so an old one would lose an unordered insert's errors unseen.
func TakesNumber(r *command.Request, s *sdam.Server) bool {
	return s.SessionTimeoutMinutes != nil &&
		(s.Type == sdam.RSPrimary || s.Type == sdam.Mongos && (s.MaxWireVersion >= keepsErrorsWireVersion || !r.InsertsUnordered()))
}

// TakesBatch reports whether this server may get several clients' inserts under one such number.
func TakesBatch(r *command.Request, s *sdam.Server) bool {
	return s.Type == sdam.RSPrimary && s.MaxWireVersion >= keepsErrorsWireVersion && TakesNumber(r, s)
}

// Doubt is a reason not to pass on a write's reply as it is.
type Doubt uint8

// The doubts. A RepeatCheck can settle the last two.
const (
	NoDoubt     Doubt = iota
	MayStillRun       // the repeat has left no record, and an earlier attempt may yet arrive
	LostErrors        // the server reports a repeated insert's errors wrongly
	Unprojected       // the reply has the whole document, and the proxy cannot trim it
	MayLackRecord
	MayLackConcern // the repeat of an insert into a time series does not wait for its write concern
)

// Cause says why the outcome counts as unknown.
func (d Doubt) Cause() string {
	switch d {
	case LostErrors:
		return "the insert was sent again, and this server does not report the errors of a repeat"
	case Unprojected:
		return "the findAndModify was sent again, and a server does not apply its projection to a repeat"
	}
	return "an attempt at the write was not answered and may yet run, since its repeat changed nothing or not all"
}

// DoubtOf judges a server's answer, which came from process.
func DoubtOf(r *command.Request, h *History, reply *command.Reply, s *sdam.Server, process Process) Doubt {
	if !h.MayHaveRun() && !reply.Repeated || h.Class != NumberedWrite && h.Class != IndexBuild {
		return NoDoubt
	}
	// Under a client's number, its driver's own repeat would leave the same gap.
	mayStillRun := (h.OwnNumber || h.Class == IndexBuild) && slices.ContainsFunc(h.Unanswered, process.reaches)
	record := r.RecordIn(reply)
	switch {
	case !reply.OK && (!r.Is("findAndModify") || reply.Code == command.MaxTimeMSExpired): // only that command has its write's error at the top level
		return NoDoubt
	case mayStillRun && record == command.NotRecorded:
		return MayStillRun
	case mayStillRun && record == command.MaybeRecorded:
		return MayLackRecord
	case s.MaxWireVersion < keepsErrorsWireVersion && r.InsertsUnordered() && !r.InsertedAll(reply):
		return LostErrors
	case r.Projects() && !r.Projectable() && bsonwalk.Lookup(reply.Body, "value").Document() != nil &&
		(reply.Repeated || s.MaxWireVersion < showsRepeatsWireVersion):
		return Unprojected
	case h.MayHaveRun() && MaySkipConcern(r, s) && reply.ConcernError() == nil:
		return MayLackConcern
	}
	return NoDoubt
}

// MaySkipConcern reports whether the server would not wait for the write's concern at a repeat, if it is for a time series.
func MaySkipConcern(r *command.Request, s *sdam.Server) bool {
	return s.MaxWireVersion >= timeSeriesWireVersion && (r.Is("insert") || r.Is("bulkWrite") && len(insertsInto(r)) > 0) && r.MayAwaitConcern()
}

// kindTime bounds the question what a collection is, which may need a shard that the write does not.
const kindTime = time.Second

// KindQuestion is the script that asks whether an insert's collection is an ordinary one. One that does not exist will be.
type KindQuestion struct{ Answered, Ordinary bool }

// AskKind starts it. On a new proxy, it is the first to need a connection to the server.
func AskKind(r *command.Request, s *sdam.Server) (*KindQuestion, script.Step) {
	question := command.KindOfCollection(string(r.DB), string(r.Collection()), r.APIFields())
	return new(KindQuestion), script.Send("", command.With(question, command.MaxTimeField(kindTime+OpeningTime(s))))
}

// Continue takes the answer.
func (q *KindQuestion) Continue(result script.Result) script.Step {
	entries, complete := command.Listed(result.Body)
	q.Answered, q.Ordinary = complete, len(entries) == 0 || isOrdinary(entries[0])
	return script.Step{}
}

// Abandon has nothing to undo.
func (*KindQuestion) Abandon() script.Step { return script.Step{} }

func isOrdinary(entry []byte) bool {
	return string(bsonwalk.Lookup(entry, "type").Text()) == "collection"
}

func insertsInto(r *command.Request) (namespaces []string) {
	if r.Is("insert") {
		return []string{string(r.AppendNamespace(nil))}
	}
	for _, o := range r.BulkOperations() {
		if o.Command == "insert" {
			namespaces = append(namespaces, o.Namespace)
		}
	}
	return namespaces
}

// RepeatCheck is the script that settles a doubt. It changes nothing.
type RepeatCheck struct {
	// Once the script has ended, Reply is what to tell the client. It is nil if the outcome is still unknown.
	Reply []byte
	// Interrupted is then set if a failover was the cause, so that another repeat may help.
	Interrupted bool

	next func(*command.Reply) script.Step
}

// AskForRecord settles MayLackRecord. The record may be the earlier attempt's, so it is the answer.
func AskForRecord(r *command.Request, n command.Number, server string, maxTime time.Duration) (*RepeatCheck, script.Step) {
	c := new(RepeatCheck)
	c.next = func(record *command.Reply) script.Step {
		if record.OK && record.FoundDocument() {
			c.Reply = slices.Clone(record.Body)
		}
		return script.Step{}
	}
	return c, script.Send(server, r.RecordQuery(n, maxTime))
}

// AwaitConcern settles MayLackConcern on a mongod, with the commit of a transaction that does not exist. That waits for all
// that the server has written. It needs the repeat's own connection, which would not outlast a restart or a rollback.
func AwaitConcern(r *command.Request, reply *command.Reply, server string, maxTime time.Duration) (*RepeatCheck, script.Step) {
	c, answer := new(RepeatCheck), slices.Clone(reply.Body)
	c.next = func(commit *command.Reply) script.Step {
		switch {
		case commit.DeniesTransaction():
			c.Reply = answer
		case commit.ConcernError() != nil:
			c.Reply = command.WithConcernError(answer, commit.ConcernError())
		default:
			c.Reply = unconfirmed(answer, "the server could not be made to wait for it: "+string(commit.Message))
		}
		return script.Step{}
	}
	commit := command.EndTransaction("commitTransaction", new(Sessions).Take(), r.Fields("writeConcern"), command.MaxTimeField(maxTime), []byte(r.APIFields()))
	step := script.Send(server, commit)
	step.Commands[0].SameConnection = true
	return c, step
}

// RuleOutTimeSeries settles MayLackConcern behind a mongos, where nothing can be made to wait in the repeat's place.
func RuleOutTimeSeries(r *command.Request, reply *command.Reply, server string) (*RepeatCheck, script.Step) {
	c, answer, namespaces, api := new(RepeatCheck), slices.Clone(reply.Body), insertsInto(r), r.APIFields()
	ask := func() script.Step {
		db, collection, _ := strings.Cut(namespaces[0], ".")
		namespaces = namespaces[1:]
		return script.Send(server, command.KindOfCollection(db, collection, api))
	}
	c.next = func(list *command.Reply) script.Step {
		entries, complete := command.Listed(list.Body)
		switch {
		case !complete || len(entries) != 1 || !isOrdinary(entries[0]):
			c.Reply = unconfirmed(answer, "behind a mongos, the repeat of an insert into a time series does not wait for it")
		case len(namespaces) > 0:
			return ask()
		default:
			c.Reply = answer
		}
		return script.Step{}
	}
	return c, ask()
}

func unconfirmed(reply []byte, cause string) []byte {
	fault := command.Errorf(command.WriteConcernFailed, "the write was sent again, and its write concern is not confirmed: %s", cause)
	return command.WithConcernError(reply, command.Replace(fault.Document(), "ok", nil))
}

// Continue takes each command's result.
func (c *RepeatCheck) Continue(result script.Result) script.Step {
	reply := result.Reply()
	if reply.Interrupted() || result.MayHaveRun && !reply.OK {
		c.Interrupted = true
		return script.Step{}
	}
	return c.next(reply)
}

// Abandon has nothing to undo.
func (*RepeatCheck) Abandon() script.Step { return script.Step{} }
