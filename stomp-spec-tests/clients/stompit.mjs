// stompit, speaking STOMP 1.2 with heart-beats. Arguments: HOST PORT USER PASSWORD.

import assert from "node:assert/strict";
import { PassThrough } from "node:stream";
import { promisify } from "node:util";
import stompit from "stompit";

const [host, port, login, passcode] = process.argv.slice(2);
const client = await promisify(stompit.connect)({
  host,
  port: Number(port),
  connectHeaders: { host, login, passcode, "heart-beat": "1000,1000" },
});

const inbox = new PassThrough({ objectMode: true });
const messages = inbox[Symbol.asyncIterator]();

function subscribe(headers) {
  client.subscribe(headers, (error, message) => {
    assert.ifError(error);
    message.readString("utf-8", (error, body) => {
      assert.ifError(error);
      inbox.write({ headers: message.headers, body });
    });
  });
}

function send(headers, body) {
  return new Promise((onReceipt) => client.send(headers, { onReceipt }).end(body));
}

async function expect(body, headers) {
  const { value: message } = await messages.next();
  assert.deepEqual(message, { body, headers: { ...message.headers, ...headers } });
  return message;
}

await send({ destination: "/queue/work", path: "C:\\temp" }, "héllo");
subscribe({ destination: "/queue/work", id: "work", ack: "client-individual" });
client.ack(await expect("héllo", { path: "C:\\temp" }));

// stompit hides a RECEIPT's headers, so the sender names the job itself.
await send({ destination: "/queue/work", AMQ_SCHEDULED_DELAY: 2000, "schedule-id": "job-1" }, "later");
const job = { scheduledJobId: "job-1" };

subscribe({ destination: "/temp-queue/jobs", id: "jobs" });
await send({
  destination: "/topic/ActiveMQ.Scheduler.Management",
  AMQ_SCHEDULER_ACTION: "BROWSE",
  "reply-to": "/temp-queue/jobs",
});
await expect("later", { ...job, subscription: "jobs", "original-destination": "/queue/work" });

client.nack(await expect("later", { ...job, subscription: "work" }));
client.ack(await expect("later", { ...job, redelivered: "true", JMSXDeliveryCount: "2" }));
client.disconnect(assert.ifError);
