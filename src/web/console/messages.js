// A queue's messages, a page at a time. They are read only on request, so that rows hold still while they are chosen.

import { count, get } from "./api.js";
import { preview } from "./body.js";
import { isOutbox } from "./diagnosis.js";
import { allWaitingIn, askToCallBack, askToDelete, askToMove, askToReplay } from "./disposal.js";
import { h } from "./dom.js";
import { bytes, counted, dateTime, number, plural } from "./format.js";
import { inspect } from "./inspector.js";
import { amend } from "./router.js";
import { Scan } from "./scan.js";
import { actions, button, empty, filterBox, muted, nothing, pager, panel, table, when } from "./widgets.js";

const PAGE_SIZE = 50;
const PREVIEW_BYTES = 256;
const ORIGIN = "original-destination";
const CAUSE = "dlqDeliveryFailureCause";

export class MessageList {
  #page;
  #scan;
  #filter;
  #items = [];
  #next = null;
  /** Where each page up to this one starts. */
  #trail = [null];
  #chosen = new Set();
  #isOutbox = false;

  constructor(page) {
    const { queue, selector, origin, cause } = page.params;
    this.#page = page;
    this.#scan = new Scan(page);
    this.#filter = { queue, selector, origin, cause };
  }

  get #onlyRetries() {
    return this.#page.params.retries === "true";
  }

  get #isFiltered() {
    const { selector, origin, cause } = this.#filter;
    return [selector, origin, cause].some((part) => part !== undefined);
  }

  load(trail = this.#trail) {
    const query = { ...this.#filter, retries: this.#onlyRetries, from: trail.at(-1), limit: PAGE_SIZE, body_bytes: PREVIEW_BYTES };
    let found = [];
    this.#trail = trail;
    this.#next = null;
    return this.#scan.run("/messages", query, ({ items, next }) => {
      found = [...found, ...items];
      this.#items = found.slice(0, PAGE_SIZE);
      this.#next = found[PAGE_SIZE]?.position ?? next;
      this.#chosen = new Set(this.#items.map(({ key }) => key).filter((key) => this.#chosen.has(key)));
      return found.length >= PAGE_SIZE;
    });
  }

  async reloadAfter(question) {
    const changed = await question;
    if (changed) Promise.all([this.load(), this.#page.refresh()]);
    return changed;
  }

  view(queue) {
    this.#isOutbox = isOutbox(queue);
    const tab = (label, retries) => button(label, () => amend({ retries }), { "aria-pressed": String(Boolean(retries) === this.#onlyRetries) });
    const tools = [
      h("div.segments", null, tab("Messages", null), tab(`Waiting retries (${number(queue.retries)})`, true)),
      filterBox("Selector", "Selector: region = 'eu'", this.#filter.selector, (selector) => amend({ selector })),
      button("Reload", () => this.load()),
    ];
    const hasRows = this.#items.length > 0;
    return panel(null, tools,
      this.#groupNote(),
      this.#scan.view(this.#items.length),
      hasRows && this.#bulkActions(),
      hasRows ? table(this.#columns(), this.#items, ({ key }) => key) : this.#scan.state === "complete" && this.#nothingFound(),
      (hasRows || this.#next !== null || this.#trail.length > 1) && pager(
        `Page ${this.#trail.length}, ${plural(this.#items.length, "message")}`,
        this.#trail.length > 1 && (() => this.load(this.#trail.slice(0, -1))),
        this.#next !== null && (() => this.load([...this.#trail, this.#next]))));
  }

  #nothingFound() {
    if (this.#isFiltered) return empty("Nothing matches", "No message here passes the filter.");
    if (this.#onlyRetries) return empty("No waiting retries", "A message that fails waits here for its next attempt.");
    return empty("No messages", "None was waiting when the queue was read.");
  }

  #groupNote() {
    const { origin, cause } = this.#filter;
    return (origin ?? cause) !== undefined && h("div.bar", null,
      h("span", null, "Only dead letters", origin && [" from ", h("b", null, origin)], cause && [" with the cause ", h("b", null, cause)]),
      button("Show all", () => amend({ origin: null, cause: null })));
  }

  /** They act on the ticked rows, or else on all that the filter finds. */
  #bulkActions() {
    const bar = (text, commands) => h("div.bar", null, muted(text), actions(commands.map(([label, run, kind]) => button(label, run, { class: kind }))));
    const canReplay = this.#items.some(({ dead_letter }) => dead_letter);
    if (this.#chosen.size > 0) return bar(`${this.#chosen.size} selected`, this.#commandsFor([...this.#chosen], canReplay));
    // The API has no way to choose all retries.
    if (this.#onlyRetries) return bar("Select retries to move or delete them", []);
    if (this.#isFiltered) {
      const amount = async (signal) => counted(await count("/messages", this.#filter, signal), "matching message");
      return bar("All that match, on every page", this.#commands(this.#filter, amount, canReplay, ["Replay all", "Move all", "Delete all"]));
    }
    const { queue } = this.#filter;
    return bar("The whole queue", this.#commands({ queue, all: true }, allWaitingIn(queue), canReplay, ["Replay all", "Move all", "Purge"]));
  }

  #commandsFor(ids, canReplay) {
    return this.#commands({ queue: this.#filter.queue, ids }, () => plural(ids.length, "message"), canReplay, ["Replay", "Move", "Delete"]);
  }

  #commands(choice, amount, canReplay, [replay, move, remove]) {
    const run = (askTo) => () => this.reloadAfter(askTo(choice, amount));
    const first = this.#isOutbox ? ["Call back", run(askToCallBack), "solid"] : canReplay && [replay, run(askToReplay), "solid"];
    return [first, [move, run(askToMove)], [remove, run(askToDelete), "danger"]].filter(Boolean);
  }

  #tickBox(label, messages) {
    const onchange = ({ target }) => {
      messages.forEach(({ key }) => (target.checked ? this.#chosen.add(key) : this.#chosen.delete(key)));
      this.#page.redraw();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked: messages.every(({ key }) => this.#chosen.has(key)), onchange });
  }

  #columns() {
    const hasRetries = this.#items.some(({ due }) => due !== null);
    const hasDeadLetters = this.#items.some(({ dead_letter }) => dead_letter);
    const retryKind = this.#onlyRetries ? "number" : "number optional";
    return [
      { title: this.#tickBox("Select this page", this.#items), kind: "tick", cell: (message) => this.#tickBox(`Select ${message.id}`, [message]) },
      { title: "Id", cell: (message) => button(message.id, () => this.#inspect(message), { class: "link" }) },
      { title: "Body", kind: "main clipped", cell: preview },
      hasDeadLetters && { title: "Origin", kind: "extra text", cell: ({ headers }) => headers[ORIGIN] ?? nothing },
      hasDeadLetters && { title: "Cause", kind: "optional text", cell: ({ headers }) => headers[CAUSE] ?? nothing },
      hasRetries && { title: "Attempt", kind: retryKind, cell: ({ failures }) => number(failures + 1) },
      hasRetries && { title: "Due", kind: retryKind, cell: ({ due }) => (due === null ? nothing : when(due)) },
      { title: "Size", kind: "number optional", cell: ({ body_bytes }) => bytes(body_bytes) },
      { title: "Entered", kind: "number optional", cell: ({ entered }) => when(entered) },
    ];
  }

  #inspect(message) {
    const { queue } = this.#filter;
    inspect({
      title: `${message.dead_letter ? "Dead letter" : "Message"} ${message.id}`,
      content: message,
      commands: this.#commandsFor([message.key], message.dead_letter),
      details: [
        ["Cause", message.dead_letter && message.headers[CAUSE]],
        ["Origin", message.dead_letter && message.headers[ORIGIN]],
        ["Failed attempts", message.failures > 0 && number(message.failures)],
        ["Next attempt", message.due && dateTime(message.due)],
        ["Entered", dateTime(message.entered)],
      ],
      async fetchBody(size, signal) {
        const { items } = await get("/messages", { queue, from: message.position, limit: 1, body_bytes: size }, signal);
        return items.find(({ key }) => key === message.key);
      },
    });
  }
}
