// The buttons that change something, and the confirmation that each of them needs.

import { call } from "./api.js";
import { byId, html, show } from "./dom.js";

/** @import { Cluster, Member } from "./samples.js" */

const actionTime = 45_000; // more than the routes' own timeout
const dialog = /** @type {HTMLDialogElement} */ (byId("confirm"));

/** @type {{path: string, question: string, label: string, home: HTMLElement | null, sent: boolean} | undefined} what the dialog is about */
let pending;

/** @type {(label: string, path: string, question: string, subject?: string) => Element} */
export const action = (label, path, question, subject = "") =>
  html("button", { class: "plain", "data-path": path, "data-question": question, "data-subject": subject }, label);

/** @type {(cluster: Cluster) => string} */
const pathOf = (cluster) => `api/clusters/${encodeURIComponent(cluster.name)}`;

/** @type {(cluster: Cluster) => Element[]} */
export function steering(cluster) {
  const [{ name, paused, topology, switchover }, path] = [cluster, pathOf(cluster)];
  return [
    paused && !switchover
      ? action("Resume", `${path}/resume`, `Resume ${name}, and send the requests that are held?`)
      : action("Pause", `${path}/pause`, `Pause ${name}? Its new requests wait, and fail if you do not resume it in time.`),
    ...(topology === "ReplicaSetWithPrimary" && !switchover
      ? [action("Switch over", `${path}/switchover`, `Change the primary of ${name}? The clients of this instance and its peers are shielded from that.`)]
      : []),
  ];
}

/** @type {(cluster: Cluster, member: Member) => Element} */
export function exclusion(cluster, { address, excluded }) {
  const path = `${pathOf(cluster)}/members/${encodeURIComponent(address)}`;
  return excluded
    ? action("Include", `${path}/include`, `Send requests to ${address} again?`)
    : action("Exclude", `${path}/exclude`, `Send ${address} no new requests, and wait until it has none?`);
}

// The question is copied, since the tables go on changing under the dialog.
addEventListener("click", (event) => {
  const button = /** @type {HTMLElement} */ (event.target);
  const { path, question, subject = "" } = button.dataset ?? {};
  if (!path || !question) return;
  pending = { path, question, label: button.textContent ?? "", home: button.closest("[tabindex]"), sent: false };
  byId("question").textContent = question;
  byId("subject").textContent = subject;
  byId("outcome").textContent = "";
  byId("agree").setAttribute("aria-disabled", "false");
  dialog.showModal();
});

/**
 * The second click of a double click was aimed at whatever was there before.
 * @type {(id: string, act: () => void) => void}
 */
const onSingleClick = (id, act) => byId(id).addEventListener("click", (event) => event.detail < 2 && act());

/** @type {(result: any) => string} */
function outcomeOf(result) {
  if (result.unconfirmed?.length) return `A server may still run it: ${result.unconfirmed.join("; ")}`;
  return result.to ? `Done. The primary is now ${result.to}.` : "Done.";
}

onSingleClick("agree", async () => {
  const asked = pending;
  if (!asked || asked.sent) return;
  asked.sent = true;
  byId("agree").setAttribute("aria-disabled", "true");
  byId("outcome").textContent = "Waiting for the proxy…";
  const outcome = await call("POST", asked.path, actionTime).then(outcomeOf, (error) => `It failed: ${error.message}`);
  if (asked === pending && dialog.open) byId("outcome").textContent = outcome;
  else show(byId("late"), [new Text(`${asked.label}: ${outcome} `), html("button", { class: "plain", id: "seen" }, "Dismiss")]);
});

onSingleClick("dismiss", () => dialog.close());
byId("late").addEventListener("click", (event) => /** @type {Element} */ (event.target).id === "seen" && show(byId("late"), []));

// The button that opened the dialog may have gone with its row.
dialog.addEventListener("close", () => {
  if (document.activeElement === document.body || dialog.contains(document.activeElement)) pending?.home?.focus();
});
