// Replaying, moving and deleting messages. A `choice` is the API's, and `amount(signal)` says in words
// how many messages it holds.

import { get, post } from "./api.js";
import { ask } from "./dialog.js";
import { plural } from "./format.js";
import { field, input } from "./widgets.js";

/** The amount of a whole queue, as it is when the question is asked. */
export const allWaitingIn = (queue) => async (signal) => {
  const { size, in_flight } = await get("/queue", { queue }, signal);
  return plural(size - in_flight, "waiting message");
};

export function askToReplay(choice, amount) {
  return ask({
    title: "Replay dead letters",
    text: async (signal) => `Send ${await amount(signal)} back for another try? Each returns to the queue or durable subscription where it failed.`,
    verb: "Replay",
    async perform(_, signal) {
      const { count, skipped } = await post("/messages/replay", choice, signal);
      const rest = ` Skipped ${plural(skipped, "message")}: no dead letter, or from an origin that has gone or is closed to you.`;
      return `Replayed ${plural(count, "message")}.${skipped > 0 ? rest : ""}`;
    },
  });
}

export function askToCallBack(choice, amount) {
  return ask({
    title: "Call messages back",
    text: async (signal) => `Call ${await amount(signal)} back? A queue's returns to its queue here, and a topic's takes another way if there is one. If the other broker has one already, it is delivered twice.`,
    verb: "Call back",
    async perform(_, signal) {
      const { count } = await post("/messages/replay", choice, signal);
      return `Called ${plural(count, "message")} back.`;
    },
  });
}

export function askToMove(choice, amount) {
  return ask({
    title: "Move messages",
    text: async (signal) => `Move ${await amount(signal)} to the end of another queue? Attempts count from zero again.`,
    fields: field("To queue", input({ name: "to", placeholder: "/queue/parked", required: true })),
    verb: "Move",
    async perform({ to }, signal) {
      return outcome("Moved", choice, await post("/messages/move", { ...choice, to }, signal));
    },
  });
}

export function askToDelete(choice, amount) {
  return ask({
    title: choice.all ? "Purge the queue" : "Delete messages",
    text: async (signal) => `Delete ${await amount(signal)} from ${choice.queue}? This cannot be undone. Any that are out with a consumer stay.`,
    verb: choice.all ? "Purge" : "Delete",
    danger: true,
    perform: async (_, signal) => outcome("Deleted", choice, await post("/messages/delete", choice, signal)),
  });
}

function outcome(verb, { ids }, { count }) {
  const missed = (ids?.length ?? count) - count;
  return `${verb} ${plural(count, "message")}.${missed > 0 ? ` ${plural(missed, "message")} had left, or gone out to a consumer.` : ""}`;
}
