package forward

import (
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file asks members what their monitors hear of too seldom, or not at all. The first loop does.

// pollLag asks each member for its last write.
func (rt *Router) pollLag() {
	v := rt.view
	history := &v.Deployment.Memory.Sightings
	for i, m := range rt.members {
		switch t := v.Selectable.Servers[i].Type; {
		case !v.Config.WatchesLag:
			*history = reads.History{}
			history.Judge(&m.Progress, m.lastWrite)
		case !m.polling && (t == sdam.RSPrimary || t == sdam.RSSecondary):
			m.polling = true
			rt.callUrgently(rt.cluster.Directory.ProxyUser(), command.IsMaster(), m.Address, func(reply []byte) {
				m.polling, m.lastWrite = false, reads.PositionOf(new(sdam.ParseHello(m.Address, reply)))
				if m.Deployment == rt.view.Deployment {
					rt.judgeLag(m)
				}
			})
		}
	}
}

func (rt *Router) judgeLag(polled *member) {
	history := &rt.view.Deployment.Memory.Sightings
	polled.Progress.Observe(polled.lastWrite)
	if polled.lastWrite.Term != 0 {
		history.Add(polled.lastWrite, rt.loop.Now())
	}
	for _, m := range rt.members {
		history.Judge(&m.Progress, m.lastWrite)
	}
}

// pollDefaultConcern asks the primary what level a read has that names none.
func (rt *Router) pollDefaultConcern() {
	concern := &rt.view.Deployment.Memory.ReadConcern
	primary, known := rt.view.Description.Primary()
	switch {
	case !rt.view.Config.GuardsReads:
		concern.Forget()
	case known && concern.Due(rt.loop.Now()):
		concern.Asking()
		rt.callUrgently(rt.cluster.Directory.ProxyUser(), command.GetDefaultConcerns(), primary.Address, func(body []byte) {
			refused := concern.Take(command.ReplyOf(body), rt.loop.Now())
			if refused {
				rt.cluster.Log.Warn("the proxy's account may not run getDefaultRWConcern, so readYourWrites waits as for majority reads: grant it the role clusterMonitor")
			}
		})
	}
}
