package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/mongoroute/mongoroute/internal/ops/admin"
	"github.com/mongoroute/mongoroute/internal/ops/status"
)

func newStatusCommand() *cobra.Command {
	return listCommand(&cobra.Command{
		Use:     "status",
		Short:   "Print a running proxy's members, requests, clients and failovers",
		Example: "  mongoroute status --admin 127.0.0.1:9217 --json",
	}, "/api/status", func(ctx context.Context, client *admin.Client, timeout time.Duration, r *report) ([]byte, error) {
		snapshot, data, err := client.Status(ctx, timeout)
		r.WriteString(renderStatus(snapshot))
		if i := slices.IndexFunc(snapshot.Clusters, func(c status.Cluster) bool { return c.Rejected }); i >= 0 {
			err = finding{fmt.Errorf("the servers of cluster %s refuse the proxy", snapshot.Clusters[i].Name)}
		}
		return data, err
	})
}

// report is text under construction.
type report struct{ strings.Builder }

func (r *report) line(format string, args ...any) {
	r.WriteString(printable(fmt.Sprintf(format, args...)) + "\n")
}

// table writes nothing if there are no rows.
func (r *report) table(header string, rows [][]any) {
	if len(rows) == 0 {
		return
	}
	w := tabwriter.NewWriter(r, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprint(w, "\n", strings.ReplaceAll(header, "|", "\t"))
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, value := range row {
			cells[i] = cmp.Or(printable(fmt.Sprint(value)), "-")
		}
		_, _ = fmt.Fprint(w, "\n", strings.Join(cells, "\t"))
	}
	_ = w.Flush() // a Builder cannot fail
	r.WriteString("\n")
}

// printable keeps a name that a client or a server chose from driving the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		quoted := strconv.Quote(text)
		return quoted[1 : len(quoted)-1]
	}
	return text
}

func renderStatus(s *status.Snapshot) string {
	var r report
	r.line("mongoroute %s, up %v%s", s.Version, s.Time.Sub(s.Started).Round(time.Second), when(s.Draining, ", DRAINING"))
	r.peers(s.Peers)
	for i := range s.Clusters {
		c := &s.Clusters[i]
		r.summary(c)
		r.members(c)
		r.commands(c)
		r.applications(c)
		r.rules(c)
		r.failovers(c)
	}
	return strings.TrimSuffix(r.String(), "\n")
}

func (r *report) peers(peers []status.Peer) {
	var rows [][]any
	for _, p := range peers {
		state := when(!p.Up, "DOWN") + when(p.Up, "up") + when(p.Draining, ", draining")
		rows = append(rows, []any{p.Address, state, p.Version, strings.Join(p.Differs, ", "), p.Error})
	}
	r.table("PEER|STATE|VERSION|DIFFERS IN|ERROR", rows)
}

func (r *report) summary(c *status.Cluster) {
	r.line("")
	r.line("Cluster %s: %s%s%s%s", c.Name, c.Topology, when(c.SetName != "", " "+c.SetName), when(!c.Writable, ", NOT WRITABLE"), when(c.Paused, ", PAUSED"))
	r.line("  Listening  %s", strings.Join(c.Listeners, ", "))
	r.line("  Now        clients %d, running %d, held %d, transactions %d, cursors %d", c.Clients, c.RunningRequests, c.HeldRequests, c.OpenTransactions, c.Cursors)
	if c.Problem != "" {
		r.line("  Problem    %s", c.Problem)
	}
	if c.Switchover != "" {
		r.line("  Switchover %s", c.Switchover)
	}
	r.line("  Held       %s", byReason(c.Held))
	r.line("  Retried    %s", byReason(c.Retried))
	r.line("  Refused    %s", byReason(c.Refused))
	if reads, inserts := c.MergedReads, c.MergedInserts; reads.Commands+inserts.Commands > 0 {
		r.line("  Merged     %s and %s, into %s", status.Plural(reads.Requests, "read"), status.Plural(inserts.Requests, "insert"), status.Plural(reads.Commands+inserts.Commands, "command"))
	}
}

func (r *report) members(c *status.Cluster) {
	totals := totalsBy(c.Requests, func(q status.Requests) string { return q.Member })
	var rows [][]any
	for _, m := range c.Members {
		var lag string
		if m.LagSeconds != nil {
			lag = seconds(*m.LagSeconds)
		}
		rows = append(rows, []any{m.Address, m.Role + when(m.Excluded, ", excluded"), when(m.RTTSeconds > 0, seconds(m.RTTSeconds)), lag,
			totals[m.Address].all, m.Pool.Busy, m.Pool.Idle, m.Pool.Waiting, m.Error})
	}
	r.table("MEMBER|ROLE|RTT|LAG|REQUESTS|BUSY|IDLE|WAITING|ERROR", rows)
}

func (r *report) commands(c *status.Cluster) {
	totals := totalsBy(c.Requests, func(q status.Requests) string { return q.Command })
	var rows [][]any
	for _, name := range slices.Sorted(maps.Keys(totals)) {
		t := totals[name]
		rows = append(rows, []any{name, t.all, t.errors, t.failed, when(t.timed > 0, seconds(t.seconds/float64(max(t.timed, 1))))})
	}
	r.table("COMMAND|REQUESTS|ERRORS|FAILED|MEAN", rows)
}

func (r *report) applications(c *status.Cluster) {
	var rows [][]any
	for _, a := range c.Applications {
		rows = append(rows, []any{a.Name, a.Driver, a.Version, a.Clients})
	}
	r.table("APPLICATION|DRIVER|VERSION|CLIENTS", rows)
}

func (r *report) rules(c *status.Cluster) {
	var rows [][]any
	for _, rule := range c.Rules {
		rows = append(rows, []any{rule.Name, rule.Matches, rule.Refused, rule.Running, rule.Waiting})
	}
	r.table("RULE|MATCHES|REFUSED|RUNNING|WAITING", rows)
}

func (r *report) failovers(c *status.Cluster) {
	var rows [][]any
	for _, f := range c.Failovers {
		rows = append(rows, []any{f.Began.Format(time.RFC3339), f.From, cmp.Or(f.To, "(under way)"), seconds(f.Seconds) + when(f.Planned, ", planned"), f.Held, f.Retried, f.Failed})
	}
	r.table("FAILOVER|FROM|TO|TOOK|HELD|RETRIED|FAILED", rows)
}

type total struct {
	all, errors, failed, timed uint64
	seconds                    float64
}

func totalsBy(requests []status.Requests, key func(status.Requests) string) map[string]total {
	totals := map[string]total{}
	for _, q := range requests {
		t := totals[key(q)]
		for _, n := range q.Outcomes {
			t.all += n
		}
		for _, h := range q.Latency {
			t.timed, t.seconds = t.timed+h.Total(), t.seconds+h.Seconds
		}
		t.errors, t.failed = t.errors+q.Outcomes["error"], t.failed+q.Outcomes["failed"]
		totals[key(q)] = t
	}
	return totals
}

func byReason(counts map[string]uint64) string {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(counts)) {
		if counts[reason] > 0 {
			parts = append(parts, fmt.Sprint(reason, " ", counts[reason]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}

func seconds(s float64) string {
	switch {
	case s == 0:
		return "0s"
	case s < 0.01:
		return fmt.Sprintf("%.2fms", s*1000)
	case s < 1:
		return fmt.Sprintf("%.0fms", s*1000)
	}
	return fmt.Sprintf("%.1fs", s)
}

func when(condition bool, text string) string {
	if condition {
		return text
	}
	return ""
}
