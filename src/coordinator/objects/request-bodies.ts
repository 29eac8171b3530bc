/**
 * Bounds the memory that the bodies of requests take. A body counts against a budget only once all of it has arrived,
 * so a slow uploader holds nothing that others wait for. Until its turn comes, a large body lies in a spool.
 */

import { ByteBudget } from '../../common/byte-budget.js';
import type { Limits } from '../../common/limits.js';
import { limited } from '../../common/streams.js';
import { requestTooLarge } from '../../git/upload-pack.js';
import { Spool } from './spool.js';
import type { SpoolFolder } from './spool-folder.js';

/** A body up to this size never waits. It is no more than a connection's own buffers hold. */
const SMALL_BYTES = 64 * 1024;
/** How much of the larger bodies is kept in memory until their turn. The rest is spooled. */
const UNSPOOLED = { each: 2 * 2 ** 20, total: 32 * 2 ** 20 };

export interface RequestBody {
  size: number;
  /** It can be read once. */
  chunks: AsyncIterable<Buffer>;
  /** Lets the next body in. Call it when nothing that was made from this body is in use any more. It may be repeated. */
  release(): void;
}

export class RequestBodies {
  readonly #maxBytes: number;
  /** Bodies of up to 1/32 of the limit have a budget of their own, so that they never wait behind the largest. */
  readonly #medium: ByteBudget;
  readonly #large: ByteBudget;
  #unspooledBytes = 0;

  constructor(
    { bodyBytes }: Pick<Limits, 'bodyBytes'>,
    readonly spoolFolder: Pick<SpoolFolder, 'problem'>,
  ) {
    this.#maxBytes = bodyBytes;
    this.#medium = new ByteBudget(bodyBytes / 2, Math.ceil(bodyBytes / 8));
    this.#large = new ByteBudget(2 * bodyBytes, bodyBytes);
  }

  /**
   * Reads `source` to its end, and waits for the body's turn. `ownerOf` says whose share the body counts against. It goes
   * by a repository's ID, because a repository can be asked for under several names.
   */
  async receive(
    source: AsyncIterable<Buffer>,
    ownerOf: () => Promise<string>,
    signal: () => AbortSignal,
  ): Promise<RequestBody> {
    const input = limited(source, this.#maxBytes, () => requestTooLarge(this.#maxBytes));
    const start: Buffer[] = [];
    let size = 0;
    let joined = 0;
    let unspooled = 0;
    let spool: Spool | undefined;
    async function* rest(): AsyncGenerator<Buffer> {
      for await (const chunk of input) {
        size += chunk.length;
        yield chunk;
      }
    }
    async function* chunks(): AsyncGenerator<Buffer> {
      yield* start.splice(0);
      if (spool) yield* spool.read(signal());
    }
    try {
      for (let next = await input.next(); !next.done; next = await input.next()) {
        start.push(next.value);
        size += next.value.length;
        // Each chunk is an object, so a body that arrives byte by byte would take a hundred times its size.
        if (start.length > joined + 256) joined = start.push(Buffer.concat(start.splice(joined)));
        if (size <= SMALL_BYTES) continue;
        this.#unspooledBytes += size - unspooled;
        unspooled = size;
        // Reads must go on while the spool folder is full, so memory then has room for one body of any size.
        const extra = this.spoolFolder.problem ? this.#maxBytes : 0;
        if (size <= UNSPOOLED.each + extra && this.#unspooledBytes <= UNSPOOLED.total + extra) continue;
        spool = new Spool(rest(), this.#maxBytes);
        await spool.filled;
        break;
      }
      const budget = size <= this.#maxBytes / 32 ? this.#medium : this.#large;
      const giveBack = size <= SMALL_BYTES ? undefined : await budget.acquire(await ownerOf(), size, signal());
      let isHeld = true;
      const release = (): void => {
        if (!isHeld) return;
        isHeld = false;
        spool?.refCount.release();
        giveBack?.();
      };
      return { size, chunks: chunks(), release };
    } catch (error) {
      spool?.refCount.release();
      throw error;
    } finally {
      this.#unspooledBytes -= unspooled;
    }
  }
}
