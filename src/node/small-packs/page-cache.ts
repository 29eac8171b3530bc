import { readPart } from '../../common/files.js';

const PAGE_BYTES = 32 * 1024;
const PAGES = 512;

/**
 * Reads parts of files that never change, and remembers the pages that were used last. It keeps no file open, and a
 * slow disk does not block the event loop.
 */
export class PageCache {
  /** The least recently used comes first. */
  readonly #pages = new Map<string, Buffer>();
  #files = 0;

  /** Returns a reader for the file, which shares no pages with earlier readers. It reads less at the file's end. */
  reader(path: string): (offset: number, length: number) => Promise<Buffer> {
    const file = ++this.#files;
    return async (offset, length) => {
      const first = Math.floor(offset / PAGE_BYTES);
      const pages: Buffer[] = [];
      for (let page = first; page * PAGE_BYTES < offset + length; page++) {
        const key = `${file} ${page}`;
        const bytes = this.#pages.get(key) ?? (await readPart(path, PAGE_BYTES, page * PAGE_BYTES));
        this.#pages.delete(key);
        this.#pages.set(key, bytes);
        if (this.#pages.size > PAGES) this.#pages.delete(this.#pages.keys().next().value as string);
        pages.push(bytes);
        if (bytes.length < PAGE_BYTES) break;
      }
      const start = offset - first * PAGE_BYTES;
      return (pages.length === 1 ? (pages[0] as Buffer) : Buffer.concat(pages)).subarray(start, start + length);
    };
  }
}
