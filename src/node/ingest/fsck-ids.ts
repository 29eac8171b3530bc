import { runGit } from '../../git/run.js';

let known: Promise<Set<string>> | undefined;

async function listIds(): Promise<Set<string>> {
  try {
    const keys = (await runGit({ args: ['help', '--config'] })).join('\n').toLowerCase();
    return new Set(keys.match(/(?<=^fsck\.)\w+$/gm));
  } catch (error) {
    known = undefined;
    throw error;
  }
}

/** Leaves out the fsck message IDs that the installed Git does not know, since it would exit with an error on them. */
export async function knownFsckIds(ids: string[]): Promise<string[]> {
  known ??= listIds();
  const listed = await known;
  return ids.filter((id) => listed.has(id.toLowerCase()));
}
