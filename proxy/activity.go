package proxy

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/awake"
	"github.com/mongoroute/mongoroute/internal/cluster"
	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/peers"
)

// These are what the admin port serves of clients' work. docs/monitoring.md describes them.
type (
	// Filter chooses requests and transactions. Each field that is set must hold.
	Filter = status.Filter
	// Activity is the requests and transactions under way.
	Activity = status.Activity
	// Request is one request.
	Request = status.Request
	// Cancellation is the work that Cancel has ended.
	Cancellation = status.Cancellation
	// TopRow is the last five minutes of one application, user, namespace or shape.
	TopRow = status.TopRow
)

// chosen returns the cluster of that name, or all if it is empty.
func (p *Proxy) chosen(name string) ([]*cluster.Cluster, error) {
	if name == "" {
		return p.clusters(), nil
	}
	c, err := p.named(name)
	return []*cluster.Cluster{c}, err
}

// eachCluster stops at the first error.
func (p *Proxy) eachCluster(name string, visit func(*cluster.Cluster) error) error {
	clusters, err := p.chosen(name)
	for i := 0; i < len(clusters) && err == nil; i++ {
		err = visit(clusters[i])
	}
	return err
}

func noActivity() Activity {
	return Activity{Requests: []Request{}, Transactions: []status.Transaction{}}
}

const (
	requestsMethod peers.Method[Filter, Activity]            = "requests"
	slowMethod     peers.Method[Filter, Activity]            = "slow"
	topMethod      peers.Method[topQuery, []activity.Sum]    = "top"
	cancelMethod   peers.Method[Filter, status.Cancellation] = "cancel"
)

// ErrIncomplete is wrapped by the error that comes with a list which lacks a peer's part.
var ErrIncomplete = errors.New("the list is incomplete")

// gather adds each peer's answer to this instance's own.
func gather[Query, Result any](p *Proxy, m peers.Method[Query, Result], q Query, add func(peer string, theirs Result)) error {
	ctx, cancel := awake.WithTimeout(p.instance.Ctx, peerPatience)
	defer cancel()
	var errs []error
	for _, reply := range m.CallEach(ctx, p.instance.Peers, p.instance.Peers.Members(), q) {
		add(reply.From.Address, reply.Result)
		errs = append(errs, reply.Err)
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("%w: %w", ErrIncomplete, err)
	}
	return nil
}

// Requests returns what is running, queued or held, and the open transactions, oldest first. Like the other lists, it has the peers' too.
func (p *Proxy) Requests(f Filter) (Activity, error) {
	all, err := p.ownRequests(context.Background(), f)
	if err == nil {
		err = gather(p, requestsMethod, f, func(peer string, theirs Activity) { all.Add(theirs.At(peer)) })
	}
	all.Sort()
	return all, err
}

func (p *Proxy) ownRequests(_ context.Context, f Filter) (Activity, error) {
	all := noActivity()
	err := p.eachCluster(f.Cluster, func(c *cluster.Cluster) error { return c.List(&f, false, &all) })
	return all, err
}

// SlowRequests returns each cluster's latest slow requests, the latest first.
func (p *Proxy) SlowRequests(f Filter) ([]Request, error) {
	all, err := p.ownSlowRequests(context.Background(), f)
	if err == nil {
		err = gather(p, slowMethod, f, func(peer string, theirs Activity) { all.Add(theirs.At(peer)) })
	}
	slices.SortStableFunc(all.Requests, func(a, b Request) int { return b.Ended.Compare(a.Ended) })
	return all.Requests, err
}

func (p *Proxy) ownSlowRequests(_ context.Context, f Filter) (Activity, error) {
	all := noActivity()
	err := p.eachCluster(f.Cluster, func(c *cluster.Cluster) error {
		all.Requests = append(all.Requests, slices.DeleteFunc(c.Activity.Slow(), func(r Request) bool {
			return !f.Admits(r.ID, r.Origin, time.Duration(r.AgeSeconds*float64(time.Second)))
		})...)
		return nil
	})
	return all, err
}

type topQuery struct{ Cluster, By string }

// Top groups the last five minutes by "appName", "user", "namespace" or "shape", the most time first.
// An empty cluster stands for all.
func (p *Proxy) Top(clusterName, by string) ([]TopRow, error) {
	q := topQuery{clusterName, by}
	all, err := p.ownSums(context.Background(), q)
	if err == nil {
		err = gather(p, topMethod, q, func(_ string, theirs []activity.Sum) { all = append(all, theirs...) })
	}
	return activity.Top(all), err
}

func (p *Proxy) ownSums(_ context.Context, q topQuery) (all []activity.Sum, _ error) {
	dimension, err := activity.ParseDimension(q.By)
	if err != nil {
		return nil, err
	}
	err = p.eachCluster(q.Cluster, func(c *cluster.Cluster) error {
		_ = p.instance.OnLoops(func(loop int) { c.Routers[loop].FlushSamples() }) // a loop that is stuck keeps its latest few
		for _, sum := range c.Activity.Sums(dimension, p.instance.Loops[0].Now()) {
			sum.Cluster = c.Name
			all = append(all, sum)
		}
		return nil
	})
	return all, err
}

// Cancel ends requests and transactions, also on the peers, and waits until their servers have, or ctx ends.
// The filter must name an id, a user or an application.
func (p *Proxy) Cancel(ctx context.Context, f Filter) (Cancellation, error) {
	var replies []peers.Reply[Cancellation]
	var calls sync.WaitGroup
	calls.Go(func() { replies = cancelMethod.CallEach(ctx, p.instance.Peers, p.instance.Peers.Members(), f) })
	all, err := p.cancelOwn(ctx, f)
	calls.Wait()
	for _, reply := range replies {
		all.Add(reply.Result.At(reply.From.Address))
		all.Unconfirmed = append(all.Unconfirmed, reply.Result.Unconfirmed...)
	}
	for _, reply := range replies {
		if reply.Err != nil && (f.ID == "" || len(all.Requests)+len(all.Transactions) == 0) {
			all.Unconfirmed = append(all.Unconfirmed, "all work on "+reply.Err.Error())
		}
	}
	all.Sort()
	return all, err
}

func (p *Proxy) cancelOwn(ctx context.Context, f Filter) (Cancellation, error) {
	all := Cancellation{Activity: noActivity(), Unconfirmed: []string{}}
	if f.ID == "" && f.User == "" && f.AppName == "" {
		return all, errors.New("say what to cancel: an id, a user or an application")
	}
	err := p.eachCluster(f.Cluster, func(c *cluster.Cluster) error { return c.Cancel(ctx, &f, &all) })
	return all, err
}
