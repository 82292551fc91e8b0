package route

import (
	"cmp"
	"slices"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/sdam"
)

// final is the code for a request that its driver must not repeat. Leaving out the
// label is not enough: for reads, and below wire version 9, drivers go by the code.
const final = command.Interrupted

// needsFinal reports whether the driver would repeat the request at a failover's code, and must not.
func needsFinal(h *History) bool {
	repeats := h.Class == Read || h.Class == NumberedWrite && !h.OwnNumber || h.Class == Commit || h.Class == Abort
	return h.Spent && repeats || h.LostNumber && h.MayHaveRun()
}

// Failure returns the error for a request that the proxy gives up on with no
// reply to pass on. It never suggests that nothing happened unless that is sure.
func Failure(h *History, code command.Code, cause string) *command.Error {
	if needsFinal(h) {
		code = final
	}
	e := command.Failed(code, cause, consequence(h))
	e.Labels = labels(h)
	if code == command.MaxTimeMSExpired && h.Class != FirstStatement && h.Class != LaterStatement {
		e.Labels = nil // the client's own deadline: trying again is not what it asked for
	}
	if len(e.Labels) > 0 && h.Class == NumberedWrite && !h.MayHaveRun() {
		e.Labels = append(e.Labels, command.NoWritesPerformed)
	}
	return e
}

// Moved returns the error for a request whose cluster has been replaced. Nothing
// invites a driver to repeat on the new one what the old one may have applied.
func Moved(h *History) *command.Error {
	if h.Class == GetMore {
		return command.Errorf(command.CursorNotFound, "cursor not found: it was on the cluster that this one has replaced")
	}
	e := Failure(h, command.HostUnreachable, "the cluster's URI was changed")
	if h.MayHaveRun() && (h.Class == NumberedWrite && !h.OwnNumber || h.Class == Commit) {
		e.Code, e.Labels = final, nil
	}
	return e
}

// Cancelled returns the error for a request that has been ended on purpose. No driver repeats it.
func Cancelled(h *History, cause string) *command.Error {
	result := consequence(h)
	switch h.Class {
	case FirstStatement, LaterStatement:
		result = "its transaction is aborted"
	case Commit: // this may not be the first
		result = command.OutcomeUnknown
	}
	return command.Failed(final, cause, result)
}

// maxKeptCause bounds the bytes of a cause that stays with its transaction.
const maxKeptCause = 1024

// Aborted returns the answer to what follows a statement that the proxy failed with cause.
// It invites the driver to run the transaction again only if cause did.
func Aborted(cause *command.Error) *command.Error {
	e := command.Errorf(command.NoSuchTransaction, "the transaction was aborted, because: %s", command.Shorten(cmp.Or(cause.Cause, cause.Message), maxKeptCause))
	if slices.Contains(cause.Labels, command.TransientTransactionError) {
		e.Labels = []string{command.TransientTransactionError}
	}
	return e
}

// Unrecoverable returns the error for a commit that reached a mongos which did not
// begin the transaction, with no token by which that could ask a shard.
func Unrecoverable() *command.Error {
	e := command.Errorf(command.HostUnreachable, "the transaction's router is gone, and no recoveryToken is known; %s", command.OutcomeUnknown)
	e.Labels = []string{command.UnknownCommitResult}
	return e
}

func consequence(h *History) string {
	switch {
	case !h.MayHaveRun():
		return command.NotRun
	case h.Class == Read:
		return "the read did not complete"
	case h.Class == GetMore:
		return "a batch may have been lost, so the cursor is closed"
	case h.Class == FirstStatement || h.Class == LaterStatement:
		return "the transaction must be run again"
	}
	return command.OutcomeUnknown
}

// labels returns those that tell a driver how to go on after a failover.
func labels(h *History) []string {
	var retryable []string
	if !h.OwnNumber && !h.Spent {
		retryable = []string{command.RetryableWriteError}
	}
	switch h.Class {
	case NumberedWrite, Abort:
		return retryable
	case Commit: // some drivers add this one only for the codes that they know
		return append(retryable, command.UnknownCommitResult)
	case FirstStatement, LaterStatement:
		return []string{command.TransientTransactionError}
	case GetMore:
		if h.ChangeStream {
			return []string{command.ResumableChangeStreamError}
		}
	}
	return nil
}

// MaskFor says how to pass on a reply that has an error, after the last
// attempt has been recorded.
func MaskFor(h *History, last Outcome) (m command.Mask) {
	if last == Refused || last == Unknown {
		m.Note = "mongoroute: " + consequence(h) + ": "
		if h.Class != Commit {
			m.Add = labels(h)
		}
	}
	if h.Class == Commit && last == Overloaded && h.MayHaveRun() {
		// A shed is no answer to the commit, and its driver would repeat it without a majority.
		m.Add, m.Strip = labels(h), []string{command.SystemOverloadedError, command.RetryableError, command.NoWritesPerformed}
		m.Note, m.OutcomeUnknown = "mongoroute: "+command.OutcomeUnknown+": ", true
	}
	if h.OwnNumber {
		m.Strip = append(m.Strip, command.RetryableWriteError)
	}
	if h.MayHaveRun() && (h.Class == NumberedWrite || h.Class == OtherWrite || h.Class == IndexBuild) {
		m.Strip = append(m.Strip, command.NoWritesPerformed, command.RetryableError)
		m.Note, m.OutcomeUnknown = "mongoroute: "+command.OutcomeUnknown+": ", true
	}
	if h.Class == Commit && last != Overloaded { // the server's own answer, which only the client may act on
		return m
	}
	m.Final = needsFinal(h)
	if h.Spent {
		m.Strip = append(m.Strip, command.RetryableError, command.RetryableWriteError)
	}
	return m
}

// MissingLabel returns the label that a later server would have put on the reply, if any. Drivers are told
// of such a server, so they no longer go by the code.
func MissingLabel(h *History, reply *command.Reply, from *sdam.Server) string {
	switch {
	case !hello.IsOverstated(from):
	case h.Class == GetMore && h.ChangeStream && reply.IsResumable():
		return command.ResumableChangeStreamError
	case h.Class == Commit || (h.Class == NumberedWrite && !h.OwnNumber || h.Class == Abort) && !h.Spent:
		if reply.IsRetryable(from.Type == sdam.Mongos) {
			return command.RetryableWriteError
		}
	}
	return ""
}
