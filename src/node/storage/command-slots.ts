import { setTimeout as sleep } from 'node:timers/promises';
import { Semaphore } from '../../common/async.js';
import type { GitSlots } from './git-slots.js';

const MOVE_AFTER_MS = 1000;

/** Waits for `result`, which depends on other nodes, without blocking a job slot for long. */
export type AwaitPeers = (result: Promise<void>) => Promise<void>;

/**
 * A Git command waits for the other nodes' votes while its process runs. If it kept its job slot meanwhile, nodes whose
 * slots were full of different commands would wait for each other for ever. So a command that has waited for a second
 * moves to a spare slot.
 */
export class CommandSlots {
  readonly #spare: Semaphore;

  constructor(
    readonly jobs: GitSlots,
    spare: number,
  ) {
    this.#spare = new Semaphore(spare, {
      limit: 0,
      refusal: `${spare} Git commands are waiting for other nodes (--max-git-processes)`,
    });
  }

  async run<T>(repo: string, task: (awaitPeers: AwaitPeers) => Promise<T>, signal: AbortSignal): Promise<T> {
    const slot = await this.jobs.acquire('command', repo, signal);
    let held: { release(): void } | undefined = slot;
    const moveToSpare = async (waiting: AbortSignal): Promise<void> => {
      await sleep(MOVE_AFTER_MS, undefined, { signal: waiting });
      await this.#spare.acquire();
      // The task may have failed meanwhile and released its job slot. The spare slot is then not needed.
      (held ?? this.#spare).release();
      held &&= this.#spare;
    };
    const awaitPeers: AwaitPeers = async (result) => {
      const waiting = new AbortController();
      if (held === slot) await Promise.race([result, moveToSpare(waiting.signal)]).finally(() => waiting.abort());
      return result;
    };
    try {
      return await task(awaitPeers);
    } finally {
      held.release();
      held = undefined;
    }
  }
}
