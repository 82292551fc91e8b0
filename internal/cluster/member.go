package cluster

import (
	"sync/atomic"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/config/uri"
	"github.com/mongoroute/mongoroute/internal/pool"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/reads"
)

// Member is one server, for as long as it is in the topology.
type Member struct {
	Address    string
	Deployment *Deployment
	Pool       *pool.Member
	Progress   reads.Progress
	// Access is what the latest connection with no login has found, or nil.
	Access atomic.Pointer[Access]

	advertised hello.Limits // what it last said while it bore data; guarded by Cluster.mu
}

// Access says whether a server demands logins. It holds until the server's pool is cleared, as by a restart.
type Access struct {
	Generation   uint64
	DemandsLogin bool
}

func newMember(d *Deployment, address string) *Member {
	m := &Member{Address: address, Deployment: d}
	var loops []pool.Loop
	for _, loop := range d.cluster.Instance.Loops {
		loops = append(loops, loop)
	}
	m.Pool = pool.NewMember(loops, pool.Limits{}, func(c *pool.Conn) pool.Link { return d.cluster.Routers[c.Loop()].Dial(m, c) })
	return m
}

func poolLimits(o *uri.Options, c *config.Cluster) pool.Limits {
	limits := pool.Limits{Min: o.MinPoolSize, Connecting: o.MaxConnecting, MaxIdle: o.MaxIdleTime, Total: c.Pool.MaxConnections, Adaptive: c.Pool.Adaptive}
	limits.Max[pool.Ordinary], limits.MaxGrows, limits.ConnectingGrows = o.MaxPoolSize, !o.SetsMaxPoolSize(), !o.SetsMaxConnecting()
	limits.Max[pool.LongWait], limits.Stalled = c.Pool.LongWaits, c.Pool.LongWaits
	limits.Max[pool.Reserve], limits.Max[pool.Control] = c.Pool.Reserve, c.Pool.Reserve
	return limits
}
