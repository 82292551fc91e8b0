package cluster

import (
	"context"
	"errors"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/netio/transport"
	"github.com/mongoroute/mongoroute/sdam"
)

// A replaced primary that has not been heard to step down is asked whether it
// is alive. Repeatable work leaves it soon, which is safe even if it is merely
// slow. The rest would have to fail, so it waits for a surer sign.
const (
	moveAfter   = 75 * time.Millisecond
	silentAfter = time.Second
	// A probe takes a round trip each for TCP and hello, and two for TLS.
	probeRoundTrips = 4
)

// ErrReplaced is why the requests on a silent primary are ended.
var ErrReplaced = errors.New("there is a newer primary, and this one does not answer")

// followPrimary notices a change of primary. It is called under Cluster.mu.
func (d *Deployment) followPrimary(now *sdam.Description) {
	primary, ok := now.Primary()
	if !ok {
		return
	}
	old, oldRTT := d.primary, d.primaryRTT
	d.primary, d.primaryRTT = d.members[primary.Address], primary.RTT
	if old == nil || old == d.primary {
		return
	}
	if s, ok := now.Server(old.Address); !ok || !s.Type.Known() {
		d.cluster.post(0, func(Router) { old.probeReplaced(probeRoundTrips * oldRTT) })
	}
}

// probeReplaced takes a replaced primary's work away if it is silent. It runs on the first loop.
func (m *Member) probeReplaced(allowance time.Duration) {
	d, loop := m.Deployment, m.Deployment.cluster.Instance.Loops[0]
	ctx, cancel := context.WithCancel(d.Ctx)
	move := transport.AfterAwake(loop, allowance+moveAfter, func() {
		if !m.heardFrom() {
			d.cluster.Timeline.Evict(m.Address, time.Now())
			d.cluster.postToAll(func(rt Router) { rt.Evacuate(m, false) })
		}
	})
	giveUp := transport.AfterAwake(loop, allowance+silentAfter, func() {
		cancel()
		if m.heardFrom() {
			return
		}
		d.cluster.Log.Warn("leaving a replaced primary that does not answer", zap.String("server", m.Address))
		d.cluster.Timeline.Evict(m.Address, time.Now())
		d.Topology.Interrupt(m.Address, ErrReplaced)
		d.cluster.postToAll(func(rt Router) { rt.Evacuate(m, true) })
	})
	d.Network.Probe(ctx, m.Address, func(err error) {
		cancel()
		if err == nil {
			loop.Post(func() { move.Stop(); giveUp.Stop() })
		}
	})
}

// heardFrom reports whether a replaced primary has answered its monitor since.
// Its probe may have failed only because it was restarting, or slow to accept.
func (m *Member) heardFrom() bool {
	s, ok := m.Deployment.Topology.Description().Server(m.Address)
	return ok && s.Type.Known()
}
