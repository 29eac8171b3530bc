import type { ReplicaJournal } from '../../../dist/node/storage/interfaces.js';
import type { JournalRecord } from '../../../dist/node/storage/journal.js';
import type { ReplicaMetadata } from '../../../dist/protocol/subtransaction.js';
import type { IdRange } from '../../../dist/rpc/state-digest.js';

interface Row {
  metadata: ReplicaMetadata;
  /** The rest of the record. A checkpoint drops it. */
  body?: Omit<JournalRecord, 'metadata'>;
  committed: boolean;
}

/** What the journal has of one repository: its fence, and its records by generation. It is never changed in place. */
export interface Page {
  epoch: number;
  rows: Row[];
}

export interface JournalDisk {
  journal: { written: Map<string, Page>; synced: Map<string, Page> };
  wait(): Promise<void>;
  beforeWrite(): Promise<void>;
}

export const NO_PAGE: Page = { epoch: 0, rows: [] };

/** Stands in for `Journal`, and is tested against it. As in the real journal, one statement runs at a time. */
export class SimulatedJournal implements ReplicaJournal {
  #tail: Promise<unknown> = Promise.resolve();

  /** `onCommit` is called for each record that becomes committed, and `onPrecommit` for each that is precommitted. */
  constructor(
    readonly disk: JournalDisk,
    readonly onCommit: (metadata: ReplicaMetadata) => void = () => {},
    readonly onPrecommit: (repo: string, record: JournalRecord) => void = () => {},
  ) {}

  history(repo: string): ReturnType<ReplicaJournal['history']> {
    return this.#read(() => {
      const { epoch, rows } = this.#page(repo);
      const records = (committed: boolean): JournalRecord[] =>
        rows.flatMap(({ body, metadata, ...row }) =>
          body && row.committed === committed ? { ...body, metadata } : [],
        );
      return { epoch, metadata: this.#metadata(repo), unsynced: records(true), precommitted: records(false).at(-1) };
    });
  }

  summaries(repos: string[]): ReturnType<ReplicaJournal['summaries']> {
    const summary = (repo: string) =>
      [repo, { metadata: this.#metadata(repo), precommitted: this.#pending(repo)?.generation }] as const;
    return this.#read(() => new Map(repos.filter((repo) => this.#page(repo).rows.length > 0).map(summary)));
  }

  unresolved(): Promise<string[]> {
    return this.#read(() => this.#repos().filter((repo) => this.#pending(repo)));
  }

  uncheckpointed(): Promise<string[]> {
    return this.#read(() => this.#repos().filter((repo) => committedOf(this.#page(repo).rows).some((row) => row.body)));
  }

  listRepositories(after: string, limit: number): ReturnType<ReplicaJournal['listRepositories']> {
    return this.#read(() => {
      const held = this.#repos().flatMap((repo) => {
        const metadata = this.#metadata(repo);
        return repo > after && metadata ? { repo, generation: metadata.generation } : [];
      });
      return held.slice(0, limit);
    });
  }

  stateLines({ after, through = '~', limit }: IdRange): Promise<string> {
    return this.#read(() => {
      const lines = this.#repos().flatMap((repo) => {
        const state = repo > after && repo <= through && this.#metadata(repo);
        return state ? `${repo} ${state.generation} ${state.checksum} ${state.round};` : [];
      });
      return lines.slice(0, limit).join('');
    });
  }

  fence(repo: string, epoch: number): Promise<void> {
    return this.#write(repo, (rows) => rows, epoch);
  }

  precommit(repo: string, record: JournalRecord): Promise<void> {
    this.onPrecommit(repo, record);
    return this.#write(repo, (rows) => inserted(rows, record, false));
  }

  commit(repo: string, generation: number): Promise<void> {
    const commit = (row: Row): Row => {
      if (row.metadata.generation !== generation) return row;
      this.onCommit(row.metadata);
      return { ...row, committed: true };
    };
    return this.#write(repo, (rows) => rows.map(commit));
  }

  abort(repo: string): Promise<void> {
    return this.#write(repo, committedOf);
  }

  install(repo: string, record: JournalRecord): Promise<void> {
    this.onCommit(record.metadata);
    return this.#write(repo, (rows) => inserted(committedOf(rows), record, true));
  }

  checkpoint(repo: string, generation: number): Promise<void> {
    const strip = (row: Row): Row => (row.metadata.generation === generation ? { ...row, body: undefined } : row);
    return this.#write(repo, (rows) => rows.filter(({ metadata }) => metadata.generation >= generation).map(strip));
  }

  forget(repo: string): Promise<void> {
    return this.#write(repo, () => []);
  }

  async scrub(): Promise<void> {}

  async sync(): Promise<void> {
    await this.disk.wait();
    this.disk.journal.synced = new Map(this.disk.journal.written);
  }

  #repos(): string[] {
    return [...this.disk.journal.written.keys()].sort();
  }

  #page(repo: string): Page {
    return this.disk.journal.written.get(repo) ?? NO_PAGE;
  }

  #metadata(repo: string): ReplicaMetadata | undefined {
    return this.#page(repo).rows.findLast((row) => row.committed)?.metadata;
  }

  #pending(repo: string): ReplicaMetadata | undefined {
    return this.#page(repo).rows.findLast((row) => !row.committed)?.metadata;
  }

  #read<T>(query: () => T): Promise<T> {
    return this.#inTurn(() => this.disk.wait().then(query));
  }

  #write(repo: string, change: (rows: Row[]) => Row[], epoch?: number): Promise<void> {
    return this.#inTurn(async () => {
      await this.disk.beforeWrite();
      const page = this.#page(repo);
      this.disk.journal.written.set(repo, { epoch: epoch ?? page.epoch, rows: change(page.rows) });
      await this.sync();
    });
  }

  #inTurn<T>(statement: () => Promise<T>): Promise<T> {
    const result = this.#tail.then(statement);
    this.#tail = result.catch(() => {});
    return result;
  }
}

function committedOf(rows: Row[]): Row[] {
  return rows.filter((row) => row.committed);
}

function inserted(rows: Row[], { metadata, ...body }: JournalRecord, committed: boolean): Row[] {
  if (rows.some((row) => row.metadata.generation === metadata.generation)) throw new Error('UNIQUE constraint failed');
  return [...rows, { metadata, body, committed }].sort((a, b) => a.metadata.generation - b.metadata.generation);
}
