import { setTimeout as sleep } from 'node:timers/promises';
import type { Logger } from 'pino';
import type { WebhookEvent } from '../../api/webhooks.js';
import { type AllowedHost, isAllowedHost } from '../../common/allowed-hosts.js';
import { stringifyFragments } from '../../common/json-parts.js';
import type { Routines } from '../../common/routines.js';
import type { Delivery } from '../../store/deliveries.js';
import { fragmentsOf } from '../../store/log-reader.js';
import type { LogRow, Store } from '../../store/store.js';
import type { Webhook } from '../../store/webhooks.js';
import { eventView } from './entry-view.js';
import { post } from './post.js';
import { wants } from './webhook-filter.js';

const REPOSITORIES_AT_ONCE = 8;
/** After this many deliveries, a repository gives up its slot to other repositories. */
const ENTRIES_PER_TURN = 100;
const LEASE_MS = 6000;
const RENEW_MS = 2000;
const FIRST_RETRY_MS = 1000;
const LONGEST_RETRY_MS = 300_000;
const HOST_NOT_ALLOWED = 'the operator no longer allows this host (--webhook-host)';

export interface SenderDeps {
  store: Store;
  logger: Logger;
  routines: Routines;
  webhookHosts: readonly AllowedHost[];
}

/**
 * Sends one webhook's deliveries, while this coordinator holds the webhook's lease in the store. A repository's next
 * entry is sent only after the receiver has accepted the previous entry.
 */
export class Sender {
  readonly #busy = new Set<string>();
  #leasedAt = Number.NEGATIVE_INFINITY;

  constructor(
    readonly deps: SenderDeps,
    readonly webhook: Webhook,
    readonly holder: string,
    /** Runs a repository's turn in the background. */
    readonly start: (turn: Promise<void>) => void,
  ) {}

  get isIdle(): boolean {
    return this.#busy.size === 0 && !this.#hasLease;
  }

  get #hasLease(): boolean {
    return performance.now() - this.#leasedAt < LEASE_MS;
  }

  /** Starts sending for the repositories that are due, unless another coordinator holds this webhook's lease. */
  async fill(): Promise<void> {
    const { webhooks, deliveries } = this.deps.store;
    const now = performance.now();
    if (now - this.#leasedAt > RENEW_MS) {
      if (!(await webhooks.hold(this.webhook.id, this.holder, LEASE_MS))) return;
      this.#leasedAt = now;
    }
    while (this.#busy.size < REPOSITORIES_AT_ONCE) {
      const repo = await deliveries.nextRepository(this.webhook.id, [...this.#busy]);
      if (repo === undefined || !this.#hasLease) return;
      this.#busy.add(repo);
      this.start(this.#turn(repo).finally(() => this.#busy.delete(repo)));
    }
  }

  async #turn(repo: string): Promise<void> {
    const { deliveries } = this.deps.store;
    for (let count = 0; count < ENTRIES_PER_TURN && this.#hasLease; count++) {
      const delivery = await deliveries.first(this.webhook.id, repo);
      if (!delivery) return;
      if (delivery.due > Date.now()) return deliveries.holdBack(delivery);
      await this.#attempt(delivery);
    }
  }

  async #attempt(delivery: Delivery): Promise<void> {
    const { store, routines, logger, webhookHosts } = this.deps;
    const { webhook, repo, generation, position, attempts } = delivery;
    const entry = await store.deliveries.entryOf(delivery);
    if (!entry) {
      logger.warn({ webhook, repo, generation }, 'a log entry has expired before it was delivered');
      return store.deliveries.finish(delivery);
    }
    if (!(await wants(this.webhook, fragmentsOf(store, repo, entry), routines.signal)))
      return store.deliveries.finish(delivery);
    async function* event(row: LogRow): AsyncGenerator<Partial<WebhookEvent>> {
      yield* eventView(repo, delivery.name, row, fragmentsOf(store, repo, row));
      yield { clusterId: store.clusterId };
    }
    // The ID includes the time, because a repository that is restored from a backup counts its generations anew.
    const id = `msg_${webhook}_${repo}_${generation}_${position}_${entry.time}`;
    const { owner, url } = this.webhook;
    const isAllowed = owner === undefined || isAllowedHost(webhookHosts, new URL(url));
    const why = isAllowed
      ? await post(this.webhook, id, () => stringifyFragments(event(entry)), routines.signal)
      : HOST_NOT_ALLOWED;
    if (why === undefined) return store.deliveries.finish(delivery);
    logger[attempts === 0 ? 'warn' : 'debug']({ webhook, repo, generation, why }, 'a webhook delivery has failed');
    const pauseMs = Math.min(LONGEST_RETRY_MS, FIRST_RETRY_MS * 2 ** attempts * (1 + Math.random() / 4));
    await store.deliveries.fail(delivery, why, Date.now() + Math.round(pauseMs));
    // Holding the slot during this pause limits the rate of requests to a receiver that is down, however many
    // repositories are waiting.
    await sleep(FIRST_RETRY_MS, undefined, { signal: routines.signal });
  }
}
