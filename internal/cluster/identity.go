package cluster

import (
	"slices"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/sdam"
)

// Identity is what kind of server the proxy says that it is.
type Identity uint8

// The identities.
const (
	Undecided Identity = iota // the URI's one server has not answered yet
	Standalone
	Mongos
	ReplicaSetMember
)

// identityOf shows a standalone as one, so that drivers do not repeat writes that it would apply twice.
// It never goes back from Mongos, since a driver that has seen a mongos drops a standalone for good.
func identityOf(before Identity, o *uri.Options, d *sdam.Description) Identity {
	isOther := func(s sdam.Server) bool { return s.Type.Known() && s.Type != sdam.Standalone }
	switch {
	case before == Mongos, o.ReplicaSet != "", len(o.Hosts) > 1, slices.ContainsFunc(d.Servers, isOther):
		return Mongos
	case len(d.Servers) == 1 && d.Servers[0].Type == sdam.Standalone:
		return Standalone
	}
	return before
}

// Identity returns what the listener's clients are told.
func (l *Listener) Identity(v *View) Identity {
	switch settings := l.Config.Load(); {
	case settings.Present == config.PresentReplicaSet:
		return ReplicaSetMember
	case settings.PresentIsWritten:
		return Mongos
	}
	return v.identity
}

// Undecided reports whether drivers' handshakes wait for the first answer of a server.
func (v *View) Undecided() bool { return v.identity == Undecided }
