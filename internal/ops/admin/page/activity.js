// The tables of who runs what. The types follow /api/requests and /api/top.

import { action } from "./actions.js";
import { byId, html } from "./dom.js";
import { bytes, duration, moment, percent } from "./format.js";
import { sum } from "./samples.js";
import { counted, flagged, quiet, table, timed } from "./table.js";

/** @import { Cluster } from "./samples.js" */
/** @import { Cell } from "./table.js" */
/** @typedef {{id: string, ageSeconds: number, user: string, appName: string, client: string, peer?: string, member: string, over?: boolean}} Work */
/**
 * @typedef {Work & {stage: string, command: string, shape: string, query: string, rule?: string, waits?: boolean, writes?: boolean,
 *   clientLeft?: boolean, ended?: string, outcome?: string, mayHaveGoneOn?: boolean}} Request
 */
/** @typedef {Work & {idleSeconds: number}} Transaction */
/**
 * @typedef {{key: string, query?: string, requests: number, errors: number, seconds: number, p50Seconds: number, p99Seconds: number,
 *   maxSeconds: number, queuedSeconds: number, bytesIn: number, bytesOut: number, merged: number}} Row
 */

/** @type {Record<string, string>} */
const dimensions = { appName: "Application", user: "User", namespace: "Namespace", shape: "Shape" };

/** @type {(w: Work) => Cell[]} */
const origin = (w) => [w.appName || quiet("no name"), w.user, w.peer ? `${w.client} at ${w.peer}` : w.client, w.member];
const originHeadings = ["Application", "User", "Client", "Member"];

/** @type {(id: string, text: string) => Element} */
export const shape = (id, text) => html("span", {}, html("code", {}, text), " ", quiet(id));

/** @type {(w: Work, what: string, warning: string, query?: string) => Element} */
function cancel(w, what, warning, query) {
  if (w.over) return html("button", { class: "plain", "aria-disabled": "true" }, "Ended");
  const question = `Cancel this ${what} of ${w.appName || w.client}, which is ${duration(w.ageSeconds, 2)} old? ${warning}`;
  return action("Cancel", `api/requests/${encodeURIComponent(w.id)}/cancel`, question, query);
}

/** @type {Map<string, Map<string, any>>} what each table last showed, by id */
const shown = new Map();

/**
 * Keeps the rows down to the one that is pointed at or focused where they are, even if they have ended, so that no other slides into its place.
 * @type {<T extends Work>(name: string, list: T[]) => T[]}
 */
function steady(name, list) {
  const rows = [...byId(name).querySelectorAll("tbody tr")];
  const held = rows.slice(0, rows.findLastIndex((row) => row.matches(":hover, :focus-within")) + 1).map((row) => row.getAttribute("data-key") ?? "");
  const kept = held.map((id) => list.find((w) => w.id === id) ?? { ...shown.get(name)?.get(id), over: true });
  const all = [...kept, ...list.filter((w) => !held.includes(w.id))];
  shown.set(name, new Map(all.map((w) => [w.id, w])));
  return all;
}

/** @type {(r: Request) => string} */
function stageOf(r) {
  if (r.over) return "ended";
  if (r.clientLeft) return "runs on, though its client has left";
  return r.rule ? `waits under the rule ${r.rule}` : r.waits ? "waits for data" : r.stage;
}

/** @type {(current: Request[]) => Element} */
export function requests(current) {
  const list = steady("requests", current);
  return table("requests", ["#Age", "Stage", ...originHeadings, "Query", ""], list.map((r) => [
    timed(r.ageSeconds), stageOf(r), ...origin(r), shape(r.shape, r.query), cancel(r, r.command, r.writes ? "It may stay half done." : "", r.query),
  ]), "No request is under way.", list.map((r) => r.id));
}

/** @type {(current: Transaction[]) => Element} */
export function transactions(current) {
  const list = steady("transactions", current);
  return table("transactions", ["#Age", "#Idle", ...originHeadings, ""],
    list.map((t) => [timed(t.ageSeconds), timed(t.idleSeconds), ...origin(t), cancel(t, "transaction", "It will be aborted.")]), "No transaction is open.", list.map((t) => t.id));
}

/** @type {(list: Request[], now: string) => Element} */
export const slow = (list, now) =>
  table("slow", ["#Ended", "#Took", "Outcome", ...originHeadings, "Query"], list.map((r) => [
    [Date.parse(r.ended ?? now), moment(r.ended ?? now, now)], timed(r.ageSeconds), `${r.outcome}${r.mayHaveGoneOn ? "; the write may have gone on" : ""}`, ...origin(r), shape(r.shape, r.query),
  ]), "No request has been slow.");

/** @type {(by: string) => Element[]} */
export const choices = (by) =>
  Object.entries(dimensions).map(([key, label]) => html("button", { class: "plain", "data-by": key, "aria-pressed": String(key === by) }, `by ${label.toLowerCase()}`));

/** @type {(by: string, rows: Row[]) => Element} */
export const top = (by, rows) =>
  table("top", [dimensions[by], "#Requests", "#Errors", "#Time", "#Median", "#p99", "#Slowest", "#Queued", "#Merged", "#Received", "#Sent"], rows.map((r) => [
    r.query ? shape(r.key, r.query) : r.key || quiet("no name"), counted(r.requests), flagged(r.errors, "warn"),
    ...[r.seconds, r.p50Seconds, r.p99Seconds, r.maxSeconds, r.queuedSeconds].map(timed), [r.merged / r.requests, percent(r.merged / r.requests)],
    [r.bytesIn, bytes(r.bytesIn)], [r.bytesOut, bytes(r.bytesOut)],
  ]), "No request has ended in that time.");

/** @type {(cluster: Cluster, byApplication: Row[]) => Element} */
export function clients(cluster, byApplication) {
  const made = new Map(byApplication.map((row) => [row.key, row.requests]));
  const names = [...new Set(cluster.applications.map((a) => a.name))].sort((a, b) => (made.get(b) ?? 0) - (made.get(a) ?? 0));
  /** @type {Cell[][]} */
  const rows = names.map((name) => {
    const own = cluster.applications.filter((a) => a.name === name);
    const drivers = own.map((a) => `${a.driver} ${a.version}`.trim()).filter(Boolean).join(", ");
    return [name || quiet("no name"), drivers, counted(made.get(name) ?? 0), counted(sum(own.map((a) => a.clients)))];
  });
  const unlisted = cluster.clients - sum(cluster.applications.map((a) => a.clients));
  if (unlisted > 0) rows.push([quiet("others"), "", [0, ""], counted(unlisted)]);
  return table("clients", ["Application", "Drivers", "#Requests in 5 min", "#Sockets"], rows, "No client is connected.");
}

/** @type {(cluster: Cluster) => Element} */
export const rules = (cluster) =>
  table("rules", ["Rule", "#Matches", "#Refused", "#Running", "#Waiting"],
    cluster.rules.map((r) => [r.name, counted(r.matches), flagged(r.refused, "warn"), counted(r.running), flagged(r.waiting, "warn")]), "The cluster has no rules.");
