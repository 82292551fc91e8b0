package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/peers"
)

// ErrNoCluster is wrapped by the error for a cluster name that the config does not have.
var ErrNoCluster = errors.New("there is no such cluster")

func (p *Proxy) named(name string) (*cluster.Cluster, error) {
	if c := p.layout.Load().cluster(name); c != nil {
		return c, nil
	}
	return nil, fmt.Errorf("%w: %.64q", ErrNoCluster, name)
}

// steering is the argument of each call that steers a peer.
type steering struct {
	Cluster, Member, Step string
	Options               SwitchoverOptions
}

const (
	lookMethod    peers.Method[steering, peers.Cluster]     = "look"
	pauseMethod   peers.Method[steering, bool]              = "pause"
	resumeMethod  peers.Method[steering, bool]              = "resume"
	excludeMethod peers.Method[steering, bool]              = "exclude"
	includeMethod peers.Method[steering, bool]              = "include"
	stepMethod    peers.Method[steering, switchover.Result] = "switchover"
)

// serveSteering has the peers' calls act on this instance alone.
func (p *Proxy) serveSteering() {
	handle(p, lookMethod, func(_ context.Context, c *cluster.Cluster, _ steering) (peers.Cluster, error) {
		return c.Describe(), nil
	})
	handle(p, pauseMethod, func(ctx context.Context, c *cluster.Cluster, _ steering) (bool, error) {
		c.SetPaused(true)
		return true, c.AwaitQuiet(ctx)
	})
	handle(p, resumeMethod, func(_ context.Context, c *cluster.Cluster, _ steering) (bool, error) {
		c.SetPaused(false)
		return true, nil
	})
	handle(p, excludeMethod, func(ctx context.Context, c *cluster.Cluster, s steering) (bool, error) {
		return true, c.Exclude(ctx, s.Member)
	})
	handle(p, includeMethod, func(_ context.Context, c *cluster.Cluster, s steering) (bool, error) {
		return true, c.Include(s.Member)
	})
	handle(p, stepMethod, func(ctx context.Context, c *cluster.Cluster, s steering) (switchover.Result, error) {
		return c.Switchover(ctx, s.Step, s.Options)
	})
}

func handle[Result any](p *Proxy, m peers.Method[steering, Result], act func(context.Context, *cluster.Cluster, steering) (Result, error)) {
	m.Handle(p.instance.Peers, func(ctx context.Context, s steering) (none Result, _ error) {
		c, err := p.named(s.Cluster)
		if err != nil {
			return none, err
		}
		return act(ctx, c, s)
	})
}

// everywhere runs own beside the same call on each peer, and then on any that has come meanwhile.
func (p *Proxy) everywhere(ctx context.Context, m peers.Method[steering, bool], s steering, own func() error) error {
	group := p.instance.Peers
	ownErr := make(chan error, 1)
	go func() { ownErr <- own() }()
	var errs []error
	asked := map[[2]string]bool{}
	for more := true; more; {
		members := slices.DeleteFunc(group.Members(), func(m peers.Member) bool { return asked[[2]string{m.Address, m.ID}] })
		replies := m.CallEach(ctx, group, members, s)
		for _, reply := range replies {
			asked[[2]string{reply.From.Address, reply.From.ID}], errs = true, append(errs, reply.Err)
		}
		more = len(replies) > 0
	}
	return errors.Join(<-ownErr, errors.Join(errs...))
}

// look returns a cluster as each instance has it now. The error is for the peers that may be running and have not said.
func (p *Proxy) look(ctx context.Context, c *cluster.Cluster) (map[string]peers.Cluster, error) {
	ctx, cancel := awake.WithTimeout(context.WithoutCancel(ctx), peerPatience)
	defer cancel()
	all, group := map[string]peers.Cluster{"this instance": c.Describe()}, p.instance.Peers
	var errs []error
	for _, reply := range lookMethod.CallEach(ctx, group, group.Settle(ctx, peerPatience/2), steering{Cluster: c.Name}) {
		name := "the peer " + reply.From.Address
		if _, twin := all[name]; twin {
			name += " (" + reply.From.ID + ")"
		}
		if reply.Err == nil {
			all[name] = reply.Result
		}
		errs = append(errs, reply.Err)
	}
	return all, errors.Join(errs...)
}

// Pause holds a cluster's new requests, also on the peers, and returns once those running and the
// open transactions have finished. If ctx ends first, the cluster stays paused
// and the error says what is left.
func (p *Proxy) Pause(ctx context.Context, cluster string) error {
	c, err := p.named(cluster)
	if err != nil {
		return err
	}
	if _, err := p.look(ctx, c); err != nil {
		return fmt.Errorf("nothing was paused, since an instance might go on writing: stop it, or take it out of peers and reload: %w", err)
	}
	c.SetPaused(true) // first, for a peer that starts now to take over
	return p.everywhere(ctx, pauseMethod, steering{Cluster: cluster}, func() error { return c.AwaitQuiet(ctx) })
}

// Resume releases the requests that Pause has held. It refuses if an instance has lost the pause, or leads to another deployment.
func (p *Proxy) Resume(cluster string) error {
	c, err := p.named(cluster)
	if err != nil {
		return err
	}
	all, _ := p.look(p.instance.Ctx, c) // a peer that is down must not keep the others paused
	if err := peers.CheckResume(all); err != nil {
		return err
	}
	return p.ForceResume(cluster)
}

// ForceResume is Resume without its checks.
func (p *Proxy) ForceResume(cluster string) error {
	c, err := p.named(cluster)
	if err != nil {
		return err
	}
	c.SetPaused(false)
	ctx, cancel := awake.WithTimeout(p.instance.Ctx, peerPatience)
	defer cancel()
	if err := p.everywhere(ctx, resumeMethod, steering{Cluster: cluster}, func() error { return nil }); err != nil {
		return fmt.Errorf("the other instances are resumed, but %w", err)
	}
	return nil
}

// Switchover says which primary took over from which, and how long requests were held.
type Switchover = status.Switchover

// SwitchoverOptions choose the next primary, and say whether to wait for long work.
type SwitchoverOptions = switchover.Options

// Switchover is SwitchoverWith with no options.
func (p *Proxy) Switchover(ctx context.Context, cluster string) (Switchover, error) {
	return p.SwitchoverWith(ctx, cluster, SwitchoverOptions{})
}

// SwitchoverWith waits, with traffic flowing, for long work that a step-down would fail. It then holds
// new work of that kind, steps the primary down and waits for the next. Whatever fails, it releases what it held.
func (p *Proxy) SwitchoverWith(ctx context.Context, cluster string, o SwitchoverOptions) (Switchover, error) {
	c, err := p.named(cluster)
	if err != nil {
		return Switchover{}, err
	}
	return switchover.Run(ctx, p.withPeers(c), o, func(string) {})
}

// stepPatience outlasts a peer's wait for its work. The others may be holding requests meanwhile.
const stepPatience = 3500 * time.Millisecond

// withPeers returns this instance and its peers as one.
func (p *Proxy) withPeers(c *cluster.Cluster) switchover.Instance {
	instances, group := []switchover.Instance{c.Switchover}, p.instance.Peers
	for _, m := range slices.DeleteFunc(group.Members(), func(m peers.Member) bool { return m.Stopped }) {
		instances = append(instances, func(ctx context.Context, step string, o SwitchoverOptions) (switchover.Result, error) {
			ctx, cancel := awake.WithTimeout(ctx, stepPatience)
			defer cancel()
			result, err := stepMethod.Call(ctx, group, m, steering{Cluster: c.Name, Step: step, Options: o})
			result.Work.At(m.Address)
			return result, err
		})
	}
	return switchover.Together(instances...)
}

// SwitchoverStep takes one step of a switchover that is led from outside, for several instances.
// docs/monitoring.md lists the steps.
func (p *Proxy) SwitchoverStep(ctx context.Context, cluster, step string, o SwitchoverOptions) (switchover.Result, error) {
	c, err := p.named(cluster)
	if err != nil {
		return switchover.Result{}, err
	}
	return p.withPeers(c)(ctx, step, o)
}

// ErrNoMember is wrapped by the error for an address that is none of a cluster's members.
var ErrNoMember = cluster.ErrNoMember

// Exclude sends a member no new work, from any peer either, and returns once it has none. If ctx ends
// first, the member stays excluded and the error says what is left.
func (p *Proxy) Exclude(ctx context.Context, cluster, member string) error {
	c, err := p.named(cluster)
	if err != nil {
		return err
	}
	return p.everywhere(ctx, excludeMethod, steering{Cluster: cluster, Member: member}, func() error { return c.Exclude(ctx, member) })
}

// Include undoes Exclude.
func (p *Proxy) Include(cluster, member string) error {
	c, err := p.named(cluster)
	if err != nil {
		return err
	}
	ctx, cancel := awake.WithTimeout(p.instance.Ctx, peerPatience)
	defer cancel()
	return p.everywhere(ctx, includeMethod, steering{Cluster: cluster, Member: member}, func() error { return c.Include(member) })
}
