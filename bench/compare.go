package main

import (
	"context"
	"fmt"
)

// comparing has the responder stand for both clusters.
var comparing = contender{name: mongoroute.name + ", comparing", start: func(ctx context.Context, r *rig, s scenario) (*front, error) {
	return setting{cluster: fmt.Sprintf("compare: {uri: %q, sample: 0.1}", r.upstream.uri+"&appName=other")}.start(ctx, r, s)
}}

var compared = metric{"compared", "requests compared", "count"}

func compareCost() scenario {
	off := setting{}.as("not comparing")
	return scenario{
		name: "compare", title: "Point finds of 100 shapes, a tenth of them sampled for a comparison, instant responder, 64 clients",
		upstream: responder, contenders: []contender{off, comparing}, stretch: serverRounds, precise: true, warmUp: poolGrowth,
		measure: func(ctx context.Context, t trial) (sample, error) {
			got, err := steady(load{clients: 64, work: findsOfShapes(100)})(ctx, t)
			if err != nil {
				return nil, err
			}
			cluster, err := t.front.status(ctx)
			if err == nil && cluster.Comparison != nil {
				got[compared] = float64(cluster.Comparison.Same)
			}
			return got, err
		},
		columns: []metric{rate, p50, p99, cpu, compared}, plot: cpu,
		// The last says whether the others were measured with a comparison at work.
		targets: []target{relative(cpu, comparing, 1.1, off), relative(p99, comparing, 1.1, off), {metric: compared, of: comparing.name, limit: 10, floor: true}},
	}
}
