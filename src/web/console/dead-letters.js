// The dead letters of each dead-letter queue, grouped by origin and cause.

import { get } from "./api.js";
import { queueLink } from "./diagnosis.js";
import { allWaitingIn, askToDelete, askToReplay } from "./disposal.js";
import { h } from "./dom.js";
import { counted, number, plural } from "./format.js";
import { offsetPager, searchBox } from "./listing.js";
import { amend, href } from "./router.js";
import { Scan } from "./scan.js";
import { actions, button, empty, heading, link, muted, panel, table, unseen, when } from "./widgets.js";

const QUEUES_PER_PAGE = 10;
const MOST_GROUPS = 100;
/** A queue up to this size is counted again whenever it changes. */
const CHEAP_BYTES = 1024 * 1024;

export function deadLettersPage(page) {
  const { search, origin, offset = 0 } = page.params;
  const tallies = new Map();
  let list;
  // Counting reads every message, so one queue is counted at a time.
  let turn = Promise.resolve();

  function keepCounted(queue) {
    const isNew = !tallies.has(queue.queue);
    if (isNew) tallies.set(queue.queue, new Tally(page, { queue: queue.queue, origin }));
    const tally = tallies.get(queue.queue);
    tally.queue = queue;
    if (isNew || (tally.isStale && queue.bytes <= CHEAP_BYTES)) turn = turn.then(() => tally.count());
  }

  function queues() {
    const holding = list.items.filter(({ size }) => size > 0);
    if (holding.length > 0) return holding.map((queue) => h("div", { key: queue.queue }, tallies.get(queue.queue).view()));
    return panel(null, null, search
      ? empty("Nothing matches", `No queue with “${search}” in its name holds dead letters.`)
      : empty("No dead letters", "A message ends here when its retries run out, it is rejected, or it expires."));
  }

  return {
    title: "Dead letters",
    async refresh() {
      list = await get("/queues", { dead_letters: true, search, sort: "size", offset, limit: QUEUES_PER_PAGE }, page.signal);
      list.items.forEach(keepCounted);
    },
    view: () => [
      heading("Dead letters", searchBox("Search their queues", page)),
      origin && h("div.panel.bar", null, h("span", null, "Only from ", h("b", null, origin)), button("Show all", () => amend({ origin: null }))),
      h("div.stack", null, list && queues()),
      list?.total > QUEUES_PER_PAGE && offsetPager(list, Number(offset), QUEUES_PER_PAGE),
    ],
  };
}

const keyOf = ({ origin, cause }) => JSON.stringify([origin, cause]);

/** The groups of one queue. */
class Tally {
  /** Its latest report. */
  queue;
  #countedAt;
  #page;
  #filter;
  #scan;
  #groups = null;

  constructor(page, filter) {
    this.#page = page;
    this.#filter = filter;
    this.#scan = new Scan(page);
  }

  get isStale() {
    return this.#scan.state === "complete" && ["size", "enqueued"].some((name) => this.queue[name] !== this.#countedAt[name]);
  }

  count() {
    const sums = new Map();
    this.#countedAt = this.queue;
    return this.#scan.run("/dead-letters", this.#filter, ({ items }) => {
      for (const group of items) {
        const { count = 0, newest = 0 } = sums.get(keyOf(group)) ?? {};
        sums.set(keyOf(group), { ...group, count: count + group.count, newest: Math.max(newest, group.newest) });
      }
      this.#groups = [...sums.values()].toSorted((a, b) => b.count - a.count);
    });
  }

  view() {
    const { queue } = this;
    const groups = this.#groups ?? [];
    const found = groups.reduce((sum, { count }) => sum + count, 0);
    const replayAll = this.#filter.origin === undefined
      ? () => this.#act(askToReplay, { all: true }, allWaitingIn(queue.queue))
      : () => this.#act(askToReplay, {}, () => this.#amount(found));
    const tools = actions(
      this.isStale && queue.bytes > CHEAP_BYTES && muted("It has changed since it was counted."),
      button("Count again", () => this.count()),
      found > 0 && button("Replay all", replayAll));
    return panel([queueLink(queue), muted(" · ", plural(queue.size, "message"))], tools,
      this.#scan.view(found),
      groups.length > 0 && table(this.#columns(), groups.slice(0, MOST_GROUPS), keyOf),
      groups.length > MOST_GROUPS && h("footer.pager", null, muted(`The largest ${MOST_GROUPS} of ${number(groups.length)} groups`)),
      this.#groups?.length === 0 && this.#scan.state === "complete" && empty("None here", "This queue has no such dead letters."));
  }

  #amount(count) {
    if (this.isStale) return `${plural(count, "dead letter")} and any like them that have come since`;
    return counted({ found: count, exact: this.#scan.state === "complete" }, "dead letter");
  }

  async #act(askTo, choice, amount) {
    if (!(await askTo({ ...this.#filter, ...choice }, amount))) return;
    await this.#page.refresh();
    await this.count();
  }

  #columns() {
    const messagesOf = ({ origin, cause }) => href("queue", { queue: this.#filter.queue, origin, cause });
    const command = (label, askTo, { origin, cause, count }, kind) =>
      button(label, () => this.#act(askTo, { origin, cause }, () => this.#amount(count)), { class: kind });
    return [
      { title: "Cause and origin", kind: "main", cell: (group) => [link(group.cause || "No cause given", messagesOf(group), { class: "name" }), h("p.muted", null, group.origin)] },
      { title: "Count", kind: "number", cell: ({ count }) => number(count) },
      { title: "Newest", kind: "number optional", cell: ({ newest }) => when(newest) },
      { title: unseen("Actions"), kind: "number", cell: (group) => actions(command("Replay", askToReplay, group), command("Delete", askToDelete, group, "danger")) },
    ];
  }
}
