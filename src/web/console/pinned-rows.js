// Keeps a table's rows in their places while the pointer is on it, so that a refresh cannot put
// another row's button under a click.

export class PinnedRows {
  #keyOf;
  #shown = [];
  /** The rows that were shown when the pointer entered the table. Null while it is elsewhere. */
  #held = null;
  #element;

  /** The event listeners for the element around the table. A click releases the rows, so that its effect is seen at once. */
  listeners = {
    onpointermove: ({ currentTarget }) => {
      if (!this.isHeld) [this.#held, this.#element] = [this.#shown, currentTarget];
    },
    onclick: () => this.release(),
  };

  constructor(keyOf) {
    this.#keyOf = keyOf;
  }

  get isHeld() {
    return this.#held !== null && this.#element.matches(":hover");
  }

  release() {
    this.#held = null;
  }

  /** Returns `{ key, row, hasGone }` for each row to show. During a hold, new rows go last and those that have gone stay. */
  arrange(rows) {
    if (!this.isHeld) this.release();
    const fresh = new Map(rows.map((row) => [this.#keyOf(row), { key: this.#keyOf(row), row, hasGone: false }]));
    const held = (this.#held ?? []).map((old) => fresh.get(old.key) ?? { ...old, hasGone: true });
    held.forEach(({ key }) => fresh.delete(key));
    this.#shown = [...held, ...fresh.values()];
    return this.#shown;
  }
}
