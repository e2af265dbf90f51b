// @stomp/stompjs over WebSocket, speaking STOMP 1.2 with heart-beats. Arguments: HOST HTTP_PORT USER PASSWORD.

import assert from "node:assert/strict";
import { randomUUID } from "node:crypto";
import { PassThrough } from "node:stream";
import { Client, Versions } from "@stomp/stompjs";
import WebSocket from "ws";

const [host, port, login, passcode] = process.argv.slice(2);
const client = new Client({
  webSocketFactory: () => new WebSocket(`ws://${host}:${port}/ws`, Versions.default.protocolVersions()),
  connectHeaders: { login, passcode },
  heartbeatIncoming: 1000,
  heartbeatOutgoing: 1000,
  reconnectDelay: 0,
  onStompError: (frame) => assert.fail(frame.headers.message),
});
await new Promise((resolve) => {
  client.onConnect = resolve;
  client.activate();
});

const inbox = new PassThrough({ objectMode: true });
const messages = inbox[Symbol.asyncIterator]();

function subscribe(destination, headers) {
  client.subscribe(destination, (message) => inbox.write(message), headers);
}

function send(destination, headers, content) {
  const receipt = randomUUID();
  return new Promise((resolve) => {
    client.watchForReceipt(receipt, resolve);
    client.publish({ destination, headers: { ...headers, receipt }, ...content });
  });
}

async function expect(body, headers) {
  const { value: message } = await messages.next();
  assert.deepEqual(Buffer.from(message.binaryBody), Buffer.from(body));
  assert.deepEqual(message.headers, { ...message.headers, ...headers });
  return message;
}

const binaryBody = Uint8Array.from({ length: 100_000 }, (_, index) => index);
await send("/queue/work", { path: "C:\\data" }, { body: "héllo" });
await send("/queue/work", {}, { binaryBody });
subscribe("/queue/work", { id: "work", ack: "client-individual" });
(await expect("héllo", { path: "C:\\data" })).ack();
(await expect(binaryBody, {})).ack();

const receipt = await send("/queue/work", { AMQ_SCHEDULED_DELAY: "2000" }, { body: "later" });
const job = { scheduledJobId: receipt.headers.scheduledJobId };

subscribe("/temp-queue/jobs", { id: "jobs" });
await send("/topic/ActiveMQ.Scheduler.Management", {
  AMQ_SCHEDULER_ACTION: "BROWSE",
  "reply-to": "/temp-queue/jobs",
});
await expect("later", { ...job, subscription: "jobs", "original-destination": "/queue/work" });

(await expect("later", { ...job, subscription: "work" })).nack();
(await expect("later", { ...job, redelivered: "true", JMSXDeliveryCount: "2" })).ack();
await client.deactivate();
