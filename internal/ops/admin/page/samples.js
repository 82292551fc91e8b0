// Turns two snapshots' totals into rates and quantiles. The types follow /api/status.

/** @typedef {Record<string, number>} Counts */
/** @typedef {{counts: number[], seconds: number}} Histogram */
/** @typedef {{member: string, command: string, outcomes: Counts, latency: Record<string, Histogram>}} Requests */
/** @typedef {{idle: number, busy: number, connecting: number, waiting: number}} Pool */
/** @typedef {{address: string, role: string, error?: string, tags?: Record<string, string>, rttSeconds: number, lagSeconds?: number, excluded?: boolean, behind?: boolean, reads: number, pool: Pool}} Member */
/** @typedef {{from: string, to: string, began: string, seconds: number, held: number, retried: number, failed: number, lostTransactions: number, planned: boolean, replays: Tally[]}} Failover */
/** @typedef {{ok: number, errors: number, gaveUp: number}} Operations */
/** @typedef {{kind: string, result: string, count: number}} Tally */
/** @typedef {{name: string, driver: string, version: string, clients: number}} Application */
/** @typedef {{name: string, matches: number, refused: number, running: number, waiting: number}} Rule */
/**
 * @typedef {{name: string, topology: string, setName?: string, writable: boolean, paused: boolean, listeners: string[],
 *   members: Member[], clients: number, applications: Application[], runningRequests: number, heldRequests: number,
 *   openTransactions: number, cursors: number, requests: Requests[], held: Counts, retried: Counts, refused: Counts,
 *   poolWaits: number, poolWaitSeconds: number, failovers: Failover[], stalledRequests: number, rules: Rule[], problem?: string,
 *   replays: Tally[], unprotected: Tally[], readFallbacks: Counts, readWaits: number, readWaitSeconds: number, reads: Operations, writes: Operations,
 *   mergedReads: {requests: number}, mergedInserts: {requests: number}, switchover?: string, comparison?: {compared: number, dropped: number, problem?: string}}} Cluster
 */
/** @typedef {{address: string, up: boolean, error?: string, differs: string[]}} Peer */
/** @typedef {{version: string, started: string, time: string, draining: boolean, latencyBoundsSeconds: number[], clusters: Cluster[], peers: Peer[], lastReload?: {ok: boolean}}} Snapshot */
/** @typedef {{time: number, total: number, byMember: Map<string, number>, merged: number, reads: Operations, writes: Operations, p50?: number, p99?: number}} Sample */

/** @type {(numbers: Iterable<number>) => number} */
export const sum = (numbers) => [...numbers].reduce((a, b) => a + b, 0);

/** @type {(requests: Requests[]) => number} */
export const total = (requests) => sum(requests.flatMap((r) => Object.values(r.outcomes)));

/** @type {(requests: Requests[], bounds: number[]) => number[]} */
export function buckets(requests, bounds) {
  const histograms = requests.flatMap((r) => Object.values(r.latency));
  return Array.from({ length: bounds.length + 1 }, (_, i) => sum(histograms.map((h) => h.counts[i])));
}

/**
 * Interpolates within a bucket, as Prometheus does.
 * @type {(q: number, counts: number[], bounds: number[]) => number | undefined}
 */
export function quantile(q, counts, bounds) {
  let rank = q * sum(counts);
  if (rank === 0) return undefined;
  for (const [i, bound] of bounds.entries()) {
    const lower = bounds[i - 1] ?? 0;
    if (rank <= counts[i]) return lower + ((bound - lower) * rank) / counts[i];
    rank -= counts[i];
  }
  return bounds.at(-1);
}

// These are drivers' heartbeats and logins, which stay quick and succeed while the database is in trouble.
const ownCommands = ["hello", "isMaster", "ping", "saslStart", "saslContinue"];

/** @type {(was: Cluster, is: Cluster, time: number, seconds: number, bounds: number[]) => Sample} */
export function sample(was, is, time, seconds, bounds) {
  const [before, after] = [was, is].map((c) => c.requests.filter((r) => !ownCommands.includes(r.command)));
  /** @type {Map<string, number>} */
  const byMember = new Map();
  for (const r of after) byMember.set(r.member, (byMember.get(r.member) ?? 0) + total([r]));
  for (const r of before) byMember.set(r.member, (byMember.get(r.member) ?? 0) - total([r]));
  for (const [member, n] of byMember) byMember.set(member, n / seconds);
  const merged = (/** @type {Cluster} */ c) => c.mergedReads.requests + c.mergedInserts.requests;
  /** @type {(kind: "reads" | "writes") => Operations} */
  const added = (kind) => ({ ok: is[kind].ok - was[kind].ok, errors: is[kind].errors - was[kind].errors, gaveUp: is[kind].gaveUp - was[kind].gaveUp });
  const earlier = buckets(before, bounds);
  const counts = buckets(after, bounds).map((n, i) => n - earlier[i]);
  return {
    time, total: sum(byMember.values()), byMember, merged: (merged(is) - merged(was)) / seconds, reads: added("reads"), writes: added("writes"),
    p50: quantile(0.5, counts, bounds), p99: quantile(0.99, counts, bounds),
  };
}

/**
 * The class that colours a member everywhere on the page.
 * @type {(cluster: Cluster, address: string) => string}
 */
export function colour(cluster, address) {
  const index = cluster.members.findIndex((m) => m.address === address);
  return index < 0 ? "grey" : `colour${index % 6}`;
}
