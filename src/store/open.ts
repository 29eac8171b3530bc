import { randomUUID } from 'node:crypto';
import { realpath } from 'node:fs/promises';
import { messageOf } from '../common/errors.js';
import type { Database } from '../database/database.js';
import { migrate } from '../database/migrate.js';
import { parsePostgresUrl } from '../database/postgres/url.js';
import { Sqlite } from '../database/sqlite.js';
import { WatchedSqlite } from '../database/sqlite-watch.js';
import { MIGRATIONS } from './migrations.js';
import type { Db } from './query.js';
import type { Schema } from './schema.js';
import { SqlStore } from './sql-store.js';

export function isPostgresUrl(location: string): boolean {
  return /^postgres(ql)?:\/\//.test(location);
}

/** Describes the store's location for messages, without the password that a URL may hold. */
export function describeLocation(location: string): string {
  return isPostgresUrl(location) ? parsePostgresUrl(location).description : location;
}

/** What an operator must be told about the location, such as that the server's certificate is not checked. */
export function warningsAbout(location: string): string[] {
  return isPostgresUrl(location) ? parsePostgresUrl(location).warnings : [];
}

/**
 * Opens an SQLite file or a PostgreSQL database, and creates or migrates it. A new store belongs to the cluster
 * `clusterId`. While an SQLite store is open, no other Comitia process can open it.
 */
export async function openStore(location: string, clusterId: string = randomUUID()): Promise<SqlStore> {
  const opened: { db: { destroy(): Promise<void> } }[] = [];
  const close = async (): Promise<void> => {
    for (const { db } of opened.splice(0)) await db.destroy();
  };
  try {
    const postgres =
      isPostgresUrl(location) && new (await import('../database/postgres/postgres.js')).Postgres<Schema>(location);
    if (!postgres) await lockBeside(location, opened);
    const database: Database<Schema> = postgres || new WatchedSqlite(location);
    opened.unshift(database);
    await migrate(database, MIGRATIONS);
    const id = await claim(database.db, clusterId);
    if (postgres) {
      const refusal = `it is no longer the store of the cluster ${id}`;
      postgres.guardWith({ sql: 'select from cluster where id = $1', parameters: [id], refusal });
    }
    if (database instanceof WatchedSqlite) await database.watch();
    return new SqlStore(database, id, close);
  } catch (error) {
    await close();
    throw new Error(`cannot open the store ${describeLocation(location)}: ${messageOf(error)}`);
  }
}

/** Returns the ID of the store's cluster. Only a new store is written to, so one that takes no writes still opens. */
async function claim(db: Db, clusterId: string): Promise<string> {
  const owner = db.selectFrom('cluster').select('id');
  if (!(await owner.executeTakeFirst())) {
    const insert = db.insertInto('cluster').values({ one: 1, id: clusterId });
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
  }
  return (await owner.executeTakeFirstOrThrow()).id;
}

/** The lock is on a file of its own, so that SQLite's tools can still read the store and back it up. */
async function lockBeside(path: string, opened: unknown[]): Promise<void> {
  const lock = new Sqlite({ path: `${await realpath(path).catch(() => path)}-owner`, exclusive: true });
  opened.push(lock);
  await migrate(lock, []).catch((error: unknown) => {
    const inUse = 'another coordinator is using it. Several coordinators need PostgreSQL';
    throw new Error(messageOf(error).replace('database is locked', inUse));
  });
}
