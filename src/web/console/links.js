// The links and bridges to other brokers.

import { get } from "./api.js";
import { h } from "./dom.js";
import { sentence } from "./format.js";
import { href } from "./router.js";
import { totals } from "./totals.js";
import { badge, empty, figure, heading, link, muted, panel, table } from "./widgets.js";

const other = ({ address, broker }) => [h("span.name", null, address), broker && h("p.muted", null, `Broker ${broker}`)];
const kindOf = ({ kind }) => (kind === "link" ? "Link" : "Bridge");
const state = (row) => [badge(row.up ? "Up" : "Down", isTroubled(row) ? "bad" : "good"), row.error && h("p.muted", null, sentence(row.error))];

export const isTroubled = ({ up, error }) => !up || error !== null;
export const troubleLabel = (row) => `${kindOf(row)} ${row.up ? "held up" : "down"}`;
export const linkKey = ({ address, broker }) => `${address} ${broker}`;

const COLUMNS = [
  { title: "To", kind: "main", cell: other },
  { title: "Kind", kind: "optional", cell: kindOf },
  { title: "State", kind: "prose", cell: state },
  { title: "Waiting", kind: "number", cell: ({ waiting, outbox }) => (outbox ? link(figure(waiting), href("queue", { queue: outbox }), { title: "Open its outbox. The rest waits in queues." }) : figure(waiting)) },
  { title: "Sent", kind: "number optional", cell: ({ sent }) => figure(sent) },
  { title: "Received", kind: "number optional", cell: ({ received }) => figure(received) },
];

export function linksPage(page) {
  let links;
  const rows = () => links.length === 0
    ? empty("No links", "A [[link]] or a [[bridge]] in the configuration connects this broker to another.")
    : table(COLUMNS, links, linkKey);
  return {
    title: "Links",
    async refresh() {
      links = await get("/links", {}, page.signal);
    },
    view: () => [heading("Links"), panel(null, totals.latest.name && muted(`This is broker ${totals.latest.name}.`), links && rows())],
  };
}
