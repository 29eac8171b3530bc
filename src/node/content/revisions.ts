/** Turns a user's revision into a commit. Git gets only digits and object IDs, so it never guesses at a ref's name. */

import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { lineChunks } from '../../git/line-chunks.js';
import { isOid } from '../../git/object-id.js';
import { BRANCH_PREFIX, refToText } from '../../git/ref-name.js';
import { SHORT_ID, splitRevision } from '../../git/revision.js';
import { askGit, type GitCommand, runGit } from '../../git/run.js';
import type { Committed, Replica } from '../transaction/replica.js';

/** Each of these takes a Git process or two. */
const MAX_SEARCHES = 1000;

function refValue({ refs, metadata }: Committed, name: string): string | undefined {
  const names = name === 'HEAD' ? [metadata.head] : [name, BRANCH_PREFIX + name];
  return names.map((each) => refs.values.get(each)).find(Boolean);
}

export async function resolveCommit(replica: Replica, revision: string, signal: AbortSignal): Promise<string> {
  const { objects, written } = replica;
  const git = (...args: string[]): GitCommand => ({ args, gitDir: replica.path, signal });
  const { start, steps } = splitRevision(revision);
  const shown = refToText(revision);
  const details = { reason: 'revision', revision: shown } as const;
  const lower = start.toLowerCase();
  let oid = isOid(lower, written.metadata.objectFormat) ? lower : refValue(written, start);
  if (!oid && SHORT_ID.test(lower)) {
    const commits = await commitsAndTagsInReach(
      replica,
      await runGit(git('rev-parse', `--disambiguate=${lower}`)),
      git,
    );
    if (commits.length > 1)
      throw new ComitiaError(
        'invalid',
        `${start} is ambiguous: it could be ${commits.slice(0, 5).join(' or ')}`,
        details,
      );
    oid = commits[0];
  }
  const [found] = oid ? await objects.find([`${oid}^{}`]) : [];
  if (found && found.type !== 'commit')
    throw new ComitiaError('invalid', `${refToText(start)} is a ${found.type}, not a commit`, details);
  const [commit] = found && steps ? await askGit(git('rev-parse', '--verify', '-q', found.oid + steps)) : [found?.oid];
  if (commit) return commit;
  const hint =
    !found && written.refs.values.has(`refs/tags/${start}`) ? `: the tag is refs/tags/${refToText(start)}` : '';
  throw new ComitiaError('not_found', `there is no revision ${shown}${hint}`, details);
}

/** Short IDs are few enough to try them all, so they must not find a commit that a force-push has taken away. */
async function commitsAndTagsInReach(
  { objects, written }: Replica,
  candidates: string[],
  git: (...args: string[]) => GitCommand,
): Promise<string[]> {
  const found = (await objects.find(candidates)).flatMap((each) => each ?? []);
  const slices = new Slices();
  const tips = new Set(found.length > 0 ? await slices.distinct(written.refs.values.values()) : []);
  const tags = found.flatMap(({ oid, type }) => (type === 'tag' && tips.has(oid) ? oid : []));
  const commits = found.flatMap(({ oid, type }) => (type === 'commit' ? oid : []));
  if (commits.length === 0) return tags;
  const revisions = commits.concat(await slices.map(tips, (oid) => `^${oid}`));
  const unreachable = new Set(await runGit(git('rev-list', '--stdin'), lineChunks(revisions)));
  return [...commits.filter((oid) => !unreachable.has(oid)), ...tags];
}

/** Gives null for the name of a ref, which a vote resolves itself, and for a revision that names nothing. */
export async function findCommits(replica: Replica, revisions: string[], signal: AbortSignal) {
  const commits = await new Slices(signal).map(revisions, (revision) =>
    refValue(replica.written, revision) ? null : '',
  );
  if (commits.filter((commit) => commit === '').length > MAX_SEARCHES)
    throw new ComitiaError('too_large', `a write may have ${MAX_SEARCHES} short IDs and revisions such as main~1`);
  const found: (string | null)[] = commits;
  for (let index = found.indexOf(''); index >= 0; index = found.indexOf('', index)) {
    found[index] = await resolveCommit(replica, revisions[index] ?? '', signal).catch((error: unknown) => {
      if (ComitiaError.from(error).code !== 'not_found') throw error;
      return null;
    });
  }
  return { commits: found };
}
