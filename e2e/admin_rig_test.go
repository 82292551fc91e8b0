package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/mongoroute/mongoroute/internal/mongotest"
	"github.com/mongoroute/mongoroute/internal/status"
)

const adminToken = "a token"

// watched is an app whose proxy has an admin port with a token.
type watched struct {
	*app
	admin string
}

// watch starts a proxy for uri. Settings are as for behind, and top is YAML for the top level.
func watch(t *testing.T, uri, top string, settings ...string) *watched {
	t.Helper()
	port := mongotest.Use(t, func(context.Context, struct{}) (*mongotest.Port, error) { return mongotest.ReservePort() }, struct{}{})
	a := &app{t: t, db: newDatabase()}
	a.options = mongotest.ProxyOptions{
		Config: configFile(uri+"&appName="+a.db, settings) + top + "\n",
		Args:   []string{"--admin", port.Address},
		Env:    []string{"MONGOROUTE_ADMIN_TOKEN=" + adminToken},
	}
	return &watched{a.secondInstance(), port.Address}
}

func (w *watched) open(path string) io.Reader {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), http.MethodGet, "http://"+w.admin+path, nil)
	must(w.t, err)
	request.Header.Set("Authorization", "Bearer "+adminToken)
	response, err := (&http.Client{Timeout: 2 * patience, Transport: &http.Transport{DisableKeepAlives: true}}).Do(request)
	must(w.t, err)
	w.t.Cleanup(func() { _ = response.Body.Close() })
	equal(w.t, "the status of "+path, response.StatusCode, http.StatusOK)
	return response.Body
}

func (w *watched) get(path string) string {
	w.t.Helper()
	body, err := io.ReadAll(w.open(path))
	must(w.t, err)
	return string(body)
}

func (w *watched) cluster() status.Cluster {
	w.t.Helper()
	var snapshot status.Snapshot
	must(w.t, json.Unmarshal([]byte(w.get("/api/status")), &snapshot))
	return snapshot.Clusters[0]
}

// subcommand runs the binary against the admin port, and returns all that it printed.
func (w *watched) subcommand(exit int, args ...string) string {
	w.t.Helper()
	binary, err := mongotest.BuildProxy()
	must(w.t, err)
	cmd := exec.CommandContext(w.t.Context(), binary, append(args, "--admin", w.admin)...)
	cmd.Env = append(os.Environ(), "MONGOROUTE_ADMIN_TOKEN="+adminToken, "GORACE=atexit_sleep_ms=0")
	output, err := cmd.CombinedOutput()
	if _, exited := errors.AsType[*exec.ExitError](err); !exited {
		must(w.t, err)
	}
	equal(w.t, "the exit status after "+string(output), cmd.ProcessState.ExitCode(), exit)
	return string(output)
}

// scraped holds the proxy's own samples by series, without the prefix of their names.
type scraped map[string]float64

func (w *watched) scrape() scraped {
	w.t.Helper()
	samples := scraped{}
	for line := range strings.Lines(w.get("/metrics")) {
		if line, ours := strings.CutPrefix(strings.TrimSpace(line), "mongoroute_"); ours {
			space := strings.LastIndexByte(line, ' ')
			value, err := strconv.ParseFloat(line[space+1:], 64)
			must(w.t, err)
			samples[line[:space]] = value
		}
	}
	return samples
}

// sum adds the series of one metric that have all the labels, each written as name=value.
func (s scraped) sum(name string, labels ...string) (sum int) {
	for series, value := range s {
		matches := strings.HasPrefix(series, name+"{")
		for _, label := range labels {
			matches = matches && strings.Contains(series, strings.Replace(label, "=", `="`, 1)+`"`)
		}
		if matches {
			sum += int(value)
		}
	}
	return sum
}

func (w *watched) awaitMetric(want int, name string, labels ...string) {
	w.t.Helper()
	awaitCount(w.t, name+" "+strings.Join(labels, " "), want, func() int { return w.scrape().sum(name, labels...) })
}

// introduce connects a client under a name.
func (w *watched) introduce(application, driver string) *client {
	w.t.Helper()
	c := w.dial()
	c.on("admin").ok("isMaster", 1, "client", doc("application", doc("name", application), "driver", doc("name", driver, "version", "1.0")))
	return c
}

func (w *watched) awaitLog(text string) {
	w.t.Helper()
	mongotest.Eventually(w.t, "a line of the log", func(context.Context) error {
		if log := w.proxy.Log(); !strings.Contains(log, text) {
			return fmt.Errorf("no %q in %s", text, log)
		}
		return nil
	})
}
