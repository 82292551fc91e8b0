package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/activity"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/proxy"
)

// This file has the routes that show and cancel clients' work, and their calls.

// filterOf refuses a parameter that it does not know, since a misspelt one would widen a cancel.
func filterOf(r *http.Request) (f status.Filter, err error) {
	query := r.URL.Query()
	for name := range query {
		if !slices.Contains([]string{"cluster", "user", "appName", "minAge", "limit", "timeout"}, name) {
			return f, badRequest{fmt.Errorf("there is no parameter %.64q: there are cluster, user, appName and minAge", name)}
		}
	}
	f = status.Filter{Cluster: query.Get("cluster"), ID: r.PathValue("id"), User: query.Get("user"), AppName: query.Get("appName")}
	f.MinAge, err = durationOf(r, "minAge", 0)
	return f, err
}

func queryOf(f status.Filter) url.Values {
	query := url.Values{}
	for name, value := range map[string]string{"cluster": f.Cluster, "user": f.User, "appName": f.AppName} {
		if value != "" {
			query.Set(name, value)
		}
	}
	if f.MinAge > 0 {
		query.Set("minAge", f.MinAge.String())
	}
	return query
}

// limited keeps the first of a list, as many as the parameter limit says.
func limited[T any](r *http.Request, list *[]T) error {
	if !r.URL.Query().Has("limit") {
		return nil
	}
	n, err := strconv.Atoi(r.URL.Query().Get("limit"))
	if err != nil || n < 1 {
		return badRequest{errors.New("limit must be a whole number from 1")}
	}
	*list = (*list)[:min(len(*list), n)]
	return nil
}

// Gaps is part of each list.
type Gaps struct {
	// Incomplete says which peers' work is missing, and why.
	Incomplete string `json:"incomplete,omitempty"`
}

// note returns the error unless it is only about such a gap.
func (g *Gaps) note(err error) error {
	if errors.Is(err, proxy.ErrIncomplete) {
		g.Incomplete, err = err.Error(), nil
	}
	return err
}

// Requests is the reply of /api/requests.
type Requests struct {
	status.Activity
	// These count those that limit has left out.
	MoreRequests     int `json:"moreRequests"`
	MoreTransactions int `json:"moreTransactions"`
	Gaps
}

// Slow is the reply of /api/slow.
type Slow struct {
	Requests []status.Request `json:"requests"`
	Gaps
}

// Top is the reply of /api/top.
type Top struct {
	Rows []status.TopRow `json:"rows"`
	Gaps
}

func (s *Server) requests(r *http.Request) (any, error) {
	f, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	var found Requests
	found.Activity, err = s.router.Requests(f)
	requests, transactions := len(found.Requests), len(found.Transactions)
	if r.URL.Query().Has("limit") { // idle change streams must not crowd a query out
		last := map[bool]int{true: 1}
		slices.SortStableFunc(found.Requests, func(a, b status.Request) int { return last[a.Waits] - last[b.Waits] })
	}
	err = cmp.Or(found.note(err), limited(r, &found.Requests), limited(r, &found.Transactions))
	found.MoreRequests, found.MoreTransactions = requests-len(found.Requests), transactions-len(found.Transactions)
	return &found, err
}

func (s *Server) slow(r *http.Request) (any, error) {
	f, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	var found Slow
	found.Requests, err = s.router.SlowRequests(f)
	return &found, cmp.Or(found.note(err), limited(r, &found.Requests))
}

func (s *Server) top(r *http.Request) (_ any, err error) {
	by := cmp.Or(r.URL.Query().Get("by"), "appName")
	if _, err := activity.ParseDimension(by); err != nil {
		return nil, badRequest{err}
	}
	var found Top
	found.Rows, err = s.router.Top(r.URL.Query().Get("cluster"), by)
	return &found, cmp.Or(found.note(err), limited(r, &found.Rows))
}

func (s *Server) cancelWork(ctx context.Context, r *http.Request) (any, error) {
	f, err := filterOf(r)
	if err != nil {
		return nil, err
	}
	if f.ID == "" && f.User == "" && f.AppName == "" {
		return nil, badRequest{errors.New("say what to cancel, with user or appName")}
	}
	ended, err := s.router.Cancel(ctx, f)
	if err == nil && f.ID != "" && len(ended.Requests)+len(ended.Transactions)+len(ended.Unconfirmed) == 0 {
		err = errNoSuchWork
	}
	return ended, err
}

// Requests returns the work under way, and its JSON as it came.
func (c *Client) Requests(ctx context.Context, f status.Filter, timeout time.Duration) (found Requests, data []byte, err error) {
	data, err = c.call(ctx, timeout, http.MethodGet, "/api/requests?"+queryOf(f).Encode(), &found)
	return found, data, err
}

// Slow returns the latest slow requests.
func (c *Client) Slow(ctx context.Context, f status.Filter, timeout time.Duration) (found Slow, data []byte, err error) {
	data, err = c.call(ctx, timeout, http.MethodGet, "/api/slow?"+queryOf(f).Encode(), &found)
	return found, data, err
}

// Top returns the first rows of the last five minutes.
func (c *Client) Top(ctx context.Context, cluster, by string, limit int, timeout time.Duration) (found Top, data []byte, err error) {
	query := url.Values{"cluster": {cluster}, "by": {by}, "limit": {strconv.Itoa(limit)}}
	data, err = c.call(ctx, timeout, http.MethodGet, "/api/top?"+query.Encode(), &found)
	return found, data, err
}

// Cancel ends work.
func (c *Client) Cancel(ctx context.Context, f status.Filter, timeout time.Duration) (ended status.Cancellation, err error) {
	path := "/api/requests/cancel"
	if f.ID != "" {
		path = "/api/requests/" + url.PathEscape(f.ID) + "/cancel"
	}
	err = c.act(ctx, path, queryOf(f), timeout, &ended)
	return ended, err
}
