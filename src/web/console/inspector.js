// The side sheet that shows one message or job in full.

import { bytesOf, formatsOf } from "./body.js";
import { openDialog } from "./dialog.js";
import { h } from "./dom.js";
import { bytes, dateTime } from "./format.js";
import { actions, button, facts, muted, problem } from "./widgets.js";

const SHOWN_BYTES = 256 * 1024;

/**
 * `content` has the start of the body, and `fetchBody(size, signal)` gets it again with more, or nothing
 * if it has gone. Each command is a label, a function that resolves to whether it acted, and a class.
 */
export function inspect({ title, content, details, commands, fetchBody }) {
  let shown = content;
  let chosenFormat, error;
  const isWhole = () => bytesOf(shown).length >= shown.body_bytes;

  async function withBody(size, use) {
    try {
      const fuller = isWhole() ? shown : await fetchBody(size, sheet.signal);
      if (fuller) use(fuller);
      else error = { message: "it has left since it was listed", advice: "Only the start of its body is known." };
    } catch (failure) {
      error = failure;
    }
    sheet.redraw();
  }

  function choose(format) {
    chosenFormat = format;
    sheet.redraw();
  }

  function bodyView() {
    const formats = formatsOf(shown);
    const format = chosenFormat ?? Object.keys(formats)[0];
    const choice = (name) => button(name, () => choose(name), { key: name, "aria-pressed": String(name === format) });
    return h("section", null,
      h("header", null,
        h("h3", null, "Body ", muted(isWhole() ? "" : `first ${bytes(bytesOf(shown).length)} of `, bytes(shown.body_bytes))),
        actions(
          Object.keys(formats).length > 1 && h("div.segments", null, Object.keys(formats).map(choice)),
          button("Download", () => withBody(shown.body_bytes, download)))),
      error && problem(error),
      h("pre", { tabindex: 0, class: format.toLowerCase() }, formats[format]()));
  }

  const sheet = openDialog(title, "sheet", ({ close }) => [
    actions(
      commands.map(([label, run, kind]) => button(label, async () => (await run()) && close(), { class: kind })),
      button("Close", close, { class: "last", autofocus: true })),
    facts("dl.pairs", [
      ...details,
      ["Destination", content.destination],
      ["Sent", dateTime(content.timestamp)],
      ["Expires", content.expires && dateTime(content.expires)],
      ["Delivery", `${content.persistent ? "Persistent" : "Transient"}, priority ${content.priority}`],
    ]),
    bodyView(),
    Object.keys(content.headers).length > 0 &&
      h("section", null, h("h3", null, "Headers"), facts("dl.pairs.headers", Object.entries(content.headers))),
  ]);
  withBody(SHOWN_BYTES, (fuller) => (shown = fuller));
}

function download(content) {
  const href = URL.createObjectURL(new Blob([bytesOf(content)], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: `${content.id}.bin` }).click();
  URL.revokeObjectURL(href);
}
