// Package legacy translates the opcodes that came before OP_MSG, so that the
// rest of the proxy sees only OP_MSG. It has no I/O. A Session belongs to its
// client's loop.
package legacy

import (
	"bytes"
	"fmt"

	"go.mongodb.org/mongo-driver/v2/x/bsonx/bsoncore"

	"github.com/mongoroute/mongoroute/internal/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/command"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Step is what the proxy does next for an old-style message. It shares no
// memory with the arguments that led to it.
type Step struct {
	// Reply, if not nil, is sent to the client first.
	Reply []byte
	// Command, if not nil, is an OP_MSG to run; its reply's body goes to Continue.
	// If it is nil, the message has been dealt with.
	Command []byte
	// Unattended says that the client does not wait for Command, which
	// therefore runs even if the client has left.
	Unattended bool
	// Err, if not nil, says why the client must be closed after Reply.
	Err error
}

// Session is one client connection's state. The zero Session is ready.
type Session struct {
	requestID int32
}

// Begin starts on a whole message of any opcode but OP_MSG and OP_COMPRESSED.
func (s *Session) Begin(message []byte) Step {
	h, _ := opmsg.ParseHeader(message)
	s.requestID = h.RequestID
	if h.OpCode != opmsg.OpQuery {
		err := fmt.Errorf("%v is not supported", h.OpCode)
		body := command.Errorf(command.ProtocolError, "%v", err).Document()
		return Step{Reply: opmsg.AppendMsg(nil, 0, h.RequestID, 0, body), Err: err}
	}
	q, err := opmsg.ParseQuery(message)
	if err == nil {
		err = bsonwalk.Validate(q.Query)
	}
	if err != nil {
		return s.Continue(command.Errorf(command.InvalidBSON, "%v", err).Document())
	}
	db, isCommand := bytes.CutSuffix(q.Namespace, []byte(".$cmd"))
	if !isCommand {
		return s.Continue(command.Errorf(command.UnsupportedOpQueryCommand, "OP_QUERY is supported only for commands").Document())
	}
	body := []byte(q.Query)
	if inner := bsonwalk.Lookup(body, "$query").Document(); inner != nil {
		body = inner
	}
	body = bsoncore.BuildDocument(nil, body[4:len(body)-1], bsoncore.AppendStringElement(nil, "$db", string(db)))
	return Step{Command: opmsg.AppendMsg(nil, 0, 0, 0, body)}
}

// Continue takes the body of the reply to the last step's Command.
func (s *Session) Continue(body []byte) Step {
	return Step{Reply: opmsg.AppendReply(nil, 0, s.requestID,
		opmsg.Reply{Flags: opmsg.ReplyAwaitCapable, NumberReturned: 1, Documents: body})}
}

// Idle reports whether the session remembers nothing, and so can be dropped between messages.
func (s *Session) Idle() bool { return true }
