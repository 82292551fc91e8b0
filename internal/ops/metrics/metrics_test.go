package metrics

import (
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/testutil/promlint"

	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/internal/protocol/command"
)

// example has a different value in each field, so that two that are swapped show.
func example() *status.Snapshot {
	c := status.Cluster{
		Name: "main", Writable: true, Clients: 11, RefusedClients: 12, Users: 13, HeldRequests: 14, HeldBytes: 15, Cursors: 16,
		Work:          status.Work{RunningRequests: 17, OpenTransactions: 18},
		FailoverCount: 2, FailoverSeconds: 7, Failovers: []status.Failover{{To: "a:1", Seconds: 3}, {To: "b:1", Seconds: 4}, {Seconds: 9}},
		Applications:    []status.Application{{Name: "chosen-by-a-client", Clients: 11}},
		StalledRequests: 19, Rules: []status.Rule{{Name: "r", Matches: 51, Refused: 52, Waiting: 53}},
		ByApplication: []status.Total{{Name: "shop", Requests: 61, Errors: 62, Seconds: 63}, {Name: status.Others, Requests: 1}, {Others: true, Requests: 2}},
		ByUser:        []status.Total{{Requests: 64, Errors: 65, Seconds: 66}},
		Members: []status.Member{
			{Address: "a:1", Role: "RSSecondary", RTTSeconds: 0.5, LagSeconds: new(1.5), Pool: status.Pool{Idle: 21, Busy: 22, Connecting: 23, Waiting: 24}},
			{Address: "b\xff:1", Role: "Unknown"},
		},
	}
	counters := status.Counters{Waits: 31, WaitTime: 32 * time.Second}
	counters.Held[status.Paused], counters.Retried[status.NotPrimary], counters.Refused[status.HoldFull] = 33, 34, 35
	for _, latency := range []time.Duration{time.Second, 2 * time.Second, time.Minute, -1} {
		counters.Traffic("a:1").Count(command.At(0), status.OK, latency)
	}
	counters.Traffic("").Count(command.At(0), status.Failed, 0)
	counters.Replays.Add("cursor", "replayed", 81)
	counters.Unprotected.Add("write", "too_slow", 82)
	c.ReplayBytes = 83
	counters.Reads, counters.Writes, counters.Merged[0] = status.Operations{OK: 91}, status.Operations{Errors: 92, GaveUp: 93}, status.Merged{Requests: 94, Commands: 95}
	c.UnplannedFailovers, c.Legacy, c.Comparison = 1, map[string]uint64{"eval": 96}, &status.Comparison{Compared: status.Compared{NotChecked: 97}, Dropped: 98}
	counters.Fill(&c)
	return &status.Snapshot{Version: "v1", Draining: true, BufferedBytes: 41, DroppedLogLines: 42,
		LastReload: new(status.Reload), Certificates: []status.Certificate{{Cluster: "main", Expires: time.Unix(71, 0)}},
		Peers:         []status.Peer{{Address: "p:1", Up: true, Differs: []string{"limits.maxClients"}}, {Address: "p:1"}, {Address: "q:1"}},
		LatencyBounds: status.LatencyBounds(), Clusters: []status.Cluster{c}}
}

func scrape(t *testing.T) string {
	t.Helper()
	var complaints strings.Builder
	reply := httptest.NewRecorder()
	Handler(example, log.New(&complaints, "", 0)).ServeHTTP(reply, httptest.NewRequest("GET", "/metrics", nil))
	if reply.Code != 200 || complaints.Len() > 0 {
		t.Fatalf("status %d: %s", reply.Code, &complaints)
	}
	return reply.Body.String()
}

func read(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestEachFieldOfASnapshotBecomesItsMetric(t *testing.T) {
	text := strings.NewReplacer(`{cluster="main"}`, "", `cluster="main",`, "", "\nmongoroute_", "\n").Replace(scrape(t))
	for want := range strings.Lines(`build_info{version="v1"} 1
draining 1
peer_up{peer="p:1"} 1
peer_up{peer="q:1"} 0
peer_differs{peer="p:1"} 1
peer_differs{peer="q:1"} 0
buffered_bytes 41
log_lines_dropped_total 42
last_reload_successful 0
certificate_expiry_timestamp_seconds{listener="upstream"} 71
stalled_requests 19
replays_total{kind="cursor",result="replayed"} 81
replay_unprotected_total{kind="write",reason="too_slow"} 82
replay_bytes 83
operations_total{kind="read",outcome="ok"} 91
operations_total{kind="write",outcome="error"} 92
operations_total{kind="write",outcome="gave_up"} 93
merged_requests_total{kind="read"} 94
merged_commands_total{kind="read"} 95
unplanned_failovers_total 1
legacy_requests_total{feature="eval"} 96
compared_requests_total{result="not_checked"} 97
compared_requests_total{result="dropped"} 98
rule_matches_total{rule="r"} 51
rule_refused_total{rule="r"} 52
rule_waiting_requests{rule="r"} 53
application_requests_total{application="shop",cluster="main"} 61
application_errors_total{application="shop",cluster="main"} 62
application_request_seconds_total{application="shop",cluster="main"} 63
application_requests_total{application="(others)",cluster="main"} 3
user_requests_total{user="(none)"} 64
user_errors_total{user="(none)"} 65
user_request_seconds_total{user="(none)"} 66
cluster_writable 1
cluster_paused 0
client_connections 11
client_connections_refused_total 12
users 13
held_requests 14
held_bytes 15
open_cursors 16
running_requests 17
open_transactions 18
failovers_total 2
failover_seconds_total 7
last_failover_duration_seconds 4
member_up{member="a:1"} 1
member_up{member="b?:1"} 0
member_role{member="a:1",role="RSSecondary"} 1
member_rtt_seconds{member="a:1"} 0.5
member_lag_seconds{member="a:1"} 1.5
pool_connections{member="a:1",state="idle"} 21
pool_connections{member="a:1",state="busy"} 22
pool_connections{member="a:1",state="connecting"} 23
pool_waiting_requests{member="a:1"} 24
pool_waits_total 31
pool_wait_seconds_total 32
requests_held_total{reason="paused"} 33
requests_held_total{reason="backoff"} 0
requests_retried_total{reason="not_primary"} 34
requests_refused_total{reason="hold_full"} 35
requests_total{command="other",member="a:1",outcome="ok"} 4
requests_total{command="other",member="a:1",outcome="failed"} 0
requests_total{command="other",member="none",outcome="failed"} 1
request_duration_seconds_bucket{command="other",member="a:1",outcome="ok",le="0.5"} 0
request_duration_seconds_bucket{command="other",member="a:1",outcome="ok",le="1"} 1
request_duration_seconds_bucket{command="other",member="a:1",outcome="ok",le="30"} 2
request_duration_seconds_bucket{command="other",member="a:1",outcome="ok",le="+Inf"} 3
request_duration_seconds_sum{command="other",member="a:1",outcome="ok"} 63
`) {
		if !strings.Contains(text, "\n"+want) {
			t.Errorf("missing: %s", want)
		}
	}
	for _, unwanted := range []string{"chosen-by-a-client", `member_rtt_seconds{member="b`, `member_lag_seconds{member="b`} {
		if strings.Contains(text, unwanted) {
			t.Errorf("present: %s", unwanted)
		}
	}
}

func TestTheNamesFollowPrometheusConventions(t *testing.T) {
	problems, err := promlint.New(strings.NewReader(scrape(t))).Lint()
	if err != nil || len(problems) > 0 {
		t.Error(problems, err)
	}
}

func TestTheManualListsEachMetricWithItsTypeAndLabels(t *testing.T) {
	registry := prometheus.NewPedanticRegistry()
	registry.MustRegister(collector(example))
	gathered, err := registry.Gather()
	if err != nil || len(gathered) != len(families) {
		t.Fatalf("the example gives %d of %d metrics: %v", len(gathered), len(families), err)
	}
	var want []string
	for _, f := range gathered {
		var labels []string
		for _, pair := range f.GetMetric()[0].GetLabel() {
			labels = append(labels, pair.GetName())
		}
		want = append(want, fmt.Sprintf("| `%s` | %s | %s |", f.GetName(), strings.ToLower(f.GetType().String()), strings.Join(labels, ", ")))
	}
	got := regexp.MustCompile("(?m)^\\| `mongoroute_(?:[^|]*\\|){3}").FindAllString(read(t, "../../../docs/monitoring.md"), -1)
	for _, row := range slices.Concat(got, want) {
		if documented := slices.Contains(got, row); documented != slices.Contains(want, row) {
			t.Errorf("%s: in docs/monitoring.md %t, served %t", row, documented, !documented)
		}
	}
}
