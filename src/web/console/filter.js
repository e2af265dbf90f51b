// The input box for a filter. It is applied by Enter, since a half-typed filter could be an error.

import { h } from "./dom.js";
import { amend, current } from "./router.js";
import { input } from "./widgets.js";

const typedFilter = () => document.querySelector("form.filter input").value.trim() || undefined;

/** Draws the box. `parameter` is the parameter of the page's address that holds the filter. */
export function filterBox(label, placeholder, parameter, page) {
  const apply = (event) => {
    event.preventDefault();
    amend({ [parameter]: typedFilter() });
  };
  const oninput = (event) => event.target.value === "" && apply(event);
  return h("form.filter", { role: "search", onsubmit: apply },
    input({ type: "search", name: "filter", "aria-label": label, placeholder, value: page.params[parameter], oninput }),
    h("button", null, "Filter"));
}

/** Returns the text in the box, and applies it if Enter has not. A command for all matches must use this filter, as it is the one on screen. */
export function applyTypedFilter(parameter) {
  const typed = typedFilter();
  if (typed !== current().params[parameter]) amend({ [parameter]: typed });
  return typed;
}
