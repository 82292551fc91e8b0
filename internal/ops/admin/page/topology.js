// Draws the clients, the proxy and the members, with the traffic between them.

import { svg } from "./dom.js";
import { duration, plural, rate, shorten } from "./format.js";
import { memberNames, roleOf } from "./names.js";
import { colour } from "./samples.js";

/** @import { Cluster, Member, Sample } from "./samples.js" */

const width = 760;
const row = 104;
const clientsBox = { x: 1, width: 108, height: 64 };
const proxyBox = { x: 184, width: 152, height: 88 };
const memberBox = { x: 490, width: 269, height: 82 };

// Below this, the whole drawing would be too small to read, and only the members are shown.
const leastWidth = 640;

/** @type {(cluster: Cluster, now: Sample | undefined, room: number) => Element} */
export function topology(cluster, now, room) {
  const height = Math.max(cluster.members.length, 3) * row;
  const middle = height / 2;
  const y = (/** @type {number} */ i) => middle + (i - (cluster.members.length - 1) / 2) * row;
  const share = (/** @type {number} */ n) => n / (now?.total || 1);
  const flows = cluster.members.map((m, i) => {
    const n = now ? (now.byMember.get(m.address) ?? 0) : undefined;
    return flow(colour(cluster, m.address), proxyBox.x + proxyBox.width, middle, memberBox.x, y(i), n, share(n ?? 0));
  });
  const named = { role: "img", "aria-label": `${cluster.topology}, ${plural(cluster.members.length, "member")}` };
  const cards = (/** @type {(i: number) => number} */ at) => cluster.members.map((m, i) => member(m, memberNames(cluster)(m.address), colour(cluster, m.address), at(i)));
  if (room < leastWidth) {
    const step = memberBox.height + 8;
    return svg("svg", { class: "stacked", viewBox: `${memberBox.x - 2} 0 ${memberBox.width + 4} ${cluster.members.length * step}`, ...named }, ...cards((i) => (i + 0.5) * step));
  }
  return svg("svg", { viewBox: `0 0 ${width} ${height}`, ...named },
    flow("grey", clientsBox.x + clientsBox.width, middle, proxyBox.x, middle, now?.total, 1),
    ...flows,
    clients(cluster, middle),
    proxy(cluster, middle),
    ...cards(y));
}

/** @type {(hue: string, x1: number, y1: number, x2: number, y2: number, perSecond: number | undefined, share: number) => Element} */
function flow(hue, x1, y1, x2, y2, perSecond, share) {
  const bend = (x2 - x1) * 0.3;
  const d = `M${x1} ${y1} C${x1 + bend} ${y1} ${x1 + bend} ${y2} ${x1 + 2 * bend} ${y2} H${x2}`;
  return svg("g", { class: `flow ${hue} ${perSecond ? "live" : ""}` },
    svg("path", { class: "pipe", d, "stroke-width": perSecond ? 5 + 15 * share : 2 }),
    svg("path", { class: "dots", d }),
    perSecond !== undefined && svg("text", { x: x2 - 8, y: y2 - 16, "text-anchor": "end" }, `${rate(perSecond)}/s`));
}

/** @type {(kind: string, box: {x: number, width: number, height: number}, y: number, ...children: Element[]) => Element} */
const card = (kind, box, y, ...children) =>
  svg("g", { class: `card ${kind}`, transform: `translate(${box.x} ${y - box.height / 2})` },
    svg("rect", { class: "frame", width: box.width, height: box.height, rx: 10 }), ...children);

/** @type {(kind: string, x: number, y: number, text: string) => Element} */
const label = (kind, x, y, text) => svg("text", { class: kind, x, y }, text);

/** @type {(cluster: Cluster, y: number) => Element} */
const clients = (cluster, y) =>
  card("centred", clientsBox, y,
    label("name", clientsBox.width / 2, 28, "Clients"),
    label("detail", clientsBox.width / 2, 47, plural(cluster.clients, "socket")));

/** @type {(cluster: Cluster, y: number) => Element} */
const proxy = (cluster, y) =>
  card(`centred ${cluster.heldRequests || cluster.paused ? "holding" : ""}`, proxyBox, y,
    svg("title", {}, cluster.listeners.join("\n")),
    label("name", proxyBox.width / 2, 29, "mongoroute"),
    label("detail", proxyBox.width / 2, 49, shorten(cluster.listeners.join(", "), 21)),
    label("detail work", proxyBox.width / 2, 68, `${cluster.paused ? "paused · " : ""}${rate(cluster.heldRequests)} held`));

/** @type {(m: Member, name: string, hue: string, y: number) => Element} */
function member(m, name, hue, y) {
  const role = roleOf(m);
  const tags = Object.entries(m.tags ?? {}).map(([key, value]) => `${key}:${value}`).join(" ");
  const facts = [m.rttSeconds > 0 && `RTT ${duration(m.rttSeconds, 2)}`, m.lagSeconds !== undefined && `lag ${duration(Math.round(m.lagSeconds))}`];
  const cause = m.error && "its error is under Members";
  return card(`member ${hue} ${role.replace(" ", "-")}`, memberBox, y,
    svg("title", {}, [m.address, m.role, tags, m.error].filter(Boolean).join("\n")),
    svg("circle", { cx: 19, cy: 21, r: 5 }),
    label("name", 31, 26, name),
    label("role", 14, 48, role),
    label("detail end", memberBox.width - 14, 48, facts.filter(Boolean).join(" · ")),
    label("detail", 14, 68, shorten([m.excluded && "excluded", ...(cause ? [cause] : [plural(m.pool.busy + m.pool.idle, "connection"), tags])].filter(Boolean).join(" · "), 42)));
}
