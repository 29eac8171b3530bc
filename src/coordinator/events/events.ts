import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { Condition } from '../../common/async.js';
import { ComitiaError } from '../../common/errors.js';
import { FreshReads } from '../../common/fresh-reads.js';
import { announceAll } from './announce.js';
import { FeedWatch } from './feed-watch.js';
import { feedAll } from './feed-writer.js';
import { LogWatch } from './log-watch.js';
import { Sender, type SenderDeps } from './sender.js';

/** How often the store is polled, to find the decisions of other coordinators. */
const POLL_MS = 250;
const MIN_PAUSE_MS = 20;
const PRUNE_MS = 60_000;

export interface EventDeps extends SenderDeps {
  decisions: Condition;
  retentionMs: number;
}

/** Publishes new log entries: it wakes long polls, fills the feed, and queues and sends the webhooks' deliveries. */
export class Events {
  readonly watch = new LogWatch();
  readonly feedWatch = new FeedWatch(() => this.updateFeed());
  readonly #feedUpdates = new FreshReads(() => this.#updateFeed());
  readonly #holder = randomUUID();
  readonly #senders = new Map<string, Sender>();
  readonly #work = new Condition();
  readonly #never = new Condition();
  #hasWebhooks = false;

  constructor(readonly deps: EventDeps) {}

  start(): void {
    const { routines, store, decisions, retentionMs } = this.deps;
    this.#loop(
      () => decisions,
      () => this.watch.poll(store),
    );
    this.#loop(
      () => decisions,
      () => this.feedWatch.poll(store),
    );
    routines.start('beginning the feed', store.feed.begin().catch(this.#report));
    // While there are no webhooks this loop only polls, so that a write causes no work here.
    this.#loop(
      () => (this.#hasWebhooks ? decisions : this.#never),
      () => this.#announce(),
    );
    this.#loop(
      () => this.#work,
      () => this.#dispatch(),
    );
    const pauseMs = Math.min(PRUNE_MS, retentionMs);
    routines.repeat(
      'pruning deliveries',
      () => pauseMs,
      () => this.#prune(),
    );
  }

  /** Resolves once the feed has every write that was decided before the call. */
  updateFeed(): Promise<void> {
    return this.#feedUpdates.get('');
  }

  async #updateFeed(): Promise<void> {
    const { store, routines } = this.deps;
    await store.feed.begin();
    if (await announceAll(store, routines.signal)) this.#work.notify();
    await feedAll(store, routines.signal);
  }

  /**
   * Runs `task` whenever the condition is notified, and every `POLL_MS`. A notification that arrives while the task is
   * running causes another run.
   */
  #loop(wake: () => Condition, task: () => Promise<void>): void {
    const { routines } = this.deps;
    const run = async (): Promise<void> => {
      while (!routines.signal.aborted) {
        const woken = wake().wait(POLL_MS, routines.signal);
        const began = performance.now();
        await task().catch(this.#report);
        // Pausing for as long as the task took keeps a stream of writes from running it back to back.
        const pauseMs = Math.min(POLL_MS, Math.max(MIN_PAUSE_MS, performance.now() - began));
        await Promise.all([woken, sleep(pauseMs)]);
      }
    };
    routines.start('events', run());
  }

  /**
   * Logs a task's error. An outage of the store is logged at debug level, since the requests that it fails report it.
   */
  readonly #report = (error: unknown): void => {
    const { logger, routines } = this.deps;
    const isExpected = routines.signal.aborted || (error instanceof ComitiaError && error.code === 'unavailable');
    logger[isExpected ? 'debug' : 'error']({ err: error }, 'could not pass events on');
  };

  async #announce(): Promise<void> {
    const { store, routines } = this.deps;
    this.#hasWebhooks = await store.webhooks.any();
    if (this.#hasWebhooks && (await announceAll(store, routines.signal))) this.#work.notify();
  }

  async #dispatch(): Promise<void> {
    const { store, routines } = this.deps;
    for (const [id, sender] of this.#senders) if (sender.isIdle) this.#senders.delete(id);
    if (!this.#hasWebhooks) return;
    const start = (turn: Promise<void>): void =>
      routines.start(
        'delivering',
        turn.then(() => this.#work.notify(), this.#report),
      );
    for (const webhook of await store.webhooks.due(this.#holder)) {
      const sender = this.#senders.get(webhook.id) ?? new Sender(this.deps, webhook, this.#holder, start);
      this.#senders.set(webhook.id, sender);
      await sender.fill();
    }
  }

  async #prune(): Promise<void> {
    const { store, routines, retentionMs, logger } = this.deps;
    // This runs even without webhooks and readers, so that the first of them has little of the log to catch up on.
    await this.updateFeed();
    await store.feed.prune(Date.now() - retentionMs, routines.signal);
    const count = await store.deliveries.prune(Date.now() - retentionMs);
    if (count > 0) logger.warn({ count }, 'log entries have expired before they were delivered');
  }
}
