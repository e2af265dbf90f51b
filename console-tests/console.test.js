// The console's everyday uses.

import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { Broker } from "./harness.js";
import { DLQ, MESSAGE_ID, scenario } from "./scenario.js";
import { seed, times } from "./seed.js";
import { Client } from "./stomp.js";

const NO_STALLS = `policy = [{ match = "/queue/>", stall_timeout = "1h" }]`;

scenario("finds the failing queue, reads a dead letter, replays it, and cancels a job", { config: NO_STALLS }, async (ui) => {
  const { broker, page, sheet, open, follow, press, see, row, confirm, sizeOf } = ui;
  await seed(broker);
  await open("");
  const worst = page.locator(".troubles li").first();
  assert.match(await worst.innerText(), /Failing\s+\/queue\/payments/);

  await follow("See its dead letters", worst);
  await follow("unknown currency XTS");
  await press(MESSAGE_ID);
  await see("unknown currency XTS", sheet);
  await see(/\n {2}"card": 9007199254740993,\n {2}"amount": 19\.90,/, sheet);
  await press("Replay", sheet);
  await confirm("1 message", "Replay", "Replayed 1 message.");
  await see("Nothing matches");
  assert.equal(await sizeOf(DLQ), 4);
  assert.equal((await broker.admin("/queue", { queue: "/queue/payments" })).enqueued, 9);

  await follow("Jobs");
  await press("Cancel", row("morning-report"));
  await confirm("1 job", "Cancel job", "Cancelled 1 job.");
  await row("morning-report").waitFor({ state: "detached" });
  assert.deepEqual((await broker.admin("/jobs", { id: "morning-report" })).items, []);
});

scenario("replays a group, and tells of dead letters that it skipped", {}, async ({ broker, open, press, see, row, confirm, sizeOf }) => {
  const shop = await seed(broker);
  await open("dead-letters");
  await press("Replay", row("card gateway timed out"));
  await confirm("4 dead letters", "Replay", "Replayed 4 messages.");

  await shop.subscribe("/topic/news", {}, (message) => shop.nack(message, { requeue: false, reason: "not durable" }));
  await shop.send("/topic/news", "Extra");
  await see("not durable");
  await press("Replay all");
  await confirm("2 waiting messages", "Replay", "Replayed 1 message. Skipped 1 message");
  assert.equal(await sizeOf(DLQ), 1);
});

scenario("browses, moves, deletes and purges", { expected: /status of 400/ }, async (ui) => {
  const { broker, page, open, press, see, row, confirm, sizeOf } = ui;
  await seed(broker);
  await open("queue", { queue: "/queue/payments", retries: true });
  assert.match(await row('"order":7105').innerText(), /\t2\tin (9|10) min/);

  await open("queue", { queue: "/queue/invoices" });
  await press("Disconnect");
  await confirm("10 unacknowledged messages", "Disconnect", "Disconnected invoicer.");
  await see("No consumer");
  await press("Next");
  await see('"invoice":52050');
  await row('"invoice":52051').getByRole("checkbox").check();
  await row('"invoice":52052').getByRole("checkbox").check();
  await press("Delete");
  await confirm("2 messages", "Delete", "Deleted 2 messages.");

  await page.getByLabel("Selector").fill("region = ");
  await press("Filter");
  await see("Write a condition such as", page.getByRole("alert"));
  await page.getByLabel("Selector").fill("region = 'us'");
  await press("Filter");
  await press("Move all");
  await page.getByLabel("To queue").fill("/queue/parked");
  await confirm("34 matching messages", "Move", "Moved 34 messages to /queue/parked.");

  await open("queue", { queue: "/queue/parked" });
  await press("Purge");
  await press("Go back");
  assert.equal(await sizeOf("/queue/parked"), 34);
  await press("Purge");
  await confirm("34 waiting messages", "Purge", "Deleted 34 messages.");

  await open("queue", { queue: "/queue/invoices" });
  await see("/queue/invoices", page.getByRole("heading"));
  await press("Delete queue");
  await confirm("104 waiting messages", "Delete", "Deleted /queue/invoices.");
  assert.equal(await sizeOf("/queue/invoices"), 0);
});

scenario("sends binary, shows it as hex, and downloads all of a long body", {}, async ({ page, sheet, open, press, see }) => {
  const body = Buffer.alloc(300_000, "ff0041", "hex");
  await open("queue", { queue: "/queue/blobs" });
  await press("Send a message");
  await page.getByRole("textbox", { name: "Body" }).fill(body.toString("base64"));
  await page.getByLabel("base64").check();
  await page.getByLabel("Headers").fill("link: a:b");
  await press("Send");
  await press(MESSAGE_ID);
  await see("first 256 KiB of 293 KiB", sheet);
  await see("a:b", sheet);
  assert.match(await sheet.locator("pre").textContent(), /^000000 {2}ff 00 41 ff .* \.\.A\.\.A/);
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download")]);
  assert.ok(body.equals(await readFile(await download.path())));
});

scenario("runs, reschedules and cancels jobs by filter", {}, async ({ broker, page, open, press, see, row, confirm, sizeOf }) => {
  await seed(broker);
  await open("jobs");
  await press("Run now", row("morning-report"));
  await confirm("keeps its schedule", "Run now", "Ran job morning-report.");
  assert.equal(await sizeOf("/queue/reports"), 1);

  await press("Reschedule", row("reminder-7100"));
  await page.getByLabel("Next firing").fill("2099-01-01T05:30");
  await confirm("reminder-7100", "Reschedule", "2099-01-01 05:30:00");
  assert.equal((await broker.admin("/jobs", { id: "reminder-7100" })).items[0].due, Date.UTC(2099, 0, 1));

  await page.getByRole("searchbox").fill("/queue/mail.>");
  await press("Filter");
  await page.getByRole("combobox").selectOption("week");
  await row("reminder-7100").waitFor({ state: "detached" });
  await press("Cancel all matching");
  await confirm("8 matching jobs", "Cancel jobs", "Cancelled 8 jobs.");
  await see("Nothing matches");
  assert.equal((await broker.admin("/overview")).jobs, 3);
});

scenario("follows a selector through a long queue, and can be stopped", {}, async ({ broker, page, open, press, see }) => {
  const client = await Client.connect(broker, "bulk");
  await times(40, (index) => client.send("/queue/long", `part ${index} `.padEnd(1 << 20, "x"), { part: index }));
  const laterParts = (url) => url.searchParams.has("from");
  await page.route(laterParts, () => {});
  await open("queue", { queue: "/queue/long", selector: "part = '39'" });
  await see("Reading part 2");
  await press("Stop");
  await see("Stopped before the end");
  await page.unroute(laterParts);
  await press("Reload");
  await see("part 39 x");
});

scenario("works by keyboard, and a refresh takes neither focus, selection nor place", {}, async (ui) => {
  const { broker, page, sheet, open, see, row, sizeOf } = ui;
  const shop = await seed(broker);
  const { keyboard } = page;
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  async function tabTo(label) {
    for (let presses = 0; !label.test(await focused()); presses++) {
      assert.ok(presses < 30, `Tab does not reach ${label}`);
      await keyboard.press("Tab");
    }
  }

  await open("");
  await see("Needs attention");
  await keyboard.type("gq");
  await page.getByRole("searchbox").waitFor();
  await keyboard.type("/mail");
  await see("1–1 of 1");
  await tabTo(/^\/queue\/mail.outbound$/);
  await keyboard.press("Enter");
  await see("has shipped");
  await tabTo(/^\d+-\d+$/);
  await keyboard.press("Enter");
  await see("Your order 7100", sheet);
  await keyboard.press("Escape");
  assert.match(await focused(), MESSAGE_ID);
  await keyboard.press("Shift+Tab");
  await keyboard.press("Space");
  await keyboard.press("Shift+Tab");
  await keyboard.press("Shift+Tab");
  await keyboard.press("Enter");
  assert.equal(await focused(), "Go back");
  await tabTo(/^Delete$/);
  await keyboard.press("Enter");
  await see("Deleted 1 message.");
  assert.equal(await sizeOf("/queue/mail.outbound"), 37);

  await times(40, (index) => shop.send(`/queue/small.${index}`, ""));
  await open("queues", { sort: "size" });
  await row("/queue/small.21").getByRole("link").selectText();
  await row("/queue/small.20").getByRole("link").evaluate((link) => link.focus());
  const place = () => page.evaluate(() => [scrollY, String(getSelection()), document.activeElement.textContent]);
  const before = await place();
  await times(2, () => shop.send("/queue/small.19", ""));
  await row("/queue/small.19").getByRole("cell", { name: "3", exact: true }).first().waitFor();
  assert.deepEqual((await place()).slice(1), before.slice(1));
  assert.ok(before[0] > 0 && Math.abs((await place())[0] - before[0]) < 50);
});

const USERS = `user = [{ name = "zoë", password = "pä:ß☃", admin = true }, { name = "app", password = "secret" }]`;

scenario("lets an admin log in and out", { config: USERS, expected: /status of 40[13]/ }, async ({ page, open, press, see }) => {
  async function logIn(user, password) {
    await page.getByLabel("User").fill(user);
    await page.getByLabel("Password").fill(password);
    await page.keyboard.press("Enter");
  }
  await open("jobs");
  await logIn("zoë", "guess");
  await see("the password is wrong");
  await logIn("app", "secret");
  await see("User 'app' is no admin.");
  await logIn("zoë", "pä:ß☃");
  await see("No jobs");
  await page.reload();
  await see("zoë");
  await press("Log out");
  await page.getByLabel("Password").waitFor();
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

scenario("keeps hostile names, headers and bodies as text, on a phone", { viewport: { width: 390, height: 844 } }, async (ui) => {
  const { broker, page, sheet, open, follow, press, see } = ui;
  const markup = `"'><img id=planted src=x onerror=alert(1)>&amp;${"W".repeat(80)}`;
  const name = `<b id=planted>&x=%41${"W".repeat(80)}`;
  const client = await Client.connect(broker, markup);
  await client.subscribe(`/topic/${name}`, { "activemq.subscriptionName": markup });
  await client.subscribe(`/queue/${name}`, {}, (message) => client.nack(message, { requeue: false, reason: markup }));
  await client.send(`/queue/${name}`, { [markup]: "</pre><script>alert(1)</script>" }, { [markup]: markup, "content-type": "text/html" });
  await client.send(`/queue/${name}`, markup, { "schedule-id": markup, AMQ_SCHEDULED_DELAY: "1h" });

  async function check(text, scope) {
    await see(text, scope);
    assert.equal(await page.locator("#planted, body script").count(), 0);
    const overflowing = await page.locator("html, dialog, .scroller").evaluateAll((all) => all.filter((box) => box.scrollWidth > box.clientWidth).length);
    assert.equal(overflowing, 0, `${page.url()} is too wide`);
  }
  for (const [address, title, text] of [
    ["", "Overview", name],
    ["queues", "Queues", name],
    ["topics", "Topics", name],
    ["subscriptions", "Subscriptions", markup],
    ["connections", "Connections", markup],
    ["jobs", "Jobs", markup],
    ["dead-letters", "Dead letters", markup],
  ]) {
    await open(address);
    await see(title, page.getByRole("heading", { level: 1 }));
    await check(text);
  }
  await follow(markup);
  await press(MESSAGE_ID);
  await check("</pre><script>alert(1)</script>", sheet);
  await check(markup, sheet.locator(".headers dt"));
  await open("queues");
  await follow(name);
  await check(name, page.getByRole("heading", { level: 1 }));
});

scenario("outlasts a restart of the broker, and rests in a hidden tab", { expected: /net::ERR_|status of 503/ }, async (ui) => {
  const { broker, page, open, see } = ui;
  await seed(broker);
  await open("");
  await see("0/s", page.locator(".legend"));
  await broker.halt();
  await see("The broker does not answer.");
  await broker.resume();
  await page.getByRole("alert").waitFor({ state: "detached" });
  assert.doesNotMatch(await page.locator(".charts").innerHTML(), /NaN|>-\d/);

  const setHidden = (value) => page.evaluate((hidden) => {
    Object.defineProperty(document, "hidden", { value: hidden, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, value);
  await setHidden(true);
  await page.waitForTimeout(500);
  await assert.rejects(page.waitForRequest(/./, { timeout: 3000 }));
  await Promise.all([page.waitForRequest(/overview/), setHidden(false)]);
});

// The page of the outbox may refresh between its deletion and the answer to that.
scenario("shows a link, and lets an operator give up a broker that has gone", { expected: /status of 404/ }, async (ui) => {
  const { broker, page, question, open, see, follow, press } = ui;
  const other = await Broker.start(`[[link]]\nurl = "stomp://${broker.stomp}"`);
  try {
    const subscriber = await Client.connect(other, "archive");
    await subscriber.subscribe("/topic/news", { "activemq.subscriptionName": "all" });
    // The first broker has heard of the subscription once it serves a later one.
    await (await Client.connect(broker, "sender")).send("/queue/probe", "probe");
    await new Promise((resolve) => subscriber.subscribe("/queue/probe", {}, resolve));
    await open("links");
    await see(`Broker ${(await other.admin("/overview")).name}`);
    await see(/^Up$/);
  } finally {
    await other.remove();
  }
  await see(/^Down$/);
  await (await Client.connect(broker, "sender")).send("/topic/news", "waits");
  await follow(/^1$/);
  await see(/^Outbox for /, page.getByRole("heading", { level: 1 }));
  await see("Link down");
  await press("Call back");
  await see("1 waiting message", question);
  await press("Call back", question);
  await see("Called 1 message back.");
  await press("Delete outbox");
  await see("waiting message", question);
  await press("Delete", question);
  await see("No links");
});
