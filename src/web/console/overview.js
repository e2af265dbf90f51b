// The first page: what needs attention, and then how the broker is doing.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { bySeverity, diagnose, queueLink, stateBadge } from "./diagnosis.js";
import { h } from "./dom.js";
import { bytes, duration, number, plural, rate } from "./format.js";
import { pulse } from "./pulse.js";
import { href } from "./router.js";
import { askToSend } from "./send.js";
import { button, empty, heading, link, muted, panel } from "./widgets.js";

const MOST_TROUBLES = 6;

export function overviewPage(page) {
  let troubled;
  return {
    title: "Overview",
    async refresh() {
      const worst = (path) => get(path, { sort: "trouble", limit: MOST_TROUBLES + 1 }, page.signal);
      const lists = await Promise.all(["/queues", "/subscriptions"].map(worst));
      troubled = lists.flatMap((list) => list.items).filter(diagnose).toSorted(bySeverity);
    },
    view: () => [
      heading("Overview", button("Send a message", () => askToSend())),
      troubled && attention(troubled),
      totals(pulse.latest),
      h("div.charts", null, charts(pulse.latest).map((spec) => chart(spec, page.redraw))),
    ],
  };
}

function attention(troubled) {
  if (troubled.length === 0) {
    return panel(null, null, pulse.latest.queues + pulse.latest.subscriptions > 0
      ? empty("All is well", "No queue is failing or held up.")
      : empty("No queues yet", "A queue appears when a client sends or subscribes to it."));
  }
  const more = troubled.length > MOST_TROUBLES &&
    muted("More in ", link("queues", href("queues")), " or ", link("subscriptions", href("subscriptions")));
  return panel("Needs attention", more, h("ul.troubles", null, troubled.slice(0, MOST_TROUBLES).map(trouble)));
}

function trouble(queue) {
  const { cause, advice, lead } = diagnose(queue);
  const age = queue.oldest_age_ms === null ? "" : `, oldest ${duration(queue.oldest_age_ms)}`;
  return h("li", { key: queue.queue },
    h("div", null, stateBadge(queue)),
    h("div", null, queueLink(queue), h("p.muted", null, plural(queue.size, "message"), age)),
    h("div", null, h("p", null, cause), h("p.advice", null, muted(advice), lead)));
}

function totals({ contents, dead_letters, jobs, queues, consumers, connections }) {
  const tile = (label, value, target) => link([muted(label), h("b", null, number(value))], target, { class: "panel" });
  return h("div.tiles", null,
    tile("Messages", contents.size, href("queues", { sort: "size" })),
    tile("Dead letters", dead_letters, href("dead-letters")),
    tile("Jobs", jobs, href("jobs")),
    tile("Queues", queues, href("queues")),
    tile("Consumers", consumers, href("connections")),
    tile("Connections", connections, href("connections")));
}

function charts({ contents, disk_free_bytes }) {
  const counter = (label, name) => ({ label, value: (sample) => sample.rates?.[name] });
  const content = (label, name) => ({ label, value: (sample) => sample.contents[name] });
  const size = (label, name) => ({ format: bytes, base: 1024, series: [{ label, value: (sample) => sample[name] }] });
  return [
    { title: "Rates", format: rate, series: [counter("In", "enqueued"), counter("Acked", "acknowledged"), counter("Failed", "failed")] },
    {
      title: "Backlog",
      note: bytes(contents.bytes),
      format: number,
      series: [content("All", "size"), content("In flight", "in_flight"), content("Retries", "retries")],
    },
    { title: "Memory", ...size("Resident", "memory_bytes") },
    { title: "Disk", note: disk_free_bytes === null ? "In PostgreSQL" : `${bytes(disk_free_bytes)} free`, ...size("Used", "disk_bytes") },
  ];
}
