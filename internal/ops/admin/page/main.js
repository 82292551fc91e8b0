// Polls the admin port, keeps five minutes of samples, and draws the chosen cluster.

import { steering } from "./actions.js";
import { choices, clients, requests, rules, slow, top, transactions } from "./activity.js";
import { TokenNeeded, call, setToken } from "./api.js";
import { byId, html, show } from "./dom.js";
import { age, clock } from "./format.js";
import { state } from "./health.js";
import { latencyPlot, ratePlot } from "./plots.js";
import { sample } from "./samples.js";
import { more, sortBy } from "./table.js";
import { commands, failovers, members, reasons, tiles } from "./tables.js";
import { topology } from "./topology.js";
import { comparison, legacy } from "./upgrade.js";

/** @import { Request, Row, Transaction } from "./activity.js" */
/** @import { Cluster, Sample, Snapshot } from "./samples.js" */
/** @import { ComparedShape, LegacyUse } from "./upgrade.js" */
/**
 * @typedef {{cluster: string, by: string, requests: Request[], transactions: Transaction[], moreRequests: number, moreTransactions: number,
 *   slow: Request[], top: Row[], applications: Row[], compared: ComparedShape[], legacy: LegacyUse[], incomplete?: string}} Activity
 */

const [pollEvery, staleAfter, giveUpAfter, keepFor, mostRows] = [1000, 1500, 10_000, 300_000, 100];

/** @type {Snapshot | undefined} */
let latest;
/** @type {Activity | undefined} */
let activity;
/** @type {Map<string, Sample[]>} by cluster */
let samples = new Map();
let by = "shape";

/** @type {(snapshot: Snapshot) => Cluster} */
const chosen = (snapshot) => snapshot.clusters.find((c) => `#${c.name}` === location.hash) ?? snapshot.clusters[0];

/** @type {(snapshot: Snapshot) => void} */
function record(snapshot) {
  const [before, time] = [latest, Date.parse(snapshot.time)];
  latest = snapshot;
  // Another process has other totals, and a clock that went back would give negative rates.
  const seconds = before?.started === snapshot.started ? (time - Date.parse(before.time)) / 1000 : 0;
  samples = new Map(snapshot.clusters.map((is) => {
    const was = before?.clusters.find((c) => c.name === is.name);
    const kept = (samples.get(is.name) ?? []).filter((s) => s.time >= time - keepFor);
    return [is.name, was && seconds > 0 ? [...kept, sample(was, is, time, seconds, snapshot.latencyBoundsSeconds)] : []];
  }));
}

/** @type {(cluster: string, by: string) => Promise<Activity>} */
async function fetchActivity(cluster, by) {
  const get = (/** @type {string} */ route, others = {}) => call("GET", `api/${route}?${new URLSearchParams({ cluster, limit: String(mostRows), ...others })}`, giveUpAfter);
  const [work, slowest, grouped, applications, compared, outdated] =
    await Promise.all([get("requests"), get("slow"), get("top", { by }), get("top", { by: "appName" }), get("compare"), get("legacy")]);
  return { cluster, by, ...work, slow: slowest.requests, top: grouped.rows, applications: applications.rows, compared: compared.rows, legacy: outdated.rows };
}

/** @type {() => void} */
function draw() {
  if (!latest) return;
  byId("main").hidden = false; // first, so that the plots know their width
  const cluster = chosen(latest);
  const [history, work] = [samples.get(cluster.name) ?? [], activity?.cluster === cluster.name ? activity : undefined];
  const uptime = age((Date.parse(latest.time) - Date.parse(latest.started)) / 1000);
  const about = [cluster.setName, cluster.topology, `version ${latest.version}`, `up ${uptime}`].filter(Boolean).join(" · ");
  const parts = {
    clusters: latest.clusters.map((c) => html("a", { href: `#${c.name}`, "aria-current": String(c === cluster) }, c.name)),
    state: state(latest, cluster, history),
    about: [new Text(about)],
    steering: steering(cluster),
    problems: [cluster.problem, cluster.switchover && `A switchover ${cluster.switchover}.`, work?.incomplete].flatMap((text) => (text ? html("p", { class: "notice" }, text) : [])),
    tiles: tiles(cluster, history),
    topology: [topology(cluster, history.at(-1), byId("topology").clientWidth)],
    rate: ratePlot(cluster, history, byId("rate").clientWidth),
    latency: latencyPlot(cluster, history, byId("latency").clientWidth),
    requests: work ? [requests(work.requests)] : [],
    transactions: work ? [transactions(work.transactions)] : [],
    "more-requests": more(work?.moreRequests ?? 0, "request"),
    "more-transactions": more(work?.moreTransactions ?? 0, "transaction"),
    by: choices(by),
    top: work ? [top(work.by, work.top)] : [],
    slow: work ? [slow(work.slow, latest.time)] : [],
    pools: members(cluster),
    failovers: [failovers(cluster, latest.time)],
    clients: [clients(cluster, work?.applications ?? [])],
    rules: [rules(cluster)],
    commands: [commands(cluster, latest.latencyBoundsSeconds)],
    reasons: [reasons(cluster)],
    compare: comparison(cluster, work?.compared ?? []),
    legacy: work ? [legacy(work.legacy, latest.time)] : [],
  };
  byId("comparing").hidden = !cluster.comparison;
  for (const [id, children] of Object.entries(parts)) show(byId(id), children);
  document.title = `${cluster.name} · mongoroute`;
}

/** @type {(text: string) => void} */
function warn(text) {
  show(byId("notice"), [new Text(text)]);
  byId("notice").hidden = !text;
  document.body.classList.toggle("stale", Boolean(text));
}

/** @type {(cause: string) => void} */
const warnOfSilence = (cause) => warn(`The proxy does not answer (${cause}).${latest ? ` This is how it was at ${clock(latest.time)}.` : ""}`);

/** @type {(refused: boolean) => void} */
function askForToken(refused) {
  latest = undefined;
  for (const id of ["clusters", "state", "about", "steering"]) show(byId(id), []);
  warn(refused ? "The proxy refused that token." : "");
  byId("main").hidden = true;
  byId("login").hidden = false;
  byId("token").focus();
}

/** @type {() => Promise<void>} */
async function poll() {
  const overdue = setTimeout(warnOfSilence, staleAfter, "its reply is overdue");
  try {
    const snapshot = await call("GET", "api/status", giveUpAfter);
    clearTimeout(overdue); // the lists may wait for a silent peer
    record(snapshot);
    activity = await fetchActivity(chosen(snapshot).name, by);
    warn("");
  } catch (error) {
    if (error instanceof TokenNeeded) return askForToken(error.refused);
    warnOfSilence(error instanceof Error ? error.message : String(error));
  } finally {
    clearTimeout(overdue);
  }
  setTimeout(poll, pollEvery);
  draw();
}

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  const input = /** @type {HTMLInputElement} */ (byId("token"));
  setToken(input.value.trim());
  input.value = "";
  byId("login").hidden = true;
  poll();
});
byId("main").addEventListener("click", (event) => {
  const data = /** @type {HTMLElement} */ (event.target).dataset;
  if (data.table) sortBy(data.table, Number(data.column), data.kind === "number");
  by = data.by ?? by;
  if (data.table || data.by) draw();
});
addEventListener("hashchange", draw);
addEventListener("resize", draw);
poll();
