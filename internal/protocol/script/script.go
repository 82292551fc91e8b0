// Package script describes a request that takes several commands: an old
// opcode, a killCursors for several servers, the search for a cursor, a replay. A Script
// only decides. It has no I/O and no clock, and belongs to its request's loop,
// which runs its commands along the same path as any other request.
package script

import (
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Script turns the result of each command into the next step. Its request ends
// once a step has left no command running.
type Script interface {
	Continue(Result) Step
	// Abandon stands in for the results that will never come, because the request
	// was cancelled or its client has left. It is called once no command is
	// running, and only commands that outlive the client run after it.
	Abandon() Step
}

// Result is how a command ended.
type Result struct {
	Index int    // of the command in its step
	Body  []byte // of the reply, or of the proxy's own error; valid only during the call
	// Cause is why it has failed, if it has: the server's words, or the proxy's without what follows from them.
	Cause string
	// MayHaveRun says that an attempt at the command had an unknown outcome, and Unanswered that its server may yet run it.
	MayHaveRun, Unanswered bool
	// Moved says that it has had to look for another server.
	Moved bool
	// Spent says that it must not be tried again, and TimedOut that it was ended at a step's Limit.
	Spent, TimedOut bool
	// Majority says that it was a commit that the proxy has repeated, at w: "majority".
	Majority bool

	// Server and Election are those of the member that it was last meant for, if any.
	Server   string
	Election bson.ObjectID
}

// Reply returns Body, parsed.
func (r *Result) Reply() *command.Reply { return command.ReplyOf(r.Body) }

// Command is one command to run.
type Command struct {
	Message []byte // a whole OP_MSG, with any document sequences
	// Server, unless empty, is the only member that may get the command.
	Server string
	// Election, unless zero, is the only one of that server's in which the command may be sent, and only once.
	Election bson.ObjectID
	// SameConnection sends it, once, on the connection whose reply has started the script.
	SameConnection bool
	// KeepsConnection lets the next command go on its connection if it succeeds, so that that one does not queue.
	KeepsConnection bool
	// AsClient has it checked, routed and counted as if the client had sent it. Any other
	// command is the proxy's means to an end, which no rule applies to and no table shows.
	AsClient bool
	// Avoid has members that get it only if no other suits, and Delay is how long it waits first.
	Avoid []string
	Delay time.Duration
	// Majority sends a commit as a repeated one goes, at w: "majority".
	Majority bool
	// OutlivesClient makes the command run even if the client has left.
	OutlivesClient bool
}

// Step is what happens next. It shares no memory with the Result that led to it.
type Step struct {
	// Reply is a whole message in the client's own opcode, which is sent first.
	Reply []byte
	// Commands run side by side, once the client has read what it was sent.
	Commands []Command
	// Limit, unless 0, is when to cancel whichever command is running then.
	Limit time.Duration
	// Close says why the client must be closed when the request ends.
	Close error

	// Each of these answers an OP_MSG, and so is for a script's last step.
	Pass   bool // the command's reply is the request's
	Answer []byte
	Error  *command.Error
}

// Run returns the step that runs one command.
func Run(c Command) Step { return Step{Commands: []Command{c}} }

// Send returns the step that runs a body, on the given server if there is one.
func Send(server string, body []byte) Step {
	return Run(Command{Message: opmsg.AppendMsg(nil, 0, 0, 0, body), Server: server})
}
