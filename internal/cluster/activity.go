package cluster

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/rules"
	"github.com/mongoroute/mongoroute/internal/session"
)

// This file shows clients' work to an operator, and ends it.

// Describe says whose work something is.
func (v *View) Describe(o session.Client) status.Origin {
	_, user := v.NameOf(o.User.(*User))
	return status.Origin{User: user, AppName: o.Metadata.Value().Application, Client: AddressOf(o.Peer)}
}

// TransactionID is how an operator names a transaction. A request's id has digits alone.
func TransactionID(id uint64) string { return "t" + strconv.FormatUint(id, 10) }

func (c *Cluster) now() time.Duration { return c.Instance.Loops[0].Now() }

// describeTransaction reports false for one that is finished, or that the filter leaves out.
func (c *Cluster) describeTransaction(t session.Description, f *status.Filter) (status.Transaction, bool) {
	if !t.Unfinished {
		return status.Transaction{}, false
	}
	now := c.now()
	shown := status.Transaction{ID: TransactionID(t.ID), Cluster: c.Name, AgeSeconds: (now - t.Began).Seconds(),
		IdleSeconds: (now - t.Used).Seconds(), Origin: c.View().Describe(t.Client), Member: t.Home.Address}
	return shown, f.Admits(shown.ID, shown.Origin, now-t.Began)
}

// List adds the work that the filter admits. With harmed set, that is only what a step-down would fail.
func (c *Cluster) List(f *status.Filter, harmed bool, into *status.Activity) error {
	// Requests come first, since one that ends may leave a transaction open.
	err := c.Instance.OnLoops(func(loop int) { into.Requests = append(into.Requests, c.Routers[loop].Requests(f, harmed)...) })
	for t := range c.View().Deployment.Memory.Sessions.Transactions {
		d := t.Describe()
		if shown, ok := c.describeTransaction(d, f); ok && (d.State.AtServer() || !harmed) {
			into.Transactions = append(into.Transactions, shown)
		}
	}
	return err
}

// Cancel ends the work that the filter admits, and waits until the servers have.
func (c *Cluster) Cancel(ctx context.Context, f *status.Filter, into *status.Cancellation) error {
	var mu sync.Mutex
	results := map[string]error{}
	ended := func(id string, err error) {
		mu.Lock()
		defer mu.Unlock()
		results[id] = err
	}
	transactions, cancelled := c.cancelTransactions(f, ended)
	var requests []status.Request
	err := c.Instance.OnLoops(func(loop int) { requests = append(requests, c.Routers[loop].Cancel(f, cancelled, ended)...) })
	into.Requests, into.Transactions = append(into.Requests, requests...), append(into.Transactions, transactions...)
	_ = c.Instance.poll(ctx, func() bool { // what is left at a timeout is unconfirmed
		mu.Lock()
		defer mu.Unlock()
		return len(results) == len(requests)+len(transactions)
	})
	mu.Lock()
	defer mu.Unlock()
	confirm := func(id string) {
		if cause, known := results[id]; !known {
			into.Unconfirmed = append(into.Unconfirmed, id+": its server has yet to answer")
		} else if cause != nil {
			into.Unconfirmed = append(into.Unconfirmed, id+": "+cause.Error())
		}
	}
	for _, r := range requests {
		confirm(r.ID)
	}
	for _, t := range transactions {
		confirm(t.ID)
	}
	return err
}

func (c *Cluster) cancelTransactions(f *status.Filter, ended func(string, error)) (shown []status.Transaction, cancelled []*session.Transaction) {
	v := c.View()
	for t := range v.Deployment.Memory.Sessions.Transactions {
		description, chosen := c.describeTransaction(t.Describe(), f)
		if !chosen {
			continue
		}
		abort, news, ok := t.Cancel(v.Description)
		if news != nil && c.Instance.HasPeers() {
			c.Tell(0, news, nil)
		}
		if ok {
			shown, cancelled = append(shown, description), append(cancelled, t)
			c.Abort(0, abort, func(err error) { ended(description.ID, err) })
		}
	}
	return shown, cancelled
}

func describeRules(set *rules.Set) []status.Rule {
	described := make([]status.Rule, len(set.Rules))
	for i, r := range set.Rules {
		described[i] = status.Rule{Name: r.Name, Matches: r.Matches.Load(), Refused: r.Refused.Load()}
		described[i].Running, described[i].Waiting = r.Counts()
	}
	return described
}
