package forward

import (
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/opmsg"
)

// Message is the first step of the path: receive.
func (c *client) Message(message buffer.Ref) {
	defer c.contain()
	c.conn.Hold()
	c.recentlyActive, c.hasPinnedWork = true, false
	header, _ := opmsg.ParseHeader(message.B) // the transport has checked it
	c.replyTo, c.compression.on = header.RequestID, false
	if header.OpCode == opmsg.OpCompressed {
		c.inflate(message)
	} else {
		c.dispatch(message, header)
	}
}

func (c *client) dispatch(message buffer.Ref, header opmsg.Header) {
	isOld := header.OpCode != opmsg.OpMsg || c.legacy.Handles(message.B)
	if isOld {
		c.translate(message)
	} else {
		c.begin(message).serve()
	}
}

func (c *client) begin(message buffer.Ref) *request {
	c.request = c.router.begin(message, c.user, origin{kind: fromClient})
	c.request.client = c
	return c.request
}

// serve starts on an OP_MSG that the client has sent, or that stands for an old opcode.
func (r *request) serve() {
	err := r.parse()
	r.stats.begin()
	r.outlivesClient = r.outlivesClient || r.cmd.Unacknowledged()
	switch {
	case err == nil:
		r.admit()
	case r.cmd.Unacknowledged(): // no reply can tell it that a write was dropped
		r.client.closeAfterReply(err)
		r.finish()
	default:
		r.client.log().Warn("refused a damaged request", zap.Error(err))
		r.reject(err)
	}
}
