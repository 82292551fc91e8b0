package cluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/sdam"
)

// Moves are the deployments that a reload is about to switch clusters to, or to give to new ones.
type Moves map[*Cluster]*Deployment

// Cancel gives the moves up.
func (moves Moves) Cancel() {
	for _, d := range moves {
		d.cancel()
	}
}

// Start gives each deployment a moment to find its servers before any request needs them.
func (moves Moves) Start() {
	for c, d := range moves {
		if c.View().Deployment == nil {
			c.Use(d)
		} else {
			d.start()
		}
	}
	deadline := time.Now().Add(FirstContactWait)
	for _, d := range moves {
		d.AwaitFirstContact(deadline)
	}
}

// Inherit decides what each takes over from the one before.
func (moves Moves) Inherit() {
	for c, d := range moves {
		if old := c.View(); old.Deployment == d {
			c.Refresh()
		} else if overlap(old.Description, d.Topology.Description()) && !old.HasOnlyStalePrimary() {
			d.Clock, d.FormerStreams, d.movedFrom = old.Deployment.Clock, old.Deployment.FormerStreams, old.Deployment.movedFrom
			if !changesUser(old, d) {
				d.Memory = old.Deployment.Memory
			}
		} else {
			d.movedFrom = old.Set()
			d.beginHistory(old)
		}
	}
}

// beginHistory is for a deployment that shares no history with the one that it replaces.
func (d *Deployment) beginHistory(old *View) {
	now := time.Now()
	d.Clock = route.NewClock(now)
	d.FormerStreams = route.NewFormerStreams(old.Deployment.Memory.Sessions.ChangeStreams(), &old.Deployment.Memory.Latest, old.Description, d.Topology.Description(), now)
}

// changesUser reports whether clients' requests may run as another user on next. That is a
// move too: sessions belong to their user, so a server would apply a repeat as a new write.
func changesUser(now *View, next *Deployment) bool {
	was, is := now.Deployment.Options, next.Options
	return now.Config.Auth.Mode == config.AuthShared &&
		(is.Username != was.Username || is.AuthSource != was.AuthSource || is.Username == "") // a certificate names it then
}

// overlap reports whether next names a server that is serving now, as it does
// when only a URI's options, account or seeds have changed.
func overlap(now, next *sdam.Description) bool {
	return (now.SetName == next.SetName || now.SetName == "" || next.SetName == "") &&
		slices.ContainsFunc(now.Servers, func(s sdam.Server) bool {
			_, named := next.Server(s.Address)
			return named && s.Type.DataBearing()
		})
}

// Reconfigure applies a cluster's settings, and moves it to next, which has
// been started, unless that is nil.
func (c *Cluster) Reconfigure(cfg *config.Cluster, next *Deployment) {
	old, sameLogins := c.View().Deployment, cfg.Auth.SameLogins(&c.View().Config.Auth)
	if !sameLogins {
		c.Directory.list(&cfg.Auth)
	}
	c.change(func(v *View) {
		c.followCompare(v, v.Config.Compare, cfg.Compare)
		v.Config, v.Rules = cfg, rules.NewSet(cfg.Rules, v.Rules)
		if next != nil {
			v.Deployment = next
			if !next.SameServers(old) {
				c.Timeline.Restart()
			}
		}
	})
	if next != nil {
		old.stopLogging()
		next.stopLogging = next.logEvents()
		c.Log.Info("using the URI anew", zap.Stringer("uri", cfg.Upstream), zap.Bool("anotherCluster", !next.SameServers(old)),
			zap.Stringer("topology", next.Topology.Description()))
		c.Instance.Background.Go(func() { c.drain(old) })
	}
	if next != nil || !sameLogins {
		c.recheckUsers(next != nil && !next.SameServers(old))
	}
}

const drainInterval = 10 * time.Millisecond

// drain closes a deployment once the requests that were sent to it have ended.
func (c *Cluster) drain(d *Deployment) {
	defer d.cancel()
	for busy := true; busy && c.Instance.Ctx.Err() == nil; time.Sleep(drainInterval) {
		busy = false
		err := c.Instance.OnLoops(func(loop int) { busy = c.Routers[loop].Drain(d) || busy })
		busy = busy || err != nil
	}
}

// recheckWait bounds how long a reload waits for a cluster that does not answer.
const recheckWait = 10 * time.Second

// recheckUsers closes the clients whose logins no longer hold. It waits for the
// verdicts, so that a resume sends no request with a key that has been revoked.
func (c *Cluster) recheckUsers(moved bool) {
	names := c.Directory.InvalidateAll(moved)
	var checked atomic.Int64
	c.post(0, func(Router) {
		for _, name := range names {
			c.Directory.LookUp(0, name, func(Record) { checked.Add(1) })
		}
	})
	ctx, cancel := context.WithTimeout(c.Instance.Ctx, recheckWait)
	defer cancel()
	if c.Instance.poll(ctx, func() bool { return checked.Load() == int64(len(names)) }) != nil {
		c.Log.Warn("the users who are logged in have yet to be checked again")
	}
}
