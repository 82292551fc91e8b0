package forward

import (
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/legacy"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// translate serves an old-style message as a series of commands. Its claim on the
// message stands for the script's copy, which the limit does not see.
func (c *client) translate(message buffer.Ref) {
	if c.legacy == nil {
		c.legacy = &legacy.Session{Host: (*legacyHost)(c), ConnectionID: c.id}
	}
	c.begin(message).follow(c.legacy, c.legacy.Begin(message.B))
}

// legacyHost is a client, as its legacy.Session sees it.
type legacyHost client

func (h *legacyHost) Topology() *sdam.Description { return h.router.view.Description }

func (h *legacyHost) PresentsAsPrimary() bool {
	return h.listener.Config.Load().Present == config.PresentReplicaSet
}

func (h *legacyHost) Cursor(id int64) (namespace string, position int32) {
	if pin, _ := h.router.view.Deployment.Pins.Cursors.Get(id); pin.Owner == h.user.Owner {
		return pin.Namespace, pin.Position
	}
	return "", 0
}

func (h *legacyHost) NoteCursor(id int64, namespace string, position int32) {
	h.router.view.Deployment.Pins.Cursors.Update(id, h.router.loop.Now(), func(pin route.Cursor, found bool) (route.Cursor, bool) {
		if pin.Owner == h.user.Owner {
			pin.Namespace, pin.Position = namespace, position
		}
		return pin, found
	})
}

func (h *legacyHost) WithTimes(reply []byte) []byte { return (*client)(h).withTimes(reply) }
