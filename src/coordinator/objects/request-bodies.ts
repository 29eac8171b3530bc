/**
 * Bounds the memory that the bodies of requests take. A body counts against a budget only once all of it has arrived,
 * so a slow uploader holds nothing that others wait for. Until its turn comes, a large body lies in a spool.
 */

import { ByteBudget } from '../../common/byte-budget.js';
import type { Limits } from '../../common/limits.js';
import { limited } from '../../common/streams.js';
import { requestTooLarge } from '../../git/upload-pack.js';
import { Spool } from './spool.js';

/** A body up to this size never waits. It is no more than a connection's own buffers hold. */
const SMALL_BYTES = 64 * 1024;
/** A larger body stays off the disk while there is room, so that ordinary fetches work when the spool folder is full. */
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

  constructor({ bodyBytes }: Pick<Limits, 'bodyBytes'>) {
    this.#maxBytes = bodyBytes;
    this.#medium = new ByteBudget(bodyBytes / 2, Math.ceil(bodyBytes / 8));
    this.#large = new ByteBudget(2 * bodyBytes, bodyBytes);
  }

  /** Reads `source` to its end, and waits for the body's turn. `owner` names the repository that it is meant for. */
  async receive(source: AsyncIterable<Buffer>, owner: string, signal: () => AbortSignal): Promise<RequestBody> {
    const input = limited(source, this.#maxBytes, requestTooLarge(this.#maxBytes));
    const start: Buffer[] = [];
    let size = 0;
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
        if (start.length > 256) start.push(Buffer.concat(start.splice(0)));
        if (size <= SMALL_BYTES) continue;
        this.#unspooledBytes += size - unspooled;
        unspooled = size;
        if (size <= UNSPOOLED.each && this.#unspooledBytes <= UNSPOOLED.total) continue;
        spool = new Spool(rest(), this.#maxBytes);
        await spool.filled;
        break;
      }
      const budget = size <= this.#maxBytes / 32 ? this.#medium : this.#large;
      const giveBack = size <= SMALL_BYTES ? undefined : await budget.acquire(owner, size, signal());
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
