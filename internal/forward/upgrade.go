package forward

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/compare"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// This file tells the reports for an upgrade of what clients do. It decides nothing about a request.

// offer shows the comparison a request that has succeeded. reply is nil if the proxy does not have all of it.
func (rt *Router) offer(r *request, reply []byte) {
	v, application := rt.view, r.client.metadata.Value().Application
	if !compare.Covers(&r.cmd) || r.member == nil || r.message.B == nil || application == compare.AppName {
		return
	}
	now := rt.loop.Now()
	takes, rare := rt.sampler.Takes(v.Comparison, &r.cmd, r.shape.ID, v.Config.Compare.Sample, now)
	if takes {
		v.Comparison.Offer(compare.Sample{Shape: r.shape, AppName: application, Message: r.message.B, Reply: reply, Rare: rare,
			Took: max(now-cmp.Or(r.sentAt, r.arrived)-r.member.Pool.RoundTrip(), 0), First: rt.cluster.Runner(rt.index, r.user, r.member.Member)})
	}
}

// noteLegacy counts a use of something that works only through the proxy, or not on a newer server.
func (c *client) noteLegacy(feature string) {
	rt, m := c.router, c.metadata.Value()
	who := status.LegacyUser{Cluster: rt.cluster.Name, Feature: feature, AppName: m.Application, Driver: m.Driver, Version: m.Version}
	if who.AppName == "" {
		_, who.User = rt.view.NameOf(c.user)
		who.Address = "unix"
		if c.peer.IsValid() {
			who.Address = c.peer.Addr().String()
		}
	}
	rt.legacyUses.Add(status.LegacyUse{LegacyUser: who, Requests: 1, LastSeen: time.Now()})
}
