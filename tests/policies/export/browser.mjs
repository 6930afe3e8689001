// Drives the Connect Four example in headless Chromium: node browser.mjs CHROMIUM URL < job.json
import { readFileSync } from "node:fs";
import { chromium } from "playwright-core";

const [executablePath, url] = process.argv.slice(2);
const job = JSON.parse(readFileSync(0, "utf8"));
// Every name but loopback fails at once, so the page can load nothing from elsewhere.
const args = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
const browser = await chromium.launch({ executablePath, args, timeout: 600_000 });
const result = { errors: [], games: [] };
try {
  const page = await browser.newPage({ viewport: { width: 560, height: 680 } });
  page.setDefaultTimeout(600_000);
  page.on("pageerror", (error) => result.errors.push(String(error)));
  page.on("requestfailed", (request) => result.errors.push(request.url()));
  const settled = () => page.locator("#status", { hasNotText: "…" }).textContent();

  await page.goto(url);
  const greeting = await settled();
  if (!greeting.startsWith("Your move")) throw new Error(greeting);

  for (const { starts, columns } of job.games) {
    await page.click(starts ? "#first" : "#second");
    for (const column of columns) {
      await settled();
      await page.getByLabel(`Column ${column + 1}`).click();
    }
    const status = await settled();
    const discs = await page.$$eval("#board button", (buttons) =>
      buttons.map((button) => [...button.children].map((disc) => disc.className)),
    );
    result.games.push({ status, discs });
  }
  await page.screenshot({ path: "screenshot.png" });

  result.actions = await page.evaluate(async (episodes) => {
    const policy = await (await import("./policy.js")).Policy.load("recurrent.onnx");
    const actions = [];
    for (const steps of episodes) {
      policy.reset();
      for (const inputs of steps) actions.push((await policy.act(inputs)).action[0]);
    }
    return actions;
  }, job.episodes);
} finally {
  await browser.close();
}
console.log(JSON.stringify(result));
