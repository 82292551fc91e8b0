package proxy

import (
	"cmp"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/version"
	"github.com/mongoroute/mongoroute/sdam"
)

// Status is what /api/status serves. docs/monitoring.md describes it.
type Status = status.Snapshot

// Health returns an error if an event loop has had no turn for 5 s, or the proxy has stopped.
func (p *Proxy) Health() error { return p.instance.Health() }

// Ready is Health, and also returns an error while a cluster's servers have only ever refused the proxy,
// as for a wrong password, set name or TLS setting. An outage of the servers is no such error.
func (p *Proxy) Ready() error { return cmp.Or(p.Health(), p.refusal()) }

func (p *Proxy) refusal() (err error) {
	for _, c := range p.clusters() {
		err = cmp.Or(err, c.Ready())
	}
	return err
}

// Status returns a snapshot. It leaves out the counts of a loop that Health complains of.
func (p *Proxy) Status() *Status {
	s := &Status{Version: version.String(), Started: p.started, Time: time.Now(),
		BufferedBytes: p.instance.Buffers.InUse(), DroppedLogLines: p.logs.Dropped(), LatencyBounds: status.LatencyBounds()}
	current := p.layout.Load()
	s.Draining, s.Certificates = p.draining.Load(), []status.Certificate{}
	s.Instance, s.Peers = p.instance.Peers.ID, p.describePeers()
	for _, c := range current.clusters {
		described := c.Status(s.Time)
		addCertificate := func(listener string, expires time.Time) {
			if !expires.IsZero() {
				s.Certificates = append(s.Certificates, status.Certificate{Cluster: c.Name, Listener: listener, Expires: expires})
			}
		}
		addCertificate("", c.View().Deployment.Options.CertificateExpiry())
		for _, l := range current.listeners {
			if l.cluster != c {
				continue
			}
			described.Listeners = append(described.Listeners, l.Address)
			if l.Config.Load().TLS != nil {
				addCertificate(l.Address, l.Config.Load().TLS.Source.Expiry())
			}
		}
		s.Clusters = append(s.Clusters, described)
	}
	return s
}

// Subscribe calls callback with each cluster's later discovery events. Calls for
// one cluster come in order; one that blocks holds up that cluster's other
// subscribers, but neither its requests nor its log.
func (p *Proxy) Subscribe(callback func(cluster string, event sdam.Event)) (cancel func()) {
	return p.instance.Subscribe(callback)
}
