// Package legacy translates the opcodes that came before OP_MSG, and the
// commands that servers have dropped, so that the rest of the proxy sees only
// OP_MSG. It has no I/O. A Session belongs to its client's loop.
package legacy

import (
	"fmt"
	"slices"

	"go.mongodb.org/mongo-driver/v2/bson"

	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/script"
	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/sdam"
)

// Step is what the proxy does next for an old-style message.
type Step = script.Step

// Host is what a Session asks of the proxy.
type Host interface {
	// Topology returns the deployment as it is known now.
	Topology() *sdam.Description
	// PresentsAsPrimary reports whether the client takes the proxy for a primary, and not for a mongos.
	PresentsAsPrimary() bool
	// WithTimes returns a command's reply with the cluster's times, if it lacks them.
	WithTimes(reply []byte) []byte
	// Cursor returns what any connection of the same user last noted, or else the zero values.
	Cursor(id int64) (namespace string, position int32)
	// NoteCursor keeps an open cursor's namespace, and how many documents it has returned.
	NoteCursor(id int64, namespace string, position int32)
	// Note counts a use of an opcode, a command or an option that servers have dropped. Its name is never the client's text.
	Note(feature string)
}

// Session is one client connection's state, and the script of each of its old-style messages.
type Session struct {
	Host         Host
	ConnectionID int32

	replyTo   int32        // the responseTo of the next reply
	next      continuation // for the reply to the command that is running
	noReply   bool         // the client awaits no reply to the current message
	streaming *cursor      // of the exhaust stream that is being served
	last      *lastWrite   // nil until the connection has written
}

// continuation takes a command's reply, which is valid only during the call.
type continuation func(reply []byte) Step

// Begin starts on a whole message: one of an old opcode, or an OP_MSG that Handles accepted.
func (s *Session) Begin(message []byte) Step {
	h, _ := opmsg.ParseHeader(message)
	s.replyTo, s.noReply = h.RequestID, false
	message = slices.Clone(message) // later steps read it too
	switch h.OpCode {
	case opmsg.OpMsg:
		return s.msg(message)
	case opmsg.OpQuery:
		return s.query(message)
	case opmsg.OpGetMore:
		s.Host.Note(h.OpCode.String())
		s.last.markStale()
		return s.getMore(message)
	case opmsg.OpInsert:
		return s.oneWay(h.OpCode, message, s.insert)
	case opmsg.OpUpdate:
		return s.oneWay(h.OpCode, message, s.update)
	case opmsg.OpDelete:
		return s.oneWay(h.OpCode, message, s.delete)
	case opmsg.OpKillCursors: // it does not hide the last write, since drivers send it at any moment
		return s.oneWay(h.OpCode, message, s.killCursors)
	}
	err := fmt.Errorf("%v is not supported", h.OpCode)
	step := s.replyInMsg(failure(command.ProtocolError, "%v", err))
	step.Close = err
	return step
}

// oneWay serves an opcode that has no reply. Only closing the connection can
// tell the client that such a message was dropped.
func (s *Session) oneWay(op opmsg.OpCode, message []byte, serve func([]byte) (Step, error)) Step {
	s.Host.Note(op.String())
	s.noReply = true
	step, err := serve(message)
	if err != nil {
		return Step{Close: fmt.Errorf("a damaged %v: %w", op, err)}
	}
	return step
}

// Continue takes the result of the last step's command.
func (s *Session) Continue(result script.Result) Step {
	next := s.next
	s.next = nil
	return next(result.Body)
}

// Abandon is called in place of Continue if the client has left.
func (s *Session) Abandon() Step {
	s.next = nil
	open := s.streaming
	s.streaming = nil
	if open == nil {
		return Step{}
	}
	s.noReply = true
	return s.send(open.kill(), done)
}

// Idle reports whether the session remembers nothing, and so can be dropped between messages.
func (s *Session) Idle() bool { return s.last == nil }

// send runs a command as it is.
func (s *Session) send(c call, then continuation) Step {
	s.next = then
	return script.Run(script.Command{Message: c.message(), AsClient: true, OutlivesClient: s.noReply})
}

func done([]byte) Step { return Step{} }

// reply sends an OP_REPLY. In a stream, each answers the one before.
func (s *Session) reply(r opmsg.Reply) Step {
	to := s.replyTo
	s.replyTo++
	return Step{Reply: opmsg.AppendReply(nil, s.replyTo, to, r)}
}

// replyOne sends one document, as a command's reply is sent.
func (s *Session) replyOne(body []byte) Step {
	return s.reply(opmsg.Reply{Flags: opmsg.ReplyAwaitCapable, NumberReturned: 1, Documents: body})
}

func (s *Session) replyInMsg(body []byte) Step {
	return Step{Reply: opmsg.AppendMsg(nil, s.replyTo+1, s.replyTo, 0, body)}
}

// writer returns what identifies the server that takes writes now: a primary's
// election, or a standalone's process. It is zero if that is not known.
func (s *Session) writer() bson.ObjectID {
	for _, server := range s.Host.Topology().Servers {
		switch {
		case server.Type == sdam.RSPrimary:
			return server.ElectionID
		case server.Type == sdam.Standalone && server.TopologyVersion != nil:
			return server.TopologyVersion.ProcessID
		}
	}
	return bson.NilObjectID
}

// maybeSharded reports whether a write may go to a mongos, which does not say who applied it.
func (s *Session) maybeSharded() bool {
	d := s.Host.Topology()
	return d.SetName == "" && !slices.ContainsFunc(d.Servers, func(server sdam.Server) bool {
		return server.Type == sdam.Standalone || server.SetName != ""
	})
}
