// Package metrics formats a status.Snapshot for Prometheus. It keeps no counts
// and is never on a request's path: each scrape takes a snapshot, on the
// scraper's goroutine.
package metrics

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/mongoroute/mongoroute/internal/escape"
	"github.com/mongoroute/mongoroute/internal/ops/status"
	"github.com/mongoroute/mongoroute/sdam"
)

// noMember labels the requests that reached no server. Prometheus would drop an empty label.
const noMember = "none"

// Handler serves the proxy's metrics, and those of the Go runtime and the process.
func Handler(snapshot func() *status.Snapshot, log promhttp.Logger) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collector(snapshot), collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return promhttp.HandlerFor(registry, promhttp.HandlerOpts{ErrorLog: log, ErrorHandling: promhttp.ContinueOnError})
}

type collector func() *status.Snapshot

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, f := range families {
		out <- f.desc
	}
}

func (c collector) Collect(out chan<- prometheus.Metric) {
	s, all := c(), scope{out: out}
	all.with(s.Version).put(buildInfo, 1)
	all.put(draining, oneIf(s.Draining))
	all.put(bufferedBytes, float64(s.BufferedBytes))
	all.put(logLinesDropped, float64(s.DroppedLogLines))
	all.put(reloadSuccessful, oneIf(s.LastReload == nil || s.LastReload.OK))
	all.peers(s.Peers)
	for _, c := range s.Certificates {
		all.with(c.Cluster).with(cmp.Or(c.Listener, "upstream")).put(certificateExpiry, float64(c.Expires.Unix()))
	}
	for i := range s.Clusters {
		cluster := &s.Clusters[i]
		in := all.with(cluster.Name)
		in.state(cluster)
		in.totals(cluster)
		in.byName(cluster.ByApplication, applicationRequests, applicationErrors, applicationSeconds)
		in.byName(cluster.ByUser, userRequests, userErrors, userSeconds)
		for _, r := range cluster.Rules {
			in.with(r.Name).put(ruleMatches, float64(r.Matches))
			in.with(r.Name).put(ruleRefused, float64(r.Refused))
			in.with(r.Name).put(ruleWaiting, float64(r.Waiting))
		}
		for _, m := range cluster.Members {
			in.with(m.Address).member(m)
		}
		for _, r := range cluster.Requests {
			in.with(cmp.Or(r.Member, noMember)).with(r.Command).requests(r, s.LatencyBounds)
		}
	}
}

// scope writes samples that share their first labels.
type scope struct {
	out    chan<- prometheus.Metric
	labels []string
}

// with escapes the value, since a member's address is whatever a server said.
func (s scope) with(label string) scope {
	return scope{s.out, append(slices.Clip(s.labels), escape.Text(label))}
}

func (s scope) put(f *family, value float64) {
	s.out <- prometheus.MustNewConstMetric(f.desc, f.kind, value, s.labels...)
}

func (s scope) putEach(f *family, counts map[string]uint64) {
	for label, n := range counts {
		s.with(label).put(f, float64(n))
	}
}

// peers has one series for an address, though two processes share it during an upgrade.
func (s scope) peers(peers []status.Peer) {
	up, differs := map[string]bool{}, map[string]bool{}
	for _, p := range peers {
		up[p.Address], differs[p.Address] = up[p.Address] || p.Up, differs[p.Address] || len(p.Differs) > 0
	}
	for address := range up {
		s.with(address).put(peerUp, oneIf(up[address]))
		s.with(address).put(peerDiffers, oneIf(differs[address]))
	}
}

func (s scope) state(c *status.Cluster) {
	s.put(writable, oneIf(c.Writable))
	s.put(paused, oneIf(c.Paused))
	s.put(clients, float64(c.Clients))
	s.put(users, float64(c.Users))
	s.put(runningRequests, float64(c.RunningRequests))
	s.put(stalledRequests, float64(c.StalledRequests))
	s.put(heldRequests, float64(c.HeldRequests))
	s.put(heldBytes, float64(c.HeldBytes))
	s.put(openTransactions, float64(c.OpenTransactions))
	s.put(openCursors, float64(c.Cursors))
	for _, f := range slices.Backward(c.Failovers) {
		if f.To != "" {
			s.put(lastFailover, f.Seconds)
			break
		}
	}
}

func (s scope) totals(c *status.Cluster) {
	s.put(clientsRefused, float64(c.RefusedClients))
	s.putEach(requestsHeld, c.Held)
	s.putEach(requestsRetried, c.Retried)
	s.putEach(requestsRefused, c.Refused)
	s.putEach(readFallbacks, c.Fallbacks)
	s.put(readQuestions, float64(c.ReadQuestions))
	s.put(readWaits, float64(c.ReadWaits))
	s.put(readWaitSeconds, c.ReadWaitSeconds)
	s.put(replayBytes, float64(c.ReplayBytes))
	for f, counts := range map[*family][]status.Count{replays: c.Replays, unprotected: c.Unprotected} {
		for _, n := range counts {
			s.with(n.Kind).with(n.Result).put(f, float64(n.Count))
		}
	}
	for kind, n := range map[string]status.Merged{"read": c.MergedReads, "insert": c.MergedInserts} {
		s.with(kind).put(mergedRequests, float64(n.Requests))
		s.with(kind).put(mergedCommands, float64(n.Commands))
	}
	if n := c.Comparison; n != nil {
		s.putEach(compared, map[string]uint64{"same": n.Same, "different": n.Different, "unstable": n.Unstable, "not_checked": n.NotChecked, "failed": n.Failed, "dropped": n.Dropped})
	}
	s.putEach(legacyRequests, c.Legacy)
	s.put(poolWaits, float64(c.PoolWaits))
	s.put(poolWaitSeconds, c.PoolWaitSeconds)
	s.put(failovers, float64(c.FailoverCount))
	s.put(unplannedFailovers, float64(c.UnplannedFailovers))
	for kind, n := range map[string]status.Operations{"read": c.Reads, "write": c.Writes} {
		s.with(kind).putEach(operations, map[string]uint64{"ok": n.OK, "error": n.Errors, "gave_up": n.GaveUp})
	}
	s.put(failoverSeconds, c.FailoverSeconds)
}

// byName adds up the totals whose labels are the same, since a client may call itself anything.
func (s scope) byName(totals []status.Total, requests, errors, seconds *family) {
	sums := map[string]status.Total{}
	for _, t := range totals {
		label := escape.Text(cmp.Or(t.Name, "(none)"))
		if t.Others {
			label = status.Others
		}
		sum := sums[label]
		sums[label] = status.Total{Requests: sum.Requests + t.Requests, Errors: sum.Errors + t.Errors, Seconds: sum.Seconds + t.Seconds}
	}
	for label, sum := range sums {
		s.with(label).put(requests, float64(sum.Requests))
		s.with(label).put(errors, float64(sum.Errors))
		s.with(label).put(seconds, sum.Seconds)
	}
}

func (s scope) member(m status.Member) {
	up := m.Role != sdam.Unknown.String() && m.Role != sdam.PossiblePrimary.String()
	s.put(memberUp, oneIf(up))
	s.put(memberReads, float64(m.Reads))
	s.put(memberBehind, oneIf(m.Behind))
	s.with(m.Role).put(memberRole, 1)
	if up {
		s.put(memberRTT, m.RTTSeconds)
	}
	if m.LagSeconds != nil {
		s.put(memberLag, *m.LagSeconds)
	}
	s.with("idle").put(poolConnections, float64(m.Pool.Idle))
	s.with("busy").put(poolConnections, float64(m.Pool.Busy))
	s.with("connecting").put(poolConnections, float64(m.Pool.Connecting))
	s.put(poolReadLimit, float64(m.ReadLimit))
	s.put(poolStalled, float64(m.Pool.Stalled))
	s.put(poolWaiting, float64(m.Pool.Waiting))
}

func (s scope) requests(r status.Requests, bounds []float64) {
	s.putEach(requests, r.Outcomes)
	for outcome, h := range r.Latency {
		buckets, within := make(map[float64]uint64, len(bounds)), uint64(0)
		for i, bound := range bounds {
			within += h.Counts[i]
			buckets[bound] = within
		}
		s.out <- prometheus.MustNewConstHistogram(requestDuration.desc, h.Total(), h.Seconds, buckets, s.with(outcome).labels...)
	}
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}
