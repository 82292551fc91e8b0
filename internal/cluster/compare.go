package cluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/compare"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/bsonwalk"
)

// This file connects a comparison with another cluster to this one.

// followCompare starts, keeps or ends the view's comparison, as a config says.
func (c *Cluster) followCompare(v *View, was, is *config.Compare) {
	if was != nil && is != nil && was.URI == is.URI {
		return
	}
	v.Comparison.Close()
	v.Comparison = nil
	if is != nil {
		c.Log.Info("comparing reads with another cluster", zap.Stringer("uri", is.Upstream))
		v.Comparison = compare.Start(c.Ctx, c.Name, is.Upstream, c.Log)
	}
}

var errMoved = errors.New("the server is no longer the cluster's")

// Runner returns what sends a comparison's commands to a member, as a user.
func (c *Cluster) Runner(loop int, as *User, m *Member) compare.Runner {
	return func(ctx context.Context, body []byte) ([]byte, time.Duration, error) {
		tidies := bsonwalk.Lookup(body, "killCursors").Present()
		if v := c.View(); v.Paused() && !tidies || as.Revoked() || !slices.Contains(v.Members, m) {
			return nil, 0, errMoved
		}
		replies, began := make(chan []byte, 1), time.Now()
		c.post(loop, func(rt Router) { rt.Call(as, body, m.Address, func(reply []byte) { replies <- slices.Clone(reply) }) })
		select {
		case reply := <-replies:
			return reply, max(time.Since(began)-m.Pool.RoundTrip(), 0), nil
		case <-ctx.Done():
			return nil, 0, ctx.Err()
		}
	}
}

// LegacyUses returns what its clients have used that is out of date.
func (c *Cluster) LegacyUses() ([]status.LegacyUse, error) {
	report := newReport()
	err := c.Instance.OnLoops(func(loop int) { c.Routers[loop].Report(report) })
	return report.Legacy.Rows(), err
}
