// A broker of its own for each test, and the browser that looks at it.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { chromium } from "playwright-core";

const BINARY = process.env.STOMPEDE_BINARY ?? fileURLToPath(new URL("../target/debug/stompede", import.meta.url));

export function launchBrowser() {
  const candidates = process.env.PATH.split(delimiter).flatMap((directory) => ["chromium", "chromium-browser"].map((name) => join(directory, name)));
  const executablePath = candidates.find((path) => existsSync(path));
  if (!executablePath) throw new Error("chromium is not on PATH");
  return chromium.launch({ executablePath });
}

export class Broker {
  stomp = "127.0.0.1:0";
  http = "127.0.0.1:0";
  #directory = mkdtempSync(join(tmpdir(), "stompede-console-"));
  #process;

  static async start(config = "") {
    const broker = new Broker();
    writeFileSync(join(broker.#directory, "stompede.toml"), config);
    await broker.resume();
    return broker;
  }

  get url() {
    return `http://${this.http}`;
  }

  /** Starts it with the data and the ports that it last had. */
  resume() {
    const options = ["--config", "stompede.toml", "--data-dir", "data", "--listen", this.stomp, "--http", this.http, "--log-format", "json"];
    this.#process = spawn(BINARY, ["serve", ...options], { cwd: this.#directory, stdio: ["ignore", "pipe", "pipe"] });
    return new Promise((resolve, reject) => {
      const log = [];
      const read = (line) => {
        log.push(line);
        const address = /"address":"([^"]+)"/.exec(line)?.[1];
        if (line.includes("listening for STOMP")) this.stomp = address;
        if (line.includes("listening for HTTP")) resolve((this.http = address));
      };
      [this.#process.stdout, this.#process.stderr].forEach((input) => createInterface({ input }).on("line", read));
      this.#process.on("error", reject).on("close", () => reject(new Error(`the broker ended:\n${log.join("\n")}`)));
    });
  }

  async halt() {
    if (this.#process.kill()) await once(this.#process, "close");
  }

  async remove() {
    await this.halt();
    rmSync(this.#directory, { recursive: true });
  }

  async admin(path, query) {
    const response = await fetch(`${this.url}/api/admin${path}?${new URLSearchParams(query)}`);
    if (!response.ok) throw new Error(await response.text());
    return response.json();
  }
}
