package cluster

import (
	"context"
	"errors"
	"fmt"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// SetPaused holds new requests, or releases them.
func (c *Cluster) SetPaused(paused bool) {
	c.change(func(v *View) {
		if v.paused != paused {
			c.Log.Info(map[bool]string{true: "paused", false: "resumed"}[paused])
		}
		v.paused = paused
	})
}

// AwaitQuiet waits for the work that was under way when requests began to be held.
func (c *Cluster) AwaitQuiet(ctx context.Context) error {
	var left status.Work
	var uncounted error
	err := c.Instance.poll(ctx, func() bool {
		left, uncounted = c.work()
		return left == status.Work{} && uncounted == nil || !c.View().Paused()
	})
	if err != nil && errors.Is(uncounted, ErrStuck) {
		return fmt.Errorf("%w: %w", uncounted, err)
	} else if err != nil {
		return fmt.Errorf("there is work left, %s running and %s open: %w", status.Plural(left.RunningRequests, "request"), status.Plural(left.OpenTransactions, "transaction"), err)
	}
	if !c.View().Paused() {
		return errors.New("the cluster was resumed meanwhile")
	}
	return nil
}

// work counts requests first, since one that ends may leave a transaction open.
func (c *Cluster) work() (w status.Work, err error) {
	err = c.Instance.OnLoops(func(loop int) { w.RunningRequests += c.Routers[loop].Running() })
	w.OpenTransactions = c.View().Deployment.Memory.Sessions.OpenTransactions()
	return w, err
}
