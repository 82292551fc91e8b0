package cluster

import (
	"cmp"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/compare"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/netio/wire"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/sdam"
)

// View is all that routing knows at one moment. It never changes.
type View struct {
	Sequence   uint64 // orders the cluster's views
	Config     *config.Cluster
	Rules      *rules.Set
	Deployment *Deployment
	Comparison *compare.Comparison // nil unless Config.Compare is set
	// Description is Discovered, followed by the hidden members that still have cursors.
	// Selectable is the same, with the excluded members Unknown.
	Description, Discovered, Selectable *sdam.Description
	excluded                            []string
	Members                             []*Member // parallel to Description.Servers

	AdvertisedLimits hello.Limits
	Version          sdam.TopologyVersion // rises when AdvertisedLimits, identity, Leaving or Draining changes
	identity         Identity
	Leaving          bool // it is about to shut down
	Draining         bool // the proxy is shutting down
	// Requests are held while either of these is set, and each is undone on its own.
	paused, switching bool
}

// Paused reports whether new requests are held, by a pause or a switchover.
func (v *View) Paused() bool { return v.paused || v.switching }

// OnlySwitching reports whether a switchover alone holds requests.
func (v *View) OnlySwitching() bool { return v.switching && !v.paused }

// MayBeReplicaSet reports false once the deployment is known to be none.
func (v *View) MayBeReplicaSet() bool {
	return v.Description.Type != sdam.Sharded && v.Description.Type != sdam.Single
}

// HoldLimit is how long a request may be held.
func (v *View) HoldLimit() time.Duration {
	return cmp.Or(v.Config.Hold.MaxTime, v.Deployment.Options.ServerSelectionTimeout)
}

// lowestLimits counts a member that is down by what it last said, so that the
// limits neither flap nor become unusable.
func lowestLimits(members []*Member, fallback hello.Limits) (lowest hello.Limits) {
	for _, m := range members {
		lowest = lowest.Lowest(m.advertised)
	}
	return cmp.Or(lowest, fallback)
}

// DemandsLogin reports whether the servers that take writes are known to.
func (v *View) DemandsLogin() (known bool) {
	for i, m := range v.Members {
		s, access := &v.Description.Servers[i], m.Access.Load()
		if access == nil || access.Generation != s.Pool.Generation || !s.Type.DataBearing() || s.Type == sdam.RSSecondary {
			continue
		}
		if !access.DemandsLogin {
			return false
		}
		known = true
	}
	return known
}

// ReachedPrivately reports whether the servers seem to be reached over TLS, loopback or Unix sockets. Each connection makes sure.
func (v *View) ReachedPrivately() bool {
	return v.Deployment.Options.TLS.Enabled || !slices.ContainsFunc(v.Description.Servers, func(s sdam.Server) bool {
		return s.Type.DataBearing() && !s.IP.IsLoopback() && !wire.IsSocket(s.Address)
	})
}
