// A page with one list, which the broker searches, sorts and pages.

import { get } from "./api.js";
import { number } from "./format.js";
import { amend } from "./router.js";
import { button, empty, heading, input, pager, panel, select, table } from "./widgets.js";

const PAGE_SIZE = 50;
const TYPING_PAUSE_MS = 150;
let typingTimer;

/** `sorts` has a label for each of the API's orders, with the default first. A column may name one as its `sort`. */
export function listing(page, { title, path, sorts, columns, keyOf, hint, tools }) {
  const { search, sort = Object.keys(sorts)[0], offset = 0 } = page.params;
  const sortBy = (order) => amend({ sort: order, offset: null });
  const sortable = (column) => !column.sort ? column : {
    ...column,
    title: button(column.title, () => sortBy(column.sort)),
    sorted: column.sort === sort && (sort === "name" ? "ascending" : "descending"),
  };
  let list;

  function rows() {
    if (list.total === 0) return search ? empty("Nothing matches", `No name contains “${search}”.`) : empty(`No ${title.toLowerCase()}`, hint);
    return [table(columns.map(sortable), list.items, keyOf), offsetPager(list, Number(offset), PAGE_SIZE)];
  }

  return {
    title,
    async refresh() {
      list = await get(path, { search, sort, offset, limit: PAGE_SIZE }, page.signal);
    },
    view: () => [
      heading(title, tools),
      panel(null, [searchBox(`Search ${title.toLowerCase()}`, page), select("Order", sorts, sort, sortBy)], list && rows()),
    ],
  };
}

export function searchBox(label, page) {
  function oninput({ target }) {
    clearTimeout(typingTimer);
    typingTimer = setTimeout(() => target.isConnected && amend({ search: target.value || null, offset: null }), TYPING_PAUSE_MS);
  }
  return input({ type: "search", "aria-label": label, placeholder: label, value: page.params.search, oninput });
}

export function offsetPager({ total, items }, offset, pageSize) {
  const end = offset + items.length;
  return pager(
    `${items.length > 0 ? `${number(offset + 1)}–${number(end)}` : "None"} of ${number(total)}`,
    offset > 0 && (() => amend({ offset: Math.max(0, offset - pageSize) })),
    end < total && (() => amend({ offset: end })));
}
