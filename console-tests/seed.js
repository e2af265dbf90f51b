// A shop on a bad day: payments fail, invoices hang, and nobody reads the e-mail queue.

import { Client } from "./stomp.js";

export const times = (count, work) => Promise.all(Array.from({ length: count }, (_, index) => work(index)));

export async function seed(broker) {
  const shop = await Client.connect(broker, "shop");
  await failPayments(broker, shop);

  const invoicer = await Client.connect(broker, "invoicer");
  await invoicer.subscribe("/queue/invoices", { "activemq.prefetchSize": 10 });
  await times(140, (index) => shop.send("/queue/invoices", { invoice: 52_000 + index, lines: [{ sku: "A-17", count: 2 }] }, { region: index % 4 ? "eu" : "us" }));
  await times(37, (index) => shop.send("/queue/mail.outbound", `Your order ${7100 + index} has shipped.`));
  await shop.send("/queue/mail.outbound", Buffer.from("89504e470d0a1a0a0000000d49484452000000100000001008060000001ff3ff61", "hex"));

  const warehouse = await Client.connect(broker, "warehouse");
  await warehouse.subscribe("/queue/orders", {}, warehouse.ack);
  await warehouse.subscribe("/topic/prices.>", { "activemq.subscriptionName": "price-cache" }, warehouse.ack);
  await warehouse.subscribe("/topic/stock", { selector: "site = 'leeds'" }, warehouse.ack);

  const schedule = (id, destination, headers) => shop.send(destination, { task: id }, { "schedule-id": id, ...headers });
  await schedule("morning-report", "/queue/reports", { AMQ_SCHEDULED_CRON: "30 9 * * *", "schedule-timezone": "Europe/Berlin" });
  await schedule("stock-sync", "/topic/stock", { AMQ_SCHEDULED_PERIOD: "45m", AMQ_SCHEDULED_REPEAT: -1 });
  await times(9, (index) => schedule(`reminder-${7100 + index}`, "/queue/mail.reminders", { AMQ_SCHEDULED_DELAY: `${20 + 17 * index ** 2}m` }));
  return shop;
}

/** Makes a dead letter from `queue` for each of the reasons. */
export async function reject(broker, queue, reasons) {
  const worker = await Client.connect(broker, "rejecter");
  const left = [...reasons];
  await times(reasons.length, (index) => worker.send(queue, `letter ${index}`));
  await new Promise((resolve) => worker.subscribe(queue, {}, (message) => {
    const receipt = worker.nack(message, { requeue: false, reason: left.shift() });
    if (left.length === 0) resolve(receipt);
  }));
  await worker.disconnect();
}

/** Five become dead letters, and three wait for a retry. */
async function failPayments(broker, shop) {
  const verdicts = [
    ...Array.from({ length: 4 }, () => ({ requeue: false, reason: "card gateway timed out" })),
    { requeue: false, reason: "unknown currency XTS" },
    ...Array.from({ length: 3 }, () => ({ "redelivery-delay": "10m" })),
  ];
  const worker = await Client.connect(broker, "payment-worker");
  const charge = (index) => `{"order":${7100 + index},"card":9007199254740993,"amount":19.90,"currency":"EUR","tags":["web"]}`;
  await times(verdicts.length, (index) => shop.send("/queue/payments", charge(index), { "content-type": "application/json" }));
  await new Promise((resolve) => worker.subscribe("/queue/payments", {}, (message) => {
    if (verdicts.length === 0) return worker.ack(message);
    const receipt = worker.nack(message, verdicts.shift());
    if (verdicts.length === 0) resolve(receipt);
  }));
}
