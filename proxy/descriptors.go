package proxy

import (
	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/openfiles"
)

// descriptorsFor returns how many clients the open-file limit allows if a is one of them.
func (p *Proxy) descriptorsFor(a *arrival) int {
	n := p.instance.ShareDescriptors()
	if !a.fromBalancer() && p.instance.Clients.From(a.Peer.Addr()) < openfiles.LastPlaces {
		n += openfiles.LastPlaces
	}
	return n
}

// newEnrolling bounds the clients that are on their way onto each loop, since each has two descriptors meanwhile.
func newEnrolling(loops int) (places []chan struct{}) {
	for range loops {
		places = append(places, make(chan struct{}, max(openfiles.Duplicates(openfiles.Limit())/loops, 1)))
	}
	return places
}

// logFileLimit speaks up if the open-file limit would be reached before the config's limits.
func (p *Proxy) logFileLimit(cfg *config.Config) {
	wanted := cfg.Limits.MaxClients
	for _, c := range p.clusters() {
		v := c.View()
		wanted += len(v.Members) * v.Config.Pool.MaxConnections
	}
	if limit, clients := openfiles.Limit(), p.instance.ShareDescriptors(); limit < wanted || clients < cfg.Limits.MaxClients {
		p.instance.Log.Info("the open-file limit is too low for limits.maxClients and pool.maxConnections together, so clients and pools share it",
			zap.Int("limit", limit), zap.Int("maxClients", min(clients, cfg.Limits.MaxClients)))
	}
}
