import { rangesOf } from '../common/glob.js';
import type { RepositoryQuery, RepositoryRecord, Store } from '../store/store.js';
import { covers, isId, readsEverything } from './authorize.js';
import type { Grant } from './grant.js';

const READ_AT_ONCE = 500;

type Position = { name: string; id: string };

function compare(a: Position, b: Position): number {
  const [left, right] = a.name === b.name ? [a.id, b.id] : [a.name, b.name];
  return left < right ? -1 : Number(left > right);
}

/**
 * Like `store.list`, but only for the repositories that the grant covers. It reads only the ranges of names that the
 * grant's globs can match.
 */
export async function listInScope(store: Store, grant: Grant, query: RepositoryQuery): Promise<RepositoryRecord[]> {
  const repos = [...new Set(grant.scopes.flatMap((scope) => scope.repos))];
  if (query.deleted ? readsEverything(grant) : repos.includes('**')) return store.list(query);
  const { prefix, search = '', deleted, after = { name: '', id: '' }, limit } = query;
  const found = new Map<string, RepositoryRecord>();

  for (const entry of repos.filter(isId)) {
    const record = await store.byId(entry.slice('id:'.length));
    if (!record || record.generation === 0 || (record.deletedAt !== null) !== deleted) continue;
    if (!record.name.toLowerCase().includes(search.toLowerCase())) continue;
    if (record.name.startsWith(prefix) && compare(record, after) > 0 && covers(grant, record))
      found.set(record.id, record);
  }

  const globs = repos.filter((entry) => !isId(entry));
  for (const range of rangesOf(globs, prefix)) {
    let position: Position | undefined = after;
    for (let count = 0; position && count < limit; ) {
      const records = await store.list({ prefix: range, search, deleted, after: position, limit: READ_AT_ONCE });
      for (const record of records.filter((each) => covers(grant, each))) {
        found.set(record.id, record);
        count++;
      }
      position = records[READ_AT_ONCE - 1];
    }
  }
  return [...found.values()].sort(compare).slice(0, limit);
}
