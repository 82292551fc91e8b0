package admin

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"time"

	"github.com/mongoroute/mongoroute/internal/ops/status"
)

// This file has the routes that prepare an upgrade, and their calls.

// Compare is the reply of /api/compare.
type Compare struct {
	status.Comparisons
	Gaps
}

// Legacy is the reply of /api/legacy.
type Legacy struct {
	Rows []status.LegacyUse `json:"rows"`
	Gaps
}

func (s *Server) compare(r *http.Request) (_ any, err error) {
	var found Compare
	found.Comparisons, err = s.router.Compare(r.URL.Query().Get("cluster"))
	return &found, cmp.Or(found.note(err), limited(r, &found.Rows))
}

func (s *Server) legacy(r *http.Request) (_ any, err error) {
	var found Legacy
	found.Rows, err = s.router.Legacy(r.URL.Query().Get("cluster"))
	return &found, cmp.Or(found.note(err), limited(r, &found.Rows))
}

// Compare returns what the comparisons have found, and its JSON as it came.
func (c *Client) Compare(ctx context.Context, cluster string, timeout time.Duration) (found Compare, data []byte, err error) {
	data, err = c.call(ctx, timeout, http.MethodGet, "/api/compare?cluster="+url.QueryEscape(cluster), &found)
	return found, data, err
}

// Legacy returns what applications use that is out of date.
func (c *Client) Legacy(ctx context.Context, cluster string, timeout time.Duration) (found Legacy, data []byte, err error) {
	data, err = c.call(ctx, timeout, http.MethodGet, "/api/legacy?cluster="+url.QueryEscape(cluster), &found)
	return found, data, err
}
