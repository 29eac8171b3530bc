import { type Kysely, sql } from 'kysely';
import { type FormerName, newestNames } from '../protocol/former-names.js';
import type { LogEntry } from './records.js';
import type { Schema } from './schema.js';

const REPOSITORIES_AT_ONCE = 1000;

/**
 * Fills `former_names` from the log, for the renames that were made before there was such a table. So as not to read
 * the whole log, it looks only at repositories whose creation is still in it, under another name than they have now.
 */
export async function recordLoggedRenames(db: Kysely<Schema>): Promise<void> {
  for (let after: string | undefined = ''; after !== undefined; ) {
    const creations: { id: string; name: string; entry: string }[] = await db
      .selectFrom('repositories')
      .innerJoin('log', 'log.repo', 'repositories.id')
      .select(['id', 'name', 'entry'])
      .where('id', '>', after)
      .where('log.generation', '=', 1)
      .where('position', '=', 0)
      .orderBy('id')
      .limit(REPOSITORIES_AT_ONCE)
      .execute();
    for (const { id, name, entry } of creations) if (nameIn(entry) !== name) await recordRenamesOf(db, id);
    after = creations[REPOSITORIES_AT_ONCE - 1]?.id;
  }
  // A repository that took the name afterwards has ended the redirect, even if it has been deleted since.
  await sql`delete from former_names where exists (select 1 from repositories
    where repositories.name = former_names.name and deleted_at > former_names.time)`.execute(db);
}

async function recordRenamesOf(db: Kysely<Schema>, repo: string): Promise<void> {
  const namings = await db
    .selectFrom('log')
    .select(['entry', 'time'])
    .where('repo', '=', repo)
    .where((row) => row.or(['create', 'rename', 'restore'].map((type) => row('entry', 'like', `{"type":"${type}"%`))))
    .orderBy('generation')
    .execute();
  const left: FormerName[] = [];
  let name: string | undefined;
  for (const { entry, time } of namings) {
    const next = nameIn(entry);
    if (name !== undefined && next !== undefined) left.push({ name, time });
    name = next ?? name;
  }
  for (const former of newestNames(left.filter((former) => former.name !== name))) {
    await db
      .insertInto('former_names')
      .values({ ...former, repo })
      .onConflict((conflict) =>
        conflict.column('name').doUpdateSet({ repo, time: former.time }).where('former_names.time', '<', former.time),
      )
      .execute();
  }
}

function nameIn(entry: string): string | undefined {
  return (JSON.parse(entry) as LogEntry).name;
}
