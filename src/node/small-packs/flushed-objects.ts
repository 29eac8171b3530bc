import type { ObjectType } from '../../git/object-id.js';
import type { GitObject, UnpackedObject } from './unpack.js';

const MAX_BYTES = 16 * 2 ** 20;
/** What an object takes in memory, besides its bytes. */
const OVERHEAD = 200;

/** One replica's objects. A body is latin1 text, because a small Buffer keeps the whole pool that it was cut from. */
export type Shelf = Map<string, { type: ObjectType; body: string }>;

/**
 * The objects that a node has written to packs most recently. The next pushes send deltas against them, and reading one
 * back from a pack takes a chain of up to 50 deltas.
 */
export class FlushedObjects {
  /** The oldest comes first. */
  readonly #flushes = new Set<{ shelf: Shelf; oids: string[]; bytes: number }>();
  #bytes = 0;

  /** Leaves out the objects that a delta has already replaced. */
  keep(shelf: Shelf, objects: ReadonlyMap<string, UnpackedObject>): void {
    const replaced = new Set<string | undefined>();
    for (const { delta } of objects.values()) replaced.add(delta?.base);
    const flush = { shelf, oids: [] as string[], bytes: OVERHEAD };
    for (const [oid, { type, body }] of objects) {
      if (replaced.has(oid)) continue;
      shelf.set(oid, { type, body: body.toString('latin1') });
      flush.oids.push(oid);
      flush.bytes += body.length + OVERHEAD;
    }
    this.#flushes.add(flush);
    this.#bytes += flush.bytes;
    for (const oldest of this.#flushes) {
      if (this.#bytes <= MAX_BYTES) break;
      for (const oid of oldest.oids) oldest.shelf.delete(oid);
      this.#flushes.delete(oldest);
      this.#bytes -= oldest.bytes;
    }
  }
}

export function takeFrom(shelf: Shelf, oid: string): GitObject | undefined {
  const kept = shelf.get(oid);
  return kept && { type: kept.type, body: Buffer.from(kept.body, 'latin1') };
}
