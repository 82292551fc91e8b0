package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file asks members what their monitors hear of too seldom, or not at all. The first loop does.

// pollMembers asks each for its last write, while there is a limit on lag or a transaction that may need replaying.
func (rt *Router) pollMembers() {
	v, memory := rt.view, rt.view.Deployment.Memory
	wanted := v.Config.WatchesLag || v.Config.Replay.Transactions && memory.Sessions.LoggedBytes() > 0
	for i, m := range rt.members {
		if !v.Config.WatchesLag {
			memory.Sightings = reads.History{}
			memory.Sightings.Judge(&m.Progress, m.lastWrite)
		}
		if t := v.Description.Servers[i].Type; wanted && !m.polling && (t == sdam.RSPrimary || t == sdam.RSSecondary) {
			m.polling = true
			rt.callUrgently(rt.cluster.Directory.ProxyUser(), command.IsMaster(), m.Address, nil, m.polled)
		}
	}
}

func (m *member) polled(reply []byte) {
	rt, server := m.router, sdam.ParseHello(m.Address, reply)
	m.polling, m.lastWrite = false, reads.PositionOf(&server)
	clock, _ := bsonwalk.Lookup(reply, "localTime").Raw().TimeOK()
	m.Deployment.Memory.Terms.Observe(&server, clock)
	if m.Deployment == rt.view.Deployment && rt.view.Config.WatchesLag {
		rt.judgeLag(m)
	}
}

func (rt *Router) judgeLag(polled *member) {
	history := &rt.view.Deployment.Memory.Sightings
	if polled.lastWrite.Term != 0 {
		history.Add(polled.lastWrite, rt.loop.Now())
	}
	for _, m := range rt.members {
		history.Judge(&m.Progress, m.lastWrite)
	}
}
