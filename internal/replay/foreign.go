package replay

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
)

// foreignCommit answers a commit whose transaction another instance may be replaying. It never commits
// anything: the transaction is aborted first, and only one that had committed already is a success.
type foreignCommit struct {
	commits [][]byte // those still to send
	aborted bool
	why     string
}

// ForeignCommit returns the script for a commit where the primary may have only a part of the transaction. why says so to the client.
func ForeignCommit(r *command.Request, message []byte, why string) (script.Script, script.Step) {
	s := &foreignCommit{why: why, commits: [][]byte{edited(r, message, &command.Edits{Majority: true})}} // a commit can be rolled back until a majority has it
	if r.AsksBeyondMajority() {
		s.commits = append(s.commits, message)
	}
	return s, cleanUp("", command.AbortTransaction(command.Number{Session: r.Session, Transaction: r.TxnNumber}, r.APIFields()))
}

func (s *foreignCommit) Continue(result script.Result) script.Step {
	reply := result.Reply()
	goesOn := s.aborted && reply.Clean() || !s.aborted && reply.Code == command.TransactionCommitted
	s.aborted = true
	switch {
	case !goesOn:
		return script.Step{Error: Undecided(s.why)}
	case len(s.commits) == 0:
		return script.Step{Pass: true}
	}
	next := s.commits[0]
	s.commits = s.commits[1:]
	return script.Run(script.Command{Message: next, Server: result.Server, Election: result.Election}) // a later primary could be in the middle of a replay
}

func (*foreignCommit) Abandon() script.Step { return script.Step{} }

// Undecided returns the error for a commit that may or may not have happened. It has no label, and no driver repeats at its code.
func Undecided(cause string) *command.Error {
	return command.Failed(command.Interrupted, cause, command.OutcomeUnknown)
}
