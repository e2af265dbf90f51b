// What the pages say about health and times, how they keep up to date, and what a search finds.

import assert from "node:assert/strict";
import { Broker, until } from "./harness.js";
import { DLQ, scenario } from "./scenario.js";
import { reject, times } from "./seed.js";
import { Client } from "./stomp.js";

const inAnHour = { AMQ_SCHEDULED_DELAY: "1h" };
const STALL_TIMEOUTS = `policy = [{ match = "/queue/>", stall_timeout = "1h" }, { match = "/queue/stuck", stall_timeout = "1s" }]`;

scenario("puts a stalled consumer first, and has no warning for a busy one", { config: STALL_TIMEOUTS }, async ({ broker, page, open, follow, see }) => {
  const client = await Client.connect(broker, "invoicer");
  await client.subscribe("/queue/busy", { "activemq.prefetchSize": 1 });
  await times(20, () => client.send("/queue/busy", ""));
  await open("");
  await see("All is well");

  for (let index = 0; index < 8; index++) await reject(broker, `/queue/failed.${index}`, ["once"]);
  await client.subscribe("/queue/stuck");
  await times(200, () => client.send("/queue/stuck", ""));
  await client.send("/queue/unread", "");
  const troubles = page.locator(".troubles li");
  await see(/^invoicer \(127\.0\.0\.1:\d+\) holds 200 messages, and has acknowledged none for \d+ s\.$/, troubles.first());
  await see("/queue/unread", troubles.nth(1));
  await follow("/queue/stuck");
  await see("Stalled consumer", page.locator("details"));
});

const SHORT_QUEUE = `policy = [{ match = "/queue/short", max_length = 3, stall_timeout = "1h" }]`;

scenario("lists a queue that refuses senders, although its consumer is busy", { config: SHORT_QUEUE }, async ({ broker, page, open, see }) => {
  const client = await Client.connect(broker, "invoicer");
  await client.subscribe("/queue/short", { "activemq.prefetchSize": 1 });
  await times(3, () => client.send("/queue/short", ""));
  await open("");
  await see("All is well");
  await client.send("/queue/short", "");
  for (const text of ["Full", "Senders are refused, since it has reached its policy's max_length."]) await see(text, page.locator(".troubles li"));
});

/** A broker with a bridge to `other`. */
const bridged = (keys, otherConfig) => async () => {
  const other = await Broker.start(otherConfig);
  const broker = await Broker.start(`[[bridge]]\nurl = "stomp://${other.stomp}"\n${keys}`);
  return { other, url: broker.url, stomp: broker.stomp, admin: (...request) => broker.admin(...request), remove: () => Promise.all([broker.remove(), other.remove()]) };
};

const withRefusedBridge = bridged(`push = ["/queue/export"]`, `user = [{ name = "app", password = "secret" }]`);

scenario("lists a bridge that is down, with its whole reason and what waits for it", { start: withRefusedBridge }, async (ui) => {
  const { broker, page, open, follow, see } = ui;
  const client = await Client.connect(broker, "shop");
  await times(65, () => client.send("/queue/export", ""));
  const reason = await until("the refusal", async () => (await broker.admin("/links"))[0].error);
  await open("");
  const bridge = page.locator(".troubles li").first();
  for (const text of ["Bridge down", reason, "65 messages wait for it"]) await see(text, bridge);
  await see("wait for a bridge that is down", page.locator(".troubles li", { has: page.getByRole("link", { name: "/queue/export", exact: true }) }));
  assert.equal(await page.getByText("Start a consumer").count(), 0);
  await follow("stomp://", bridge);
  await see(reason, page.getByRole("table"));
  assert.ok(await page.getByText(reason).evaluate((text) => text.scrollWidth <= text.clientWidth));
});

scenario("groups and replays another broker's dead letters that have no cause", { start: bridged(`pull = ["${DLQ}"]`) }, async (ui) => {
  const { broker, open, press, see, row, confirm, sizeOf } = ui;
  const client = await Client.connect(broker.other, "shop");
  await times(3, (index) => client.send(DLQ, "", { "original-destination": "/queue/pay", ...(index === 0 && { dlqDeliveryFailureCause: "timeout" }) }));
  await until("the bridge", async () => (await sizeOf(DLQ)) === 3);
  await open("dead-letters");
  await see("timeout");
  await press("Replay", row("No cause given"));
  await confirm("2 dead letters from /queue/pay with no cause given", "Replay", "Replayed 2 messages.");
  assert.equal(await sizeOf("/queue/pay"), 2);
});

scenario("deletes only its own group when another broker's origin reads as a pattern", { start: bridged(`pull = ["${DLQ}"]`) }, async (ui) => {
  const { broker, open, press, row, confirm, sizeOf } = ui;
  const client = await Client.connect(broker.other, "shop");
  const origins = ["/queue/audit,/queue/pay", "queue://pay", "/queue/pay"];
  for (const origin of origins) await client.send(DLQ, "", { "original-destination": origin });
  await until("the bridge", async () => (await sizeOf(DLQ)) === 3);
  await open("dead-letters");
  for (const origin of origins.slice(0, 2)) {
    await press("Delete", row(origin));
    await confirm(`Delete 1 dead letter from ${origin} `, "Delete", "Deleted 1 message.");
    await row(origin).getByRole("button").first().waitFor({ state: "hidden" });
  }
  assert.deepEqual((await broker.admin("/dead-letters", { queue: DLQ })).items.map(({ origin }) => origin), ["/queue/pay"]);
});

scenario("shows a job in both zones, and keeps an open one up to date", { timezoneId: "Asia/Tokyo" }, async (ui) => {
  const { broker, sheet, question, open, press, see, row } = ui;
  const client = await Client.connect(broker, "shop");
  const schedule = (body, headers) => client.send("/queue/reports", body, { "schedule-id": "report", ...headers });
  await schedule("first", {
    AMQ_SCHEDULED_CRON: "30 9 1 1 *",
    "schedule-timezone": "Europe/Berlin",
    AMQ_SCHEDULED_DELAY: "5m",
    AMQ_SCHEDULED_PERIOD: "90s",
    AMQ_SCHEDULED_REPEAT: 3,
    expiration: 59_992,
  });
  await open("jobs");
  const texts = ["-01-01 09:35:00 Europe/Berlin", "-01-01 17:35:00 Asia/Tokyo", "5 min after each match", "Then every 1 min 30 s, 3 more times"];
  for (const text of texts) await see(text, row("report"));
  await press("report");
  for (const text of [...texts, "1 min after each firing"]) await see(text, sheet);

  await schedule("second", inAnHour);
  await press("Run now", sheet);
  await see("That is its last firing", question);
  await press("Go back");
  for (const text of ["second", /^1h$/]) await see(text, sheet);
  await schedule("third", { AMQ_SCHEDULED_DELAY: 1 });
  await see("This job has ended.", sheet);
  assert.equal(await sheet.getByRole("button", { name: "Run now" }).count(), 0);
});

scenario("recovers a list after an outage, filters again, and leaves an emptied page", { expected: /net::ERR_|status of 503/ }, async (ui) => {
  const { broker, page, open, press, see, row, confirm } = ui;
  const send = async (from, count) => {
    const client = await Client.connect(broker, "shop");
    await times(count, (index) => client.send("/queue/work", `body ${from + index};`, { n: from + index }));
  };
  await send(0, 51);
  await open("queue", { queue: "/queue/work" });
  await see("body 0;");
  await broker.halt();
  await press("Next");
  await see("The broker does not answer.", page.locator(".panel"));
  await broker.resume();
  await row("body 50;").getByRole("checkbox").check();
  await press("Delete");
  await confirm("1 message", "Delete", "Deleted 1 message.");
  await see("Page 1, 50 messages");

  await page.getByLabel("Selector").fill("n > 99");
  await press("Filter");
  await see("Nothing matches");
  await send(100, 1);
  await press("Filter");
  await see("body 100;");
});

scenario("says that a send whose answer was lost may have been sent", { expected: /net::ERR_|status of 503/ }, async (ui) => {
  const { broker, page, question, open, press, see, sizeOf } = ui;
  await page.route("**/api/admin/messages", async (route) => {
    await route.fetch({ headers: { "content-type": "application/json" } });
    await route.abort("connectionreset");
  });
  await open("");
  await press("Send a message");
  await page.getByRole("textbox", { name: "Destination" }).fill("/queue/work");
  await press("Send");
  await see("The message may have been sent.", question);
  assert.equal(await sizeOf("/queue/work"), 1);

  await press("Go back");
  await (await Client.connect(broker, "worker")).subscribe("/queue/work");
  await see("All is well");
  await broker.halt();
  await see("Not known");
});

scenario("finds any group, job and subscription", {}, async ({ broker, page, open, follow, press, see, row }) => {
  await reject(broker, "/queue/pay", Array.from({ length: 104 }, (_, index) => `cause ${1000 + index}`));
  await reject(broker, "/queue/refunds", ["ledger closed"]);
  await open("dead-letters");
  await press("Next");
  await see("101–105 of 105");
  for (const [search, found] of [["REFUNDS", "ledger closed"], ["cause 1103", "cause 1103"]]) {
    await page.getByRole("searchbox").fill(search);
    await until(search, async () => (await page.locator("tbody .name").allInnerTexts()).join() === found);
    assert.equal(await page.getByRole("button", { name: "Replay all" }).count(), 0);
  }

  const client = await Client.connect(broker, "shop");
  await Promise.all(["/tenant/7", "other"].map((id) => client.send("/queue/mail", "", { "schedule-id": id, ...inAnHour })));
  await open("jobs", { find: "/tenant/7" });
  await see("/tenant/7", row("/queue/mail"));
  assert.equal(await row("other").count(), 0);

  await Promise.all(["/topic/news", "/topic/newsletter", "/topic/>"].map((topic) => client.subscribe(topic)));
  await open("topics");
  await follow(/^\/topic\/news$/);
  await see("1–2 of 2");
  const [wide, exact] = await page.locator("tbody .name").allInnerTexts();
  assert.match(`${wide}\n${exact}`, /^\/topic\/> → .*\n\/topic\/news → /);
  await page.getByRole("searchbox").fill(exact);
  await see("1–1 of 1");
});

// Filling a disk needs root, so the broker's side of this is among the tests of faults.
scenario("does not say that all is well while the disk is full", {}, async ({ broker, page, open, see }) => {
  await (await Client.connect(broker, "shop")).subscribe("/queue/orders");
  const overview = await broker.admin("/overview");
  assert.equal(overview.disk_full, false);
  await page.route("**/overview", (route) => route.fulfill({ json: { ...overview, disk_full: true } }));
  await open("");
  await see("Senders are refused", page.locator(".troubles"));
  assert.equal(await page.getByText("All is well").count(), 0);
  await page.unroute("**/overview");
  await see("All is well");
});
