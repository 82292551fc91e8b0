package cluster

import (
	"cmp"
	"slices"
	"time"
	"unique"

	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/outdated"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/hello"
	"github.com/mongoroute/mongoroute/internal/reads"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

// maxApplications keeps clients from growing the status without bound.
const maxApplications = 100

// Report is what the loops know of a cluster.
type Report struct {
	Counters status.Counters
	Stalled  int
	Legacy   outdated.Table
	// Clients are counted by handle, since a loop waits while the keys are hashed.
	Clients map[unique.Handle[hello.Client]]int
}

func newReport() *Report { return &Report{Clients: map[unique.Handle[hello.Client]]int{}} }

// Status describes the cluster, but for its listeners.
func (c *Cluster) Status(now time.Time) status.Cluster {
	v := c.View()
	s := status.Cluster{
		Name: c.Name, Topology: v.Description.Type.String(), SetName: v.Description.SetName, Listeners: []string{},
		Writable: selector.HasWritableServer(v.Description), Paused: v.Paused(), Members: describeMembers(v.Discovered),
		RefusedClients: c.RefusedClients.Load(), Users: c.Directory.users(),
		HeldRequests: c.HeldRequests.Load(), HeldBytes: c.HeldBytes.Load(),
		Cursors: v.Deployment.Memory.Sessions.CountCursors(""),
	}
	s.Problem, s.Switchover = v.Deployment.Advice(), c.describeSwitchover()
	if len(v.Discovered.Servers) == 0 {
		s.Problem = v.Discovered.String()
	} else if !slices.ContainsFunc(v.Discovered.Servers, func(s sdam.Server) bool { return s.Type.Known() || s.Err != nil }) {
		s.Problem = v.Deployment.reseededFor
	}
	if refusal := c.Refusal(); refusal != nil {
		s.Rejected, s.Problem = true, cmp.Or(s.Problem, refusal.Error())
	}
	for i := range s.Members {
		s.Members[i].Excluded = slices.Contains(v.excluded, s.Members[i].Address)
		s.Members[i].ReadLimit = v.Members[i].Pool.ReadLimit()
		c.describeProgress(&v.Members[i].Progress, &s.Members[i])
	}
	report := newReport()
	s.Work, _ = c.work() // Health tells of a loop that is left out
	_ = c.Instance.OnLoops(func(loop int) {
		c.Routers[loop].Report(report)
		for i, m := range v.Members[:len(s.Members)] {
			n, sum := m.Pool.Counts(loop), &s.Members[i].Pool
			*sum = status.Pool{Idle: sum.Idle + n.Idle, Busy: sum.Busy + n.Busy, Stalled: sum.Stalled + n.Stalled,
				Connecting: sum.Connecting + n.Connecting, Waiting: sum.Waiting + n.Waiting}
		}
	})
	s.Rules, s.ByApplication, s.ByUser = describeRules(v.Rules), c.Activity.Totals(activity.ByApp, c.now()), c.Activity.Totals(activity.ByUser, c.now())
	for _, n := range report.Clients {
		s.Clients += n
	}
	s.StalledRequests, s.ReplayBytes = report.Stalled, v.Deployment.Memory.Sessions.LoggedBytes()
	report.Counters.Fill(&s)
	s.Legacy = report.Legacy.ByFeature()
	if v.Comparison != nil {
		s.Comparison = new(v.Comparison.Totals())
	}
	c.Timeline.Fill(&s, now)
	s.Applications = rankApplications(report.Clients)
	return s
}

func (c *Cluster) describeProgress(p *reads.Progress, m *status.Member) {
	if m.LagSeconds == nil {
		return
	}
	if lag, known := p.Lag(c.now()); known {
		*m.LagSeconds = lag.Seconds()
	}
	m.Behind = p.Silent.Load()
	for i := range p.Behind {
		m.Behind = m.Behind || p.Behind[i].Load()
	}
}

func describeMembers(d *sdam.Description) []status.Member {
	members := make([]status.Member, len(d.Servers))
	for i := range d.Servers {
		s, m := &d.Servers[i], &members[i]
		*m = status.Member{Address: s.Address, Role: s.Type.String(), Tags: s.Tags, RTTSeconds: s.RTT.Seconds()}
		if s.Err != nil {
			m.Error = s.Err.Error()
		}
		if s.Type == sdam.RSSecondary {
			m.LagSeconds = new(max(selector.Lag(d, s), 0).Seconds())
		}
	}
	return members
}

func rankApplications(clients map[unique.Handle[hello.Client]]int) []status.Application {
	all := make([]status.Application, 0, len(clients))
	for metadata, n := range clients {
		c := metadata.Value()
		all = append(all, status.Application{Name: c.Application, Driver: c.Driver, Version: c.Version, Clients: n})
	}
	slices.SortFunc(all, func(a, b status.Application) int {
		return cmp.Or(b.Clients-a.Clients, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Driver, b.Driver), cmp.Compare(a.Version, b.Version))
	})
	return all[:min(len(all), maxApplications)]
}
