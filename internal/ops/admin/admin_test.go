package admin

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/mongoroute/mongoroute/internal/config"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/ops/switchover"
	"github.com/mongoroute/mongoroute/internal/peers"
	"github.com/mongoroute/mongoroute/proxy"
	"github.com/mongoroute/mongoroute/sdam"
)

// port is an admin port whose router only counts how often it was reached.
type port struct {
	*Server
	t       *testing.T
	reached atomic.Int32
	peers   *peers.Group
}

func open(t *testing.T, token config.Secret) *port {
	server, err := Listen(config.Admin{Address: "127.0.0.1:0", Token: token}, false, zap.NewNop())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	p := &port{Server: server, t: t, peers: peers.New(zap.NewNop(), func() peers.State { return peers.State{} })}
	server.Serve(p, func() error { return p.Resume("main") })
	return p
}

func (p *port) Ready() error { return p.Health() }

func (p *port) Health() error { return nil }

func (p *port) Status() *status.Snapshot {
	p.reached.Add(1)
	return &status.Snapshot{Clusters: []status.Cluster{{Name: "main"}}}
}

func (p *port) Subscribe(func(string, sdam.Event)) func() { return func() {} }

func (p *port) Resume(cluster string) error { return p.Pause(context.Background(), cluster) }

func (p *port) ForceResume(cluster string) error { return p.Resume(cluster) }

func (p *port) Peers() peers.Sealed { return peers.Seal(p.peers) }

func (p *port) SwitchoverWith(ctx context.Context, cluster string, _ switchover.Options) (status.Switchover, error) {
	return status.Switchover{}, p.Pause(ctx, cluster)
}

func (p *port) SwitchoverStep(ctx context.Context, cluster, _ string, _ switchover.Options) (switchover.Result, error) {
	return switchover.Result{}, p.Pause(ctx, cluster)
}

func (p *port) Exclude(ctx context.Context, cluster, _ string) error { return p.Pause(ctx, cluster) }

func (p *port) Include(cluster, _ string) error { return p.Resume(cluster) }

func (p *port) Pause(ctx context.Context, cluster string) error {
	p.reached.Add(1)
	switch cluster {
	case "main":
		return nil
	case "busy":
		<-ctx.Done()
		return fmt.Errorf("1 is left: %w", ctx.Err())
	case "broken":
		return errors.New("it cannot")
	}
	return proxy.ErrNoCluster
}

// do takes a route such as "GET /", and headers such as "Host: a".
func (p *port) do(route string, headers ...string) *http.Response {
	p.t.Helper()
	method, path, _ := strings.Cut(route, " ")
	request, err := http.NewRequestWithContext(p.t.Context(), method, "http://"+p.Address()+path, nil)
	if err != nil {
		p.t.Fatal(err)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		request.Header.Set(name, value)
	}
	request.Host = request.Header.Get("Host")
	response, err := (&http.Client{Timeout: time.Minute, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	if err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (p *port) expect(code int, route string, headers ...string) *http.Response {
	p.t.Helper()
	response := p.do(route, headers...)
	if response.StatusCode != code {
		p.t.Errorf("%s %q: got %d, want %d", route, headers, response.StatusCode, code)
	}
	return response
}

func (p *port) expectUnreached() {
	p.t.Helper()
	if n := p.reached.Load(); n != 0 {
		p.t.Errorf("%d refused requests reached the proxy", n)
	}
}

var privateRoutes = []string{"GET /metrics", "GET /api/status", "GET /api/events", "POST /api/reload",
	"POST /api/clusters/main/pause", "POST /api/clusters/main/resume", "POST /api/clusters/main/switchover"}

func TestATokenIsDemandedForAllButProbesAndThePagesFiles(t *testing.T) {
	p := open(t, "right")
	for _, route := range append(privateRoutes, "GET /debug/pprof/heap", "GET /api/status?token=right") {
		for _, header := range []string{"Accept: */*", "Authorization: Bearer", "Authorization: Bearer righ", "Authorization: Basic right", "Cookie: token=right"} {
			p.expect(401, route, header)
		}
	}
	for _, route := range []string{"GET /healthz", "HEAD /readyz", "GET /", "GET /page/main.js"} {
		p.expect(200, route)
	}
	p.expectUnreached()
	for _, route := range privateRoutes {
		p.expect(200, route, "Authorization: bearer right", "Host: proxy.test")
	}
}

func TestAPageFromAnotherOriginIsKeptOut(t *testing.T) {
	p := open(t, "")
	for _, route := range append(privateRoutes, "GET /", "OPTIONS /api/reload") {
		for _, headers := range [][]string{
			{"Origin: http://other.test"}, {"Origin: null"}, {"Origin: http://127.0.0.1"},
			{"Sec-Fetch-Site: cross-site"}, {"Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: iframe"},
			{"Host: rebound.test", "Sec-Fetch-Site: same-origin"}, {"Host: localhost.rebound.test"},
		} {
			if allowed := p.expect(403, route, headers...).Header.Get("Access-Control-Allow-Origin"); allowed != "" {
				t.Errorf("%s allows %s", route, allowed)
			}
		}
	}
	link := []string{"Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"}
	p.expect(403, "POST /api/clusters/main/pause", link...)
	p.expect(200, "GET /", link...)
	p.expectUnreached()
	for _, header := range []string{"Origin: http://" + p.Address(), "Sec-Fetch-Site: none", "Host: LOCALHOST:1", "Host: [::1]:1"} {
		p.expect(200, "POST /api/reload", header)
	}
}

func TestARefusalHasItsStatusAndItsCause(t *testing.T) {
	p := open(t, "")
	for route, want := range map[string]string{
		"GET /api/clusters/main/pause":              `405 {"error":"this route takes POST"}`,
		"POST /api/clusters/none/pause":             `404 {"error":"there is no such cluster"}`,
		"POST /api/clusters/broken/switchover":      `409 {"error":"it cannot"}`,
		"POST /api/clusters/busy/pause?timeout=1":   `400 {"error":"timeout must be a positive time`,
		"POST /api/clusters/busy/pause?timeout=1ms": `504 {"error":"the timeout has passed and the cluster stays paused, but 1 is left"}`,
		"GET /api/events?heartbeats=some":           `400 {"error":"heartbeats must be`,
		"GET /debug/pprof/heap":                     `404 {"error":"profiling is off`,
		"GET /page/..%2Fpage.go":                    `404 {"error":"there is no such route"}`,
		"GET /status":                               `404 {"error":"there is no such route"}`,
	} {
		response := p.do(route)
		body, _ := io.ReadAll(response.Body)
		if got := fmt.Sprintf("%d %s", response.StatusCode, body); !strings.HasPrefix(got, want) {
			t.Errorf("%s: got %s, want %s", route, got, want)
		}
	}
}

func TestProfilesAreOptionalAndLeaveOutTheCommandLine(t *testing.T) {
	p := open(t, "")
	p.Configure(config.Admin{Pprof: true})
	p.expect(200, "GET /debug/pprof/")
	p.expect(200, "GET /debug/pprof/heap")
	p.expect(404, "GET /debug/pprof/cmdline")
}

func TestADrainingProxyIsAliveButNotReady(t *testing.T) {
	p := open(t, "")
	p.Drain()
	p.expect(503, "GET /readyz")
	p.expect(200, "GET /healthz")
	p.expect(200, "GET /metrics")
}

func TestANewTokenEndsTheOldOnesStreams(t *testing.T) {
	p := open(t, "old")
	stream := p.expect(200, "GET /api/events", "Authorization: Bearer old")
	p.Configure(config.Admin{Token: "new"})
	if _, err := io.ReadAll(stream.Body); err != nil {
		t.Error(err)
	}
	p.expect(401, "GET /api/status", "Authorization: Bearer old")
	p.expect(200, "GET /api/status", "Authorization: Bearer new")
}

func TestSilentConnectionsMakeWayForAProbeAndEndNoStream(t *testing.T) {
	p := open(t, "right")
	stream := p.expect(200, "GET /api/events", "Authorization: Bearer right")
	var silent []net.Conn
	for range p.socket.(*boundedListener).limit {
		conn, err := net.Dial("tcp", p.Address())
		if err != nil {
			t.Fatal(err)
		}
		defer conn.Close()
		silent = append(silent, conn)
	}
	p.expect(200, "GET /healthz")
	_ = silent[0].SetReadDeadline(time.Now().Add(readTimeout / 2)) // it has been closed already
	if _, err := silent[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the oldest silent connection got %v", err)
	}
	p.events.publish("main", sdam.Event{Kind: sdam.ServerOpening})
	if _, err := bufio.NewReader(stream.Body).ReadString('}'); err != nil {
		t.Errorf("the stream got %v", err)
	}
}

func TestHeartbeatsGoOnlyToStreamsThatAsk(t *testing.T) {
	p := open(t, "")
	streams := map[string]*http.Response{"ServerOpening": p.do("GET /api/events"), "HeartbeatStarted": p.do("GET /api/events?heartbeats=true")}
	p.events.publish("main", sdam.Event{Kind: sdam.HeartbeatStarted})
	p.events.publish("main", sdam.Event{Kind: sdam.ServerOpening})
	for want, stream := range streams {
		if first, _ := bufio.NewReader(stream.Body).ReadString('}'); !strings.Contains(first, `"kind":"`+want+`"`) {
			t.Errorf("got %q, want %s", first, want)
		}
	}
}

func TestStreamsAreBoundedInNumberAndInBacklog(t *testing.T) {
	streams := events{limit: maxStreams}
	first := streams.open(false)
	for range maxStreams - 1 {
		streams.open(false)
	}
	if streams.open(false) != nil {
		t.Error("one stream too many was opened")
	}
	for range streamBacklog + 1 {
		streams.publish("main", sdam.Event{Kind: sdam.ServerOpening})
	}
	if len(first.frames) != streamBacklog || len(streams.streams) != 0 {
		t.Errorf("%d frames are kept, and %d stalled streams", len(first.frames), len(streams.streams))
	}
}

func TestTheClientTellsAnotherServiceFromAnAdminPortAndFollowsNoRedirect(t *testing.T) {
	p := open(t, "right")
	for name, handler := range map[string]http.HandlerFunc{
		"a page":     func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "<html>") },
		"other JSON": func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "{}") },
		"a redirect": http.RedirectHandler("http://"+p.Address()+"/api/status", http.StatusFound).ServeHTTP,
	} {
		other := httptest.NewServer(handler)
		_, _, err := NewClient(other.Listener.Addr().String(), "right").Status(t.Context(), time.Minute)
		if other.Close(); !strings.Contains(fmt.Sprint(err), "is not a mongoroute admin port's") {
			t.Errorf("%s: got %v", name, err)
		}
	}
	p.expectUnreached()
}

func (p *port) Requests(status.Filter) (status.Activity, error) {
	return status.Activity{}, p.Resume("main")
}

func (p *port) SlowRequests(status.Filter) ([]status.Request, error) { return nil, p.Resume("main") }

func (p *port) Top(string, string) ([]status.TopRow, error) { return nil, p.Resume("main") }

func (p *port) Cancel(context.Context, status.Filter) (status.Cancellation, error) {
	return status.Cancellation{}, p.Resume("main")
}

func TestAWrongFilterIsRefusedBeforeItCanWidenACancel(t *testing.T) {
	p := open(t, "")
	for _, route := range []string{"POST /api/requests/cancel", "POST /api/requests/cancel?user=a&app=b", "POST /api/requests/cancel?user=a&minAge=5",
		"GET /api/top?by=colour"} {
		if code := p.do(route).StatusCode; code != http.StatusBadRequest || p.reached.Load() != 0 {
			t.Errorf("%s: status %d", route, code)
		}
	}
}

func (p *port) Compare(string) (status.Comparisons, error) {
	return status.Comparisons{}, p.Resume("main")
}

func (p *port) Legacy(string) ([]status.LegacyUse, error) { return nil, p.Resume("main") }
