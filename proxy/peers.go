package proxy

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/internal/version"
)

// peerPatience bounds a call that a peer answers at once.
const peerPatience = 2 * time.Second

// Peers returns the instance's links to the others, for the admin port that takes them in.
func (p *Proxy) Peers() peers.Sealed { return peers.Seal(p.instance.Peers) }

func (p *Proxy) servePeers() {
	group := p.instance.Peers
	p.instance.ServePeers(p.clusters)
	p.serveSteering()
	requestsMethod.Handle(group, p.ownRequests)
	slowMethod.Handle(group, p.ownSlowRequests)
	topMethod.Handle(group, p.ownSums)
	compareMethod.Handle(group, p.ownComparisons)
	legacyMethod.Handle(group, p.ownLegacy)
	cancelMethod.Handle(group, p.cancelOwn)
}

func (p *Proxy) linkPeers(cfg *config.Config) {
	p.instance.Peers.Configure(peers.Settings{Names: cfg.Peers, Token: cfg.Admin.Token.Reveal(), SharesPort: cfg.SharesPorts()})
}

func (p *Proxy) describe() peers.State {
	s := peers.State{Version: version.String(), Draining: p.draining.Load(), Refused: p.refusal() != nil, Settings: p.instance.Config.Load().Digests()}
	for _, c := range p.clusters() {
		s.Clusters = append(s.Clusters, c.Describe())
	}
	return s
}

// takeOver gives an instance that starts its peers' pause and exclusions.
func (p *Proxy) takeOver() (err error) {
	defer p.instance.Peers.Open()
	for _, state := range p.instance.Peers.Join(p.instance.Ctx, peerPatience) {
		for _, theirs := range state.Clusters {
			if c := p.layout.Load().cluster(theirs.Name); c != nil {
				err = cmp.Or(err, c.TakeOver(theirs))
			}
		}
	}
	return err
}

// hasSuccessor reports whether a peer is ready, and not shutting down too.
func (p *Proxy) hasSuccessor() bool {
	return slices.ContainsFunc(p.instance.Peers.Members(), func(m peers.Member) bool { return m.Err == nil && !m.State.Draining && !m.State.Refused })
}

// handOver has a time of its own, since it matters most when the drain has run out of its.
func (p *Proxy) handOver() {
	if !p.instance.HasPeers() {
		return
	}
	ctx, cancel := awake.WithTimeout(context.Background(), peerPatience)
	defer cancel()
	for _, c := range p.clusters() {
		c.HandOver(ctx)
	}
	p.instance.Peers.Flush(ctx)
}

func (p *Proxy) describePeers() []status.Peer {
	all, members := []status.Peer{}, p.instance.Peers.Members()
	if len(members) == 0 {
		return all
	}
	own := p.describe()
	for _, m := range members {
		shown := status.Peer{Address: m.Address, Instance: m.ID, Up: m.Err == nil, Version: m.State.Version, Draining: m.State.Draining, Differs: []string{}}
		if shown.Up {
			shown.Differs = own.Differences(&m.State)
		} else {
			shown.Error = m.Err.Error()
		}
		all = append(all, shown)
	}
	return all
}
