// The form that sends a message.

import { post } from "./api.js";
import { ask } from "./dialog.js";
import { h } from "./dom.js";
import { field, input } from "./widgets.js";

export function askToSend(to) {
  const lines = (name, rows, props) => h("textarea", { name, rows, spellcheck: "false", ...props });
  return ask({
    title: "Send a message",
    verb: "Send",
    ifUnanswered: "The message may have been sent. Look in its destination before you send it again.",
    fields: [
      field("Destination", input({ name: "destination", value: to, placeholder: "/queue/orders", required: true })),
      field("Body", lines("body", 7, { autofocus: Boolean(to) })),
      h("label.check", null, h("input", { type: "checkbox", name: "base64" }), "The body is binary, written in base64"),
      field("Headers", lines("headers", 3, { value: "persistent:true" }), "One name:value a line. AMQ_SCHEDULED_DELAY:5m makes it a job."),
    ],
    async perform({ destination, body, base64, headers }, signal) {
      const message = { destination, body: base64 ? body.replace(/\s/g, "") : body, base64: Boolean(base64), headers: parseHeaders(headers) };
      const sent = await post("/messages", message, signal);
      if (sent.duplicate) return "The broker dropped it as a duplicate of an earlier message.";
      if (sent.job_id) return `Scheduled job ${sent.job_id} for ${sent.destination}.`;
      return sent.id ? `Sent message ${sent.id} to ${sent.destination}.` : "The broker accepted it, but made no new message.";
    },
  });
}

function parseHeaders(text) {
  return Object.fromEntries(text.split("\n").filter((line) => line.trim()).map((line) => {
    const colon = line.indexOf(":");
    if (colon < 1) throw new Error(`the header "${line}" is not written as name:value`);
    return [line.slice(0, colon).trim(), line.slice(colon + 1).trim()];
  }));
}
