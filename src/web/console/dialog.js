// Modal dialogs, and the notice that says what came of them.

import { h, render } from "./dom.js";
import { actions, button, problem } from "./widgets.js";

const NOTICE_MS = 8000;
let noticeTimer;

export function notify(text) {
  const notice = document.getElementById("notice");
  render(notice, h("p", null, text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => render(notice), NOTICE_MS);
}

/** Shows what `view` returns. The dialog's `signal` is aborted when it closes. */
export function openDialog(title, kind, view) {
  const element = document.body.appendChild(document.createElement("dialog"));
  const closing = new AbortController();
  const dialog = {
    signal: closing.signal,
    close: () => element.close(),
    redraw: () => render(element, h("h2", null, title), view(dialog)),
  };
  element.className = kind;
  element.ariaLabel = title;
  element.addEventListener("close", () => {
    closing.abort();
    element.remove();
    if (document.activeElement === document.body) document.querySelector("main")?.focus({ preventScroll: true });
  });
  dialog.redraw();
  element.showModal();
  return dialog;
}

export function closeDialogs() {
  document.querySelectorAll("dialog").forEach((dialog) => dialog.close());
}

/**
 * Asks before it acts, and stays open to show an error. Resolves to whether anything may have changed.
 * `text` is a string, or a function that first has to count. `perform` gets the values of the fields,
 * and returns what to tell the user.
 */
export function ask({ title, text, fields, verb, danger, perform }) {
  const state = { text: typeof text === "function" ? null : text, ready: typeof text !== "function", working: false, error: null };
  let tried = false;

  async function attempt(work) {
    try {
      await work();
    } catch (error) {
      state.error = error;
    }
    state.working = false;
    dialog.redraw();
  }

  function onsubmit(event) {
    event.preventDefault();
    if (state.working || !state.ready) return;
    Object.assign(state, { working: true, error: null });
    tried = true;
    dialog.redraw();
    attempt(async () => {
      notify(await perform(Object.fromEntries(new FormData(event.target)), dialog.signal));
      dialog.close();
    });
  }

  const dialog = openDialog(title, "question", ({ close }) => h("form", { onsubmit },
    h("p", null, state.ready || state.error ? state.text : "Counting…"),
    h("div.fields", null, fields),
    state.error && problem(state.error),
    actions(
      state.working && h("progress", { "aria-label": "Working" }),
      button(state.working ? "Stop" : "Go back", close),
      h("button", { class: danger ? "danger solid" : "solid", "aria-disabled": String(state.working || !state.ready) }, verb))));

  if (!state.ready) attempt(async () => Object.assign(state, { text: await text(dialog.signal), ready: true }));
  return new Promise((resolve) => dialog.signal.addEventListener("abort", () => {
    if (state.working) notify("Stopped. What was already done stays done.");
    resolve(tried);
  }));
}
