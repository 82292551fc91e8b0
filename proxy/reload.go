package proxy

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/route"
)

// Reload applies a changed config, and drops no client but those whose login it
// voids. After an error, nothing has changed.
func (p *Proxy) Reload(cfg *config.Config) error {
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

// prepareMoves does all that can fail: it makes a deployment for each changed URI.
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
		d.clock, moves[c] = route.NewClock(time.Now()), d
	}
	return moves, nil
}

// reconfigure applies a cluster's settings, and moves it to next unless that is nil.
func (c *cluster) reconfigure(cfg *config.Cluster, next *deployment) {
	old := c.view.Load()
	c.directory.list(&cfg.Auth)
	c.change(func(v *view) {
		if v.config = cfg; next != nil {
			v.deployment = next
			c.timeline.Restart()
		}
	})
	if next != nil {
		c.log.Info("discovering the cluster anew", zap.Stringer("uri", cfg.Upstream))
		next.start()
		c.proxy.background.Go(func() { c.leave(old.deployment) })
	}
	if next != nil || cfg.Auth.Mode == config.AuthUsers {
		c.recheckUsers()
	}
}

// leave closes a deployment once the requests that were sent to it have ended.
func (c *cluster) leave(d *deployment) {
	defer d.cancel()
	for busy := true; busy && c.proxy.ctx.Err() == nil; time.Sleep(drainPoll) {
		busy = false
		c.proxy.onLoops(func(w *worker) {
			for _, m := range c.routers[w.index].departed {
				busy = busy || m.deployment == d && m.local[w.index].requests > 0
			}
		})
	}
}

const reseedPause = 2 * time.Second

// reseed starts again from the URI after discovery has dropped every server, as
// it does when the only seed runs as a standalone for a while. The
// specification's topology would stay empty for good.
func (c *cluster) reseed(d *deployment) {
	for {
		select {
		case <-time.After(reseedPause):
		case <-d.ctx.Done():
			return
		}
		if c.replace(d) {
			return
		}
	}
}

func (c *cluster) replace(d *deployment) (done bool) {
	c.proxy.reloading.Lock()
	defer c.proxy.reloading.Unlock()
	v := c.view.Load()
	if v.deployment != d || v.leaving {
		return true
	}
	next, err := discover(c, v.config.Upstream)
	if err != nil {
		c.log.Warn("cannot start discovery again", zap.Error(err))
		return false
	}
	next.clock, next.pins = d.clock, d.pins
	c.reconfigure(v.config, next)
	return true
}

// recheckUsers closes the clients whose logins no longer hold.
func (c *cluster) recheckUsers() {
	rt := c.routers[0]
	rt.loop.Post(func() {
		for _, name := range c.directory.doubtAll() {
			c.directory.recheck(rt, name)
		}
	})
}
