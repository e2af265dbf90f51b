// A read of a queue that may take many requests, since each covers at most 16 MiB.

import { pages } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { button, problem } from "./widgets.js";

export class Scan {
  /** "waiting", "running", "stopped", "failed" or "complete". */
  state = "waiting";
  #error = null;
  #requests = 0;
  #stopper = null;
  #page;

  constructor(page) {
    this.#page = page;
  }

  /** Whether the read has failed in an outage, so that it is worth running again once the broker answers. */
  get mayRecover() {
    return this.state === "failed" && Boolean(this.#error.isOutage);
  }

  /** Hands each page to `take`, until that returns true or the queue ends. It replaces an earlier run. */
  async run(path, query, take) {
    this.#stopper?.abort();
    const stopper = (this.#stopper = new AbortController());
    const signal = AbortSignal.any([stopper.signal, this.#page.signal]);
    let error = null;
    this.state = "running";
    this.#requests = 0;
    this.#page.redraw();
    try {
      for await (const page of pages(path, query, signal)) {
        this.#requests += 1;
        if (take(page)) break;
        if (page.next) this.#page.redraw();
      }
    } catch (failure) {
      error = failure;
    }
    if (stopper !== this.#stopper) return;
    this.#error = error;
    if (error) this.state = signal.aborted ? "stopped" : "failed";
    else this.state = "complete";
    this.#page.redraw();
  }

  view(found) {
    if (this.state === "failed") return problem(this.#error);
    if (this.state === "stopped") return h("p.progress", null, "Stopped before the end of the queue. There may be more.");
    return this.state === "running" && h("p.progress.delayed", null,
      h("progress", { "aria-label": "Reading the queue" }),
      `Reading part ${this.#requests + 1} of the queue: ${plural(found, "message")} so far.`,
      button("Stop", () => this.#stopper.abort()));
  }
}
