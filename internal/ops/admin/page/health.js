// Says in the header what is wrong.

import { html } from "./dom.js";
import { count, duration, percent, plural } from "./format.js";
import { memberNames } from "./names.js";
import { sum } from "./samples.js";

/** @import { Cluster, Sample, Snapshot } from "./samples.js" */

// The error rate is taken over a few samples. A lag is only known to within a heartbeat, which is 10 s.
const [recentSamples, worryingErrors, worryingLag] = [5, 0.05, 15];

/** @type {(samples: Sample[]) => number | undefined} */
export function errorRate(samples) {
  const recent = samples.slice(-recentSamples);
  const work = sum(recent.map((s) => s.work));
  return work ? sum(recent.map((s) => s.errors)) / work : undefined;
}

/** @type {(snapshot: Snapshot, cluster: Cluster, samples: Sample[]) => Element[]} */
export function state(snapshot, cluster, samples) {
  const [errors, name] = [errorRate(samples) ?? 0, memberNames(cluster)];
  const down = cluster.members.filter((m) => m.error).length;
  const failing = errors >= worryingErrors;
  const hanging = cluster.stalledRequests > 0 && !cluster.paused;
  const pills = [
    snapshot.draining && ["warn", "Draining"],
    cluster.paused && ["warn", "Paused"],
    cluster.writable ? !cluster.paused && !failing && !hanging && ["good", "Writable"] : ["bad", "Not writable"],
    failing && [errors >= 0.5 ? "bad" : "warn", `${percent(errors)} of requests get an error`],
    hanging && ["warn", `${plural(cluster.stalledRequests, "request")} running for over 1 s`],
    down > 0 && ["warn", `${count(down)} of ${cluster.members.length} down`],
    ...cluster.members.flatMap((m) => [
      (m.lagSeconds ?? 0) >= worryingLag && ["warn", `${name(m.address)} lags by ${duration(m.lagSeconds, 2)}`],
      ["RSOther", "RSGhost"].includes(m.role) && ["warn", `${name(m.address)} is recovering or starting`],
      m.excluded && ["warn", `${name(m.address)} is excluded`],
    ]),
    ...snapshot.clusters.map((c) => c !== cluster && !c.writable && ["bad", `${c.name} is not writable`]),
    ...snapshot.peers.flatMap((p) => [
      !p.up && ["bad", `The peer ${p.address} is down: ${p.error}`],
      p.differs.length > 0 && ["warn", `The peer ${p.address} differs in ${p.differs.join(", ")}`],
    ]),
    snapshot.lastReload?.ok === false && ["warn", "The last reload failed"],
  ];
  return pills.flatMap((pill) => (pill ? html("span", { class: `pill ${pill[0]}` }, pill[1]) : []));
}
