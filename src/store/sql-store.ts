import { randomUUID } from 'node:crypto';
import type { Kysely, SelectQueryBuilder } from 'kysely';
import { ComitiaError, messageOf } from '../common/errors.js';
import { migrate } from '../sqlite/migrate.js';
import { openSqlite } from '../sqlite/open.js';
import { MIGRATIONS, type Schema, toRecord, toRow } from './schema.js';
import type {
  Answer,
  Decision,
  DecisionResult,
  NodeRecord,
  RepositoryQuery,
  RepositoryRecord,
  Store,
  StoredLogEntry,
} from './store.js';

type Db = Kysely<Schema>;
type Repositories = SelectQueryBuilder<Schema, 'repositories', Schema['repositories']>;

/** Pruning holds the store for this many rows at a time. */
const PRUNED_AT_ONCE = 500;

export async function openSqliteStore(path: string): Promise<Store> {
  const db = openSqlite<Schema>({ path, exclusive: false });
  try {
    await migrate(db, MIGRATIONS);
    const { id } = await db.transaction().execute(async (tx) => {
      const known = await tx.selectFrom('cluster').select('id').executeTakeFirst();
      return known ?? tx.insertInto('cluster').values({ id: randomUUID() }).returning('id').executeTakeFirstOrThrow();
    });
    return new SqlStore(db, id);
  } catch (error) {
    await db.destroy();
    throw new Error(`cannot open the store ${path}: ${messageOf(error)}`);
  }
}

/** It relies on transactions that exclude one another, as SQLite's `begin immediate` makes them. */
export class SqlStore implements Store {
  readonly #db: Db;

  constructor(
    db: Db,
    readonly clusterId: string,
  ) {
    this.#db = db;
  }

  async ping(): Promise<void> {
    await ask(this.#db.selectFrom('cluster').select('id').execute());
  }

  async registerNodes(nodes: NodeRecord[]): Promise<NodeRecord[]> {
    for (const { name, address } of nodes) {
      const insert = this.#db.insertInto('nodes').values({ name, ...address });
      await ask(insert.onConflict((conflict) => conflict.column('name').doUpdateSet(address)).execute());
    }
    const rows = await ask(this.#db.selectFrom('nodes').selectAll().orderBy('name').execute());
    return rows.map(({ name, ...address }) => ({ name, address }));
  }

  async byId(id: string): Promise<RepositoryRecord | undefined> {
    return (await records(this.#db.selectFrom('repositories').selectAll().where('id', '=', id)))[0];
  }

  async byName(name: string): Promise<RepositoryRecord | undefined> {
    return (await records(named(this.#db, name)))[0];
  }

  list({ prefix, deleted, after = { name: '', id: '' }, limit }: RepositoryQuery): Promise<RepositoryRecord[]> {
    return records(
      created(this.#db)
        .where('deleted_at', deleted ? 'is not' : 'is', null)
        .where('name', '>=', prefix > after.name ? prefix : after.name)
        // Names are ASCII, so this is past all that have the prefix.
        .where('name', '<', `${prefix}\x7f`)
        .where((row) => row.or([row('name', '>', after.name), row('id', '>', after.id)]))
        .orderBy('name')
        .orderBy('id')
        .limit(limit),
    );
  }

  scan(afterId: string, limit: number): Promise<RepositoryRecord[]> {
    return records(created(this.#db).where('id', '>', afterId).orderBy('id').limit(limit));
  }

  async reserve(record: RepositoryRecord): Promise<void> {
    await ask(this.#db.insertInto('repositories').values(toRow(record)).execute());
  }

  raiseEpoch(id: string, above: number): Promise<RepositoryRecord> {
    return ask(
      this.#db.transaction().execute(async (tx) => {
        const row = await tx.selectFrom('repositories').selectAll().where('id', '=', id).executeTakeFirstOrThrow();
        const epoch = Math.max(row.epoch, above) + 1;
        await tx.updateTable('repositories').set({ epoch }).where('id', '=', id).execute();
        return toRecord({ ...row, epoch });
      }),
    );
  }

  async decide(decision: Decision): Promise<DecisionResult> {
    let committing = false;
    try {
      return await this.#db.transaction().execute(async (tx) => {
        const result = await decideIn(tx, decision);
        committing = result.kind === 'decided';
        return result;
      });
    } catch (error) {
      if (!committing) throw unavailable(error);
      throw new ComitiaError('outcome_unknown', `the store did not confirm the decision: ${messageOf(error)}`);
    }
  }

  roundAt(id: string, generation: number): Promise<{ round: string; checksum: string } | undefined> {
    const entries = this.#db.selectFrom('log').where('repo', '=', id).where('generation', '=', generation);
    return ask(entries.select(['round', 'checksum']).limit(1).executeTakeFirst());
  }

  async log(id: string, after: number, limit: number): Promise<StoredLogEntry[]> {
    const later = this.#db
      .selectFrom('log')
      .where('repo', '=', id)
      .where('generation', '>', after)
      .orderBy('generation');
    const last = (await ask(later.select('generation').limit(limit).execute())).at(-1);
    if (!last) return [];
    const rows = await ask(later.selectAll().where('generation', '<=', last.generation).orderBy('position').execute());
    return rows.map(({ generation, position, time, entry }) => ({
      generation,
      index: position,
      time,
      ...JSON.parse(entry),
    }));
  }

  answer(id: string): Promise<Answer | undefined> {
    return ask(answerIn(this.#db, id));
  }

  remember(answer: Answer): Promise<Answer> {
    return ask(
      this.#db.transaction().execute(async (tx) => {
        const known = await answerIn(tx, answer.id);
        if (known && (known.reply || JSON.stringify(known.outcome) !== JSON.stringify(answer.outcome))) return known;
        await tx.deleteFrom('answers').where('id', '=', answer.id).execute();
        await insertAnswer(tx, answer);
        return answer;
      }),
    );
  }

  async prune(before: { log: number; answers: number }): Promise<void> {
    const oldAnswers = this.#db
      .selectFrom('answers')
      .select('id')
      .where('time', '<', before.answers)
      .limit(PRUNED_AT_ONCE);
    const dropAnswers = this.#db.deleteFrom('answers').where('id', 'in', oldAnswers);
    while ((await ask(dropAnswers.executeTakeFirst())).numDeletedRows > 0);
    while (await ask(this.#db.transaction().execute((tx) => pruneLog(tx, before.log))));
  }

  close(): Promise<void> {
    return this.#db.destroy();
  }
}

/** Every check comes before the first write, so a refusal leaves nothing to roll back. */
async function decideIn(tx: Db, { next, entries, answers }: Decision): Promise<DecisionResult> {
  const { id, epoch, generation, round, checksum, name, head, deleted_at } = toRow(next);
  if (
    entries.some((entry) => entry.name !== undefined) &&
    (await named(tx, name).where('id', '!=', id).executeTakeFirst())
  ) {
    return { kind: 'name_taken' };
  }
  for (const answer of answers) if (await answerIn(tx, answer.id)) return { kind: 'duplicate', id: answer.id };
  const { numUpdatedRows } = await tx
    .updateTable('repositories')
    .set({ generation, round, checksum, name, head, deleted_at })
    .where('id', '=', id)
    .where('epoch', '=', epoch)
    .where('generation', '=', generation - 1)
    .executeTakeFirst();
  if (numUpdatedRows === 0n) return { kind: 'fenced' };
  const common = { repo: id, generation, round, checksum, time: Date.now() };
  await tx
    .insertInto('log')
    .values(entries.map((entry, position) => ({ ...common, position, entry: JSON.stringify(entry) })))
    .execute();
  for (const answer of answers) await insertAnswer(tx, answer);
  return { kind: 'decided' };
}

/** Drops whole generations. Returns whether there were any. */
async function pruneLog(tx: Db, before: number): Promise<boolean> {
  const old = tx.selectFrom('log').select(['repo', 'generation']).where('time', '<', before);
  const floors = new Map<string, number>();
  for (const { repo, generation } of await old.orderBy('time').limit(PRUNED_AT_ONCE).execute()) {
    floors.set(repo, Math.max(generation, floors.get(repo) ?? 0));
  }
  for (const [repo, floor] of floors) {
    await tx.deleteFrom('log').where('repo', '=', repo).where('generation', '<=', floor).execute();
    await tx.updateTable('repositories').set({ log_floor: floor }).where('id', '=', repo).execute();
  }
  return floors.size > 0;
}

async function answerIn(db: Db, id: string): Promise<Answer | undefined> {
  const row = await db.selectFrom('answers').selectAll().where('id', '=', id).executeTakeFirst();
  if (!row) return undefined;
  const { fingerprint, outcome, reply } = row;
  return {
    id,
    fingerprint,
    outcome: outcome ? JSON.parse(outcome) : undefined,
    reply: reply ? JSON.parse(reply) : undefined,
  };
}

async function insertAnswer(tx: Db, { id, fingerprint, outcome, reply }: Answer): Promise<void> {
  const row = { id, fingerprint, time: Date.now(), outcome: JSON.stringify(outcome), reply: JSON.stringify(reply) };
  await tx.insertInto('answers').values(row).execute();
}

function created(db: Db): Repositories {
  return db.selectFrom('repositories').selectAll().where('generation', '>', 0);
}

function named(db: Db, name: string): Repositories {
  return created(db).where('name', '=', name).where('deleted_at', 'is', null);
}

async function records(query: Repositories): Promise<RepositoryRecord[]> {
  return (await ask(query.execute())).map(toRecord);
}

function ask<T>(query: Promise<T>): Promise<T> {
  return query.catch((error: unknown) => Promise.reject(unavailable(error)));
}

function unavailable(error: unknown): ComitiaError {
  return new ComitiaError('unavailable', `the store does not answer: ${messageOf(error)}`);
}
