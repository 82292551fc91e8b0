//go:build linux

package main

import (
	"bytes"
	"encoding/xml"
	"errors"
	"io"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/mongoroute/mongoroute/opmsg"
	"github.com/mongoroute/mongoroute/test/mongotest"
	"github.com/mongoroute/mongoroute/test/mongotest/traffic"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func localResponder(t *testing.T) *upstream {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { _ = listener.Close() })
	go func() { _ = respondOn(listener) }()
	u := &upstream{address: listener.Addr().String()}
	if err := u.readClusterTime(t.Context()); err != nil {
		t.Fatal(err)
	}
	return u
}

func TestEachKindOfWorkIsAnsweredThroughTheProxy(t *testing.T) {
	u := localResponder(t)
	proxy := mongotest.Use(t, mongotest.StartProxy, mongotest.ProxyOptions{Upstream: "mongodb://" + u.address + "/?replicaSet=" + responderSet})
	for name, w := range map[string]work{"find": find(smallDocument), "large": find(1_000_000), "insert": insert(1, smallDocument, false), "batch": insert(4, 100_000, true)} {
		c, err := newClient(t.Context(), proxy.Address, w, session{clusterTime: u.clusterTime})
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		var got tally
		if _, err := c.exchange(&got); err != nil || got.bytes <= len(c.request.message) || name == "batch" && got.numbered != 1 {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
		_ = c.conn.Close()
	}
}

func TestAWrongReplyIsNeverCounted(t *testing.T) {
	u := localResponder(t)
	for want, damage := range map[string]func(reply []byte){
		"to request 9":      func(reply []byte) { opmsg.SetIDs(reply, 0, 9) },
		"that it asked for": func(reply []byte) { int64In(reply, "_id")[0]++ },
		"came back changed": func(reply []byte) { reply[bytes.Index(reply, payloads()[:smallDocument])+50]++ },
		"a request failed":  func(reply []byte) { clear(reply[bytes.Index(reply, []byte("\x01ok\x00"))+4:][:8]) },
	} {
		c := must(newClient(t.Context(), u.address, find(smallDocument), session{clusterTime: u.clusterTime}))
		reply := c.reader.buffer[:must(opmsg.Length(c.reader.buffer))]
		damage(reply)
		if err := c.check(reply, new(tally)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		_ = c.conn.Close()
	}
}

func TestADamagedInsertIsNotAcknowledged(t *testing.T) {
	u := localResponder(t)
	c := must(newClient(t.Context(), u.address, insert(3, smallDocument, false), session{clusterTime: u.clusterTime}))
	defer c.conn.Close()
	c.request.message[bytes.Index(c.request.message, payloads()[:smallDocument])]++
	if _, err := c.exchange(new(tally)); err == nil || !strings.Contains(err.Error(), "reported 2 stored intact") {
		t.Errorf("got %v", err)
	}
}

func TestAClientsFailureEndsTheRound(t *testing.T) {
	u := localResponder(t)
	c := clientSet{busy: must(trial{upstream: u, front: &front{address: u.address}}.connectAll(t.Context(), 0, 2, find(smallDocument)))}
	wrong := errors.New("wrong reply")
	c.busy[0].request.check = func([]byte, *tally) error { return wrong }
	err := c.drive(t.Context(), func(running *traffic.Load) error { return sleep(running.Context(), time.Hour) })
	if !errors.Is(err, wrong) {
		t.Errorf("got %v", err)
	}
}

func TestTalliesBecomeFigures(t *testing.T) {
	c := clientSet{busy: []*client{{}, {}}}
	for i := range 100 {
		c.busy[i%2].tally.add(tally{latencies: []time.Duration{time.Duration(100-i) * time.Microsecond}, bytes: 1e6, inserts: 1, numbered: i % 2})
	}
	got := sample{}
	if err := c.count(window{elapsed: 2 * time.Second, usage: usage{time.Second, 25}}, got); err != nil {
		t.Fatal(err)
	}
	for m, want := range (sample{rate: 50, throughput: 50, p50: 50, p99: 99, cpu: 10_000, busy: 50, wakeUps: 0.25, numbered: 50}) {
		if got[m] != want {
			t.Errorf("%s is %v, want %v", m.key, got[m], want)
		}
	}
}

func TestFindsThatWereGivenUpOrLateCountInThePercentilesOnly(t *testing.T) {
	at := func(second int64) time.Time { return time.Unix(second, 0) }
	got := must(countAttempts([]attempt{
		{ended: at(2), took: time.Hour, answered: true},
		{ended: at(4), took: time.Millisecond, answered: true},
		{ended: at(4), took: time.Second},
		{ended: at(6), took: 3 * time.Second, answered: true},
	}, at(3), at(5)))
	if want := (sample{rate: 0.5, p50: 1e6, p99: 3e6, givenUp: 1}); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAFarServersP99MayBeOneRoundTripLonger(t *testing.T) {
	for own, want := range map[float64]bool{110_000: true, 110_001: false} {
		if v := at50ms.withinRoundTrip(p99).judge(map[string][]sample{"direct": {{p99: 60_000}}, "mongoroute": {{p99: own}}}); v.Met != want {
			t.Errorf("%v µs: got %+v", own, v)
		}
	}
}

func TestTheReportJudgesMediansAgainstTargets(t *testing.T) {
	s := must(choose("find"))[0]
	s.targets = append(slices.Clip(s.targets), atMost(1.3, cpu, haproxy), atLeast(1, rate, direct))
	r := results{Scenarios: []scenarioResult{summarize(s, "", map[string][]sample{
		"HAProxy":    {{cpu: 10}, {cpu: 8}, {cpu: 20}},
		"mongoroute": {{cpu: 12}, {cpu: 16}, {cpu: 10}},
	})}}
	dir := t.TempDir()
	if err := r.save(dir); err != nil {
		t.Fatal(err)
	}
	text := strings.Join(strings.Fields(string(must(os.ReadFile(filepath.Join(dir, "results.md"))))), " ")
	for _, want := range []string{
		"| mongoroute | - | - | - | 12.0 (10.0 to 16.0) |",
		"at most 1.3 times that of HAProxy | 1.20 (0.500 to 2.00) | met |",
		"at most 0.95 times that of HAProxy | 1.20 (0.500 to 2.00) | missed |",
		"rate at least 1 times that of direct | - | missed |",
	} {
		if !strings.Contains(text, want) {
			t.Errorf("the report lacks %q: %s", want, text)
		}
	}
	var plot struct {
		Bars []struct{} `xml:"path"`
	}
	if err := xml.Unmarshal(must(os.ReadFile(filepath.Join(dir, "results.svg"))), &plot); err != nil || len(plot.Bars) != 2 {
		t.Errorf("the plot has %d bars, %v", len(plot.Bars), err)
	}
}

func TestEveryTargetNamesContendersOfItsScenario(t *testing.T) {
	for _, s := range scenarios {
		for _, target := range s.targets {
			for _, name := range []string{target.of, target.against} {
				if name != "" && !slices.ContainsFunc(s.contenders, func(c contender) bool { return c.name == name }) {
					t.Errorf("%s has no contender %s", s.name, name)
				}
			}
		}
	}
}

func TestWhatIsMissingIsNamedBeforeAnythingRuns(t *testing.T) {
	for want, s := range map[string]settings{
		"no scenario matches":    {scenarios: "find,fnid"},
		"runs one scenario":      {scenarios: "idle-*", profile: time.Second},
		`no contender "missing"`: {scenarios: "find", profile: time.Second, contender: "missing"},
	} {
		if err := run(t.Context(), s, io.Discard); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
