/** Shares a node's Git processes between repositories, and between kinds of work. */

import { type Deferred, deferred, onAbort } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { Slot } from './slot.js';

/**
 * A job waits only for jobs of other kinds, which it thus cannot crowd out. That is why the two ends of a copy differ,
 * and why a job that serves another repository's job, for a fork or for `fromRepo`, is of the kind `lend`.
 */
export type JobKind = 'read' | 'write' | 'lend' | 'command' | 'mirror' | 'housekeeping' | 'copy-in' | 'copy-out';

export interface GitLimits {
  gitProcesses: number;
  gitQueue: number;
}

/** How many copies a node receives at once, and how many it sends, whichever coordinators ask for them. */
const COPIES_AT_ONCE = 8;
/** For each slot, this many reads and this many writes may have begun. Those without a slot wait for their clients. */
const BEGUN_PER_SLOT = 4;

/** The jobs that hold a slot, and those that have begun, which includes the paused ones. */
interface Usage {
  running: number;
  begun: number;
}

interface Kind extends Usage {
  readonly limit: Usage;
  /** Copies wait outside `--max-git-queue`. The coordinators bound them, and clients must not crowd them out. */
  readonly usesQueue: boolean;
}

/** One repository's jobs of one kind. */
interface Flow extends Usage {
  readonly key: string;
  readonly repo: string;
  readonly kind: Kind;
  readonly starting: Deferred<void>[];
  readonly resuming: Deferred<void>[];
}

/**
 * No kind of work may take all slots, and a repository may take another slot only while it holds fewer than twice as
 * many as are left. So heavy users leave slots free for newcomers. A slot that becomes free goes to the kind that holds
 * the fewest, and within it to the repository that holds the fewest.
 */
export class GitSlots {
  running = 0;
  paused = 0;
  /** The jobs that have not begun. */
  waiting = 0;
  #queued = 0;
  readonly #kinds: Record<JobKind, Kind>;
  /** The flow that was served longest ago comes first. */
  readonly #flows = new Map<string, Flow>();
  readonly #runningByRepo = new Map<string, number>();

  constructor(readonly limits: GitLimits) {
    const slots = limits.gitProcesses;
    const kind = (share: number, begun: number, usesQueue = true): Kind => {
      const limit = { running: Math.max(1, Math.floor(slots * share)), begun };
      return { running: 0, begun: 0, limit, usesQueue };
    };
    this.#kinds = {
      read: kind(3 / 4, BEGUN_PER_SLOT * slots),
      write: kind(3 / 4, BEGUN_PER_SLOT * slots),
      lend: kind(1 / 2, BEGUN_PER_SLOT * slots),
      command: kind(1 / 2, Number.POSITIVE_INFINITY),
      mirror: kind(1 / 4, Number.POSITIVE_INFINITY),
      housekeeping: kind(1 / 8, Number.POSITIVE_INFINITY),
      'copy-in': kind(1 / 8, COPIES_AT_ONCE, false),
      'copy-out': kind(1 / 8, COPIES_AT_ONCE, false),
    };
  }

  async run<T>(kind: JobKind, repo: string, task: (slot: Slot) => Promise<T>, signal: AbortSignal): Promise<T> {
    const slot = await this.acquire(kind, repo, signal);
    try {
      return await task(slot);
    } finally {
      slot.release();
    }
  }

  async acquire(kind: JobKind, repo: string, signal: AbortSignal): Promise<Slot> {
    signal.throwIfAborted();
    const flow = this.#flowOf(kind, repo);
    await this.#wait(flow, flow.starting, signal);
    const change = (running: number, begun: number): void => {
      this.#count(flow, running, begun);
      this.#dispatch();
    };
    return new Slot({
      pause: () => change(-1, 0),
      resume: () => this.#wait(flow, flow.resuming, signal),
      end(isRunning) {
        change(isRunning ? -1 : 0, -1);
      },
    });
  }

  #flowOf(kind: JobKind, repo: string): Flow {
    const key = `${kind} ${repo}`;
    const unused = { running: 0, begun: 0, starting: [], resuming: [] };
    const flow = this.#flows.get(key) ?? { key, repo, kind: this.#kinds[kind], ...unused };
    this.#flows.set(key, flow);
    return flow;
  }

  async #wait(flow: Flow, line: Deferred<void>[], signal: AbortSignal): Promise<void> {
    const turn = deferred();
    line.push(turn);
    if (line === flow.starting) this.#countWaiting(flow, 1);
    this.#dispatch();
    if (this.#queued > this.limits.gitQueue) this.#shed(flow);
    const forget = onAbort(signal, () => this.#refuse(flow, line, turn, signal.reason));
    await turn.promise.finally(forget);
  }

  /** Refuses the newest job of the longest line, so that one repository cannot fill the queue for all the others. */
  #shed(newest: Flow): void {
    let longest = newest;
    for (const flow of this.#flows.values()) {
      if (flow.kind.usesQueue && flow.starting.length > longest.starting.length) longest = flow;
    }
    const { gitProcesses, gitQueue } = this.limits;
    const message = `this request's share of ${gitProcesses} Git processes is in use, and ${gitQueue} requests are waiting (--max-git-processes, --max-git-queue)`;
    const turn = longest.starting.at(-1);
    if (turn) this.#refuse(longest, longest.starting, turn, new ComitiaError('overloaded', message));
  }

  #refuse(flow: Flow, line: Deferred<void>[], turn: Deferred<void>, why: unknown): void {
    const index = line.lastIndexOf(turn);
    if (index < 0) return;
    line.splice(index, 1);
    if (line === flow.starting) this.#countWaiting(flow, -1);
    this.#forgetIfIdle(flow);
    turn.reject(why);
  }

  #dispatch(): void {
    for (let flow = this.#next(); flow; flow = this.#next()) {
      const isNew = flow.resuming.length === 0;
      (isNew ? flow.starting : flow.resuming).shift()?.resolve();
      if (isNew) this.#countWaiting(flow, -1);
      this.#count(flow, 1, Number(isNew));
      this.#flows.delete(flow.key);
      this.#flows.set(flow.key, flow);
    }
  }

  #next(): Flow | undefined {
    let best: Flow | undefined;
    for (const flow of this.#flows.values()) {
      if (!this.#mayRun(flow)) continue;
      if (!best || (flow.kind.running - best.kind.running || flow.running - best.running) < 0) best = flow;
    }
    return best;
  }

  #mayRun({ kind, repo, running, begun, starting, resuming }: Flow): boolean {
    const mayBegin = starting.length > 0 && begun < 2 * (kind.limit.begun - kind.begun);
    if (!mayBegin && resuming.length === 0) return false;
    const left = Math.min(this.limits.gitProcesses - this.running, kind.limit.running - kind.running);
    // The first job of a kind is exempt, so that a repository's reads cannot starve its own writes or repairs.
    return left > 0 && (running === 0 || (this.#runningByRepo.get(repo) ?? 0) < 2 * left);
  }

  #count(flow: Flow, running: number, begun: number): void {
    for (const usage of [flow, flow.kind]) {
      usage.running += running;
      usage.begun += begun;
    }
    this.running += running;
    this.paused += begun - running;
    const ofRepo = (this.#runningByRepo.get(flow.repo) ?? 0) + running;
    if (ofRepo > 0) this.#runningByRepo.set(flow.repo, ofRepo);
    else this.#runningByRepo.delete(flow.repo);
    this.#forgetIfIdle(flow);
  }

  #countWaiting({ kind }: Flow, change: number): void {
    this.waiting += change;
    if (kind.usesQueue) this.#queued += change;
  }

  #forgetIfIdle({ key, begun, starting }: Flow): void {
    if (begun === 0 && starting.length === 0) this.#flows.delete(key);
  }
}
