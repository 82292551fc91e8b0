package proxy

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/preflight"
)

// Reload applies a changed config, and drops no client but those whose login it
// ends, or whose listener it removes. Those are drained, as at a shutdown. After an error, nothing has changed.
// It is an error too if the servers refuse a changed URI or login.
func (p *Proxy) Reload(settings Config) error {
	cfg := config.Unseal(settings)
	if cfg == nil {
		return errNoConfig
	}
	p.instance.Reloading.Lock()
	defer p.instance.Reloading.Unlock()
	if p.draining.Load() {
		return errors.New("the proxy is shutting down")
	}
	if keys := p.instance.Config.Load().NeedsRestart(cfg); len(keys) > 0 {
		return fmt.Errorf("these changes need a restart: %s", strings.Join(keys, ", "))
	}
	next, err := p.prepare(cfg)
	if err != nil {
		return err
	}
	if err := next.refusal(p.layout.Load()); err != nil {
		next.abandon()
		return err
	}
	return p.apply(next, func() error { return nil })
}

// change is a config that is ready to be applied. No client has seen any of it.
type change struct {
	layout
	cfg   *config.Config
	moves cluster.Moves
	tried map[*cluster.Cluster]preflight.Result // for those whose URI or logins are new
	undo  []func()
}

func (next *change) abandon() {
	next.moves.Cancel()
	for _, undo := range next.undo {
		undo()
	}
}

// try asks the servers about what has changed.
func (next *change) try() {
	next.moves.Start() // which also keeps the first clients from being shown default limits
	for i, c := range next.clusters {
		cfg, now := &next.cfg.Clusters[i], c.View()
		if d := next.moves[c]; d != nil || !cfg.Auth.SameLogins(&now.Config.Auth) {
			d = cmp.Or(d, now.Deployment)
			if now.Deployment != d {
				d.AwaitSlowServers()
			}
			next.tried[c] = d.Try(cfg)
		}
	}
}

// refusal lets a user be listed before it exists, but not its passwords be changed to ones that fail.
func (next *change) refusal(old *layout) error {
	for i, c := range next.clusters {
		result := next.tried[c]
		refusal := result.Refusal
		for _, l := range result.Logins {
			was, is := c.View().Config.Auth.PasswordsOf(l.User.DB, l.User.User), next.cfg.Clusters[i].Auth.PasswordsOf(l.User.DB, l.User.User)
			if l.Err != nil && old.cluster(c.Name) != nil && was != nil && !slices.Equal(was, is) {
				refusal = cmp.Or(refusal, l.Failure())
			}
		}
		if refusal != nil {
			return fmt.Errorf("the servers of cluster %s refuse the new config: %w", c.Name, refusal)
		}
	}
	return nil
}

// prepare does all that can fail, and leaves nothing behind if it does.
func (p *Proxy) prepare(cfg *config.Config) (*change, error) {
	next := &change{cfg: cfg, moves: cluster.Moves{}, tried: map[*cluster.Cluster]preflight.Result{}}
	err := p.prepareClusters(next)
	if err == nil {
		err = p.prepareListeners(next)
	}
	if err != nil {
		next.abandon()
		return nil, err
	}
	next.try()
	return next, nil
}

// prepareClusters makes a deployment for each new cluster, each changed URI, and each set that seems rebuilt.
func (p *Proxy) prepareClusters(next *change) error {
	for i := range next.cfg.Clusters {
		cfg := &next.cfg.Clusters[i]
		c := p.layout.Load().cluster(cfg.Name)
		if c == nil {
			c = cluster.New(p.instance, cfg, p.loops.NewRouter)
			next.undo = append(next.undo, c.Close)
		}
		next.clusters = append(next.clusters, c)
		if v := c.View(); v.HasOnlyStalePrimary() {
			c.Log.Warn("the reload forgets the set's earlier elections, since its only primary counts as stale")
		} else if v.Deployment != nil && cfg.SameUpstream(v.Config) {
			continue
		}
		d, err := c.Discover(cfg)
		if err != nil {
			return fmt.Errorf("cluster %s: %w", c.Name, err)
		}
		next.moves[c] = d
	}
	return nil
}

// prepareListeners keeps the socket of each address that stays, and its clients too if its cluster does.
func (p *Proxy) prepareListeners(next *change) error {
	unused := slices.Clone(p.layout.Load().listeners)
	for i := range next.cfg.Listeners {
		cfg := &next.cfg.Listeners[i]
		c := next.cluster(cfg.Cluster)
		j := slices.IndexFunc(unused, func(l *listener) bool { return l.Config.Load().Addr == cfg.Addr })
		if j < 0 {
			s, err := listen(p, cfg)
			if err != nil {
				return err
			}
			next.undo, next.listeners = append(next.undo, s.close), append(next.listeners, newListener(s, c))
			continue
		}
		l := unused[j]
		unused = slices.Delete(unused, j, j+1)
		if l.cluster != c {
			l = newListener(l.socket, c)
		}
		next.listeners = append(next.listeners, l)
	}
	return nil
}

// apply calls ready before any new listener lets a client in, and lets none in if that fails.
func (p *Proxy) apply(next *change, ready func() error) error {
	next.moves.Inherit()
	p.configure(next.cfg)
	var listeners []*cluster.Listener
	for _, l := range next.listeners {
		listeners = append(listeners, &l.Listener)
	}
	cluster.Configure(listeners, next.cfg.Listeners)
	old := p.layout.Swap(&next.layout)
	for i, c := range next.clusters {
		if old.cluster(c.Name) != nil {
			c.Reconfigure(&next.cfg.Clusters[i], next.moves[c])
		}
	}
	for c, result := range next.tried {
		c.Tried(result)
	}
	p.linkPeers(next.cfg)
	if err := ready(); err != nil {
		return err
	}
	p.instance.Sync()
	for _, l := range next.listeners {
		l.open()
	}
	p.retire(old, &next.layout)
	return nil
}
