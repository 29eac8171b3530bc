import { type Kysely, sql } from 'kysely';
import type { Database } from './database.js';

/**
 * The statements that take a schema from one version to the next. A released migration never changes. A `text` column
 * compares as bytes: on PostgreSQL, `migrate` adds the collation for that.
 */
export type Migration = readonly string[];

/**
 * A migration that older releases can safely ignore. Its version is stored with a minus sign, so that they still start.
 * An old process that crashes in the middle of an upgrade can therefore come back.
 */
export interface Addition<Schema> {
  adds: readonly (string | ((db: Kysely<Schema>) => Promise<void>))[];
}

/** Any number would do: it only has to be the same in every process. */
const ADVISORY_LOCK = 0x636f6d69;

/** Applies the missing migrations in one transaction. It takes a lock first, so several processes may start at once. */
export async function migrate<Schema>(
  { db, dialect }: Database<Schema>,
  migrations: readonly (Migration | Addition<Schema>)[],
): Promise<void> {
  const isPostgres = dialect === 'postgres';
  await db.transaction().execute(async (tx) => {
    if (isPostgres) await sql`select pg_advisory_xact_lock(${ADVISORY_LOCK})`.execute(tx);
    // A read-only PostgreSQL refuses the statement even if the table exists.
    const exists = isPostgres && (await sql`select where to_regclass('migrations') is not null`.execute(tx)).rows[0];
    if (!exists) await sql`create table if not exists migrations (version integer primary key)`.execute(tx);
    const { rows } = await sql<{ version: number }>`select version from migrations`.execute(tx);
    const needed = Math.max(0, ...rows.map((row) => row.version));
    if (needed > migrations.length) {
      throw new Error(
        `its format is version ${needed}, and this release knows only ${migrations.length}: upgrade Comitia`,
      );
    }
    let version = Math.max(0, ...rows.map((row) => Math.abs(row.version)));
    for (const migration of migrations.slice(version)) {
      const isAddition = 'adds' in migration;
      for (const step of isAddition ? migration.adds : migration) {
        if (typeof step !== 'string') await step(tx);
        else await sql.raw(isPostgres ? step.replaceAll(/ text\b/g, ' text collate "C"') : step).execute(tx);
      }
      version++;
      await sql`insert into migrations values (${isAddition ? -version : version})`.execute(tx);
    }
  });
}
