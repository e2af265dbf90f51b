// The dialogs that replay, move and delete messages. Each takes a queue's report and a `choice`, which has the API's `ids`,
// `selector`, `origin` and `cause`, or none of them for all waiting messages.

import { post } from "./api.js";
import { nameOf } from "./diagnosis.js";
import { ask } from "./dialog.js";
import { plural } from "./format.js";
import { field, input } from "./widgets.js";

const MOST_IDS_NAMED = 5;

export const isWholeQueue = (choice) => Object.values(choice).every((part) => part === undefined);

/** Counts the chosen messages. The `request` that it returns takes only those, whatever arrives or is given back later. */
export async function countChosen(queue, choice, signal) {
  const request = { queue: queue.queue, ...choice, exact_origin: true, all: isWholeQueue(choice) };
  if (choice.ids) return { count: choice.ids.length, request };
  const { count, as_of } = await post("/messages/delete", { ...request, dry_run: true }, signal);
  return { count, request: { ...request, as_of } };
}

/** Describes a group of dead letters, such as ` from /queue/orders with the cause “timeout”`. */
export function describeGroup({ origin, cause }) {
  const part = (value, ifEmpty, text) => (value === undefined ? "" : ` ${value === "" ? ifEmpty : text}`);
  return part(origin, "of unknown origin", `from ${origin}`) + part(cause, "with no cause given", `with the cause “${cause}”`);
}

function describe(queue, choice, count) {
  const place = `in ${nameOf(queue)}`;
  if (choice.ids) {
    const ids = choice.ids.slice(0, MOST_IDS_NAMED).map((key) => key.split("@")[0]);
    return `${plural(count, "message")} (${ids.join(", ")}${count > ids.length ? ", …" : ""}) ${place}`;
  }
  const [group, selector] = [describeGroup(choice), choice.selector ? ` where ${choice.selector}` : ""];
  const noun = group ? "dead letter" : `${selector ? "matching" : "waiting"} message`;
  return `${plural(count, noun)}${group} ${place}${selector}`;
}

/**
 * Asks for confirmation, and then posts `action`. `text` words the question from a description of the messages, and `tell`
 * words the result from the API's answer.
 */
function askToApply(action, queue, choice, { text, tell, ...question }) {
  return ask({
    ...question,
    prepare: (signal) => countChosen(queue, choice, signal),
    text: ({ count }) => text(describe(queue, choice, count)),
    async perform(fields, signal, { count, request }) {
      const answer = await post(`/messages/${action}`, { ...request, ...fields }, signal);
      const missed = count - answer.count - answer.skipped;
      return tell(answer) + (missed > 0 ? ` ${plural(missed, "message")} had left, or gone out to a consumer.` : "");
    },
  });
}

export const askToReplay = (queue, choice) => askToApply("replay", queue, choice, {
  title: "Replay dead letters",
  text: (messages) => `Replay ${messages}? Each returns to the queue or durable subscription where it failed.`,
  verb: "Replay",
  tell({ count, skipped }) {
    const rest = ` Skipped ${plural(skipped, "message")}: no dead letter, or from an origin that has gone or is closed to you.`;
    return `Replayed ${plural(count, "message")}.${skipped > 0 ? rest : ""}`;
  },
});

export const askToCallBack = (queue, choice) => askToApply("replay", queue, choice, {
  title: "Call messages back",
  text: (messages) => `Call back ${messages}? A queue's returns to its queue here, and a topic's takes another way if there is one. If the other broker has one already, it is delivered twice.`,
  verb: "Call back",
  tell: ({ count }) => `Called ${plural(count, "message")} back.`,
});

export const askToMove = (queue, choice) => askToApply("move", queue, choice, {
  title: "Move messages",
  text: (messages) => `Move ${messages} to the end of another queue? Attempts count from zero again.` +
    (queue.holds_dead_letters ? " A dead letter becomes an ordinary message there, which cannot be replayed." : ""),
  fields: field("To queue", input({ name: "to", placeholder: "/queue/parked", required: true })),
  verb: "Move",
  tell: ({ count, to }) => `Moved ${plural(count, "message")} to ${to}.`,
});

export const askToDelete = (queue, choice) => askToApply("delete", queue, choice, {
  title: isWholeQueue(choice) ? "Purge the queue" : "Delete messages",
  text: (messages) => `Delete ${messages}? This cannot be undone. Any that are out with a consumer, or arrive from now on, stay.`,
  verb: isWholeQueue(choice) ? "Purge" : "Delete",
  danger: true,
  tell: ({ count }) => `Deleted ${plural(count, "message")}.`,
});
