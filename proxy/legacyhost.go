package proxy

import (
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// legacyHost is a client, as its legacy.Session sees it.
type legacyHost client

func (h *legacyHost) Topology() *sdam.Description { return h.router.view.description }

func (h *legacyHost) PosesAsPrimary() bool {
	return h.listener.config.Load().Present == config.PresentReplicaSet
}

func (h *legacyHost) Cursor(id int64) (namespace string, position int32) {
	if pin, _ := h.router.view.deployment.pins.Cursors.Get(id); h.owns(pin) {
		return pin.Namespace, pin.Position
	}
	return "", 0
}

func (h *legacyHost) NoteCursor(id int64, namespace string, position int32) {
	h.router.view.deployment.pins.Cursors.Update(id, h.router.loop.Now(), func(pin route.Cursor, found bool) (route.Cursor, bool) {
		if h.owns(pin) {
			pin.Namespace, pin.Position = namespace, position
		}
		return pin, found
	})
}

func (h *legacyHost) owns(pin route.Cursor) bool { return pin.Owner == h.user.owner }
