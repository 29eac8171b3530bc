/** The rounds that are only in the journal's log, and the entries that they are read from. */

/** A record as it is stored. `facts` is a `ReplicaMetadata` as JSON, and `body` is the rest of the record but its pack. */
export interface Row {
  generation: number;
  committed: number;
  facts: string;
  /** A checkpoint keeps only a replica's newest committed record, and clears its body. */
  body: string | null;
  pack: Uint8Array | null;
}

export type Entry =
  | { kind: 'precommit'; repo: string; row: Row }
  | { kind: 'commit'; repo: string; generation: number }
  | { kind: 'abort'; repo: string };

/** An entry is a line of JSON, and then the bytes of its pack. */
export function formatEntry(entry: Entry): Buffer {
  if (entry.kind !== 'precommit') return Buffer.from(`${JSON.stringify(entry)}\n`);
  const { pack, ...row } = entry.row;
  const line = Buffer.from(`${JSON.stringify({ ...entry, row })}\n`);
  return pack ? Buffer.concat([line, pack]) : line;
}

export function parseEntry(bytes: Buffer): Entry {
  const end = bytes.indexOf('\n') + 1;
  const entry: Entry = JSON.parse(bytes.toString('utf8', 0, end));
  if (entry.kind === 'precommit') entry.row.pack = end < bytes.length ? bytes.subarray(end) : null;
  return entry;
}

/** Each replica's tail: its rows that the tables lack, oldest first. Only the last of them can be precommitted. */
export class Tails extends Map<string, Row[]> {
  /** Whether the entry concerns no row of the tables. */
  covers(entry: Entry): boolean {
    const last = this.get(entry.repo)?.at(-1);
    if (entry.kind === 'precommit') return true;
    return last?.committed === 0 && (entry.kind === 'abort' || last.generation === entry.generation);
  }

  apply(entry: Entry): void {
    const rows = this.get(entry.repo) ?? [];
    const last = entry.kind === 'precommit' ? entry.row : (rows.pop() as Row);
    if (entry.kind !== 'abort') rows.push({ ...last, committed: Number(entry.kind === 'commit') });
    if (rows.length > 0) this.set(entry.repo, rows);
    else this.delete(entry.repo);
  }

  /** The newest committed row of each replica that has one. */
  newest(): { repo: string; generation: number; facts: string }[] {
    return [...this].flatMap(([repo, rows]) => {
      const row = rows.findLast(({ committed }) => committed);
      return row ? { repo, generation: row.generation, facts: row.facts } : [];
    });
  }
}
