package cluster

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/preflight"
	"github.com/mongoroute/mongoroute/internal/route"
)

// readiness is what the servers have said to the cluster's config.
type readiness struct {
	mu       sync.Mutex
	refusal  error
	accepted bool // once, which no later refusal undoes: all instances would drop out together, with their working clients
	trying   bool // retry is running
	reloads  int  // a trial that began before the last of them is void
	warned   []string
	// slowUntil is set while a new cluster's servers have neither answered nor failed. That is no outage yet.
	slowUntil time.Time
}

// trialInterval is between two trials of a config that is refused, or whose servers are down.
const trialInterval = time.Second

// Refusal returns why the servers will not work with the config, or nil.
func (c *Cluster) Refusal() error {
	c.readiness.mu.Lock()
	defer c.readiness.mu.Unlock()
	return c.readiness.refusal
}

// Ready returns the Refusal of a cluster that has never been accepted.
func (c *Cluster) Ready() error {
	r := &c.readiness
	r.mu.Lock()
	defer r.mu.Unlock()
	switch {
	case r.accepted:
		return nil
	case r.refusal != nil:
		return fmt.Errorf("cluster %s: %w", c.Name, r.refusal)
	case time.Now().Before(r.slowUntil):
		return fmt.Errorf("cluster %s: its servers have yet to answer", c.Name)
	}
	return nil
}

// slowContactWait is how long servers may take over their first answer before that counts as an outage.
const slowContactWait = 10 * time.Second

// awaitsContact reports whether a server that could judge a config may be about to answer.
func (d *Deployment) awaitsContact() bool {
	found := d.Topology.Description()
	return route.ForLogin(found, true) == nil && slices.ContainsFunc(found.Servers, unchecked)
}

// AwaitSlowServers keeps a reload from taking them for down, and so from passing untried.
func (d *Deployment) AwaitSlowServers() {
	for deadline := time.Now().Add(slowContactWait); d.awaitsContact() && time.Now().Before(deadline); {
		time.Sleep(pollInterval)
	}
}

// Try asks the deployment's servers whether they accept a config.
func (d *Deployment) Try(cfg *config.Cluster) preflight.Result {
	slow := d.awaitsContact()
	result := preflight.Run(d.Ctx, &cfg.Auth, d.Options, d.Topology.Description())
	result.Early = slow && !result.Settled
	return result
}

// Tried takes the result for the config that has just come into force.
func (c *Cluster) Tried(result preflight.Result) {
	r := &c.readiness
	r.mu.Lock()
	defer r.mu.Unlock()
	r.reloads++
	r.refusal = nil
	if result.Early {
		r.slowUntil = time.Now().Add(slowContactWait)
	}
	if !c.noteTrial(result) {
		c.retryLocked()
	}
}

// TryAgain follows a server's rejection of the URI's account.
func (c *Cluster) TryAgain() {
	c.readiness.mu.Lock()
	defer c.readiness.mu.Unlock()
	c.retryLocked()
}

func (c *Cluster) retryLocked() {
	if !c.readiness.trying {
		c.readiness.trying = true
		go c.retry()
	}
}

func (c *Cluster) retry() {
	r := &c.readiness
	for pause, again := trialInterval, true; again; {
		select {
		case <-time.After(pause):
		case <-c.Ctx.Done():
			return
		}
		r.mu.Lock()
		v, reloads := c.View(), r.reloads
		r.mu.Unlock()
		result := v.Deployment.Try(v.Config)
		if result.Settled { // each refused login is a line in the server's log
			pause = min(2*pause, 5*trialInterval)
		}
		r.mu.Lock()
		again = reloads != r.reloads || !c.noteTrial(result)
		r.trying = again
		r.mu.Unlock()
	}
}

// noteTrial is called under readiness.mu.
func (c *Cluster) noteTrial(result preflight.Result) (accepted bool) {
	r := &c.readiness
	if !result.Early {
		r.slowUntil = time.Time{}
	}
	if !result.Settled {
		return false
	}
	warnings := result.Warnings()
	if result.Refusal != nil {
		warnings = append(warnings, "the servers refuse the proxy: "+result.Refusal.Error())
	} else if r.refusal != nil {
		c.Log.Info("the servers accept the proxy now")
	}
	for _, warning := range warnings {
		if !slices.Contains(r.warned, warning) {
			c.Log.Warn(warning)
		}
	}
	r.warned, r.refusal, r.accepted = warnings, result.Refusal, r.accepted || result.Refusal == nil
	return result.Refusal == nil
}
