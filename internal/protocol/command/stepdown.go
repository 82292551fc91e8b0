package command

import (
	"errors"
	"time"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

func secondsOf(d time.Duration) int64 { return int64((d + time.Second - 1) / time.Second) }

// StepDown returns a command that hands the primary's role to a secondary that catches up
// in time. The old primary may not stand again until freeze has passed.
func StepDown(freeze, catchUp, limit time.Duration) []byte {
	return bsoncore.NewDocumentBuilder().AppendInt64("replSetStepDown", secondsOf(freeze)).AppendInt64("secondaryCatchUpPeriodSecs", secondsOf(catchUp)).
		AppendInt64("maxTimeMS", limit.Milliseconds()).AppendString("$db", "admin").Build()
}

// Freeze returns a command that keeps a secondary from standing for election. It never shortens
// an earlier freeze, but 0 ends one, whoever has set it. No command shows whether there is one.
func Freeze(d time.Duration) []byte {
	return onAnyMember(bsoncore.NewDocumentBuilder().AppendInt64("replSetFreeze", secondsOf(d)))
}

// StepUp returns a command that has a secondary stand for election.
func StepUp() []byte {
	return onAnyMember(bsoncore.NewDocumentBuilder().AppendInt32("replSetStepUp", 1))
}

// AskLocked returns a command whose reply says whether a member is under fsyncLock. It needs no privilege, and lists nothing.
func AskLocked() []byte {
	return onAnyMember(bsoncore.NewDocumentBuilder().AppendInt32("currentOp", 1).AppendBoolean("$ownOps", true).AppendInt32("opid", -1))
}

// ErrLocked is what LockError returns for such a member, which cannot record its own vote.
var ErrLocked = errors.New("it is under fsyncLock")

// LockError reads the reply to AskLocked.
func LockError(body []byte) error {
	if bsonwalk.Lookup(body, "fsyncLock").True() {
		return ErrLocked
	}
	return ErrorOf(body, Unauthorized, CommandNotFound) // the step-down names what is missing
}

// StateChangeError reads the reply to a StepDown, a Freeze or a StepUp.
func StateChangeError(body []byte) error {
	err := ErrorOf(body)
	if refusal, ok := errors.AsType[*Error](err); ok && refusal.Code == Unauthorized {
		refusal.Message = "the proxy's URI needs an account with the replSetStateChange privilege"
	}
	return err
}
