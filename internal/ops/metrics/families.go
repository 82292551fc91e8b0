package metrics

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

// Dashboards and alerts depend on these names and labels, so none may change.
var (
	buildInfo       = gauge("build_info", "version", "Always 1; the label gives the proxy's version.")
	draining        = gauge("draining", "", "1 once the proxy has begun to shut down.")
	bufferedBytes   = gauge("buffered_bytes", "", "Memory that large messages take now.")
	logLinesDropped = counter("log_lines_dropped_total", "", "Log lines that were dropped, because the log did not take them.")

	peerUp      = gauge("peer_up", "peer", "1 while the instance has a link to the peer.")
	peerDiffers = gauge("peer_differs", "peer", "1 while the peer's settings, pause, exclusions or deployment are not this instance's.")

	certificateExpiry = gauge("certificate_expiry_timestamp_seconds", "cluster listener", "When a certificate that the proxy presents expires.")
	reloadSuccessful  = gauge("last_reload_successful", "", "0 if the last reload failed, and else 1.")

	requests         = counter("requests_total", "cluster member command outcome", "Requests that have ended.")
	requestDuration  = define("request_duration_seconds", prometheus.UntypedValue, "cluster member command outcome", "Time from a request's arrival to its end, with every wait and retry.")
	operations       = counter("operations_total", "cluster kind outcome", "Reads and writes that have ended, by whether they succeeded, got an error, or their client gave up.")
	requestsHeld     = counter("requests_held_total", "cluster reason", "Times that a request was held.")
	requestsRetried  = counter("requests_retried_total", "cluster reason", "Times that a request was sent after a failed attempt.")
	requestsRefused  = counter("requests_refused_total", "cluster reason", "Requests that ended with the outcome failed.")
	runningRequests  = gauge("running_requests", "cluster", "Requests that a pause would wait for.")
	stalledRequests  = gauge("stalled_requests", "cluster", "Requests that have been under way for a second or more.")
	heldRequests     = gauge("held_requests", "cluster", "Requests that are held now.")
	heldBytes        = gauge("held_bytes", "cluster", "Size of the requests that are held now.")
	openTransactions = gauge("open_transactions", "cluster", "Transactions that have begun and not ended.")
	openCursors      = gauge("open_cursors", "cluster", "Cursors whose server the proxy remembers.")

	applicationRequests = counter("application_requests_total", "cluster application", "Requests of an application that have ended.")
	applicationErrors   = counter("application_errors_total", "cluster application", "Those that ended with an error.")
	applicationSeconds  = counter("application_request_seconds_total", "cluster application", "Time that they took.")
	userRequests        = counter("user_requests_total", "cluster user", "Requests of a user that have ended.")
	userErrors          = counter("user_errors_total", "cluster user", "Those that ended with an error.")
	userSeconds         = counter("user_request_seconds_total", "cluster user", "Time that they took.")

	replays     = counter("replays_total", "cluster kind result", "Work that a failover has cut off with replay on, by how that ended.")
	unprotected = counter("replay_unprotected_total", "cluster kind reason", "Work that went on without the protection of replay.")
	replayBytes = gauge("replay_bytes", "cluster", "What is kept for replay now.")

	memberReads     = counter("member_reads_total", "cluster member", "Queries that have ended on a member.")
	memberBehind    = gauge("member_behind", "cluster member", "1 while reads do not wait for the member, since it has not kept up.")
	readQuestions   = counter("read_questions_total", "cluster", "Times that the primary was asked what reads must see.")
	readWaits       = counter("read_waits_total", "cluster", "Times that a read has waited for a secondary to have a write.")
	readWaitSeconds = counter("read_wait_seconds_total", "cluster", "Time that reads have spent in those waits.")
	readFallbacks   = counter("read_fallbacks_total", "cluster reason", "Reads that went to the primary so as not to be stale.")

	mergedRequests = counter("merged_requests_total", "cluster kind", "Requests that were answered together with others.")
	mergedCommands = counter("merged_commands_total", "cluster kind", "Commands that have stood for several requests.")

	compared       = counter("compared_requests_total", "cluster result", "Requests that were sampled for the comparison with another cluster.")
	legacyRequests = counter("legacy_requests_total", "cluster feature", "Uses of what works only through the proxy, or not on a newer server.")

	ruleMatches = counter("rule_matches_total", "cluster rule", "Requests that a rule has matched.")
	ruleRefused = counter("rule_refused_total", "cluster rule", "Those that it denied, or gave no turn.")
	ruleWaiting = gauge("rule_waiting_requests", "cluster rule", "Requests that wait for their turn under a rule now.")

	clients        = gauge("client_connections", "cluster", "Open client connections.")
	clientsRefused = counter("client_connections_refused_total", "cluster", "Client connections that were turned away.")
	users          = gauge("users", "cluster", "Database users that are logged in, or were within auth.idleTimeout.")

	poolConnections = gauge("pool_connections", "cluster member state", "Pooled connections to a member.")
	poolStalled     = gauge("pool_stalled_connections", "cluster member", "Busy connections that do not count toward maxPoolSize, since their requests have stalled.")
	poolWaiting     = gauge("pool_waiting_requests", "cluster member", "Requests that queue for a connection now.")
	poolReadLimit   = gauge("pool_read_limit", "cluster member", "How many reads the pool keeps at a member for now, or 0 if it sets no limit of its own.")
	poolWaits       = counter("pool_waits_total", "cluster", "Times that a request has queued for a connection.")
	poolWaitSeconds = counter("pool_wait_seconds_total", "cluster", "Time that requests have spent in those queues.")

	writable   = gauge("cluster_writable", "cluster", "1 if a member that takes writes is known.")
	paused     = gauge("cluster_paused", "cluster", "1 while the cluster is paused.")
	memberUp   = gauge("member_up", "cluster member", "1 if the member's role is known.")
	memberRole = gauge("member_role", "cluster member role", "Always 1; the label gives the member's role now.")
	memberRTT  = gauge("member_rtt_seconds", "cluster member", "Average round trip of the checks of a member that is up.")
	memberLag  = gauge("member_lag_seconds", "cluster member", "Estimate of how far a secondary is behind.")

	failovers          = counter("failovers_total", "cluster", "Changes of primary that have ended.")
	unplannedFailovers = counter("unplanned_failovers_total", "cluster", "Those that no switchover through the proxy has made.")
	failoverSeconds    = counter("failover_seconds_total", "cluster", "Time that those changes took.")
	lastFailover       = gauge("last_failover_duration_seconds", "cluster", "Time that the latest of them took.")
)

// family is a metric under all values of its labels.
type family struct {
	desc *prometheus.Desc
	kind prometheus.ValueType // means nothing for a histogram
}

var families []*family

func define(name string, kind prometheus.ValueType, labels, help string) *family {
	f := &family{prometheus.NewDesc("mongoroute_"+name, help, strings.Fields(labels), nil), kind}
	families = append(families, f)
	return f
}

func gauge(name, labels, help string) *family {
	return define(name, prometheus.GaugeValue, labels, help)
}

func counter(name, labels, help string) *family {
	return define(name, prometheus.CounterValue, labels, help)
}
