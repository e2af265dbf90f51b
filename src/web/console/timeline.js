// When jobs will fire: a lane for each destination, and a mark for each slot of time that has a firing.

import { h } from "./dom.js";
import { DAY, HOUR, MINUTE, dateTime, duration, plural } from "./format.js";
import { now } from "./totals.js";

const SLOTS = 120;
const MOST_LANES = 8;
const TICKS = 4;
const SPANS = [MINUTE, 4 * MINUTE, 20 * MINUTE, HOUR, 4 * HOUR, 12 * HOUR, DAY, 4 * DAY, 8 * DAY, 28 * DAY, 120 * DAY, 400 * DAY];

/** Draws the timeline of `jobs`, which are sorted by due time. With no `fixedSpan`, it is long enough for them all. */
export function timeline(jobs, fixedSpan) {
  const start = now();
  const needed = jobs.at(-1).due - start;
  const span = fixedSpan ?? SPANS.find((round) => round >= needed) ?? needed;
  const slotWidth = span / SLOTS;

  const mark = ({ next, repeats }, slot) => next + repeats > 0 && h("i", {
    class: next > 0 ? "next" : null,
    style: { left: `${(100 * slot) / SLOTS}%`, height: `${Math.min(100, 45 + 20 * Math.log10(next + repeats))}%` },
    title: `${plural(next + repeats, "firing")} from ${dateTime(start + slot * slotWidth)}`,
  });
  const lane = ([name, members]) => h("div.lane", { key: name },
    h("span", { title: name }, name),
    h("div.track", null, firings(members, start, slotWidth).map(mark)));
  const ticks = Array.from({ length: TICKS + 1 }, (_, index) => h("span", null, index === 0 ? "now" : `+${duration((span * index) / TICKS)}`));

  return h("div.timeline", { role: "img", "aria-label": `The firings of the next ${duration(span)}, which the table also lists` },
    lanes(jobs).map(lane),
    h("div.lane", null, h("span"), h("div.axis", null, ticks)));
}

function lanes(jobs) {
  const all = [...Map.groupBy(jobs, (job) => job.destination)];
  if (all.length <= MOST_LANES) return all.toSorted(([a], [b]) => a.localeCompare(b));
  const rest = all.splice(MOST_LANES - 1);
  return [...all, [`${rest.length} others`, rest.flatMap(([, members]) => members)]];
}

/** For each slot, how many jobs fire next in it, and how many of their repeats follow in it. */
function firings(jobs, start, slotWidth) {
  const slots = Array.from({ length: SLOTS }, () => ({ next: 0, repeats: 0 }));
  for (const { due, period_ms, repeat } of jobs) {
    slots[Math.max(0, Math.min(SLOTS - 1, Math.floor((due - start) / slotWidth)))].next += 1;
    if (period_ms === 0) continue;
    const repeatsBy = (slot) => Math.max(0, Math.min(repeat < 0 ? Infinity : repeat, Math.floor((start + slot * slotWidth - due) / period_ms)));
    slots.forEach((counts, slot) => (counts.repeats += repeatsBy(slot + 1) - repeatsBy(slot)));
  }
  return slots;
}
