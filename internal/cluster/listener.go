package cluster

import (
	"cmp"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
)

// Listener is what the loops know of an address that clients connect to.
type Listener struct {
	Address string // where it is bound
	Config  atomic.Pointer[config.Listener]
	set     atomic.Pointer[hello.Set] // nil for a mongos
	Log     *zap.Logger

	// Removed is set once a reload has done so, and ClosingIdle once it keeps no client between requests.
	Removed, ClosingIdle atomic.Bool
}

// Configure gives each listener its part of a config, in the same order.
func Configure(listeners []*Listener, all []config.Listener) {
	advertised := func(i int) string { return cmp.Or(all[i].Advertise, listeners[i].Address) }
	for i, l := range listeners {
		cfg := &all[i]
		l.Config.Store(cfg)
		if cfg.Present != config.PresentReplicaSet {
			l.set.Store(nil)
			continue
		}
		set := &hello.Set{Name: all[cfg.Primary].SetName, Address: advertised(i), Hosts: []string{advertised(cfg.Primary)}}
		for j := range all {
			if all[j].Role == config.RoleSecondary && all[j].Primary == cfg.Primary {
				set.Hosts = append(set.Hosts, advertised(j))
			}
		}
		if cfg.Role == config.RoleSecondary {
			set.Tags = cfg.ReadPreference.FirstTags
		}
		l.set.Store(set)
	}
}

// PresentedSet returns the replica set that the listener shows itself as a member of, or nil for a mongos.
func (l *Listener) PresentedSet(v *View) *hello.Set {
	configured := l.set.Load()
	if configured == nil {
		return nil
	}
	set := *configured
	set.Name = cmp.Or(set.Name, v.Deployment.Options.ReplicaSet, v.AdvertisedLimits.SetName, "mongoroute")
	return &set
}
