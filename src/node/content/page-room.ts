const PAGE_CHARACTERS = 8 * 2 ** 20;

/** Ends a page early once its JSON is long. Paths, names and messages have no small limit, and escapes lengthen them. */
export class PageRoom {
  #characters = 0;

  constructor(readonly maxCharacters = PAGE_CHARACTERS) {}

  get isFull(): boolean {
    return this.#characters > this.maxCharacters;
  }

  take<T>(item: T): T {
    this.#characters += JSON.stringify(item).length;
    return item;
  }
}
