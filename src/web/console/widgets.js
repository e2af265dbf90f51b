// The small parts that pages are made of.

import { h } from "./dom.js";
import { dateTime, number, relative, sentence } from "./format.js";
import { PinnedRows } from "./pinned-rows.js";
import { now } from "./totals.js";

export const button = (label, onclick, props) => h("button", { type: "button", onclick, ...props }, label);
export const link = (label, href, props) => h("a", { href, ...props }, label);
export const badge = (label, tone, title) => h("span.badge", { class: tone, title }, label);
export const muted = (...text) => h("span.muted", null, text);
export const actions = (...buttons) => h("div.actions", null, buttons);
export const nothing = muted("–");

/** Formats a count. A zero is faint, so that the other figures stand out. */
export const figure = (value) => (value === 0 ? muted("0") : number(value));
export const when = (instant) => h("time", { title: dateTime(instant) }, relative(instant, now()));

export const heading = (title, ...tools) => h("header.heading", null, h("h1", null, title), actions(tools));
export const empty = (title, hint) => h("div.empty", null, h("strong", null, title), h("p", null, hint));

export function panel(title, tools, ...content) {
  return h("section.panel", null, (title || tools) && h("header", null, title && h("h2", null, title), tools), content);
}

export function problem({ message, advice }) {
  return h("p.problem", { role: "alert" }, h("strong", null, sentence(message)), " ", advice);
}

export function field(label, control, hint) {
  return h("label.field", null, h("span", null, label), control, hint && h("small", null, hint));
}

export const input = (props) => h("input", { autocomplete: "off", autocapitalize: "off", spellcheck: "false", ...props });

export function select(label, options, value, choose) {
  return h("select", { "aria-label": label, value, onchange: (event) => choose(event.target.value) },
    Object.entries(options).map(([name, text]) => h("option", { value: name }, text)));
}

/** Draws a list of names and values. Pairs with no value are left out. */
export function facts(selector, pairs) {
  const given = pairs.filter(([, value]) => value !== null && value !== undefined && value !== false);
  return h(selector, null, given.map(([name, value]) => h("div", { key: name }, h("dt", null, name), h("dd", null, value))));
}

/**
 * A column has a `title` and a `cell`, and may have a `kind`: the classes of its cells. `keys` is a function that gives
 * a row's key, or a `PinnedRows` if a refresh can move the rows.
 */
export function table(columns, rows, keys) {
  const shown = columns.filter(Boolean);
  const arranged = keys instanceof PinnedRows ? keys.arrange(rows) : rows.map((row) => ({ key: keys(row), row }));
  const tableRow = ({ key, row, hasGone }) => h("tr", { key, inert: hasGone }, shown.map(({ cell, kind }) => h("td", { class: kind }, cell(row))));
  return h("div.scroller", keys.listeners, h("table", null,
    h("thead", null, h("tr", null, shown.map(({ title, kind, sorted }) => h("th", { scope: "col", class: kind, "aria-sort": sorted }, title)))),
    h("tbody", null, arranged.map(tableRow))));
}

export const unseen = (text) => h("span.unseen", null, text);

/** Draws the buttons that turn pages. `back` and `forward` are functions, or false where there is no such page. */
export function pager(summary, back, forward) {
  // A button that is really disabled would lose the keyboard's focus.
  const turn = (label, action) => button(label, action || null, { "aria-disabled": String(!action) });
  return h("footer.pager", null, muted(summary), Boolean(back || forward) && actions(turn("Previous", back), turn("Next", forward)));
}
