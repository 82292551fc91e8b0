package forward

import (
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/buffer"
	"github.com/mongoroute/mongoroute/internal/protocol/legacy"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
)

// translate serves an old-style message as a series of commands. Its claim on the
// message stands for the script's copy, which the limit does not see.
func (c *client) translate(message buffer.Ref) {
	if c.legacy == nil {
		c.legacy = &legacy.Session{Host: (*legacyHost)(c), ConnectionID: c.id}
	}
	(&scriptRun{r: c.begin(message), script: c.legacy}).follow(c.legacy.Begin(message.B))
}

// legacyHost is a client, as its legacy.Session sees it.
type legacyHost client

func (h *legacyHost) Topology() *sdam.Description { return h.router.view.Description }

func (h *legacyHost) PresentsAsPrimary() bool {
	return h.listener.Config.Load().Present == config.PresentReplicaSet
}

func (h *legacyHost) Cursor(id int64) (namespace string, position int32) {
	progress := h.router.sessions.Tables.CursorOf(h.user.Owner, id).Progress()
	return progress.Namespace, progress.Position
}

func (h *legacyHost) NoteCursor(id int64, namespace string, position int32) {
	h.router.sessions.Tables.CursorOf(h.user.Owner, id).SetProgress(session.Progress{Namespace: namespace, Position: position})
}

func (h *legacyHost) WithTimes(reply []byte) []byte { return (*client)(h).withTimes(reply) }

func (h *legacyHost) Note(feature string) { (*client)(h).noteLegacy(feature) }
