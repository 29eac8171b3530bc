import { type Kysely, sql } from 'kysely';

/** The statements that take a schema from one version to the next. A released migration never changes. */
export type Migration = readonly string[];

/** One transaction that holds the write lock from its start, so that several processes may begin at once. */
export async function migrate<Schema>(db: Kysely<Schema>, migrations: readonly Migration[]): Promise<void> {
  await db.transaction().execute(async (tx) => {
    await sql`create table if not exists migrations (version integer primary key)`.execute(tx);
    const { rows } = await sql<{ version: number | null }>`select max(version) as version from migrations`.execute(tx);
    let version = rows[0]?.version ?? 0;
    if (version > migrations.length) {
      throw new Error(
        `its format is version ${version}, and this release knows only ${migrations.length}: upgrade Comitia`,
      );
    }
    for (const migration of migrations.slice(version)) {
      for (const statement of migration) await sql.raw(statement).execute(tx);
      await sql`insert into migrations values (${++version})`.execute(tx);
    }
  });
}
