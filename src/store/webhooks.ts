import { sql } from 'kysely';
import type { WebhookType } from '../api/webhooks.js';
import { Semaphore } from '../common/async.js';
import { afterWrite } from '../common/errors.js';
import type { Database } from '../database/database.js';
import { type Author, auditEntry, commitAudited } from './audit-entry.js';
import { REQUIRE_RESTRICTED_WEBHOOKS } from './migrations.js';
import { type Db, orUnavailable } from './query.js';
import type { Schema } from './schema.js';

export interface Webhook {
  id: string;
  url: string;
  repos: string[];
  secret: string;
  createdAt: number;
  types?: WebhookType[];
  refs?: string[];
  /** The tenant whose limit it counts against. A cluster admin's webhook has none. */
  owner?: string;
  /** As in a token's scope. */
  bounds?: Record<string, string[]>;
}

type Described = Pick<Webhook, 'id' | 'url' | 'repos' | 'types' | 'refs' | 'owner'>;

interface AddOptions {
  restored?: true;
  check?(others: Webhook[]): void;
}

/** Whether the webhook has a filter or an owner, which release 0.1 would ignore. */
export function isRestricted({ types, refs, owner }: Webhook): boolean {
  return (types ?? refs ?? owner) !== undefined;
}

export class Webhooks {
  readonly db: Db;
  readonly #database: Database<Schema>;
  readonly #adding = new Semaphore();

  constructor(database: Database<Schema>) {
    this.db = database.db;
    this.#database = database;
  }

  /**
   * If a webhook with this ID exists, it is left as it is. `check` is given the other webhooks, and may refuse this one.
   * A coordinator adds one webhook at a time, so that many requests at once cannot all pass the check.
   */
  add(webhook: Webhook, author: Author, { restored, check }: AddOptions = {}): Promise<void> {
    const insert = this.db.insertInto('webhooks').values(toRow(webhook));
    const change = insert.onConflict((conflict) => conflict.doNothing());
    const subject = { target: webhook.id, details: { ...detailsOf(webhook), restored } };
    const more = isRestricted(webhook) ? [REQUIRE_RESTRICTED_WEBHOOKS] : [];
    return this.#adding.run(async () => {
      const all = check ? await this.all() : [];
      if (!all.some(({ id }) => id === webhook.id)) check?.(all);
      await commitAudited(this.#database, change, auditEntry(author, 'webhook.create', subject), more);
    });
  }

  /** Whether the store has had a restricted webhook, even if all have been removed since. */
  async wereEverRestricted(): Promise<boolean> {
    const version = REQUIRE_RESTRICTED_WEBHOOKS.rows[0]?.version;
    const found = await orUnavailable(sql`select version from migrations where version = ${version}`.execute(this.db));
    return found.rows.length > 0;
  }

  async any(): Promise<boolean> {
    return (await orUnavailable(this.db.selectFrom('webhooks').select('id').limit(1).execute())).length > 0;
  }

  /** Oldest first. */
  async all(): Promise<Webhook[]> {
    const all = this.db.selectFrom('webhooks').selectAll().orderBy('created_at').orderBy('id');
    return (await orUnavailable(all.execute())).map(toWebhook);
  }

  async remove(webhook: Described, author: Author): Promise<void> {
    const { id } = webhook;
    const entry = auditEntry(author, 'webhook.delete', { target: id, details: detailsOf(webhook) });
    await commitAudited(this.#database, this.db.deleteFrom('webhooks').where('id', '=', id), entry);
    await afterWrite(orUnavailable(this.db.deleteFrom('deliveries').where('webhook', '=', id).execute()));
  }

  /** The webhooks that have a delivery due, and whose lease no other coordinator holds. */
  async due(holder: string): Promise<Webhook[]> {
    const now = Date.now();
    const waiting = sql<boolean>`exists (select 1 from deliveries where webhook = webhooks.id and due <= ${now})`;
    const free = this.db
      .selectFrom('webhooks')
      .selectAll()
      .where((row) => row.or([row('holder', '=', holder), row('held_until', '<', now)]));
    return (await orUnavailable(free.where(waiting).execute())).map(toWebhook);
  }

  /**
   * Takes or renews the lease to send. The lease only avoids duplicates: deliveries stay in order even with two
   * senders.
   */
  async hold(id: string, holder: string, ms: number): Promise<boolean> {
    const now = Date.now();
    const take = this.db
      .updateTable('webhooks')
      .set({ holder, held_until: now + ms })
      .where('id', '=', id)
      .where((row) => row.or([row('holder', '=', holder), row('held_until', '<', now)]));
    return (await orUnavailable(take.executeTakeFirst())).numUpdatedRows > 0;
  }
}

/** The path and the query of a receiver's URL are often its secret. */
function detailsOf({ url, repos, types, refs, owner }: Described): object {
  return { origin: URL.parse(url)?.origin, repos, types, refs, owner };
}

function toRow({ id, url, repos, secret, createdAt, types, refs, owner, bounds }: Webhook): Schema['webhooks'] {
  const json = (value: object | undefined): string | null => (value ? JSON.stringify(value) : null);
  return {
    id,
    url,
    repos: JSON.stringify(repos),
    secret,
    created_at: createdAt,
    holder: '',
    held_until: 0,
    types: json(types),
    refs: json(refs),
    owner: owner ?? null,
    bounds: json(bounds),
  };
}

function toWebhook({ id, url, repos, secret, created_at, types, refs, owner, bounds }: Schema['webhooks']): Webhook {
  const parsed = (json: string | null) => (json === null ? undefined : JSON.parse(json));
  return {
    id,
    url,
    repos: JSON.parse(repos),
    secret,
    createdAt: created_at,
    types: parsed(types),
    refs: parsed(refs),
    owner: owner ?? undefined,
    bounds: parsed(bounds),
  };
}
