import { isZeroOid } from '../../git/object-id.js';
import type { Store } from '../../store/store.js';

const PAGE = 200;

/**
 * Yields the object IDs that refs have had since a generation, one page of the log at a time. These are the objects
 * that undoing a force-push needs.
 */
export async function* loggedValues(
  store: Store,
  repo: string,
  generation: number,
  upTo = Number.POSITIVE_INFINITY,
): AsyncGenerator<string[]> {
  for (let after = generation; ; ) {
    const entries = (await store.log(repo, after, PAGE)).filter((entry) => entry.generation <= upTo);
    const values = new Set(entries.flatMap(({ updates }) => updates.flatMap((update) => [update.old, update.new])));
    yield [...values].filter((oid) => !isZeroOid(oid));
    if (entries.length < PAGE) return;
    after = entries.at(-1)?.generation ?? after;
  }
}
