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
export const counted = ({ found, exact }, noun) => (exact ? "" : "at least ") + plural(found, noun);
export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");

export function bytes(size) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(size, 1)) / 10));
  return `${rounded.format(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** In its two largest units, such as "3 h 20 min". */
export function duration(millis) {
  const index = UNITS.findIndex(([size]) => millis >= size);
  if (index < 0) return "<1 s";
  const [[size, name], [smallSize, smallName] = []] = UNITS.slice(index);
  const rest = Math.floor((millis % size) / smallSize);
  return `${number(Math.floor(millis / size))} ${name}${rest > 0 ? ` ${rest} ${smallName}` : ""}`;
}

export const period = (millis) => (millis < SECOND ? `${millis} ms` : duration(millis));

export function relative(instant, now) {
  if (Math.abs(instant - now) < SECOND) return "now";
  return instant > now ? `in ${duration(instant - now)}` : `${duration(now - instant)} ago`;
}

/** In the browser's time zone, such as "2026-03-01 09:30:00". */
export function dateTime(instant) {
  const local = new Date(instant - new Date(instant).getTimezoneOffset() * MINUTE);
  return local.getUTCFullYear() <= 9999 ? local.toISOString().slice(0, 19).replace("T", " ") : "after the year 9999";
}
