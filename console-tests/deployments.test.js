// The console over TLS, and through a failover on PostgreSQL.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import { Broker, until } from "./harness.js";
import { Postgres } from "./postgres.js";
import { MESSAGE_ID, scenario } from "./scenario.js";
import { times } from "./seed.js";
import { Client } from "./stomp.js";

async function startWithTls() {
  const broker = new Broker(`
    user = [{ name = "root", password = "secret", admin = true }]
    tls = { certificate = "broker.pem", key = "broker.key", listen = "127.0.0.1:0", http = "127.0.0.1:0" }`);
  const request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -keyout broker.key -out broker.pem";
  execFileSync("openssl", request.split(" "), { cwd: broker.directory, stdio: "pipe" });
  await broker.resume(["stomp", "http", "https"]);
  return broker;
}

scenario("logs in, sends, reads and purges over TLS", { start: startWithTls, ignoreHTTPSErrors: true, expected: /status of 401/ }, async (ui) => {
  const { page, sheet, open, press, see, confirm } = ui;
  const response = await open("queue", { queue: "/queue/secrets" });
  assert.equal((await response.securityDetails()).protocol, "TLS 1.3");
  await page.getByLabel("User").fill("root");
  await page.getByLabel("Password").fill("secret");
  await press("Log in");
  await press("Send a message");
  await page.getByRole("textbox", { name: "Body" }).fill("for your eyes only");
  await press("Send");
  await press(MESSAGE_ID);
  await see("for your eyes only", sheet);
  await press("Close", sheet);
  await press("Purge");
  await confirm("1 waiting message", "Purge", "Deleted 1 message.");
  await press("Delete queue");
  await confirm("0 waiting messages", "Delete", "Deleted /queue/secrets.");
});

/** An active broker and a standby on one database, behind a load balancer that the test points at one of them. */
async function startPair() {
  const postgres = await Postgres.start();
  const config = `store = { url = "${postgres.url}" }`;
  const [first, second] = [await Broker.start(config), new Broker(config)];
  await second.launch(["http"]);
  const sockets = [];
  let target = second;
  const balancer = createServer((socket) => {
    const [host, port] = target.http.split(":");
    sockets.push(socket);
    pipeline(socket, connect({ host, port }), socket, () => {});
  });
  await once(balancer.listen(0, "127.0.0.1").unref(), "listening");
  return {
    first,
    second,
    pointAt(broker) {
      target = broker;
      sockets.splice(0).forEach((socket) => socket.destroy());
    },
    url: `http://127.0.0.1:${balancer.address().port}`,
    admin: (path, query) => second.admin(path, query),
    async remove() {
      balancer.close();
      await Promise.all([first.remove(), second.remove()]);
      await postgres.remove();
    },
  };
}

scenario("goes on through a failover, and counts again before it deletes", { start: startPair, expected: /net::ERR_|status of (409|503)/ }, async (ui) => {
  const { broker, page, question, open, press, see, confirm, sizeOf } = ui;
  const client = await Client.connect(broker.first, "shop");
  await times(3, (index) => client.send("/queue/orders", `order ${index}`));
  await open("queue", { queue: "/queue/orders" });
  await see("This broker is a standby.");
  broker.pointAt(broker.first);
  await see("Active for");
  await press("Purge");
  await see("3 waiting messages", question);
  await client.send("/queue/orders", "order 3");

  await broker.first.halt("SIGKILL");
  await see("The broker does not answer.");
  broker.pointAt(broker.second);
  await until("the failover", () => broker.second.isReady());
  await page.locator("main > .problem").waitFor({ state: "detached" });
  await press("Purge", question);
  await see("has restarted since the messages were counted", question);
  assert.equal(await sizeOf("/queue/orders"), 4);
  await confirm("4 waiting messages", "Purge", "Deleted 4 messages.");
  await see("No messages");
});
