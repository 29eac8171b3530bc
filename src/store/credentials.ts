import type { Grant } from '../access/grant.js';
import { FreshReads } from '../common/fresh-reads.js';
import { ask, type Db } from './query.js';
import type { Schema } from './schema.js';

/** A token or an SSH key. */
export interface Credential {
  /** IDs sort by age. */
  id: string;
  /** The hash of a token, or the fingerprint of a key. */
  digest: string;
  name: string;
  grant: Grant;
  publicKey: string | null;
  createdAt: number;
  createdBy: string;
}

type Row = Schema['credentials'];

/** The tokens, or the keys. Nothing is cached, so a revocation holds on every coordinator at once. */
export class Credentials {
  readonly #byDigest = new FreshReads((digest) => this.#find('digest', digest));

  constructor(
    readonly db: Db,
    readonly kind: Row['kind'],
  ) {}

  /** Returns false if the digest is taken. */
  async add({
    grant: { expiresAt, ...scope },
    publicKey,
    createdAt,
    createdBy,
    ...same
  }: Credential): Promise<boolean> {
    const insert = this.db.insertInto('credentials').values({
      ...same,
      kind: this.kind,
      scope: JSON.stringify(scope),
      public_key: publicKey,
      created_at: createdAt,
      created_by: createdBy,
      expires_at: expiresAt,
    });
    const added = insert.onConflict((conflict) => conflict.doNothing()).returning('id');
    return (await ask(added.execute())).length > 0;
  }

  /** Like `byId`, it also finds one that has expired, until that is pruned. */
  byDigest(digest: string): Promise<Credential | undefined> {
    return this.#byDigest.get(digest);
  }

  byId(id: string): Promise<Credential | undefined> {
    return this.#find('id', id);
  }

  /** Those that have not expired, in the order of their IDs. */
  async list(afterId: string, limit: number): Promise<Credential[]> {
    const live = this.db
      .selectFrom('credentials')
      .selectAll()
      .where('kind', '=', this.kind)
      .where('id', '>', afterId)
      .where((row) => row.or([row('expires_at', 'is', null), row('expires_at', '>', Date.now())]));
    return (await ask(live.orderBy('id').limit(limit).execute())).map(toCredential);
  }

  async remove(id: string): Promise<void> {
    await ask(this.db.deleteFrom('credentials').where('id', '=', id).execute());
  }

  async #find(by: 'id' | 'digest', value: string): Promise<Credential | undefined> {
    const all = this.db.selectFrom('credentials').selectAll().where('kind', '=', this.kind);
    const row = await ask(all.where(by, '=', value).executeTakeFirst());
    return row && toCredential(row);
  }
}

function toCredential(row: Row): Credential {
  const { id, digest, name, scope, public_key, created_at, created_by, expires_at } = row;
  const grant = { ...JSON.parse(scope), expiresAt: expires_at };
  return { id, digest, name, grant, publicKey: public_key, createdAt: created_at, createdBy: created_by };
}

export class HostKeys {
  /** Callers that ask for a key while it is being made share the work. */
  readonly #making = new Map<string, Promise<string>>();

  constructor(readonly db: Db) {}

  async replace(type: string, key: string): Promise<void> {
    const insert = this.db.insertInto('host_keys').values({ type, private_key: key });
    await ask(insert.onConflict((conflict) => conflict.column('type').doUpdateSet({ private_key: key })).execute());
  }

  async find(type: string): Promise<string | undefined> {
    const stored = this.db.selectFrom('host_keys').select('private_key').where('type', '=', type);
    return (await ask(stored.executeTakeFirst()))?.private_key;
  }

  /** The cluster's private key of this type. Of coordinators that make one together, the first to store its own wins. */
  async obtain(type: string, generate: () => Promise<string>): Promise<string> {
    const known = await this.find(type);
    if (known) return known;
    const making = this.#making.get(type) ?? this.#make(type, generate).finally(() => this.#making.delete(type));
    this.#making.set(type, making);
    return making;
  }

  async #make(type: string, generate: () => Promise<string>): Promise<string> {
    const insert = this.db.insertInto('host_keys').values({ type, private_key: await generate() });
    await ask(insert.onConflict((conflict) => conflict.doNothing()).execute());
    const stored = this.db.selectFrom('host_keys').select('private_key').where('type', '=', type);
    return (await ask(stored.executeTakeFirstOrThrow())).private_key;
  }
}
