// Numbers, sizes and times as people read them.

const plain = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
const UNITS = [[DAY, "d"], [HOUR, "h"], [MINUTE, "min"], [SECOND, "s"]];

export const number = (value) => plain.format(value);
export const compact = (value) => short.format(value);
export const rate = (value) => `${value < 100 ? rounded.format(value) : compact(value)}/s`;
export const plural = (count, noun, nouns = `${noun}s`) => `${number(count)} ${count === 1 ? noun : nouns}`;
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${rounded.format(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** Formats a duration in its two largest units, such as "3 h 20 min". */
export function duration(millis) {
  const index = UNITS.findIndex(([size]) => millis >= size);
  if (index < 0) return "<1 s";
  const [[size, name], [smallSize, smallName] = []] = UNITS.slice(index);
  const rest = Math.floor((millis % size) / smallSize);
  return `${number(Math.floor(millis / size))} ${name}${rest > 0 ? ` ${rest} ${smallName}` : ""}`;
}

/** Formats a duration exactly, in as many units as it takes, such as "1 h 30 s". */
export function period(millis) {
  let rest = millis;
  const parts = [...UNITS, [1, "ms"]].flatMap(([size, name]) => {
    const count = Math.floor(rest / size);
    rest %= size;
    return count > 0 ? `${number(count)} ${name}` : [];
  });
  return parts.join(" ") || "0 ms";
}

export function relative(instant, now) {
  if (Math.abs(instant - now) < SECOND) return "now";
  return instant > now ? `in ${duration(instant - now)}` : `${duration(now - instant)} ago`;
}

export const LOCAL_ZONE = new Intl.DateTimeFormat().resolvedOptions().timeZone;

const CLOCK = { year: "numeric", month: "2-digit", day: "2-digit", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" };
/** Caches a formatter for each time zone, since making one is slow. */
const clocks = new Map();

/** What a clock in the time zone shows, such as "2026-03-01 09:30:00". It throws if the browser does not know the zone. */
export function wallClock(instant, timeZone = LOCAL_ZONE) {
  if (!clocks.has(timeZone)) clocks.set(timeZone, new Intl.DateTimeFormat("en", { ...CLOCK, timeZone }));
  const parts = Object.fromEntries(clocks.get(timeZone).formatToParts(instant).map(({ type, value }) => [type, value]));
  return `${parts.year}-${parts.month}-${parts.day} ${parts.hour}:${parts.minute}:${parts.second}`;
}

/**
 * Formats an instant with its zone, such as "2026-03-01 09:30:00 Europe/Berlin". It uses UTC for a zone that the broker
 * knows and the browser does not.
 */
export function dateTime(instant, timeZone = LOCAL_ZONE) {
  try {
    return `${wallClock(instant, timeZone)} ${timeZone}`;
  } catch {
    return `${wallClock(instant, "UTC")} UTC`;
  }
}
