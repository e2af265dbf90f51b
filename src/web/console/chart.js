// A line chart of the recent past. Its legend has the latest values, or those under the pointer.

import { h } from "./dom.js";
import { MINUTE, dateTime, duration } from "./format.js";
import { HISTORY, totals } from "./totals.js";
import { muted } from "./widgets.js";

const SIZE = 100;
/** How far across the charts the pointer is, from 0 to 1. All charts show the same instant. */
let pointer = null;

/** Draws a chart. Each series has a `label`, and a function `value` of a sample. `base` is 1024 for a scale of bytes. */
export function chart({ title, series, format, base = 1000, note }, redraw) {
  const { samples, latest } = totals;
  const span = Math.min(HISTORY, Math.max(1, Math.ceil((latest.now - samples[0].now) / MINUTE)) * MINUTE);
  const top = ceiling(Math.max(...series.flatMap(({ value }) => samples.map((sample) => value(sample) ?? 0))), base);
  const x = (sample) => SIZE * (1 - (latest.now - sample.now) / span);
  const read = (pointer !== null && samples.find((sample) => x(sample) >= pointer * SIZE)) || latest;

  function line({ value }, index) {
    const runs = unbrokenRuns(samples, value);
    const points = (run) => run.map((sample) => `${x(sample).toFixed(2)},${(SIZE * (1 - value(sample) / top)).toFixed(2)}`).join(" ");
    return h("g", { class: `series-${index}` },
      index === 0 && h("path.area", { d: runs.map((run) => `M${x(run[0])},${SIZE} ${points(run)} V${SIZE}Z`).join("") }),
      h("path.line", { d: runs.map((run) => `M${points(run)}`).join("") }));
  }

  function point(event) {
    const { left, width } = event.currentTarget.getBoundingClientRect();
    pointer = event.type === "pointerleave" ? null : (event.clientX - left) / width;
    redraw();
  }

  return h("figure.panel.chart", null,
    h("figcaption", null, h("h2", null, title), muted(note)),
    h("ul.legend", null, series.map(({ label, value }, index) =>
      h("li", { class: `series-${index}` }, muted(label), h("b", null, value(read) === undefined ? "–" : format(value(read)))))),
    h("div.axis", null, format(top)),
    h("svg", { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", "aria-hidden": "true", onpointermove: point, onpointerleave: point },
      h("path.grid", { d: [0, SIZE / 2, SIZE].map((y) => `M0,${y}H${SIZE}`).join("") }),
      series.map(line).toReversed(),
      read !== latest && h("path.cursor", { d: `M${x(read)},0V${SIZE}` })),
    h("div.axis", null, h("span", null, `${duration(span)} ago`), h("span", null, read === latest ? "now" : dateTime(read.now).slice(11))));
}

/** The top of the scale: a round number with some room above `value`. */
function ceiling(value, base) {
  const least = Math.max(value * 1.05, 1);
  const unit = base ** Math.floor(Math.log(least) / Math.log(base));
  return unit * [1, 2, 4, 6, 10, 20, 40, 60, 100, 200, 400, 600, base].find((step) => step * unit >= least);
}

/** Splits the samples where the broker restarted or sampling paused, so that no line is drawn across the gap. */
function unbrokenRuns(samples, value) {
  const runs = [[]];
  for (const sample of samples) {
    if (!sample.rates) runs.push([]);
    if (value(sample) !== undefined) runs.at(-1).push(sample);
  }
  return runs.filter((run) => run.length > 1);
}
