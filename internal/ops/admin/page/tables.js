// The figures at the top of the page, and the tables that come from /api/status.

import { exclusion } from "./actions.js";
import { html, svg } from "./dom.js";
import { count, duration, moment, percent, plural, rate } from "./format.js";
import { failures } from "./health.js";
import { memberNames, reason, roleOf } from "./names.js";
import { buckets, colour, quantile, sum, total } from "./samples.js";
import { counted, flagged, table, timed } from "./table.js";

/** @import { Cluster, Counts, Failover, Sample, Tally } from "./samples.js" */
/** @import { Cell } from "./table.js" */

/** @type {(cluster: Cluster, address: string, text: string) => Element} */
const keyed = (cluster, address, text) => html("span", { class: `keyed ${colour(cluster, address)}` }, text);

/** @type {(cluster: Cluster, samples: Sample[]) => Element[]} */
export function tiles(cluster, samples) {
  const [now, failed] = [samples.at(-1), sum(Object.values(cluster.refused))];
  const [reads, writes] = [failures(samples, "reads")?.all, failures(samples, "writes")?.all];
  return [
    ["Requests a second", now ? rate(now.total) : "–"],
    ["Reads failing", percent(reads), reads ? "warn" : ""],
    ["Writes failing", percent(writes), writes ? "warn" : ""],
    ["Merged", percent(now?.total ? Math.min(now.merged / now.total, 1) : undefined)],
    ["Median latency", duration(now?.p50)],
    ["99th percentile", duration(now?.p99)],
    ["Running now", count(cluster.runningRequests), cluster.stalledRequests ? "warn" : ""],
    ["Held now", count(cluster.heldRequests), cluster.heldRequests ? "warn" : ""],
    ["Open transactions", count(cluster.openTransactions)],
    ["Open cursors", count(cluster.cursors)],
    ["Failed since start", rate(failed), failed ? "bad" : ""],
  ].map(([name, value, kind = ""]) => html("div", {}, html("dt", {}, name), html("dd", { class: kind }, value)));
}

/** @type {(t: Tally) => string} */
const nounOf = (t) => (t.kind === "index" ? "index build" : t.kind);

/** @type {(f: Failover) => string} */
const remarks = (f) => [
  f.planned && "planned",
  f.lostTransactions > 0 && `${plural(f.lostTransactions, "open transaction")} lost`,
  ...f.replays.map((t) => `${plural(t.count, nounOf(t))} ${t.result === "replayed" ? "replayed" : `not replayed, as ${reason(t.result)}`}`),
].filter(Boolean).join("; ");

/** @type {(cluster: Cluster, now: string) => Element} */
export function failovers(cluster, now) {
  const [longest, name] = [Math.max(1, ...cluster.failovers.map((f) => f.seconds)), memberNames(cluster)];
  /** @type {Cell[][]} */
  const rows = cluster.failovers.toReversed().map((f) => [
    [Date.parse(f.began), moment(f.began, now)],
    keyed(cluster, f.from, name(f.from)),
    f.to ? keyed(cluster, f.to, name(f.to)) : html("span", { class: "warn" }, "under way"),
    [f.seconds, html("span", { class: "length" },
      svg("svg", { width: 90, height: 10 }, svg("rect", { width: Math.max(3, (90 * f.seconds) / longest), height: 10, rx: 2 })),
      duration(f.seconds))],
    counted(f.held), counted(f.retried), flagged(f.failed, "bad"), remarks(f),
  ]);
  return table("failovers", ["Began", "From", "To", "Took", "#Held", "#Retried", "#Failed", "Remarks"], rows, "The primary has not changed since the proxy started.");
}

/** @type {(cluster: Cluster) => Element[]} */
export function members(cluster) {
  const reads = sum(cluster.members.map((m) => m.reads));
  /** @type {Cell[][]} */
  const rows = cluster.members.map((m) => [
    keyed(cluster, m.address, m.address), roleOf(m) + (m.excluded ? ", excluded" : "") + (m.behind ? ", behind" : ""), timed(m.lagSeconds),
    [m.reads, percent(reads ? m.reads / reads : undefined)],
    counted(m.pool.busy), counted(m.pool.idle), counted(m.pool.connecting), flagged(m.pool.waiting, "warn"), html("span", { class: "bad" }, m.error), exclusion(cluster, m),
  ]);
  const waits = `${plural(cluster.poolWaits, "wait")} for a connection so far, of ${duration(cluster.poolWaitSeconds / cluster.poolWaits)} on average.`;
  const catchUps = `${plural(cluster.readWaits, "wait")} for a secondary to catch up, of ${duration(cluster.readWaitSeconds / cluster.readWaits)} on average.`;
  return [
    table("members", ["Member", "Role", "#Lag", "#Reads", "#Busy", "#Idle", "#Opening", "#Queue", "Error", ""], rows, "No member is known.", cluster.members.map((m) => m.address)),
    html("p", { class: "quiet" }, cluster.poolWaits ? waits : "No request has waited for a connection."),
    ...(cluster.readWaits ? [html("p", { class: "quiet" }, catchUps)] : []),
  ];
}

/** @type {(cluster: Cluster, bounds: number[]) => Element} */
export function commands(cluster, bounds) {
  const groups = [...new Set(cluster.requests.map((r) => r.command))].map((name) => cluster.requests.filter((r) => r.command === name));
  const rows = groups.sort((a, b) => total(b) - total(a)).map((group) => {
    const ended = (/** @type {string} */ outcome) => sum(group.map((r) => r.outcomes[outcome]));
    return [group[0].command, counted(total(group)), flagged(ended("error"), "warn"), flagged(ended("failed"), "bad"),
      timed(quantile(0.99, buckets(group, bounds), bounds))];
  });
  return table("commands", ["Command", "#Requests", "#Errors", "#Failed", "#p99 since start"], rows, "No request has ended yet.");
}

/** @type {(cluster: Cluster) => Element} */
export function reasons(cluster) {
  /** @type {(what: string, counts: Counts) => Cell[][]} */
  const rows = (what, counts) => Object.entries(counts).filter(([, n]) => n > 0).map(([code, n]) => [what, reason(code), counted(n)]);
  return table("reasons", ["What", "Why", "#Times"],
    [...rows("Held", cluster.held), ...rows("Retried", cluster.retried), ...rows("Refused", cluster.refused), ...rows("Read on the primary", cluster.readFallbacks),
      ...cluster.replays.map((t) => [`${t.result === "replayed" ? "Replayed" : "Not replayed"}: ${nounOf(t)}`, reason(t.result), counted(t.count)]),
      ...cluster.unprotected.map((t) => [`Unprotected: ${nounOf(t)}`, reason(t.result), counted(t.count)])],
    "No request has been held, retried or refused.");
}
