package forward

import (
	"errors"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/compare"
	"github.com/mongoroute/mongoroute/internal/list"
	"github.com/mongoroute/mongoroute/internal/merge"
	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/outdated"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/shape"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/internal/session"
	"github.com/mongoroute/mongoroute/sdam"
	"github.com/mongoroute/mongoroute/selector"
)

const sweepInterval = 250 * time.Millisecond

var errRoleChanged = errors.New("the server's state changed")

// Router is a cluster's side on one loop. It is a cluster.Router.
type Router struct {
	*Loop
	cluster *cluster.Cluster
	view    *cluster.View
	members []*member // parallel to view.Members
	// departed are members that have left the view but still have work here.
	departed  []*member
	planner   *route.Planner
	sessions  session.Cluster
	question  question
	leftovers leftovers

	dueGroups []*group    // see sendDue
	parts     merge.Batch // of the command that is being made

	held         list.List[*request] // in order of arrival
	awaiting     list.List[*request] // hellos that wait for a change
	sent         list.List[*request] // at a server
	listed       list.List[*request] // those that an operator sees, in order of arrival
	housekeeping list.List[*request]
	adapting     bool          // a call of adaptPools is due
	watching     bool          // a check of those is due
	running      int           // clients' requests that a pause waits for
	lastTurn     time.Duration // see discountSuspension
	counters     status.Counters
	samples      activity.Buffer
	sampler      compare.Sampler
	legacyUses   outdated.Table
	kinds        collectionKinds
	collections  knownCollections
	shapes       shape.Cache
	matcher      rules.Matcher
}

// NewRouter is cluster.New's newRouter.
func (loops Loops) NewRouter(c *cluster.Cluster, loop int) cluster.Router {
	rt := &Router{Loop: loops[loop], cluster: c, view: c.View()}
	rt.sessions = session.Cluster{Now: rt.loop.Now, HasPeers: rt.instance.HasPeers, Excludes: func(server string) bool { return rt.view.Excludes(server) }}
	rt.question.router, rt.leftovers.router = rt, rt
	rt.planner = route.NewPlanner(rt.random, rt)
	rt.loop.Post(func() {
		rt.lastTurn = rt.loop.Now()
		rt.scheduleSweep()
	})
	return rt
}

// adoptLatest adopts the view now, for a decision that must not wait for it.
func (rt *Router) adoptLatest() {
	rt.cluster.Refresh()
	rt.Adopt(rt.cluster.View())
}

// Adopt brings every pool up to date before it plans any request again.
func (rt *Router) Adopt(v *cluster.View) {
	old, oldMembers := rt.view, rt.members
	if v.Sequence <= old.Sequence {
		return
	}
	rt.view, rt.members = v, make([]*member, len(v.Members))
	rt.planner.Use(v.Selectable, v.Deployment.Options.LocalThreshold)
	s := &rt.sessions
	memory := v.Deployment.Memory
	s.Tables, s.Terms = memory.Sessions, &memory.Terms
	s.Servers, s.Settings, s.FormerStreams = v.Description, &v.Config.Replay, v.Deployment.FormerStreams
	for i, m := range v.Members {
		if j := slices.Index(old.Members, m); j >= 0 {
			rt.members[i] = oldMembers[j]
		} else {
			rt.members[i] = rt.newMember(m)
			if old.Deployment == v.Deployment && selector.HasWritableServer(old.Description) {
				rt.members[i].pace.Join()
			}
		}
		rt.members[i].observe(&v.Description.Servers[i])
	}
	rt.question.follow()
	for i, m := range oldMembers {
		j := slices.Index(v.Members, m.Member)
		if j < 0 || v.Selectable.Servers[j].Type != sdam.RSSecondary || v.Paused() {
			m.replanWaiting()
		}
		if j < 0 || v.Selectable.Servers[j].Type != old.Selectable.Servers[i].Type {
			m.disbandGroups()
		}
		if j >= 0 {
			rt.memberChanged(m.Member, &old.Description.Servers[i], &v.Description.Servers[j])
		} else {
			rt.departed = append(rt.departed, m)
			m.Pool.Close(rt.index)
		}
	}
	if v.Version != old.Version {
		rt.awaiting.Each(func(r *request) { r.contain(r.delegate.resume) })
	}
	rt.held.Each(func(r *request) { r.contain(r.plan) })
	if v.Rules != old.Rules {
		rt.listed.Each(func(r *request) { r.contain(r.rules.rematch) })
	}
}

func (rt *Router) memberChanged(m *cluster.Member, was, is *sdam.Server) {
	if is.Pool.InterruptBelow > was.Pool.InterruptBelow {
		rt.interrupt(m, errUnresponsive, func(u *upstream) bool { return u.slot.Generation < is.Pool.InterruptBelow })
	}
	if is.Type != was.Type || is.Pool.Generation != was.Pool.Generation {
		m.Pool.RefuseWaiters(rt.index, errRoleChanged)
	}
}

// Running counts the requests that a pause waits for.
func (rt *Router) Running() int { return rt.running + len(rt.leftovers.all) }

// FlushSamples brings the tables behind top up to date.
func (rt *Router) FlushSamples() { rt.samples.Flush(&rt.cluster.Activity) }

// Report adds the loop's counters and clients.
func (rt *Router) Report(report *cluster.Report) {
	rt.FlushSamples()
	report.Counters.Add(&rt.counters)
	report.Legacy.AddAll(&rt.legacyUses)
	now := rt.loop.Now()
	for r := range rt.listed.All() {
		if now-r.arrived >= time.Second && !r.stats.waitsByDesign() {
			report.Stalled++
		}
	}
	_, stalled := rt.leftovers.list(&status.Filter{MinAge: time.Second})
	report.Stalled += len(stalled)
	for c := range rt.clients.All() {
		if c.router == rt {
			report.Clients[c.metadata]++
		}
	}
}

// CloseClientsOf closes those of a user's clients that logged in with a password before the given one, each between two requests.
func (rt *Router) CloseClientsOf(u *cluster.User, password uint16) {
	rt.clients.Each(func(c *client) {
		if c.user != u || c.password >= password {
			return
		}
		c.closing = true
		if c.idle() {
			c.conn.Close()
		}
	})
}

func (rt *Router) scheduleSweep() { rt.loop.After(sweepInterval, rt.sweep) }

// sweep does the loop's housekeeping.
func (rt *Router) sweep() {
	if rt.cluster.Ctx.Err() != nil {
		return
	}
	rt.scheduleSweep()
	rt.instance.NoteTurn(rt.index)
	rt.discountSuspension()
	rt.FlushSamples()
	v := rt.view
	if v.Deployment == nil {
		return
	}
	check := rt.held.Len() > 0 || rt.awaiting.Len() > 0 && v.Undecided()
	for i, m := range rt.members {
		rt.sweepMember(m)
		check = check || m.quietSweeps > suspiciousSweeps
		if i >= len(v.Discovered.Servers) && m.requests > 0 {
			rt.watchDeparted(m)
		}
	}
	if check {
		v.Deployment.Topology.RequestCheck()
	}
	rt.departed = slices.DeleteFunc(rt.departed, func(m *member) bool { return m.requests == 0 })
	for _, m := range rt.departed {
		rt.watchDeparted(m)
	}
	if rt.index == 0 {
		rt.instance.ShareDescriptors()
		v.Deployment.Memory.Sessions.Expire(rt.loop.Now(), v.Config.Pins.CursorTimeout, v.Config.Pins.TransactionTimeout)
		rt.pollMembers()
		rt.cluster.CheckTransactions()
		rt.cluster.ReleaseHidden()
		rt.cluster.Directory.Sweep(rt.loop.Now(), &v.Config.Auth)
	}
}
