// What is wrong with a queue, in plain words, and what to do about it.

import { plural } from "./format.js";
import { href } from "./router.js";
import { badge, link } from "./widgets.js";

export const HOLD_UPS = {
  ordered_retry: {
    label: "Ordered retry",
    tone: "bad",
    cause: "A message has failed, and nothing may pass it.",
    advice: "Mend the consumer, or move or delete that message.",
  },
  retry_delay: {
    label: "Failing",
    tone: "bad",
    cause: "Every waiting message has failed and awaits its retry.",
    advice: "Look in the consumer's log for why it refuses them.",
  },
  no_consumer: {
    label: "No consumer",
    tone: "warn",
    cause: "Nothing is subscribed.",
    advice: "Start a consumer, or check the name that it subscribes to.",
  },
  prefetch_full: {
    label: "Prefetch full",
    tone: "warn",
    cause: "The consumers hold all that they may before they acknowledge.",
    advice: "If they hang, close their connections. If they are busy, add more.",
  },
  slow_connection: {
    label: "Slow connection",
    tone: "warn",
    cause: "A consumer's connection has too much unread or unacknowledged.",
    advice: "Check that client and its network, or close the connection.",
  },
  selector: {
    label: "No selector matches",
    tone: "warn",
    cause: "No consumer's selector matches what waits.",
    advice: "Compare the selectors with the messages' headers.",
  },
  group: {
    label: "Group busy",
    tone: "warn",
    cause: "What waits is behind a message of its group, or waits for the group's consumer.",
    advice: "Look for a consumer that does not acknowledge.",
  },
  rate: {
    label: "Rate limit",
    tone: "info",
    cause: "Deliveries are paced by a rate limit.",
    advice: "If the backlog keeps growing, raise the limit.",
  },
  standby: {
    label: "Standby",
    tone: "info",
    cause: "An exclusive consumer has the queue.",
    advice: "The next takes over when it leaves.",
  },
};

const TONES = ["bad", "warn", "info"];

/** It holds what is on its way to a linked broker. */
export const isOutbox = ({ subscription }) => subscription?.topics === "";

/** Null for a queue that is well. */
export function diagnose(queue) {
  const holdUp = HOLD_UPS[queue.held_up_by];
  if (isOutbox(queue) && queue.consumers === 0) {
    return {
      label: "Link down",
      tone: "bad",
      cause: "What is here waits for the link.",
      advice: "If that broker has gone for good, call the messages back, and then delete the outbox.",
      lead: link("See the links", href("links")),
    };
  }
  if (queue.holds_dead_letters && queue.held_up_by === "no_consumer") {
    return {
      label: "Dead letters",
      tone: "info",
      cause: "Messages that could not be handled are kept here.",
      advice: "Mend the cause, and then replay them.",
      lead: link("Group by cause", href("dead-letters", { search: queue.queue })),
    };
  }
  if (holdUp) return { ...holdUp, lead: leadOf(queue) };
  if (queue.retries > 0) {
    return {
      label: "Retrying",
      tone: "warn",
      cause: `${plural(queue.retries, "message is", "messages are")} up for another attempt.`,
      advice: "Look in the consumer's log for why.",
      lead: leadOf(queue),
    };
  }
  if (!queue.failed_lately) return null;
  return {
    label: "Has failed",
    tone: "warn",
    cause: "A message has failed in the last ten minutes.",
    advice: queue.dead_lettered > 0 ? "Each dead letter says why." : "Look in the consumer's log for why.",
    lead: leadOf(queue),
  };
}

const mildness = (queue) => TONES.indexOf(diagnose(queue).tone);
export const bySeverity = (a, b) => mildness(a) - mildness(b) || b.oldest_age_ms - a.oldest_age_ms;

/** Where to look next. */
function leadOf({ queue, subscription, retries, dead_lettered }) {
  return [
    retries > 0 && link("See its retries", href("queue", { queue, retries: true })),
    dead_lettered > 0 && link("See its dead letters", href("dead-letters", { origin: subscription ? null : queue })),
  ];
}

export function stateOf(queue) {
  const trouble = diagnose(queue);
  if (trouble) return trouble;
  if (queue.size > 0) return { label: "Flowing", tone: "good", cause: "Messages are going out to consumers." };
  if (queue.consumers > 0) return { label: "Up to date", tone: "calm", cause: "Its consumers wait for messages." };
  return { label: "Idle", tone: "calm", cause: "It has no messages and no consumer." };
}

export function stateBadge(queue) {
  const { label, tone, cause } = stateOf(queue);
  return badge(label, tone, cause);
}

export function nameOf({ queue, subscription }) {
  if (!subscription) return queue;
  if (isOutbox({ subscription })) return subscription.name;
  return `${subscription.topics} → ${subscription.name ?? queue.slice(1).replace("/", " ")}`;
}

export const queueLink = (queue) => link(nameOf(queue), href("queue", { queue: queue.queue }), { class: "name" });
