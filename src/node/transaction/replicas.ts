import type { Logger } from 'pino';
import { ComitiaError } from '../../common/errors.js';
import type { Report } from '../../rpc/contract.js';
import { digestOf, type IdRange, repositoriesIn } from '../../rpc/state-digest.js';
import type { ReplicaFolder, ReplicaJournal } from '../storage/interfaces.js';
import { Replica, reportOf } from './replica.js';

/** This many of the replicas that were used last stay open whatever their size, and only they keep a Git process. */
const BUSY_REPLICAS = 128;
/** The memory for the other open replicas. Opening one again costs more than a small push does. */
const RESTING_BYTES = 64 * 2 ** 20;
const IDLE_MS = 300_000;

interface Entry {
  replica: Replica;
  users: number;
  lastUsed: number;
  isResting?: boolean;
}

/** The replicas that are open. Each is opened at its first use, so the node starts quickly however many it has. */
export class Replicas {
  /** How often a replica has been taken out of service since the node started. */
  invariantViolations = 0;
  /** The least recently used comes first. */
  readonly #open = new Map<string, Entry>();

  constructor(
    readonly folderOf: (repo: string) => ReplicaFolder,
    readonly journal: ReplicaJournal,
    readonly logger: Logger,
    readonly hasFolder = (repo: string): boolean => folderOf(repo).folderId() !== undefined,
  ) {}

  /** The replica stays open while `task` runs. */
  async use<T>(repo: string, task: (replica: Replica) => Promise<T>): Promise<T> {
    const entry = this.#open.get(repo) ?? {
      replica: new Replica(repo, this.#folder(repo), this.journal, this.logger, () => this.invariantViolations++),
      users: 0,
      lastUsed: 0,
    };
    this.#open.delete(repo);
    this.#open.set(repo, entry);
    entry.users++;
    entry.isResting = false;
    try {
      return await task(entry.replica);
    } finally {
      entry.users--;
      entry.lastUsed = performance.now();
    }
  }

  locked<T>(repo: string, task: (replica: Replica) => Promise<T>): Promise<T> {
    return this.use(repo, (replica) => replica.locked(() => task(replica)));
  }

  open(): Replica[] {
    return Array.from(this.#open.values(), (entry) => entry.replica);
  }

  async inventory(repos: string[]): Promise<Report[]> {
    const summaries = await this.journal.summaries(repos);
    return repos.map((repo) => {
      const { metadata, precommitted } = summaries.get(repo) ?? {};
      return reportOf(this.#conditionOf(repo, metadata !== undefined), metadata, precommitted);
    });
  }

  async digest(range: IdRange, ifIntact: boolean): Promise<string | null> {
    const lines = await this.journal.stateLines(range);
    if (ifIntact) for (const repo of repositoriesIn(lines)) if (this.#conditionOf(repo, true) !== 'intact') return null;
    return digestOf(lines);
  }

  /**
   * Closes idle replicas, and the least recently used beyond the limit. A replica stays open while it holds a round,
   * is due a checkpoint or is out of service.
   */
  async trim(): Promise<void> {
    const closing: Promise<void>[] = [];
    let room = RESTING_BYTES;
    for (const [rank, entry] of [...this.#open.values()].reverse().entries()) {
      const { replica, users, lastUsed } = entry;
      const isBusy = rank < BUSY_REPLICAS;
      if (!isBusy) room -= replica.bytes;
      if (users > 0 || replica.round || replica.uncheckpointed || replica.isOutOfService) continue;
      if ((!isBusy && room < 0) || performance.now() - lastUsed >= IDLE_MS) {
        this.#open.delete(replica.id);
        // A replay that could not write Git's files has left its objects behind.
        replica.pending.clear();
        closing.push(replica.folder.close());
      } else if (!isBusy && !entry.isResting) {
        entry.isResting = true;
        closing.push(replica.folder.rest());
      }
    }
    await Promise.all(closing);
  }

  /** What can be said of a replica without opening it. */
  #conditionOf(repo: string, isInJournal: boolean): Report['condition'] {
    if (this.#open.get(repo)?.replica.condition === 'damaged') return 'damaged';
    return isInJournal && this.hasFolder(repo) ? 'intact' : 'missing';
  }

  #folder(repo: string): ReplicaFolder {
    if (!/^[0-9a-f]{32}$/.test(repo)) throw new ComitiaError('invalid', 'not a repository ID');
    return this.folderOf(repo);
  }
}
