package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// Reload applies a changed config, and drops no client but those whose login it
// voids. After an error, nothing has changed.
func (p *Proxy) Reload(settings Config) error {
	cfg := config.Unseal(settings)
	if cfg == nil {
		return errNoConfig
	}
	p.reloading.Lock()
	defer p.reloading.Unlock()
	if p.clusters[0].view.Load().leaving {
		return errors.New("the proxy is shutting down")
	}
	if keys := p.config.Load().NeedsRestart(cfg); len(keys) > 0 {
		return fmt.Errorf("these changes need a restart: %s", strings.Join(keys, ", "))
	}
	moves, err := p.prepareMoves(cfg)
	if err != nil {
		return err
	}
	p.configure(cfg)
	for i, l := range p.listeners {
		l.config.Store(&cfg.Listeners[i])
	}
	for i := range cfg.Clusters {
		c := p.cluster(cfg.Clusters[i].Name)
		c.reconfigure(&cfg.Clusters[i], moves[c])
	}
	p.onLoops(func(*worker) {}) // the new views are adopted before this runs
	return nil
}

// prepareMoves does all that can fail: it starts a deployment for each changed
// URI, and gives that a moment to find its servers before any request needs them.
func (p *Proxy) prepareMoves(cfg *config.Config) (map[*cluster]*deployment, error) {
	moves := map[*cluster]*deployment{}
	for i := range cfg.Clusters {
		next := &cfg.Clusters[i]
		c := p.cluster(next.Name)
		if next.URI == c.view.Load().config.URI {
			continue
		}
		d, err := discover(c, next.Upstream)
		if err != nil {
			for _, unused := range moves {
				unused.cancel()
			}
			return nil, fmt.Errorf("cluster %s: %w", c.name, err)
		}
		moves[c] = d
	}
	for _, d := range moves {
		d.start()
	}
	deadline := time.Now().Add(firstContactWait)
	for c, d := range moves {
		d.awaitFirstContact(deadline)
		if old := c.view.Load(); overlap(old.description, d.topology.Description()) {
			if d.clock = old.deployment.clock; !changesUser(old, d) {
				d.pins = old.deployment.pins
			}
		} else {
			d.clock = route.NewClock(time.Now())
		}
	}
	return moves, nil
}

// changesUser reports whether clients' requests may run as another user on next. That is a
// move too: sessions belong to their user, so a server would apply a repeat as a new write.
func changesUser(now *view, next *deployment) bool {
	was, is := now.deployment.options, next.options
	return now.config.Auth.Mode == config.AuthShared &&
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

// reconfigure applies a cluster's settings, and moves it to next, which has
// been started, unless that is nil.
func (c *cluster) reconfigure(cfg *config.Cluster, next *deployment) {
	old := c.view.Load().deployment
	c.directory.list(&cfg.Auth)
	c.change(func(v *view) {
		if v.config = cfg; next != nil {
			v.deployment = next
			c.timeline.Restart()
		}
	})
	if next != nil {
		c.log.Info("using the URI anew", zap.Stringer("uri", cfg.Upstream), zap.Bool("anotherCluster", !next.sameServers(old)))
		c.proxy.background.Go(func() { c.leave(old) })
	}
	if next != nil || cfg.Auth.Mode == config.AuthUsers {
		c.recheckUsers()
	}
}

var errMoved = errors.New("the cluster's URI was changed")

// leave closes a deployment once the requests that were sent to it have ended.
func (c *cluster) leave(d *deployment) {
	defer d.cancel()
	for busy := true; busy && c.proxy.ctx.Err() == nil; time.Sleep(drainPoll) {
		busy = false
		c.proxy.onLoops(func(w *worker) {
			rt := c.routers[w.index]
			for _, m := range rt.departed {
				if m.deployment == d && m.local[w.index].requests > 0 {
					busy = true
					rt.endForeignStreams(m)
				}
			}
		})
	}
}

// endForeignStreams cuts the exhaust streams from another cluster, which might never end.
func (rt *router) endForeignStreams(m *member) {
	if m.deployment.sameServers(rt.view.deployment) {
		return
	}
	for _, slot := range m.pool.Busy(rt.index) {
		if u := slot.Link.(*upstream); u.request != nil && u.request.history.Streamed {
			u.cut(errMoved)
		}
	}
}

// recheckWait bounds how long a reload waits for a cluster that does not answer.
const recheckWait = 10 * time.Second

// recheckUsers closes the clients whose logins no longer hold. It waits for the
// verdicts, so that a resume sends no request with a key that is void.
func (c *cluster) recheckUsers() {
	rt, names := c.routers[0], c.directory.doubtAll()
	var checked atomic.Int64
	rt.loop.Post(func() {
		for _, name := range names {
			c.directory.lookUp(rt, name, func(record) { checked.Add(1) })
		}
	})
	ctx, cancel := context.WithTimeout(c.proxy.ctx, recheckWait)
	defer cancel()
	if c.poll(ctx, func() bool { return checked.Load() == int64(len(names)) }) != nil {
		c.log.Warn("the users who are logged in have yet to be checked again")
	}
}
