package e2e

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/mongotest"
)

// steered is a proxy with an admin port, whose config a test can change.
type steered struct {
	*app
	admin  string
	config steerConfig
}

// steerConfig is a config file. Its YAML is the inside of a {}, but for the lines of top.
type steerConfig struct {
	uri, cluster, listener, top string
	// before is a further listener, which opens before the test's own.
	before string
}

const steerYAML = `loops: 2
clusters: [{name: main, uri: '%s&appName=%s', %s}]
listeners: [%s{address: '$LISTEN', %s}]
admin: {address: '%s'}
%s
`

func steerAddress(t *testing.T) string {
	t.Helper()
	return mongotest.Use(t, func(context.Context, any) (*mongotest.Port, error) { return mongotest.ReservePort() }, nil).Address
}

// steer starts a proxy. An empty URI is the shared replica set's.
func steer(t *testing.T, config steerConfig) *steered {
	t.Helper()
	if config.uri == "" {
		config.uri = replicaSet(t).URI() + failoverPatience
	}
	return (&steered{app: &app{t: t, db: newDatabase()}, config: config}).twin("")
}

// twin starts another instance for the same database, with an admin port of its own unless one is given.
func (s *steered) twin(admin string) *steered {
	s.t.Helper()
	other := &steered{admin: cmp.Or(admin, steerAddress(s.t)), config: s.config, app: &app{t: s.t, db: s.db}}
	other.options.Config = other.text()
	other.app = other.secondInstance()
	return other
}

func (s *steered) text() string {
	c := s.config
	return fmt.Sprintf(steerYAML, c.uri, s.db, c.cluster, c.before, c.listener, s.admin, c.top)
}

// reload applies s.config.
func (s *steered) reload() {
	s.t.Helper()
	must(s.t, s.proxy.WriteConfig(s.text()))
	s.do("reload")
}

// order is a subcommand that is running.
type order struct {
	t      *testing.T
	done   chan struct{}
	output []byte
	err    error
}

func (s *steered) begin(args ...string) *order {
	s.t.Helper()
	binary, err := mongotest.BuildProxy()
	must(s.t, err)
	o := &order{t: s.t, done: make(chan struct{})}
	cmd := exec.CommandContext(s.t.Context(), binary, append(args, "--admin", s.admin)...)
	cmd.Env = append(cmd.Environ(), "GORACE=atexit_sleep_ms=0")
	go func() {
		defer close(o.done)
		o.output, o.err = cmd.CombinedOutput()
	}()
	return o
}

func (s *steered) do(args ...string) string {
	s.t.Helper()
	return s.begin(args...).succeeds()
}

func (o *order) succeeds() string {
	o.t.Helper()
	if <-o.done; o.err != nil {
		o.t.Fatalf("%v: %s", o.err, o.output)
	}
	return string(o.output)
}

func (o *order) fails(saying ...string) {
	o.t.Helper()
	if <-o.done; o.err == nil {
		o.t.Fatalf("want a failure, got %s", o.output)
	}
	mentions(o.t, string(o.output), saying...)
}

func (o *order) stillWaits() {
	o.t.Helper()
	select {
	case <-o.done:
		o.t.Fatalf("it has returned already: %s", o.output)
	default:
	}
}

func (s *steered) get(path string) *http.Response {
	s.t.Helper()
	web := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := web.Get("http://" + s.admin + path)
	must(s.t, err)
	return response
}

func (s *steered) probe(path string) int {
	s.t.Helper()
	response := s.get(path)
	defer response.Body.Close()
	return response.StatusCode
}

// steerState is what these tests need of /api/status.
type steerState struct {
	Paused, Writable               bool
	Clients, Cursors               int
	HeldRequests, OpenTransactions int
	Applications                   []struct{ Driver string }
}

func (s *steered) state() steerState {
	s.t.Helper()
	response := s.get("/api/status")
	defer response.Body.Close()
	var status struct{ Clusters []steerState }
	must(s.t, json.NewDecoder(response.Body).Decode(&status))
	return status.Clusters[0]
}

func (s *steered) await(what string, holds func() bool) {
	s.t.Helper()
	mongotest.Eventually(s.t, what, func(context.Context) error { return secureUnless(holds(), "not yet") })
}

func (s *steered) awaitPaused() {
	s.t.Helper()
	s.await("the pause", func() bool { return s.state().Paused })
}

func (s *steered) awaitHeld(want int) {
	s.t.Helper()
	awaitCount(s.t, "held requests", want, func() int { return s.state().HeldRequests })
}

func (s *steered) awaitLog(words string) {
	s.t.Helper()
	s.await("a log line with "+words, func() bool { return strings.Contains(s.proxy.Log(), words) })
}

// openTransaction begins one that has incremented a document.
func (c *client) openTransaction(id int) *transaction {
	c.t.Helper()
	x := newTransaction()
	c.ok(x.with(failoverIncrement(id)...)...)
	return x
}

func (c *client) commit(x *transaction) {
	c.t.Helper()
	c.on("admin").ok(failoverMajority(x.with("commitTransaction", 1))...)
}
