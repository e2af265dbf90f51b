// The broker's totals, and their recent past. The broker keeps no history, so it begins with this tab.

import { get } from "./api.js";
import { MINUTE, SECOND } from "./format.js";

export const HISTORY = 5 * MINUTE;
const SAMPLE_TIMEOUT = 10 * SECOND;

/**
 * The latest sample, and those of the last `HISTORY`. Each is an overview with `rates`, which are null after a restart or a
 * pause.
 */
export const totals = { latest: null, samples: [] };
let clockOffset = 0;

/** The current time by the broker's clock, which this machine's may not match. */
export const now = () => Date.now() + clockOffset;

export async function sampleTotals() {
  const overview = await get("/overview", {}, AbortSignal.timeout(SAMPLE_TIMEOUT));
  clockOffset = overview.now - Date.now();
  totals.latest = { ...overview, rates: ratesBetween(totals.latest, overview) };
  totals.samples = [...totals.samples.filter((old) => old.now > overview.now - HISTORY && old.now < overview.now), totals.latest];
}

function ratesBetween(before, after) {
  const elapsed = after.now - before?.now;
  if (before?.started !== after.started || elapsed <= 0 || elapsed > 2 * SAMPLE_TIMEOUT) return null;
  const perSecond = ([name, count]) => [name, ((count - before.counters[name]) * SECOND) / elapsed];
  return Object.fromEntries(Object.entries(after.counters).map(perSecond));
}
