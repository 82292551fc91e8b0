// Package route decides where a request goes, whether it may go again, and what
// its client is told if not. It has no I/O and no clock. A Planner and a
// Sessions belong to one loop; other types say if any loop may use them.
package route

import (
	"time"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/sdam"
)

// Class is a row of the table of what may be sent again.
type Class uint8

// The classes.
const (
	Read           Class = iota // outside a transaction
	NumberedWrite               // has a txnNumber, the client's or the proxy's
	OtherWrite                  // also DDL, $out, $merge and unknown commands
	FirstStatement              // of a transaction
	LaterStatement
	Commit
	Abort
	GetMore
	OneMember  // means something only on the member first chosen
	IndexBuild // with replay on: a repeat joins the build, or finds it done
)

// Classify returns the class of a request as the client sent it.
func Classify(r *command.Request) Class {
	switch {
	case r.Kind == command.KillCursors:
		return OneMember
	case r.Kind == command.Commit:
		return Commit
	case r.Kind == command.Abort:
		return Abort
	case r.InTransaction && r.StartsTransaction:
		return FirstStatement
	case r.InTransaction:
		return LaterStatement
	case r.Kind == command.GetMore:
		return GetMore
	case r.Kind == command.OneMember:
		return OneMember
	case r.Kind == command.Read:
		return Read
	case r.HasTxnNumber && r.Retryable():
		return NumberedWrite
	}
	return OtherWrite
}

// Outcome is a column of the table: how an attempt ended.
type Outcome uint8

// The outcomes.
const (
	Answered     Outcome = iota // with success, or an error that a repeat would not mend
	NeverWritten                // no connection was had
	Refused                     // turned away before it ran, by a member in the wrong state
	Overloaded                  // shed before it had any effect
	Unknown                     // it may have run, in whole or in part
)

// Judge returns the outcome that a reply from a server of the given type proves.
func Judge(reply *command.Reply, class Class, server sdam.ServerType) Outcome {
	switch {
	case reply.Clean():
		return Answered
	case reply.Overloaded():
		return Overloaded
	case reply.RefusedByDispatcher() && server != sdam.Mongos: // a mongos may be quoting one shard of several
		return Refused
	case reply.Interrupted(), reply.HasLabel(command.RetryableWriteError): // servers add to the codes that get the label
		return Unknown
	case class == Read && reply.Code == command.ExceededTimeLimit: // a limit inside the server, not maxTimeMS
		return Unknown
	case class == Read && reply.Code == command.KeyNotFound && server == sdam.RSSecondary: // it has just started, and cannot check $clusterTime yet
		return Unknown
	}
	return Answered
}

// Verdict is a cell of the table.
type Verdict uint8

// The verdicts.
const (
	GiveUp Verdict = iota
	SameServer
	AnyServer
)

var table = [...][Unknown + 1]Verdict{
	Read:           {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: AnyServer, Unknown: AnyServer},
	NumberedWrite:  {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: AnyServer, Unknown: AnyServer},
	OtherWrite:     {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: AnyServer},
	FirstStatement: {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: SameServer},
	LaterStatement: {NeverWritten: SameServer, Overloaded: SameServer},
	Commit:         {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: SameServer, Unknown: AnyServer},
	Abort:          {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: SameServer, Unknown: AnyServer},
	GetMore:        {NeverWritten: SameServer, Overloaded: SameServer},
	IndexBuild:     {NeverWritten: AnyServer, Refused: AnyServer, Overloaded: AnyServer, Unknown: AnyServer},
	OneMember:      {NeverWritten: SameServer, Overloaded: SameServer},
}

// maxAttempts is how often a request may load a server, with its driver's own
// retries. It also keeps one that crashes servers from visiting them all.
const maxAttempts = 3

// History is what has happened to a request so far.
type History struct {
	Class    Class
	Attempts [Unknown + 1]uint16 // by outcome
	Last     Outcome
	Cause    error // of the last failed attempt
	Commit   CommitConcern
	// Unanswered has the servers that may yet run an attempt: its connection was lost, or a mongos has lost its own.
	Unanswered []Process
	// OwnNumber is set once the proxy has numbered the write. It is never unset
	// after an unknown outcome.
	OwnNumber bool
	// LostNumber is set once the client's number has been taken off the write.
	// Its driver still believes that a repeat is safe.
	LostNumber bool
	// Spent is set once neither the proxy nor the driver may try again.
	Spent bool
	// Streamed is set once a reply has been passed on.
	Streamed bool
	// ChangeStream marks a getMore that is, or may be, a change stream's.
	ChangeStream bool
}

// Record adds an attempt.
func (h *History) Record(o Outcome) { h.Attempts[o], h.Last = min(h.Attempts[o]+1, 1<<15), o }

// Tried reports whether an attempt has been recorded.
func (h *History) Tried() bool { return h.Attempts[h.Last] > 0 }

// MayHaveRun reports whether any attempt's outcome is unknown.
func (h *History) MayHaveRun() bool { return h.Attempts[Unknown] > 0 }

// Sent reports whether a server has seen the request.
func (h *History) Sent() bool {
	return h.Attempts[Refused]+h.Attempts[Overloaded] > 0 || h.MayHaveRun()
}

// NeedsMajority reports whether the next attempt is a repeated commit. One that was only shed does not count.
func (h *History) NeedsMajority() bool {
	return h.Class == Commit && (h.Attempts[Refused] > 0 || h.MayHaveRun())
}

// Resend says where a request may go after an attempt, which has been recorded.
// It sets Spent if the proxy's repeats have used up the attempts.
func Resend(h *History, last Outcome, maxOverloadRetries int) Verdict {
	unknown, shed := int(h.Attempts[Unknown]), int(h.Attempts[Overloaded])
	switch {
	case h.Streamed || h.Spent:
		return GiveUp
	case unknown >= maxAttempts || shed > maxOverloadRetries || unknown+shed >= max(maxAttempts, maxOverloadRetries+1):
		h.Spent = unknown+shed > 1
		return GiveUp
	}
	return table[h.Class][last]
}

const (
	overloadBase = 100 * time.Millisecond
	overloadMax  = 10 * time.Second
	retryBase    = 5 * time.Millisecond
	retryMax     = 250 * time.Millisecond
	// lastAttemptPause saves the last attempt for a successor, if the server is on its way down.
	lastAttemptPause = time.Second
)

// OverloadBackoff returns the pause after an Overloaded outcome. asked is the
// server's base, or 0, and jitter is between 0 and 1.
func OverloadBackoff(h *History, asked time.Duration, jitter float64) time.Duration {
	if asked == 0 {
		asked = overloadBase
	}
	return time.Duration(jitter * float64(min(asked<<min(h.Attempts[Overloaded], 10), overloadMax)))
}

// Backoff returns the pause before a request goes to a server that has just
// failed it, although the topology still calls that server suitable.
func Backoff(h *History) time.Duration {
	if h.Last == Unknown && h.Attempts[Unknown] == maxAttempts-1 {
		return lastAttemptPause
	}
	failures := int(h.Attempts[NeverWritten]) + int(h.Attempts[Refused]) + int(h.Attempts[Unknown])
	return min(retryBase<<min(failures, 10), retryMax)
}
