// The tables that prepare an upgrade. The types follow /api/compare and /api/legacy.

import { shape } from "./activity.js";
import { html } from "./dom.js";
import { count, moment, plural } from "./format.js";
import { counted, flagged, quiet, table, timed } from "./table.js";

/** @import { Cluster } from "./samples.js" */
/** @typedef {{compared: number, same: number, different: number, unstable: number, notChecked: number, failed: number}} Compared */
/** @typedef {{firstDocuments: number, otherDocuments: number, order: boolean, fields: {path: string, first: string, other: string}[]}} Difference */
/**
 * @typedef {Compared & {shape: string, query: string, codes: number[], reasons: string[], difference?: Difference, lostIndex: boolean,
 *   timed: number, firstSeconds: number, otherSeconds: number, appNames: string[]}} ComparedShape
 */
/** @typedef {{feature: string, appName: string, driver: string, version: string, user: string, address: string, requests: number, lastSeen: string}} LegacyUse */

/** @type {(s: ComparedShape) => string} */
const findings = ({ codes, difference: d, lostIndex, reasons }) => [
  ...codes.map((code) => `fails there with code ${code}`),
  d && `${plural(d.firstDocuments, "document")} here and ${count(d.otherDocuments)} there${d.order ? ", in another order" : ""}`,
  ...(d?.fields ?? []).map((f) => `${f.path} differs: ${f.first} here, ${f.other} there`),
  lostIndex && "scans the collection there, and uses an index here",
  reasons.length > 0 && `not checked: ${reasons.join(", ")}`,
].filter(Boolean).join("; ");

/** @type {(cluster: Cluster, rows: ComparedShape[]) => Element[]} */
export function comparison({ comparison: c }, rows) {
  if (!c) return [];
  return [
    ...(c.problem ? [html("p", { class: "bad" }, c.problem)] : []),
    table("compare", ["Query", "Findings", "#Compared", "#Same", "#Different", "#Failed", "#Unstable", "#Not checked", "#Time here", "#Time there", "Applications"], rows.map((s) => [
      shape(s.shape, s.query), findings(s), counted(s.compared), counted(s.same), flagged(s.different, "bad"), flagged(s.failed, "bad"), counted(s.unstable), counted(s.notChecked),
      ...[s.firstSeconds, s.otherSeconds].map((sum) => timed(s.timed ? sum / s.timed : undefined)), s.appNames.filter(Boolean).join(", "),
    ]), "Nothing has been compared yet."),
    html("p", { class: "quiet" }, `${plural(c.compared, "request")} compared, and ${count(c.dropped)} dropped.`),
  ];
}

/** @type {(rows: LegacyUse[], now: string) => Element} */
export const legacy = (rows, now) =>
  table("legacy", ["Application", "Driver", "Uses", "#Times", "#Last seen"], rows.map((u) => [
    u.appName || quiet([u.user, u.address].filter(Boolean).join(" at ")), `${u.driver} ${u.version}`, u.feature, counted(u.requests), [Date.parse(u.lastSeen), moment(u.lastSeen, now)],
  ]), "No application has used anything that is out of date.");
