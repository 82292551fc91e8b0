package forward

import (
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/opmsg"
)

// reply is what a request ends with. It is valid only during the call that passes it.
type reply struct {
	body    []byte
	message buffer.Ref // the server's whole message, unless the proxy made or changed the body
	cause   string     // why the request has failed, if it has
}

// forChangeStream returns the reply at which a driver resumes the request's change stream if, and only if, that is right.
func (usual reply) forChangeStream(r *request) reply {
	switch {
	case r.deployment != nil && r.deployment.FormerStreams != r.router.view.Deployment.FormerStreams:
		return reply{body: route.StreamMoved().Document()}
	case r.client != nil && r.client.predatesLabels && usual.message.B == nil:
		return reply{body: command.ResumableByCode(usual.body)}
	}
	return usual
}

func (c *client) reply(r reply) {
	if r.message.B != nil {
		c.forward(r.message)
	} else {
		c.writeBody(c.withTimes(r.body), 0)
	}
}

func (c *client) times() hello.Times {
	v := c.router.view
	return v.Deployment.Memory.Latest.Show(v.Description, !c.mustLogIn())
}

// withTimes gives a reply that the proxy has made the times that a server puts in each of its own.
func (c *client) withTimes(body []byte) []byte {
	if bsonwalk.Lookup(body, "operationTime").Present() || bsonwalk.Lookup(body, "$clusterTime").Present() {
		return body
	}
	times := c.times()
	if r := c.request; r != nil && r.cmd.MayUseSecondary() { // or its session's next read would wait for writes that it has not seen
		times.Operation = min(times.Operation, route.Oldest(c.router.view.Description))
	}
	return command.With(body, times.AppendClock(nil))
}

// forward passes on a server's message with no copy.
func (c *client) forward(message buffer.Ref) {
	message.B = opmsg.StripChecksum(message.B)
	c.writeMsg(message)
}

func (c *client) writeBody(body []byte, flags opmsg.Flags) {
	const framing = opmsg.HeaderSize + 5
	message := c.router.instance.Buffers.Get(framing + len(body))
	defer message.Release()
	c.writeMsg(message.With(opmsg.AppendMsg(message.B, 0, 0, flags, body)))
}

func (c *client) writeMsg(message buffer.Ref) {
	c.address(message.B)
	c.write(message)
}

// address gives a reply its ids. In a stream, each answers the one before.
func (c *client) address(header []byte) {
	id := c.router.messageID()
	opmsg.SetIDs(header, id, c.replyTo)
	c.replyTo = id
}

// writeInstead sends what a script has made of a server's message. It takes that one's place on
// an overdraft, or clients that do not read would keep any amount of memory beyond the limit.
func (c *client) writeInstead(message []byte, original buffer.Ref) {
	kept := c.router.instance.Buffers.Keep(buffer.Borrow(message))
	defer kept.Release()
	kept.Inherit(original)
	c.write(kept)
}
