import { sql } from 'kysely';
import type { Database } from './database.js';

/**
 * The statements that take a schema from one version to the next. A released migration never changes. In them, a
 * `text` column compares as bytes, on PostgreSQL too.
 */
export type Migration = readonly string[];

/** Any number would do: it only has to be the same in every process. */
const ADVISORY_LOCK = 0x636f6d69;

/** One transaction that holds a lock from its start, so that several processes may begin at once. */
export async function migrate<Schema>(
  { db, dialect }: Database<Schema>,
  migrations: readonly Migration[],
): Promise<void> {
  const isPostgres = dialect === 'postgres';
  await db.transaction().execute(async (tx) => {
    if (isPostgres) await sql`select pg_advisory_xact_lock(${ADVISORY_LOCK})`.execute(tx);
    await sql`create table if not exists migrations (version integer primary key)`.execute(tx);
    const { rows } = await sql<{ version: number | null }>`select max(version) as version from migrations`.execute(tx);
    let version = rows[0]?.version ?? 0;
    if (version > migrations.length) {
      throw new Error(
        `its format is version ${version}, and this release knows only ${migrations.length}: upgrade Comitia`,
      );
    }
    for (const migration of migrations.slice(version)) {
      for (const statement of migration) {
        await sql.raw(isPostgres ? statement.replaceAll(/ text\b/g, ' text collate "C"') : statement).execute(tx);
      }
      await sql`insert into migrations values (${++version})`.execute(tx);
    }
  });
}
