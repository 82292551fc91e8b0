package proxy

import (
	"context"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/outdated"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/peers"
)

// These are what the admin port serves for an upgrade. docs/monitoring.md describes them.
type (
	// Comparisons is what the clusters that have compare set have found.
	Comparisons = status.Comparisons
	// LegacyUse is one application's use of something that works only through the proxy, or not on a newer server.
	LegacyUse = status.LegacyUse
)

const (
	compareMethod peers.Method[string, Comparisons] = "compare"
	legacyMethod  peers.Method[string, []LegacyUse] = "legacy"
)

// Compare returns the query shapes, the worst first. An empty cluster stands for all.
func (p *Proxy) Compare(clusterName string) (Comparisons, error) {
	own, err := p.ownComparisons(context.Background(), clusterName)
	all := []Comparisons{own}
	if err == nil {
		err = gather(p, compareMethod, clusterName, func(_ string, theirs Comparisons) { all = append(all, theirs) })
	}
	return status.JoinComparisons(all), err
}

func (p *Proxy) ownComparisons(_ context.Context, clusterName string) (all Comparisons, _ error) {
	err := p.eachCluster(clusterName, func(c *cluster.Cluster) error {
		if comparison := c.View().Comparison; comparison != nil {
			all.Clusters, all.Rows = append(all.Clusters, comparison.Totals()), append(all.Rows, comparison.Shapes()...)
		}
		return nil
	})
	return all, err
}

// Legacy returns what applications have used since the proxy started. An empty cluster stands for all.
func (p *Proxy) Legacy(clusterName string) ([]LegacyUse, error) {
	var all outdated.Table
	add := func(_ string, uses []LegacyUse) {
		for _, use := range uses {
			all.Add(use)
		}
	}
	own, err := p.ownLegacy(context.Background(), clusterName)
	add("", own)
	if err == nil {
		err = gather(p, legacyMethod, clusterName, add)
	}
	return all.Rows(), err
}

func (p *Proxy) ownLegacy(_ context.Context, clusterName string) (all []LegacyUse, _ error) {
	err := p.eachCluster(clusterName, func(c *cluster.Cluster) error {
		uses, err := c.LegacyUses()
		all = append(all, uses...)
		return err
	})
	return all, err
}
