// The list of connections, and closing one.

import { remove } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { listing } from "./listing.js";
import { button, figure, nothing, unseen, when } from "./widgets.js";

const PROTOCOLS = { stomp: "STOMP", websocket: "WebSocket", rest: "REST", link: "Link", bridge: "Bridge" };

const clientName = ({ client_id, id }) => client_id ?? `Connection ${id}`;

export const client = (connection) => [h("span.name", null, clientName(connection)), h("p.muted", null, connection.address)];

export const closeColumn = (page, connectionOf) => ({
  title: unseen("Actions"),
  kind: "number",
  cell: (row) => button("Disconnect", () => askToClose(connectionOf(row)).then(page.refresh), { class: "danger" }),
});

export const connectionsPage = (page) => listing(page, {
  title: "Connections",
  path: "/connections",
  hint: "Clients are listed here while they are connected.",
  sorts: { name: "Oldest first", size: "Most unacknowledged first" },
  keyOf: ({ id }) => id,
  columns: [
    { title: "Client", kind: "main", cell: client },
    { title: "User", kind: "optional", cell: ({ user }) => user ?? nothing },
    { title: "Protocol", kind: "optional", cell: ({ protocol }) => PROTOCOLS[protocol] },
    { title: "Opened", sort: "name", kind: "number optional", cell: ({ opened }) => when(opened) },
    { title: "Subscriptions", kind: "number optional", cell: ({ subscriptions }) => figure(subscriptions) },
    { title: "Unacked", sort: "size", kind: "number", cell: ({ unacknowledged }) => figure(unacknowledged) },
    closeColumn(page, (connection) => connection),
  ],
});

function askToClose(connection) {
  return ask({
    title: "Close the connection",
    text: `Disconnect ${clientName(connection)}? It has ${plural(connection.unacknowledged, "unacknowledged message")}, which will be delivered again. The client may reconnect.`,
    verb: "Disconnect",
    danger: true,
    async perform(_, signal) {
      await remove(`/connections/${encodeURIComponent(connection.id)}`, {}, signal);
      return `Disconnected ${clientName(connection)}.`;
    },
  });
}
