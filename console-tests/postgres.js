// A PostgreSQL server of a test's own, from Debian's package. It listens only on a socket in its directory.

import { execFile } from "node:child_process";
import { existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";

const VERSIONS = "/usr/lib/postgresql";
// PostgreSQL refuses to run as root.
const AS_ITS_USER = process.getuid() === 0 ? ["setpriv", "--reuid=postgres", "--regid=postgres", "--init-groups"] : [];
const run = promisify(execFile);

export class Postgres {
  #directory = mkdtempSync(join(tmpdir(), "stompede-postgres-"));

  static async start() {
    const server = new Postgres();
    if (AS_ITS_USER.length > 0) await run("chown", ["postgres", server.#directory]);
    await server.#command("initdb", "--no-sync", "--auth=trust", "--username=postgres", "data");
    await server.#command("pg_ctl", "start", "--wait", "--pgdata=data", "--log=log", `--options=-c listen_addresses='' -k ${server.#directory}`);
    return server;
  }

  get url() {
    return `postgres://postgres@${encodeURIComponent(this.#directory)}/postgres`;
  }

  async remove() {
    await this.#command("pg_ctl", "stop", "--pgdata=data", "--mode=immediate");
    rmSync(this.#directory, { recursive: true });
  }

  #command(program, ...options) {
    const path = readdirSync(VERSIONS).map((version) => join(VERSIONS, version, "bin", program)).findLast((candidate) => existsSync(candidate));
    const [first, ...rest] = [...AS_ITS_USER, path, ...options];
    return run(first, rest, { cwd: this.#directory });
  }
}
