package admin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os/user"
	"strconv"
	"time"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
)

const (
	// replyMargin lets the proxy say what was left at a timeout before the client gives up.
	replyMargin  = 10 * time.Second
	stepTimeout  = 4 * time.Second // under the time for which the others hold
	probeTimeout = 2 * time.Second
	maxReply     = 64 << 20
)

// Client calls an admin port.
type Client struct {
	address string
	token   config.Secret
	http    http.Client
}

// NewClient takes an address as admin.address has it. The token goes there and
// nowhere else: neither to an HTTP proxy nor after a redirect.
func NewClient(address string, token config.Secret) *Client {
	if _, port, _ := net.SplitHostPort(address); config.IsWildcard(address) {
		address = net.JoinHostPort("127.0.0.1", port) // Go listens on both families for any of them
	}
	return &Client{address, token, http.Client{
		Transport:     &http.Transport{DisableKeepAlives: true},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Status returns the proxy's snapshot, and its JSON as it came, which may have a newer proxy's fields.
func (c *Client) Status(ctx context.Context, timeout time.Duration) (*status.Snapshot, []byte, error) {
	var snapshot status.Snapshot
	data, err := c.call(ctx, timeout, http.MethodGet, "/api/status", &snapshot)
	if err == nil && len(snapshot.Clusters) == 0 {
		err = c.notAdminPort("no cluster")
	}
	return &snapshot, data, err
}

// Pause returns once the cluster's work has finished.
func (c *Client) Pause(ctx context.Context, cluster string, timeout time.Duration) error {
	return c.clusterAction(ctx, cluster, "pause", timeout, new(pauseState))
}

// Resume ends a pause.
func (c *Client) Resume(ctx context.Context, cluster string, force bool, timeout time.Duration) error {
	return c.act(ctx, clusterPath(cluster, "resume"), url.Values{"force": {strconv.FormatBool(force)}}, timeout, new(pauseState))
}

// Switchover changes the cluster's primary.
func (c *Client) Switchover(ctx context.Context, cluster string, o switchover.Options, timeout time.Duration) (result status.Switchover, err error) {
	err = c.act(ctx, clusterPath(cluster, "switchover"), switchoverQuery(o), timeout, &result)
	return result, err
}

// Instance returns the proxy as one of several that switch over together.
func (c *Client) Instance(cluster string) switchover.Instance {
	return func(ctx context.Context, step string, o switchover.Options) (result switchover.Result, err error) {
		timeout := stepTimeout
		if deadline, bounded := ctx.Deadline(); bounded && step == switchover.HandOver {
			// The proxy keeps the time, and answers only once its step-down has ended.
			ctx, timeout = context.WithoutCancel(ctx), max(time.Until(deadline), time.Millisecond)
		} else {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, timeout) // the others may be holding requests meanwhile
			defer cancel()
		}
		err = c.act(ctx, clusterPath(cluster, "switchover/"+step), switchoverQuery(o), timeout, &result)
		return result, err
	}
}

func switchoverQuery(o switchover.Options) url.Values {
	query := url.Values{"to": {o.To}, "force": {strconv.FormatBool(o.Force)}, "avoid": o.Avoid}
	if o.Freeze > 0 {
		query.Set("freeze", o.Freeze.String())
	}
	return query
}

// Member excludes or includes one, as action says.
func (c *Client) Member(ctx context.Context, cluster, member, action string, timeout time.Duration) error {
	return c.clusterAction(ctx, cluster, "members/"+url.PathEscape(member)+"/"+action, timeout, new(memberState))
}

// Address is where the client calls.
func (c *Client) Address() string { return c.address }

// Reload makes the proxy read its config again.
func (c *Client) Reload(ctx context.Context, timeout time.Duration) error {
	_, err := c.call(ctx, timeout, http.MethodPost, "/api/reload", new(struct{}))
	return err
}

func (c *Client) clusterAction(ctx context.Context, cluster, action string, timeout time.Duration, result any) error {
	return c.act(ctx, clusterPath(cluster, action), url.Values{}, timeout, result)
}

func clusterPath(cluster, action string) string {
	return "/api/clusters/" + url.PathEscape(cluster) + "/" + action
}

func (c *Client) act(ctx context.Context, path string, query url.Values, timeout time.Duration, result any) error {
	query.Set("timeout", timeout.String())
	_, err := c.call(ctx, timeout+replyMargin, http.MethodPost, path+"?"+query.Encode(), result)
	return err
}

func (c *Client) ready(ctx context.Context) bool {
	code, _, err := c.exchange(ctx, probeTimeout, http.MethodGet, "/readyz")
	return err == nil && code == http.StatusOK
}

func (c *Client) call(ctx context.Context, timeout time.Duration, method, path string, result any) ([]byte, error) {
	code, data, err := c.exchange(ctx, timeout, method, path)
	var refusal failure
	switch {
	case err != nil:
		return nil, c.explain(err, timeout)
	case code == http.StatusOK && json.Unmarshal(data, result) == nil:
		return data, nil
	case json.Unmarshal(data, &refusal) != nil || refusal.Error == "":
		return nil, c.notAdminPort(fmt.Sprint("status ", code))
	case code == http.StatusUnauthorized:
		return nil, fmt.Errorf("%s: set %s, or give --config", refusal.Error, config.AdminTokenVariable)
	}
	return nil, errors.New(refusal.Error)
}

func (c *Client) exchange(ctx context.Context, timeout time.Duration, method, path string) (code int, body []byte, err error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, "http://"+c.address+path, nil)
	if err != nil {
		return 0, nil, err
	}
	if operator, err := user.Current(); err == nil {
		request.Header.Set(operatorHeader, url.PathEscape(operator.Username))
	}
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token.Reveal())
	}
	response, err := c.http.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxReply))
	return response.StatusCode, body, err
}

func (c *Client) explain(err error, timeout time.Duration) error {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return fmt.Errorf("cannot reach the admin port at %s: %w. It is off unless the proxy has --admin or admin.address", c.address, op.Err)
	}
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%s did not answer within %v", c.address, timeout)
	}
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return fmt.Errorf("%s gave no HTTP reply (%w): the proxy has stopped, or that is not its admin port", c.address, err)
}

func (c *Client) notAdminPort(detail string) error {
	return fmt.Errorf("the reply from %s (%s) is not a mongoroute admin port's: check the address", c.address, detail)
}
