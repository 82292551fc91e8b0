package e2e

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/test/mongotest"
)

const adminToken = "a token"

func (a *app) request(path string) *http.Response {
	a.t.Helper()
	request, err := http.NewRequestWithContext(bounded(a.t), http.MethodGet, "http://"+a.adminAddress+path, nil)
	must(a.t, err)
	if a.options.adminToken != "" {
		request.Header.Set("Authorization", "Bearer "+a.options.adminToken)
	}
	response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	must(a.t, err)
	a.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (a *app) probe(path string) int {
	a.t.Helper()
	return a.request(path).StatusCode
}

func (a *app) open(path string) io.Reader {
	a.t.Helper()
	response := a.request(path)
	equal(a.t, "the status of "+path, response.StatusCode, http.StatusOK)
	return response.Body
}

func (a *app) get(path string) string {
	a.t.Helper()
	body, err := io.ReadAll(a.open(path))
	must(a.t, err)
	return string(body)
}

func (a *app) status() (snapshot status.Snapshot) {
	a.t.Helper()
	must(a.t, json.Unmarshal([]byte(a.get("/api/status")), &snapshot))
	return snapshot
}

func (a *app) cluster() status.Cluster {
	a.t.Helper()
	return a.status().Clusters[0]
}

// subcommand is one that is running, such as pause.
type subcommand struct {
	t      *testing.T
	done   chan struct{}
	output []byte
	err    error
}

func (a *app) begin(args ...string) *subcommand {
	a.t.Helper()
	binary, err := mongotest.BuildProxy()
	must(a.t, err)
	o := &subcommand{t: a.t, done: make(chan struct{})}
	cmd := exec.CommandContext(bounded(a.t), binary, append(args, "--admin", a.adminAddress)...)
	cmd.Env = append(cmd.Environ(), "MONGOROUTE_ADMIN_TOKEN="+a.options.adminToken, "GORACE=atexit_sleep_ms=0")
	go func() {
		defer close(o.done)
		o.output, o.err = cmd.CombinedOutput()
	}()
	return o
}

func (a *app) do(args ...string) string {
	a.t.Helper()
	return a.begin(args...).succeeds()
}

func (o *subcommand) succeeds() string {
	o.t.Helper()
	if <-o.done; o.err != nil {
		o.t.Fatalf("%v: %s", o.err, o.output)
	}
	return string(o.output)
}

func (o *subcommand) fails(saying ...string) {
	o.t.Helper()
	<-o.done
	if exit, exited := errors.AsType[*exec.ExitError](o.err); !exited || exit.ExitCode() != 1 {
		o.t.Fatalf("want exit status 1, got %v: %s", o.err, o.output)
	}
	mentions(o.t, string(o.output), saying...)
}

func (o *subcommand) stillWaits() {
	o.t.Helper()
	select {
	case <-o.done:
		o.t.Fatalf("it has returned already: %s", o.output)
	default:
	}
}

// scraped holds the proxy's own samples by series, without the prefix of their names.
type scraped map[string]float64

func (a *app) scrape() scraped {
	a.t.Helper()
	samples := scraped{}
	for line := range strings.Lines(a.get("/metrics")) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), "mongoroute_"); ours {
			space := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(line[space+1:], 64)
			must(a.t, err)
			samples[line[:space]] = value
		}
	}
	return samples
}

// sum adds the series of one metric that have all the labels, each written as name=value.
func (s scraped) sum(name string, labels ...string) (sum int) {
	for series, value := range s {
		matches := series == name || strings.HasPrefix(series, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(series, strings.Replace(label, "=", `="`, 1)+`"`)
		}
		if matches {
			sum += int(value)
		}
	}
	return sum
}

func (a *app) awaitMetric(want int, name string, labels ...string) {
	a.t.Helper()
	awaitCount(a.t, name+" "+strings.Join(labels, " "), want, func() int { return a.scrape().sum(name, labels...) })
}

// introduce connects a client under a name.
func (a *app) introduce(application, driver string) *client {
	a.t.Helper()
	return a.dial().introduce(application, driver)
}

func (c *client) introduce(application, driver string) *client {
	c.t.Helper()
	c.on("admin").ok("isMaster", 1, "client", doc("application", doc("name", application), "driver", doc("name", driver, "version", "1.0"),
		"os", doc("type", "Linux")))
	return c
}
