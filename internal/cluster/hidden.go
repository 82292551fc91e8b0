package cluster

import (
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file lets cursors go on at a member that discovery has dropped, as it does one that is hidden.

// hiddenMember is the last that was known of one.
type hiddenMember struct {
	server sdam.Server
	since  time.Duration
}

// withHidden returns what has been discovered, and after it the members that are kept for their cursors.
// Nothing selects those, as they are of type RSOther. It is called under Cluster.mu.
func (d *Deployment) withHidden(old *View, discovered *sdam.Description) *sdam.Description {
	if discovered.Type != sdam.ReplicaSetWithPrimary && discovered.Type != sdam.ReplicaSetNoPrimary || len(discovered.Servers) == 0 {
		d.hidden = nil
		return discovered
	}
	dropped := func(address string) bool { return route.IndexOf(discovered, address) == route.None }
	d.hidden = slices.DeleteFunc(d.hidden, func(h hiddenMember) bool { return !dropped(h.server.Address) })
	for _, s := range old.Discovered.Servers {
		if old.Deployment == d && dropped(s.Address) && (s.Type == sdam.RSSecondary || s.Type == sdam.RSOther) {
			s.Type = sdam.RSOther
			d.hidden = append(d.hidden, hiddenMember{s, d.cluster.now()})
		}
	}
	if len(d.hidden) == 0 {
		return discovered
	}
	all := *discovered
	all.Servers = slices.Clone(all.Servers)
	for _, h := range d.hidden {
		all.Servers = append(all.Servers, h.server)
	}
	return &all
}

// ReleaseHidden lets go of the hidden members that have no work left. The first loop calls it every so often.
func (c *Cluster) ReleaseHidden() {
	v := c.View()
	for _, m := range v.Members[len(v.Discovered.Servers):] {
		if m.Pool.InUse() == 0 && v.cursorsOn(m.Address) == 0 {
			c.change(func(*View) {
				v.Deployment.hidden = slices.DeleteFunc(v.Deployment.hidden, func(h hiddenMember) bool {
					return h.server.Address == m.Address && c.now()-h.since >= time.Second // a loop may have been about to pin one
				})
			})
		}
	}
}

func (v *View) cursorsOn(address string) int {
	return v.Deployment.Memory.Sessions.CountCursors(address)
}
