// The console in a stock Firefox, which Playwright cannot drive. Puppeteer does it over WebDriver BiDi.

import assert from "node:assert/strict";
import { test } from "node:test";
import { launch } from "puppeteer-core";
import { Broker, findProgram, until } from "./harness.js";
import { seed } from "./seed.js";

test("shows every page, replays, reschedules and deletes in Firefox", { timeout: 180_000 }, async (t) => {
  const broker = await Broker.start();
  t.after(() => broker.remove());
  const executablePath = findProgram("firefox-esr", "firefox");
  const browser = await launch({ browser: "firefox", executablePath, env: { ...process.env, TZ: "Asia/Tokyo" }, defaultViewport: { width: 1280, height: 820 } });
  t.after(() => browser.close());
  const [page] = await browser.pages();
  const faults = [];
  page.on("pageerror", (error) => faults.push(error.message));
  page.on("console", (entry) => entry.type() === "error" && faults.push(entry.text()));

  const open = (address) => page.goto(`${broker.url}/#/${address}`);
  const see = (text) => until(`“${text}”`, async () => (await page.evaluate(() => document.body.innerText)).includes(text));
  const press = (label, scope = "") => page.locator(`::-p-xpath(${scope}//button[.="${label}"])`).click();
  const inRow = (text) => `//tr[contains(., "${text}")]`;
  async function confirm(asked, verb, told) {
    await see(asked);
    await press(verb, "//dialog");
    await see(told);
  }

  await seed(broker);
  for (const [address, text] of [
    ["", "Needs attention"],
    ["queues", "/queue/mail.outbound"],
    ["topics", "/topic/stock"],
    ["subscriptions", "price-cache"],
    ["connections", "payment-worker"],
    ["links", "No links"],
    ["dead-letters", "unknown currency XTS"],
  ]) {
    await open(address);
    await see(text);
    assert.ok(await page.evaluate(() => document.documentElement.scrollWidth <= innerWidth), `${address} is too wide`);
  }
  await press("Replay", inRow("card gateway timed out"));
  await confirm("4 dead letters from /queue/payments", "Replay", "Replayed 4 messages.");

  await open("jobs");
  await see("09:30:00 Europe/Berlin");
  await press("Reschedule", inRow("reminder-7100"));
  await see("In your time zone, Asia/Tokyo.");
  await page.$eval("[name=time]", (input) => (input.value = "2099-01-01T09:00"));
  await confirm("reminder-7100", "Reschedule", "2099-01-01 09:00:00 Asia/Tokyo");
  assert.equal((await broker.admin("/jobs", { id: "reminder-7100" })).items[0].due, Date.UTC(2099, 0, 1));

  await open("queue?queue=/queue/invoices");
  await see("In flight");
  await page.locator("[name=filter]").fill("region = 'us'");
  await press("Purge");
  await confirm("32 matching messages", "Delete", "Deleted 32 messages.");
  await page.locator("tbody button.link").click();
  await see('"sku": "A-17"');
  assert.deepEqual(faults, []);
});
