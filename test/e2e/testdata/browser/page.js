// Checks the status page in Chromium. Usage: page.js SCENARIO ORIGIN TOKEN [ARGUMENT...]
const assert = require("node:assert/strict");
const { chromium } = require("playwright-core");

const [scenario, origin, token, ...args] = process.argv.slice(2);

async function logIn(page, given) {
  await page.getByLabel("token").fill(given);
  await page.getByRole("button").click();
}

async function confirm(page, button, outcome) {
  await button.click();
  await page.getByRole("button", { name: "Confirm" }).click();
  const status = page.getByRole("status").filter({ hasNotText: "Waiting" });
  assert.match(await status.textContent(), new RegExp(outcome));
  await page.getByRole("button", { name: "Close" }).click();
}

const cells = (row) => row.locator("td").allTextContents();

// A locator finds and measures in two steps. A redraw between them can remove an element, which then has no size.
async function boxes(page, selector) {
  const found = await page.evaluate((all) => [...document.querySelectorAll(all)].map((e) => e.getBoundingClientRect().toJSON()), selector);
  assert.notEqual(found.length, 0, `nothing matches ${selector}`);
  return found;
}

// Returns a check that the page has kept to its origin and its policy, and has thrown nothing.
function supervise(page) {
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.stack));
  page.on("console", (line) => line.type() === "error" && !/Failed to load resource.*(401|409|ERR_FAILED)/.test(line.text()) && faults.push(line.text()));
  page.on("request", (request) => request.url().startsWith(`${origin}/`) || faults.push(request.url()));
  return () => assert.deepEqual(faults, []);
}

const scenarios = {
  async failover(page, from, to) {
    const check = supervise(page);
    await page.goto(origin);
    await logIn(page, token);
    await page.locator(".member.primary", { hasText: to }).waitFor();
    await page.locator(".member.down", { hasText: from }).waitFor();
    assert.equal(await page.locator(".member").count(), 3);
    const [, was, is, took, ...counts] = await cells(page.locator("#failovers tbody tr"));
    assert.deepEqual([was, is, ...counts], [from, to, "2", "1", "1", ""]);
    assert.match(took, /^[\d.]+ m?s$/);
    assert.equal(await page.locator("#pools tbody tr").count(), 3);
    await page.locator("#reasons tr", { hasText: /Refused.*it may have run/ }).waitFor();

    // Traffic flows from the clients, and on to the primary alone.
    await page.waitForFunction(() => document.querySelectorAll(".flow.live").length === 2);
    const hue = (await page.locator(".member.primary").getAttribute("class")).match(/colour\d/)[0];
    await page.locator(`.flow.live.${hue}`, { hasText: /[1-9].*\/s/ }).waitFor();
    for (const shape of [`#rate .area.${hue}`, "#latency .line.p99"]) {
      await page.waitForFunction((selector) => document.querySelector(selector)?.getBBox().width > 0, shape);
    }
    check();
  },

  async warns(page, ...texts) {
    const check = supervise(page);
    await page.goto(origin);
    for (const text of texts) await page.getByText(text).first().waitFor();
    assert.equal(await page.locator("body.stale").count(), 0);
    check();
  },

  async alarms(page, text) {
    await page.goto(origin);
    await page.locator("#state .bad", { hasText: text }).waitFor();
    assert.equal(await page.locator("#state .good").count(), 0);
  },

  async names(page, markup) {
    const check = supervise(page);
    await page.goto(origin);
    await logIn(page, "wrong");
    await page.getByRole("alert").getByText("refused that token").waitFor();
    assert.equal(await page.locator("main").isVisible(), false);
    await logIn(page, token);
    await page.locator("main").waitFor();
    await page.reload();

    const row = page.locator("#clients tr", { hasText: markup });
    await row.waitFor();
    assert.deepEqual(await cells(row), [markup, `${markup} 1.0`, "0", "1"]);
    await page.locator(".member", { hasText: `dc:${markup}` }).waitFor();
    assert.equal(await page.locator("main img, main b").count(), 0);
    assert.equal(await page.title(), "main · mongoroute");

    await page.getByRole("link", { name: "second" }).click();
    await page.locator(".member:is(.standalone, .mongos)").waitFor();
    assert.equal(await row.count(), 0);

    await page.route("**/api/status", (route) => route.abort());
    await page.getByRole("alert").getByText("does not answer").waitFor();
    await page.unrouteAll();
    await page.getByRole("alert").waitFor({ state: "hidden" });
    check();

    const quantiles = await page.evaluate(async () => {
      const { quantile } = await import("./page/samples.js");
      return [quantile(0.5, [0, 4, 0], [1, 3]), quantile(0.25, [2, 2, 0], [1, 3]), quantile(0.99, [1, 0, 9], [1, 3]), quantile(0.5, [0, 0, 0], [1, 3])];
    });
    assert.deepEqual(quantiles, [2, 0.5, 3, undefined]);
  },

  // The test has left a write hanging behind a transaction, a busy application and an idle one with more sockets.
  async work(page) {
    const check = supervise(page);
    await page.goto(origin);
    await page.locator("#state", { hasText: "1 request running for over 1 s" }).waitFor();
    assert.equal(await page.locator("#state .good").count(), 0);
    await page.locator("#state .bad", { hasText: "wrong is not writable" }).waitFor();
    const names = () => page.locator("#clients td:first-child").allTextContents();
    assert.ok((await names()).indexOf("busy") < (await names()).indexOf("idle"));
    await page.locator("#clients").getByRole("button", { name: "Sockets" }).click();
    assert.equal((await names())[0], "idle");
    await page.locator("#top code", { hasText: "filter {_id: ?}" }).waitFor();
    await page.getByRole("button", { name: "by application" }).click();
    await page.locator("#top td", { hasText: /^busy$/ }).waitFor();

    const hanging = page.locator("#requests tr", { hasText: "hanging" });
    await hanging.getByRole("button", { name: "Cancel" }).click();
    await page.getByRole("button", { name: "Close" }).click();
    await confirm(page, hanging.getByRole("button", { name: "Cancel" }), "Done");
    await confirm(page, page.locator("#transactions").getByRole("button", { name: "Cancel" }), "Done");
    await page.locator("#slow tr", { hasText: "hanging" }).waitFor();
    await page.locator("#reasons tr", { hasText: "an operator cancelled it" }).waitFor();

    await confirm(page, page.getByRole("button", { name: "Pause" }), "Done");
    await page.locator("#state", { hasText: "Paused" }).waitFor();
    assert.equal(await page.locator("#state .good").count(), 0);
    await confirm(page, page.getByRole("button", { name: "Resume" }), "Done");
    await page.locator("#state .good").waitFor();
    await confirm(page, page.getByRole("button", { name: "Switch over" }), "no member can take over");

    await page.getByRole("link", { name: "wrong" }).click();
    await page.locator("#problems", { hasText: 'belongs to the replica set "rs0", not "other"' }).waitFor();
    check();
  },

  // Three slow finds are under way behind many idle change streams, and a write whose client has left.
  async cancel(page) {
    const check = supervise(page);
    await page.goto(origin);
    const row = (name) => page.locator("#requests tr", { hasText: name });
    await row("third").waitFor();
    await page.locator("#more-requests", { hasText: /Not shown: \d+ more requests/ }).waitFor();
    const below = () => page.evaluate(() => document.querySelector("#top").offsetParent.offsetTop - document.querySelector("#requests").offsetParent.offsetTop);
    const before = await below();

    await row("second").getByRole("button").hover();
    await page.request.post(`${origin}/api/requests/cancel?appName=first`);
    await row("first").getByRole("button", { name: "Ended" }).waitFor();
    await page.mouse.down();
    await page.mouse.up();
    assert.match(await page.getByRole("dialog").textContent(), /this find of second, which is [\d.]+ m?s old\?\s+find \S+ filter/);
    await page.getByRole("button", { name: "Confirm" }).dblclick();
    await page.getByRole("status").getByText("Done").waitFor();
    await page.getByRole("button", { name: "Close" }).click();
    await page.mouse.move(0, 0);
    await page.locator("#slow tr", { hasText: /cancelled.*second/ }).waitFor();
    assert.equal(await page.evaluate(() => document.querySelector("#requests").contains(document.activeElement)), true);

    await page.locator("#slow tr", { hasText: /client left; the write may have gone on.*impatient/ }).waitFor();
    await row("impatient").filter({ hasText: "its client has left" }).getByRole("button").click();
    await page.getByRole("dialog").getByText("half done").waitFor();
    await page.getByRole("button", { name: "Confirm" }).click();
    await page.getByRole("status").getByText("Done").waitFor();
    await page.request.post(`${origin}/api/requests/cancel?appName=watcher`);
    await page.locator("#more-requests:empty").waitFor({ state: "attached" });
    assert.equal(await below(), before);
    assert.deepEqual((await cells(page.locator("#clients tr", { hasText: "twins" }))).slice(1), ["one 1.0, two 1.0", "2", "2"]);
    check();
  },

  // A transaction that a step-down would fail is open, and the second cluster is paused.
  async steer(page, member) {
    const check = supervise(page);
    await page.goto(origin);
    await page.locator("#state", { hasText: "second is paused" }).waitFor();
    const [row, card] = [page.locator("#pools tr", { hasText: member }), page.locator(".member.secondary", { hasText: member })];
    await confirm(page, row.getByRole("button", { name: "Exclude" }), "Done");
    await card.filter({ hasText: /secondary.*excluded/ }).waitFor();
    await confirm(page, row.getByRole("button", { name: "Include" }), "Done");
    await card.filter({ hasNotText: "excluded" }).waitFor();

    await page.getByRole("button", { name: "Switch over" }).click();
    await page.getByRole("button", { name: "Confirm" }).dblclick();
    assert.equal(await page.getByRole("dialog").isVisible(), true);
    await page.getByRole("button", { name: "Close" }).click();
    await page.locator("#problems", { hasText: /A switchover waits for.*transaction/ }).waitFor();
    await confirm(page, page.locator("#transactions").getByRole("button", { name: "Cancel" }), "Done");
    await page.locator("#late", { hasText: `The primary is now ${member}` }).waitFor();
    check();
  },

  // The proxy's own status is edited on its way, for what a test's set cannot be made to show.
  async phone(page) {
    const check = supervise(page);
    const address = (i) => `payments-prod-mongodb-${i}.mongodb-headless.db.svc.cluster.local:27017`;
    const error = `dial tcp: lookup ${address(2)}: no such host`;
    let answer = async (route) => {
      const status = await (await route.fetch()).json();
      const [cluster] = status.clusters;
      const changes = [{}, { role: "RSSecondary", lagSeconds: 95 }, { role: "Unknown", error }, { role: "RSOther" }];
      cluster.members = changes.map((change, i) => ({ ...cluster.members[0], address: address(i), ...change }));
      cluster.failovers = [{ from: address(1), to: address(0), began: status.time, seconds: 6, held: 7, retried: 8, failed: 3, lostTransactions: 3, planned: true,
        replays: [{ kind: "cursor", result: "replayed", count: 2 }, { kind: "transaction", result: "changed", count: 1 }] }];
      await route.fulfill({ json: status });
    };
    await page.route("**/api/status", (route) => answer(route));
    await page.setViewportSize({ width: 390, height: 800 });
    await page.goto(origin);
    await page.locator("#state", { hasText: "payments-prod-mongodb-1 lags by 95 s" }).waitFor();
    await page.locator("#state", { hasText: "payments-prod-mongodb-3 is recovering" }).waitFor();
    assert.deepEqual(await page.locator(".member .name").allTextContents(), [0, 1, 2, 3].map((i) => `payments-prod-mongodb-${i}`));
    await page.locator("#pools").getByText(error).waitFor();
    await page.locator("#failovers", { hasText: "planned; 3 open transactions lost" }).waitFor();
    assert.deepEqual((await boxes(page, "#failovers td, header > *, section")).filter((box) => box.right > 390), []);
    assert.deepEqual((await boxes(page, ".plot text")).filter((box) => box.height < 12), []);
    for (const width of [320, 720, 1000, 1300]) {
      await page.setViewportSize({ width, height: 800 });
      await page.waitForFunction(() => [...document.querySelectorAll("html, dd, .scroll, #topology")].every((e) => e.scrollWidth <= e.clientWidth));
    }
    assert.equal(await page.evaluate(async () => (await import("./page/format.js")).duration(0.000998, 2)), "1 ms");

    // The page must not wait for its request's own timeout.
    answer = () => {};
    await page.getByRole("alert").getByText("its reply is overdue").waitFor();
    assert.equal(await page.evaluate(() => getComputedStyle(document.querySelector("main")).opacity), "1");
    answer = (route) => route.fulfill({ status: 401, json: {} });
    await page.getByLabel("token").waitFor();
    assert.equal(await page.locator("header .pill, header button").count(), 0);
    check();
  },

  async otherOrigin(page, other) {
    await page.goto(other);
    const read = await page.evaluate(async (target) => {
      const got = [];
      for (const path of ["/api/status", "/api/events", "/api/requests", "/api/top", "/metrics"]) await fetch(target + path).then(() => got.push(path), () => {});
      await fetch(`${target}/api/clusters/main/pause`, { method: "POST", mode: "no-cors" }).catch(() => {});
      document.body.innerHTML = `<a href="${target}/">link</a><form method="post" action="${target}/api/reload"><button>post</button></form>`;
      await new Promise((onload) => document.body.append(Object.assign(document.createElement("iframe"), { src: target, onload })));
      return got;
    }, origin);
    assert.deepEqual(read, []);
    assert.equal(await page.frames()[1].locator("#topology").count(), 0);

    const [link, form] = [await page.content(), page.waitForResponse(`${origin}/api/reload`)];
    await page.getByRole("button").click();
    assert.equal((await form).status(), 403);
    await page.waitForURL(`${origin}/api/reload`);
    await page.goto(other);
    await page.setContent(link);
    await page.getByRole("link").click();
    await page.locator(".member:is(.standalone, .mongos)").waitFor();
  },
};

async function main() {
  const browser = await chromium.launch({
    executablePath: process.env.CHROMIUM,
    chromiumSandbox: process.getuid() !== 0, // as root, Chromium does not start with it
    args: ["--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync"],
  });
  try {
    const page = await browser.newPage({ reducedMotion: "reduce" }); // with no GPU, animation takes a core
    page.setDefaultTimeout(60_000);
    await scenarios[scenario](page, ...args);
  } finally {
    await browser.close();
  }
}

main().catch((error) => {
  console.error(error);
  process.exitCode = 1;
});
