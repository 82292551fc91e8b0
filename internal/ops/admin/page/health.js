// Says in the header what is wrong.

import { html } from "./dom.js";
import { count, duration, percent, plural } from "./format.js";
import { memberNames } from "./names.js";
import { sum } from "./samples.js";

/** @import { Cluster, Sample, Snapshot } from "./samples.js" */

// A kind of request is judged by the latest few samples that had any, within a minute. A lag is only known to within a heartbeat, which is 10 s.
const [recentSamples, minute, worryingShare, alarmingShare, alarmingCount, worryingLag] = [5, 60, 0.05, 0.5, 3, 15];

/** @type {(samples: Sample[], kind: "reads" | "writes") => {errors: number, gaveUp: number, all: number, count: number} | undefined} the shares that did not succeed, and their number */
export function failures(samples, kind) {
  const recent = samples.slice(-minute).map((s) => s[kind]).filter((n) => n.ok + n.errors + n.gaveUp > 0).slice(-recentSamples);
  const [ok, errors, gaveUp] = [sum(recent.map((n) => n.ok)), sum(recent.map((n) => n.errors)), sum(recent.map((n) => n.gaveUp))];
  const ended = ok + errors + gaveUp;
  return ended ? { errors: errors / ended, gaveUp: gaveUp / ended, all: (errors + gaveUp) / ended, count: errors + gaveUp } : undefined;
}

/** @type {(samples: Sample[], kind: "reads" | "writes") => string[][]} */
function failing(samples, kind) {
  const shares = failures(samples, kind);
  if (!shares || shares.all < worryingShare) return [];
  const how = [shares.errors > 0 && "get an error", shares.gaveUp > 0 && "are given up by their clients"].filter(Boolean).join(" or ");
  return [[shares.all >= alarmingShare && shares.count >= alarmingCount ? "bad" : "warn", `${percent(shares.all)} of ${kind} ${how}`]];
}

/** @type {(snapshot: Snapshot, cluster: Cluster, samples: Sample[]) => Element[]} */
export function state(snapshot, cluster, samples) {
  const [troubles, name] = [[...failing(samples, "writes"), ...failing(samples, "reads")], memberNames(cluster)];
  const down = cluster.members.filter((m) => m.error).length;
  const hanging = cluster.stalledRequests > 0 && !cluster.paused;
  const pills = [
    snapshot.draining && ["warn", "Draining"],
    cluster.switchover ? ["warn", "A switchover is under way"] : cluster.paused && ["warn", "Paused"],
    cluster.writable ? !cluster.paused && troubles.length === 0 && !hanging && ["good", "Writable"] : ["bad", "Not writable"],
    ...troubles,
    hanging && ["warn", `${plural(cluster.stalledRequests, "request")} running for over 1 s`],
    down > 0 && ["warn", `${count(down)} of ${cluster.members.length} down`],
    ...cluster.members.flatMap((m) => [
      (m.lagSeconds ?? 0) >= worryingLag && ["warn", `${name(m.address)} lags by ${duration(m.lagSeconds, 2)}`],
      ["RSOther", "RSGhost"].includes(m.role) && ["warn", `${name(m.address)} is recovering or starting`],
      m.excluded && ["warn", `${name(m.address)} is excluded`],
    ]),
    ...snapshot.clusters.filter((c) => c !== cluster).flatMap((c) => [
      !c.writable && ["bad", `${c.name} is not writable`],
      c.paused && !c.switchover && ["warn", `${c.name} is paused`],
    ]),
    ...snapshot.peers.flatMap((p) => [
      !p.up && ["bad", `The peer ${p.address} is down: ${p.error}`],
      p.differs.length > 0 && ["warn", `The peer ${p.address} differs in ${p.differs.join(", ")}`],
    ]),
    snapshot.lastReload?.ok === false && ["warn", "The last reload failed"],
  ];
  return pills.flatMap((pill) => (pill ? html("span", { class: `pill ${pill[0]}` }, pill[1]) : []));
}
