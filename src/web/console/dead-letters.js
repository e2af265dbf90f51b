// The dead letters of each dead-letter queue, grouped by origin and cause.

import { get } from "./api.js";
import { queueLink } from "./diagnosis.js";
import { askToDelete, askToReplay } from "./disposal.js";
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { offsetPager, searchBox } from "./listing.js";
import { amend, href } from "./router.js";
import { Scan } from "./scan.js";
import { actions, button, empty, heading, link, muted, panel, table, unseen, when } from "./widgets.js";

const QUEUES_PER_PAGE = 10;
const MOST_GROUPS = 100;

export function deadLettersPage(page) {
  const { search, origin, offset = 0 } = page.params;
  const tallies = new Map();
  let list;
  // Counting reads every message, so one queue is counted at a time.
  let turn = Promise.resolve();

  function tallyOf({ queue }) {
    if (!tallies.has(queue)) {
      const tally = new Tally(page, { queue, origin });
      tallies.set(queue, tally);
      turn = turn.then(() => tally.count());
    }
    return tallies.get(queue);
  }

  function queues() {
    const holding = list.items.filter(({ size }) => size > 0);
    if (holding.length > 0) return holding.map((queue) => h("div", { key: queue.queue }, tallyOf(queue).view(queue)));
    return panel(null, null, search
      ? empty("Nothing matches", `No queue with “${search}” in its name holds dead letters.`)
      : empty("No dead letters", "A message ends here when its retries run out, it is rejected, or it expires."));
  }

  return {
    title: "Dead letters",
    async refresh() {
      list = await get("/queues", { dead_letters: true, search, sort: "size", offset, limit: QUEUES_PER_PAGE }, page.signal);
    },
    view: () => [
      heading("Dead letters", searchBox("Search dead-letter queues", page)),
      origin && h("div.panel.bar", null, h("span", null, "Only from ", h("b", null, origin)), button("Show all", () => amend({ origin: null }))),
      h("div.stack", null, list && queues()),
      list?.total > QUEUES_PER_PAGE && offsetPager(list, Number(offset), QUEUES_PER_PAGE),
    ],
  };
}

const keyOf = ({ origin, cause }) => JSON.stringify([origin, cause]);

/** The groups of one queue. */
class Tally {
  #page;
  #filter;
  #scan;
  #groups = null;

  constructor(page, filter) {
    this.#page = page;
    this.#filter = filter;
    this.#scan = new Scan(page);
  }

  count() {
    const sums = new Map();
    return this.#scan.run("/dead-letters", this.#filter, ({ items }) => {
      for (const group of items) {
        const { count = 0, newest = 0 } = sums.get(keyOf(group)) ?? {};
        sums.set(keyOf(group), { ...group, count: count + group.count, newest: Math.max(newest, group.newest) });
      }
      this.#groups = [...sums.values()].toSorted((a, b) => b.count - a.count);
    });
  }

  view(queue) {
    const groups = this.#groups ?? [];
    const found = groups.reduce((sum, { count }) => sum + count, 0);
    const replayAll = this.#filter.origin === undefined
      ? () => this.#act(askToReplay, { all: true }, plural(queue.size - queue.in_flight, "message"))
      : () => this.#act(askToReplay, {}, this.#amount(found));
    const tools = actions(button("Count again", () => this.count()), found > 0 && button("Replay all", replayAll));
    return panel([queueLink(queue), " ", muted(plural(queue.size, "message"))], tools,
      this.#scan.view(found),
      groups.length > 0 && table(this.#columns(), groups.slice(0, MOST_GROUPS), keyOf),
      groups.length > MOST_GROUPS && h("footer.pager", null, muted(`The largest ${MOST_GROUPS} of ${number(groups.length)} groups`)),
      this.#groups?.length === 0 && this.#isComplete && empty("None here", "This queue has no such dead letters."));
  }

  get #isComplete() {
    return !this.#scan.running && !this.#scan.stopped && !this.#scan.error;
  }

  #amount(count) {
    return `${this.#isComplete ? "" : "at least "}${plural(count, "dead letter")}`;
  }

  async #act(askTo, choice, amount) {
    if (await askTo({ ...this.#filter, ...choice }, () => amount)) await Promise.all([this.count(), this.#page.refresh()]);
  }

  #columns() {
    const messagesOf = ({ origin, cause }) => href("queue", { queue: this.#filter.queue, origin, cause });
    const command = (label, askTo, { origin, cause, count }, kind) =>
      button(label, () => this.#act(askTo, { origin, cause }, this.#amount(count)), { class: kind });
    return [
      { title: "Cause and origin", kind: "main", cell: (group) => [link(group.cause || "No cause given", messagesOf(group), { class: "name" }), h("p.muted", null, group.origin)] },
      { title: "Count", kind: "number", cell: ({ count }) => number(count) },
      { title: "Newest", kind: "number optional", cell: ({ newest }) => when(newest) },
      { title: unseen("Actions"), kind: "number", cell: (group) => actions(command("Replay", askToReplay, group), command("Delete", askToDelete, group, "danger")) },
    ];
  }
}
