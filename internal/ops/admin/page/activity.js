// The tables of who runs what. The types follow /api/requests and /api/top.

import { action } from "./actions.js";
import { html } from "./dom.js";
import { bytes, moment } from "./format.js";
import { sum } from "./samples.js";
import { counted, flagged, quiet, table, timed } from "./table.js";

/** @import { Cluster } from "./samples.js" */
/** @import { Cell } from "./table.js" */
/** @typedef {{id: string, ageSeconds: number, user: string, appName: string, client: string, peer?: string, member: string}} Work */
/** @typedef {Work & {stage: string, command: string, shape: string, query: string, rule?: string, waits?: boolean, ended?: string, outcome?: string}} Request */
/** @typedef {Work & {idleSeconds: number}} Transaction */
/**
 * @typedef {{key: string, query?: string, requests: number, errors: number, seconds: number, p50Seconds: number, p99Seconds: number,
 *   maxSeconds: number, queuedSeconds: number, bytesIn: number, bytesOut: number}} Row
 */

/** @type {Record<string, string>} */
const dimensions = { appName: "Application", user: "User", namespace: "Namespace", shape: "Shape" };

/** @type {(w: Work) => Cell[]} */
const origin = (w) => [w.appName || quiet("no name"), w.user, w.peer ? `${w.client} at ${w.peer}` : w.client, w.member];
const originHeadings = ["Application", "User", "Client", "Member"];

/** @type {(id: string, text: string) => Element} */
const shape = (id, text) => html("span", {}, html("code", {}, text), " ", quiet(id));

/** @type {(w: Work, what: string, warning: string) => Element} */
const cancel = (w, what, warning) =>
  action("Cancel", `api/requests/${encodeURIComponent(w.id)}/cancel`, `Cancel ${what} ${w.id} of ${w.appName || w.client}? ${warning}`);

/** @type {(list: Request[]) => Element} */
export const requests = (list) =>
  table("requests", ["#Age", "Stage", ...originHeadings, "Query", ""], list.map((r) => [
    timed(r.ageSeconds), r.rule ? `waits under the rule ${r.rule}` : r.waits ? "waits for data" : r.stage, ...origin(r), shape(r.shape, r.query),
    cancel(r, `the ${r.command}`, "A write may stay half done."),
  ]), "No request is under way.");

/** @type {(list: Transaction[]) => Element} */
export const transactions = (list) =>
  table("transactions", ["#Age", "#Idle", ...originHeadings, ""],
    list.map((t) => [timed(t.ageSeconds), timed(t.idleSeconds), ...origin(t), cancel(t, "the transaction", "It will be aborted.")]), "No transaction is open.");

/** @type {(list: Request[], now: string) => Element} */
export const slow = (list, now) =>
  table("slow", ["#Ended", "#Took", "Outcome", ...originHeadings, "Query"], list.map((r) => [
    [Date.parse(r.ended ?? now), moment(r.ended ?? now, now)], timed(r.ageSeconds), r.outcome ?? "", ...origin(r), shape(r.shape, r.query),
  ]), "No request has been slow.");

/** @type {(by: string) => Element[]} */
export const choices = (by) =>
  Object.entries(dimensions).map(([key, label]) => html("button", { class: "plain", "data-by": key, "aria-pressed": String(key === by) }, `by ${label.toLowerCase()}`));

/** @type {(by: string, rows: Row[]) => Element} */
export const top = (by, rows) =>
  table("top", [dimensions[by], "#Requests", "#Errors", "#Time", "#Median", "#p99", "#Slowest", "#Queued", "#Received", "#Sent"], rows.map((r) => [
    r.query ? shape(r.key, r.query) : r.key || quiet("no name"), counted(r.requests), flagged(r.errors, "warn"),
    ...[r.seconds, r.p50Seconds, r.p99Seconds, r.maxSeconds, r.queuedSeconds].map(timed), [r.bytesIn, bytes(r.bytesIn)], [r.bytesOut, bytes(r.bytesOut)],
  ]), "No request has ended in that time.");

/** @type {(cluster: Cluster, byApplication: Row[]) => Element} */
export function clients(cluster, byApplication) {
  const made = new Map(byApplication.map((row) => [row.key, row.requests]));
  const of = (/** @type {{name: string}} */ a) => made.get(a.name) ?? 0;
  /** @type {Cell[][]} */
  const rows = cluster.applications.toSorted((a, b) => of(b) - of(a)).map((a) => [a.name || quiet("no name"), a.driver, a.version, counted(of(a)), counted(a.clients)]);
  const unlisted = cluster.clients - sum(cluster.applications.map((a) => a.clients));
  if (unlisted > 0) rows.push([quiet("others"), "", "", [0, ""], counted(unlisted)]);
  return table("clients", ["Application", "Driver", "Version", "#Requests in 5 min", "#Sockets"], rows, "No client is connected.");
}

/** @type {(cluster: Cluster) => Element} */
export const rules = (cluster) =>
  table("rules", ["Rule", "#Matches", "#Refused", "#Running", "#Waiting"],
    cluster.rules.map((r) => [r.name, counted(r.matches), flagged(r.refused, "warn"), counted(r.running), flagged(r.waiting, "warn")]), "The cluster has no rules.");
