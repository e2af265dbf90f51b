// Pictures of every page: empty and full, light, dark and on a phone.
//
//     node screenshots.js DIRECTORY [SECONDS]
//
// SECONDS is how long the charts fill before the picture of the overview.

import { join } from "node:path";
import { Broker, launchBrowser } from "./harness.js";
import { seed, times } from "./seed.js";

const [directory = "screenshots", seconds = 60] = process.argv.slice(2);
const DESKTOP = { width: 1280, height: 820 };
const LOOKS = {
  light: { viewport: DESKTOP },
  dark: { viewport: DESKTOP, colorScheme: "dark" },
  phone: { viewport: { width: 390, height: 844 }, isMobile: true },
};
const PAGES = {
  overview: "",
  queues: "queues",
  queue: "queue?queue=/queue/invoices",
  retries: "queue?queue=/queue/payments&retries=true",
  topics: "topics",
  subscriptions: "subscriptions",
  "dead-letters": "dead-letters",
  jobs: "jobs",
  connections: "connections",
};
/** The page to start from, and the button to press. */
const DIALOGS = {
  message: ["queue?queue=/queue/ActiveMQ.DLQ", /^\d+-\d+$/],
  purge: [PAGES.queue, "Purge"],
  send: [PAGES.queues, "Send a message"],
};

const [broker, browser] = await Promise.all([Broker.start(), launchBrowser()]);

async function open(page, address) {
  await page.goto(`${broker.url}/#/${address}`);
  await page.locator("main .panel").first().waitFor();
  await page.waitForTimeout(300);
}

async function tour(name, look, dialogs) {
  const page = await browser.newPage(look);
  const save = (subject, fullPage) => page.screenshot({ path: join(directory, `${name}-${subject}.png`), fullPage });
  for (const [subject, address] of Object.entries(PAGES)) {
    await open(page, address);
    await save(subject, subject === "overview");
  }
  for (const [subject, [address, label]] of Object.entries(dialogs)) {
    await open(page, address);
    await page.getByRole("button", { name: label }).first().click();
    await save(subject);
    await page.keyboard.press("Escape");
  }
  await page.close();
}

async function watchTraffic(shop) {
  const page = await browser.newPage(LOOKS.light);
  await open(page, "");
  for (const end = Date.now() + seconds * 1000; Date.now() < end; ) {
    const wave = 12 + 5 * Math.sin(Date.now() / 5000) + 3 * Math.random();
    await times(Math.round(wave), () => shop.send("/queue/orders", { sku: "A-17" }));
    await times(Math.round(wave / 9), () => shop.send("/queue/invoices", { sku: "A-17" }));
    await page.waitForTimeout(100);
  }
  await page.screenshot({ path: join(directory, "console.png") });
}

try {
  await tour("empty", LOOKS.light, {});
  const shop = await seed(broker);
  for (const [name, look] of Object.entries(LOOKS)) await tour(name, look, DIALOGS);
  await watchTraffic(shop);
} finally {
  await Promise.all([browser.close(), broker.remove()]);
}
