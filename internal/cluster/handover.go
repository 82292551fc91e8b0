package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
	"github.com/mongoroute/mongoroute/internal/route"
	"github.com/mongoroute/mongoroute/sdam"
)

// This file changes a replica set's primary.

const (
	minFreeze = 10 * time.Second
	// electionTime is how long the wanted members have to win, before the old primary may again.
	electionTime   = 5 * time.Second
	stepUpInterval = 100 * time.Millisecond
	// winnerTime is how long a member that has won is left to become writable.
	winnerTime = 3 * time.Second
	// commandTime bounds a command that a healthy member answers at once.
	commandTime = time.Second
	killTime    = 6 * time.Second
)

// catchUpTime is how long the primary blocks writes while it waits for a secondary.
func catchUpTime(o switchover.Options) time.Duration {
	if o.Force {
		return 8 * time.Second
	}
	return time.Second
}

// successors returns the secondaries that could be elected: those that may be, and those that must not.
func successors(v *View, o switchover.Options) (wanted, unwanted []string, err error) {
	to := o.To
	primary, known := v.Description.Primary()
	if !known || v.Description.Type != sdam.ReplicaSetWithPrimary {
		return nil, nil, fmt.Errorf("a switchover needs a replica set with a primary, and the topology is %v", v.Description)
	}
	if to != "" {
		to, err = v.memberNamed(to)
		if err != nil {
			return nil, nil, err
		}
	}
	for _, s := range v.Description.Servers {
		switch {
		case s.Type != sdam.RSSecondary || !slices.Contains(primary.Hosts, s.Address):
		case (to == "" || to == s.Address) && !v.Excludes(s.Address) && !slices.Contains(o.Avoid, s.Address):
			wanted = append(wanted, s.Address)
		default:
			unwanted = append(unwanted, s.Address)
		}
	}
	switch {
	case to == primary.Address:
		err = fmt.Errorf("%s is the primary already", to)
	case wanted == nil && to != "":
		err = fmt.Errorf("%s cannot take over: it must be a secondary that is up, has a priority, and is not excluded", to)
	case wanted == nil:
		err = errors.New("no member can take over: that needs a secondary that is up, has a priority, and is not excluded")
	}
	return wanted, unwanted, err
}

// field is who may follow a primary.
type field struct {
	old              *sdam.Server
	wanted, unwanted []string
}

// arrange freezes the secondaries that must not or cannot take over. The primary then counts on none of them
// in its step-down, once a heartbeat has told it. It knows in the same way of any freeze that someone else has set.
//
// Each member has limit to say that it is fit. No freeze is undone afterwards, since that would end another's too.
func (c *Cluster) arrange(ctx context.Context, o switchover.Options, limit time.Duration) (f field, err error) {
	v := c.View()
	candidates, unwanted, err := successors(v, o)
	if err != nil {
		return f, err
	}
	f.old, _ = v.Description.Primary()
	f.unwanted = unwanted
	var unfit []string
	for i, cause := range c.findUnfit(ctx, candidates, limit) {
		if cause == nil {
			f.wanted = append(f.wanted, candidates[i])
			continue
		}
		unfit = append(unfit, fmt.Sprintf("%s cannot take over: %v", candidates[i], cause))
		if errors.Is(cause, command.ErrLocked) {
			f.unwanted = append(f.unwanted, candidates[i])
		}
	}
	if f.wanted == nil {
		return f, cmp.Or(ctx.Err(), errors.New(strings.Join(unfit, "; ")))
	}
	err = c.freeze(ctx, f.unwanted, catchUpTime(o)+electionTime)
	if err == nil && o.To != "" { // naming it overrides any freeze
		err = c.freeze(ctx, f.wanted, 0)
	}
	return f, err
}

// findUnfit says for each member why it could not win an election, although its primary would think so.
func (c *Cluster) findUnfit(ctx context.Context, members []string, limit time.Duration) []error {
	causes := make([]error, len(members))
	var asking sync.WaitGroup
	for i, address := range members {
		asking.Go(func() {
			causes[i] = c.ask(ctx, limit, address, command.AskLocked(), command.LockError)
		})
	}
	asking.Wait()
	return causes
}

func (c *Cluster) handOver(ctx context.Context, o switchover.Options) (result switchover.Result, _ error) {
	f, err := c.arrange(ctx, o, commandTime)
	if err != nil {
		return result, err
	}
	result.From = f.old.Address
	lagging, err := c.stepDown(ctx, f.old.Address, o)
	if lagging || err != nil {
		return result, err
	}
	var thawed bool
	result.To, thawed, err = c.awaitSuccessor(ctx, f)
	refused := result.To == result.From || slices.Contains(slices.Concat(c.View().excluded, o.Avoid), result.To) || o.To != "" && result.To != f.wanted[0]
	switch {
	case err != nil:
		err = fmt.Errorf("%s stepped down, but no other primary is known yet: %w", result.From, err)
	case refused:
		err = fmt.Errorf("%s was not elected, and the primary is now %s", strings.Join(f.wanted, " or "), result.To)
	case thawed:
		err = c.freeze(ctx, []string{result.From}, max(o.Freeze, minFreeze))
	}
	return result, err
}

// linkTime is what a command may spend on the way to a member, if it has to connect, with TLS, and log in.
func (c *Cluster) linkTime(address string) time.Duration {
	if s, present := c.View().Description.Server(address); present {
		return route.OpeningTime(s)
	}
	return 0
}

// changeState runs a command that changes a member's state.
func (c *Cluster) changeState(ctx context.Context, address string, body []byte) error {
	return c.ask(ctx, commandTime, address, body, command.StateChangeError)
}

// ask gives a command up at its limit, or a shutdown would wait for a member that is silent.
func (c *Cluster) ask(ctx context.Context, limit time.Duration, address string, body []byte, read func(reply []byte) error) error {
	wanted, giveUp := context.WithCancel(ctx)
	defer giveUp()
	return c.await(ctx, limit+c.linkTime(address), c.send(wanted, address, body, read))
}

// send runs a command on a member as the URI's account. The channel gets what read makes of the reply.
func (c *Cluster) send(ctx context.Context, address string, body []byte, read func(reply []byte) error) <-chan error {
	result := make(chan error, 1)
	c.post(0, func(rt Router) {
		rt.CallWhile(ctx, c.Directory.proxyUser, body, address, func(reply []byte) { result <- read(reply) })
	})
	return result
}

func (c *Cluster) await(ctx context.Context, limit time.Duration, result <-chan error) error {
	patience, cancel := awake.WithTimeout(context.Background(), limit)
	defer cancel()
	select {
	case err := <-result:
		return err
	case <-patience.Done():
		return errNoAnswer
	case <-ctx.Done():
		return ctx.Err()
	case <-c.Ctx.Done():
		return ErrStopped
	}
}

var errNoAnswer = errors.New("it did not answer in time")

// freeze asks all at once, since each may need a new connection and a step has only so long.
func (c *Cluster) freeze(ctx context.Context, members []string, d time.Duration) error {
	errs := make([]error, len(members))
	var asking sync.WaitGroup
	for i, address := range members {
		asking.Go(func() {
			if err := c.changeState(ctx, address, command.Freeze(d)); err != nil {
				errs[i] = fmt.Errorf("replSetFreeze on %s: %w", address, err)
			}
		})
	}
	asking.Wait()
	return cmp.Or(errs...)
}

// stepDown does not return while the command may still take effect, unless its error says so.
func (c *Cluster) stepDown(ctx context.Context, address string, o switchover.Options) (lagging bool, err error) {
	limit := catchUpTime(o) + commandTime
	stepDown := command.StepDown(max(o.Freeze, minFreeze), catchUpTime(o), limit)
	err = c.await(ctx, limit+c.linkTime(address), c.send(context.WithoutCancel(ctx), address, stepDown, command.StateChangeError))
	if refusal, answered := errors.AsType[*command.Error](err); err == nil || answered && refusal.Code == command.ExceededTimeLimit {
		return answered, nil
	} else if !answered {
		ended := make(chan error, 1)
		c.post(0, func(rt Router) { rt.CancelHousekeeping("replSetStepDown", func(err error) { ended <- err }) })
		if cause := c.await(context.WithoutCancel(ctx), killTime, ended); cause != nil {
			return false, fmt.Errorf("stepping %s down: it may yet do so, since the command could not be ended (%w): %w", address, cause, err)
		}
	}
	return false, fmt.Errorf("stepping %s down: %w", address, err)
}

// awaitSuccessor asks the wanted members to stand, if the old primary's own choice does not.
// Later it ends the freeze that the step-down has set, and asks the old primary too.
func (c *Cluster) awaitSuccessor(ctx context.Context, f field) (next string, thawed bool, err error) {
	old, candidates := f.old, f.wanted
	began, turn := time.Now(), 0
	askAt := began.Add(commandTime)
	if len(f.unwanted) > 0 {
		askAt = began
	}
	err = c.Instance.poll(ctx, func() bool {
		v := c.View()
		v.Deployment.Topology.RequestCheck()
		if primary, ok := v.Description.Primary(); ok && (primary.Address != old.Address || primary.ElectionID != old.ElectionID) {
			next = primary.Address
			return true
		}
		// A winner takes a moment to be writable, and must not be deposed meanwhile.
		won := slices.ContainsFunc(v.Description.Servers, func(s sdam.Server) bool { return s.Primary != "" && s.Primary != old.Address })
		if won || time.Now().Before(askAt) {
			return false
		}
		if !thawed && time.Since(began) > electionTime {
			thawed, candidates = true, append(slices.Clone(f.wanted), old.Address)
		}
		candidate := candidates[turn%len(candidates)]
		if candidate == old.Address {
			_ = c.freeze(ctx, []string{candidate}, 0) // if this fails, so does its election
		}
		pause := stepUpInterval
		if c.changeState(ctx, candidate, command.StepUp()) == nil {
			pause = winnerTime
		}
		turn, askAt = turn+1, time.Now().Add(pause)
		return false
	})
	return next, thawed, err
}
