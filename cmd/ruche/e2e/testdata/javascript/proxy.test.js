// The console through proxies and a forwarded port. The nodes have not been told of the last address.
import assert from "node:assert/strict";
import { test } from "node:test";

import { go, heading, open, see, signIn, signInAddress } from "./browser.js";
import { newSwarm } from "./cluster.js";

const routes = process.env.RUCHE_ENDPOINTS.split(",");
const unlisted = routes.pop();
const swarm = await newSwarm("proxied");

async function showsAProxysErrorAsText(page) {
  await page.route("**/ruche.v1.*/*", (request) => request.fulfill({ status: 502, contentType: "text/plain", body: "<b>down</b>" }));
  await see(page, 'A proxy or another server answered 502: "<b>down</b>"');
}

for (const [i, route] of routes.entries()) {
  test(`it signs in and stays up to date through ${route}`, async (t) => {
    const page = await signIn(t, swarm, { RUCHE_ENDPOINTS: route }, { ignoreHTTPSErrors: true });
    assert.equal(new URL(page.url()).origin, route);
    await go(page, swarm, "agents");
    await heading(page, "Agents");
    await swarm.addAgent(`newcomer${i}`);
    await see(page, `newcomer${i}`);
    await see(page, "Live");
    if (i === 0) await showsAProxysErrorAsText(page);
  });
}

test("behind a proxy that the node does not know, it says what to do", async (t) => {
  await see(await open(t, await signInAddress(swarm, { RUCHE_ENDPOINTS: unlisted })), "give it to ruche serve as --public-url");
});
