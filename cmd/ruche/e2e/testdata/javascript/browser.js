// Pages of the console in Chromium. A script error, a breach of the policy or a request to anywhere else fails the test.
import assert from "node:assert/strict";
import { after } from "node:test";

import axe from "axe-core";
import { chromium } from "playwright-core";

import { ruche } from "./cluster.js";

const { CHROMIUM, RUCHE_ENDPOINTS, SCREENSHOTS } = process.env;
const nodes = RUCHE_ENDPOINTS.split(",");

// The browser's own services must find no host.
const browser = await chromium.launch({ executablePath: CHROMIUM, args: ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"] });
after(() => browser.close());

/** Opens an address in a browser that knows nothing yet. */
export async function open(t, url, { fakeClock = false, ignoreHTTPSErrors = false } = {}) {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, ignoreHTTPSErrors });
  context.setDefaultTimeout(45_000);
  if (fakeClock) await context.clock.install();
  const page = await context.newPage();
  page.problems = [];
  context.on("weberror", (error) => page.problems.push(error.error().message));
  page.on("console", (line) => /Content Security Policy|Trusted/.test(line.text()) && page.problems.push(line.text()));
  page.on("request", (request) => nodes.includes(new URL(request.url()).origin) || request.url() === url || page.problems.push(request.url()));
  t.after(async () => {
    if (!t.passed) t.diagnostic(`the page said: ${await page.locator("body").innerText()}`);
    await context.close();
    assert.deepEqual(page.problems, []);
  });
  await page.goto(url);
  return page;
}

/** Signs in with "ruche ui". */
export async function signIn(t, swarm, env = {}, options = {}) {
  const page = await open(t, await signInAddress(swarm, env), options);
  await heading(page, "Overview");
  return page;
}

export const signInAddress = async (swarm, env = {}) => (await ruche(["ui", "--swarm", swarm.name], env)).url;

/** Signs in on the first page. */
export async function paste(page, caller) {
  await page.getByLabel("Or paste a token").fill(caller.token);
  await press(page, /^Sign in$/);
}

/** Opens another tab of the same browser. */
export async function otherTab(page, url) {
  const tab = await page.context().newPage();
  await tab.goto(url);
  return tab;
}

/** Opens a conflict, and types a merge of it. */
export async function typeMerge(page, swarm, id, text) {
  await go(page, swarm, "conflict", { id });
  await heading(page, `Conflict ${id}`);
  await press(page, "Merge…");
  await page.getByLabel("Merged value").fill(text);
}

export const heading = (page, name) => page.getByRole("heading", { level: 1, name }).waitFor();
export const see = (within, text) => within.getByText(text).first().waitFor();
export const region = (page, name) => page.getByRole("region", { name, exact: true });
export const press = (within, name) => within.getByRole("button", { name }).click();

export async function go(page, swarm, view, query = {}) {
  await page.evaluate((hash) => (location.hash = hash), `#/${view}?${new URLSearchParams({ swarm: swarm.name, ...query })}`);
}

/** Runs in a page. It lists the short words that are split over two lines, outside users' verbatim text. */
function brokenWords() {
  const [walker, range, broken] = [document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), document.createRange(), []];
  while (walker.nextNode()) {
    const node = walker.currentNode;
    if (node.parentElement.closest("pre, .diff")) continue;
    for (const { 0: word, index } of node.data.matchAll(node.parentElement.matches(".name") ? /^.{2,24}$/g : /(?<!\S)\w{2,24}(?!\S)/g)) {
      range.setStart(node, index);
      range.setEnd(node, index + word.length);
      if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) broken.push(word);
    }
  }
  return broken;
}

/** Checks a view in light, in dark and in a narrow window, and saves the pictures if asked to. */
export async function inspect(page, name) {
  for (const [look, colorScheme, width] of [["light", "light", 1280], ["narrow", "light", 360], ["dark", "dark", 1280]]) {
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 800 });
    if (SCREENSHOTS) await page.screenshot({ path: `${SCREENSHOTS}/${name}-${look}.png`, fullPage: true, caret: "initial" });
    assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), width, `${name} overflows when ${look}`);
    assert.deepEqual(await page.evaluate(brokenWords), [], `${name} breaks words when ${look}`);
    if (look === "narrow") continue;
    await page.evaluate(`globalThis.axe || (() => { ${axe.source} })()`);
    const options = { preload: false, resultTypes: ["violations"], ...(look === "dark" && { runOnly: ["color-contrast"] }) };
    const { violations } = await page.evaluate((options) => globalThis.axe.run(options), options);
    assert.deepEqual(violations.map((v) => `${name}, ${look}: ${v.help}: ${v.nodes[0].html}`), []);
  }
}
