import type { Page } from '../api/types.js';

export interface PageOptions {
  /** The size of a page, not of the list. */
  limit?: number;
  cursor?: string;
}

type ItemOf<List> = List extends (infer Item)[] ? Item : never;

/** A list that comes in pages. `for await` gives its items as they arrive, and `await` the pages joined into one. */
export class Listing<Body extends Page, Field extends keyof Body>
  implements AsyncIterable<ItemOf<Body[Field]>>, PromiseLike<Body>
{
  readonly #field: Field;
  readonly #read: (cursor: string | undefined) => Promise<Body>;
  readonly #ofLastPage: (keyof Body)[];

  /** The joined pages have the other fields of the first page, except those in `ofLastPage`. */
  constructor(field: Field, read: (cursor: string | undefined) => Promise<Body>, ofLastPage: (keyof Body)[] = []) {
    this.#ofLastPage = ofLastPage;
    this.#field = field;
    this.#read = read;
  }

  async *pages(): AsyncGenerator<Body> {
    let cursor: string | undefined;
    do {
      const page = await this.#read(cursor);
      cursor = page.next;
      yield page;
    } while (cursor);
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<ItemOf<Body[Field]>> {
    for await (const page of this.pages()) yield* (page[this.#field] ?? []) as ItemOf<Body[Field]>[];
  }

  // biome-ignore lint/suspicious/noThenProperty: it is meant to be awaited
  then<Done = Body, Failed = never>(
    done?: ((body: Body) => Done | PromiseLike<Done>) | null,
    failed?: ((error: unknown) => Failed | PromiseLike<Failed>) | null,
  ): Promise<Done | Failed> {
    return this.#whole().then(done, failed);
  }

  async #whole(): Promise<Body> {
    const pages: Body[] = [];
    for await (const page of this.pages()) pages.push(page);
    const { next, ...first } = pages[0] as Body;
    const last = Object.fromEntries(this.#ofLastPage.map((key) => [key, pages.at(-1)?.[key]]));
    return { ...first, ...last, [this.#field]: pages.flatMap((page) => page[this.#field] ?? []) } as unknown as Body;
  }
}
