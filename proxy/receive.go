package proxy

import (
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/buffer"
	"github.com/mongoroute/mongoroute/internal/legacy"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Message is the first step of the path: receive.
func (c *client) Message(message buffer.Ref) {
	c.conn.Hold()
	c.spoke, c.midway = true, false
	header, _ := opmsg.ParseHeader(message.B) // the transport has checked it
	c.replyTo = header.RequestID
	if c.compression.on = false; header.OpCode == opmsg.OpCompressed {
		c.inflate(message)
	} else {
		c.dispatch(message, header)
	}
}

func (c *client) dispatch(message buffer.Ref, header opmsg.Header) {
	if header.OpCode == opmsg.OpMsg && !c.session().Takes(message.B) {
		c.run(message, false)
	} else {
		c.translate(message.B)
	}
}

// run starts on an OP_MSG.
func (c *client) run(message buffer.Ref, unattended bool) {
	r, err := c.router.begin(message, c.user)
	r.client, c.request = c, r
	r.unattended = unattended || r.cmd.Unacknowledged()
	switch {
	case err == nil:
		r.admit()
	case r.cmd.Unacknowledged(): // no reply can tell it that a write was dropped
		c.dismiss(err)
		r.finish()
	default:
		c.log().Warn("refused a damaged request", zap.Error(err))
		r.reject(err)
	}
}

// translation serves the old opcodes, each as a series of commands.
type translation struct {
	legacy.Session
	step   legacy.Step // its Command is the next to run
	active bool        // replies go to the Session, not to the client
}

func (c *client) translating() bool { return c.translation != nil && c.translation.active }

func (c *client) translate(message []byte) {
	if c.translation == nil {
		c.translation = &translation{Session: legacy.Session{Host: (*legacyHost)(c), ConnectionID: c.id}}
	}
	c.take(c.translation.Begin(message))
	c.proceed()
}

// take does the part of a step that needs no server.
func (c *client) take(step legacy.Step) {
	if step.Reply != nil {
		c.write(buffer.Borrow(step.Reply))
	}
	t := c.translation
	t.step, t.active = legacy.Step{Command: step.Command, Unattended: step.Unattended}, step.Command != nil
	if !t.active && t.Idle() {
		c.translation = nil
	}
	if step.Err != nil {
		c.dismiss(step.Err)
	}
}

// runTranslated runs the next command. There is none if the last was abandoned.
func (c *client) runTranslated() {
	t := c.translation
	step := t.step
	if t.step = (legacy.Step{}); step.Command == nil {
		c.take(t.Abandon())
		c.proceed()
		return
	}
	c.run(buffer.Borrow(step.Command), step.Unattended)
}
