import { isZeroOid } from '../../git/object-id.js';
import { fragmentsOf, logPages } from '../../store/log-reader.js';
import type { Store } from '../../store/store.js';

const PAGE = 200;
const VALUES_AT_ONCE = 10_000;

/**
 * Yields the object IDs that refs have had since a generation, a bounded number at a time. These are the objects that
 * undoing a force-push needs.
 */
export async function* loggedValues(
  store: Store,
  repo: string,
  generation: number,
  upTo = Number.POSITIVE_INFINITY,
): AsyncGenerator<string[]> {
  const values = new Set<string>();
  const take = (): string[] => {
    const taken = [...values].filter((oid) => !isZeroOid(oid));
    values.clear();
    return taken;
  };
  for await (const rows of logPages(store, repo, generation, PAGE)) {
    const wanted = rows.filter((row) => row.generation <= upTo);
    for (const row of wanted) {
      for await (const { updates = [] } of fragmentsOf(store, repo, row)) {
        for (const update of updates) values.add(update.old).add(update.new);
        if (values.size >= VALUES_AT_ONCE) yield take();
      }
    }
    yield take();
    if (wanted.length < rows.length) return;
  }
}
