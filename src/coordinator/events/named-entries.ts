/** Reads a repository's log together with the name that the repository had at each entry. */

import type { WriteType } from '../../api/types.js';
import type { RefName } from '../../git/ref-name.js';
import { fragmentsOf } from '../../store/log-reader.js';
import type { LogRow, Store } from '../../store/store.js';

const ENTRIES_AT_ONCE = 100;
const MAX_OUTLINED_REFS = 20;

/** A generation of a repository, and its name then, if that is known. */
export interface Position {
  generation: number;
  name: string | null;
}

export interface NamedEntry {
  row: LogRow;
  type: WriteType;
  /** The refs that the entry updates, unless they are many. */
  refs?: RefName[];
  /** The repository's name just after the write. */
  name: string;
  /** Its name before the write, if the write renamed it while it was live. */
  previousName?: string;
}

export interface NamedPage {
  entries: NamedEntry[];
  /** Where the next page begins. */
  end: Position;
  /** Entries at the start have left the log, because they expired or the repository was purged. */
  hasGap: boolean;
}

/** After such a write any ref may have changed, and generations may have been skipped. */
export function isRecovery(type: WriteType): boolean {
  return type === 'recover' || type === 'accept-data-loss';
}

/** Reads one page of the entries after `start`, and none beyond the generation `through`. */
export async function readNamedEntries(
  store: Store,
  repo: { id: string; name: string },
  start: Position,
  through: number,
): Promise<NamedPage> {
  const rows = (await store.log(repo.id, start.generation, ENTRIES_AT_ONCE)).filter((row) => row.generation <= through);
  const isContinuous = rows[0]?.generation === start.generation + 1;
  const entries: NamedEntry[] = [];
  // A missing entry may have been a rename.
  let before = isContinuous ? start.name : null;
  for (const row of rows) {
    const { type, refs, name = before ?? repo.name } = await outlineOf(store, repo.id, row);
    // The name under which a repository was deleted may have a new owner by the time it is restored.
    const previousName = before === null || before === name || type === 'restore' ? undefined : before;
    entries.push({ row, type, refs, name, previousName });
    before = name;
  }
  const [first] = entries;
  return {
    entries,
    end: { generation: rows.at(-1)?.generation ?? through, name: before ?? repo.name },
    hasGap: !isContinuous && !(first && (first.type === 'create' || isRecovery(first.type))),
  };
}

/** The entry's type, the name that it sets, and its refs. A large entry is not read to its end. */
async function outlineOf(store: Store, repo: string, row: LogRow) {
  const outline: { type: WriteType; name?: string; refs?: RefName[] } = { type: 'push', refs: [] };
  for await (const { type, name, updates = [], updateCount } of fragmentsOf(store, repo, row)) {
    outline.type = type ?? outline.type;
    outline.name ??= name;
    const { refs } = outline;
    if (refs && refs.length + updates.length <= MAX_OUTLINED_REFS) refs.push(...updates.map(({ ref }) => ref));
    else outline.refs = undefined;
    // An entry that states its number of updates has nothing after them.
    if (updateCount !== undefined) return { ...outline, refs: undefined };
  }
  return outline;
}
