// Whatever destroys does exactly what its question said.

import assert from "node:assert/strict";
import { DLQ, MESSAGE_ID, scenario } from "./scenario.js";
import { reject, times } from "./seed.js";
import { Client } from "./stomp.js";

const inAnHour = { AMQ_SCHEDULED_DELAY: "1h" };

scenario("acts on the filter that is on screen, even without Enter", {}, async (ui) => {
  const { broker, page, question, open, press, see, confirm, sizeOf } = ui;
  const client = await Client.connect(broker, "shop");
  await times(9, (index) => client.send(index < 3 ? "/queue/mail" : "/queue/mail2", "", inAnHour));
  await open("jobs", { within: "day" });
  await page.getByRole("searchbox").fill("/queue/mail");
  await press("Cancel all matching");
  await see("3 matching jobs, found by “/queue/mail” and due by", question);
  await client.send("/queue/mail", "late", inAnHour);
  await confirm("3 matching jobs", "Cancel jobs", "Cancelled 3 jobs.");
  assert.equal((await broker.admin("/overview")).jobs, 7);

  await times(5, (n) => client.send("/queue/work", "", { n }));
  await open("queue", { queue: "/queue/work" });
  await page.getByLabel("Selector").fill("n < 2");
  await press("Purge");
  await confirm("Delete 2 matching messages in /queue/work where n < 2?", "Delete", "Deleted 2 messages.");
  await see("Nothing matches");
  assert.equal(await sizeOf("/queue/work"), 3);
});

scenario("spares what is given back or arrives while the question waits", { expected: /status of 409/ }, async (ui) => {
  const { broker, question, open, press, see, row, confirm, sizeOf } = ui;
  const worker = await Client.connect(broker, "worker");
  await worker.subscribe("/queue/work");
  await times(40, () => worker.send("/queue/work", "job", { persistent: false }));
  await open("queue", { queue: "/queue/work" });
  await see("In flight", row("job"));
  await press("Purge");
  await see("Delete 0 waiting messages in /queue/work?", question);
  await worker.disconnect();
  await confirm("0 waiting messages", "Purge", "Deleted 0 messages.");

  await press("Delete queue");
  await see("with its 40 waiting messages", question);
  await (await Client.connect(broker, "shop")).send("/queue/work", "late");
  await press("Delete", question);
  await see("Nothing was deleted.", question);
  await see("with its 41 waiting messages", question);
  assert.equal(await sizeOf("/queue/work"), 41);

  await reject(broker, "/queue/pay", Array(12).fill("timeout"));
  await open("dead-letters");
  await press("Delete", row("timeout"));
  await see(`Delete 12 dead letters from /queue/pay with the cause “timeout” in ${DLQ}?`, question);
  await reject(broker, "/queue/pay", Array(6).fill("timeout"));
  await confirm("12 dead letters", "Delete", "Deleted 12 messages.");
  assert.equal(await sizeOf(DLQ), 6);
});

scenario("keeps groups and jobs in their places under the pointer", {}, async ({ broker, page, question, open, see, row }) => {
  const names = () => page.locator("tbody .name").allInnerTexts();
  await reject(broker, "/queue/pay", ["first", "first", "second"]);
  await open("dead-letters");
  await see("second");
  await reject(broker, "/queue/pay", ["second", "second", "third", "third", "third", "third"]);
  await see("third");
  assert.deepEqual(await names(), ["first", "second", "third"]);

  const client = await Client.connect(broker, "shop");
  const schedule = (id, delay) => client.send(`/queue/${id}`, "", { "schedule-id": id, AMQ_SCHEDULED_DELAY: delay });
  await Promise.all([schedule("one", "1h"), schedule("two", "2h"), schedule("three", "3h")]);
  await open("jobs");
  await row("two").getByRole("button", { name: "Cancel" }).hover();
  await Promise.all([schedule("one", 1), schedule("three", "1m"), schedule("four", "2m"), schedule("five", "4h")]);
  await see("/queue/five", row("five"));
  await page.locator("tr[inert]").waitFor();
  assert.deepEqual(await names(), ["one", "two", "three", "four", "five"]);
  await page.mouse.down();
  await page.mouse.up();
  await see("Cancel 1 job, two, for /queue/two?", question);
  await page.locator("tr[inert]").waitFor({ state: "detached" });
  assert.deepEqual(await names(), ["three", "four", "two", "five"]);
});

scenario("says what a disconnection drops, and where a message really goes", { expected: /status of 400/ }, async (ui) => {
  const { broker, page, question, open, press, see, row, confirm } = ui;
  const reader = await Client.connect(broker, "reader");
  await reader.subscribe("/topic/news", { "activemq.prefetchSize": 2 });
  await times(5, () => reader.send("/topic/news", ""));
  await open("connections");
  await press("Disconnect", row("reader"));
  await see(/Disconnect reader \(127\.0\.0\.1:\d+\)\?.* is dropped: 5 messages now/, question);
  assert.doesNotMatch(await question.innerText(), /delivered again/);

  await reject(broker, "/queue/pay", ["timeout"]);
  await open("queue", { queue: DLQ });
  await press("Move all");
  await page.getByLabel("To queue").fill("queue/review");
  await see("becomes an ordinary message", question);
  await press("Move", question);
  await see("Write /queue/review", question);
  await page.getByLabel("To queue").fill("review");
  await confirm("1 waiting message", "Move", "Moved 1 message to /queue/review.");

  await press("Send a message");
  await page.getByRole("textbox", { name: "Destination" }).fill("review");
  await press("Send");
  await see(/^Sent message \S+ to \/queue\/review\.$/);
  await open("queue", { queue: "review" });
  await press(MESSAGE_ID);
  await press("Delete", ui.sheet);
  await see(/Delete 1 message \(\d+-\d+\) in \/queue\/review\?/, question);
});

scenario("warns of a time that has passed, and explains a bad date", {}, async ({ broker, page, question, open, press, see, confirm, sizeOf }) => {
  await (await Client.connect(broker, "shop")).send("/queue/mail", "", { "schedule-id": "reminder", ...inAnHour });
  await open("jobs");
  await press("Reschedule");
  for (const time of ["0026-01-01T10:00", "1970-01-02T10:00", "20266-01-01T10:00"]) {
    await page.getByLabel("Next firing").fill(time);
    await press("Reschedule", question);
    await see("Give a date and time with a year from 2000 to 9999.", question);
  }
  await page.getByLabel("Next firing").fill("2020-01-01T10:00");
  await confirm("That time has passed, so the job will fire at once.", "Fire now", "Job reminder fires now.");
  await see("No jobs");
  assert.equal(await sizeOf("/queue/mail"), 1);
});
