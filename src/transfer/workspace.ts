import { mkdtemp, rm } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import { runGit } from '../git/run.js';

/** The refs and HEAD that a repository should end up with. The workspace at `gitDir` has or borrows the objects. */
export interface Snapshot {
  gitDir: string;
  refs: Map<RefName, string>;
  head: RefName;
}

/** Runs `task` in a temporary bare repository, so that no user's hooks or configuration play a part. */
export async function withWorkspace<T>(format: ObjectFormat, task: (gitDir: string) => Promise<T>): Promise<T> {
  const gitDir = await mkdtemp(join(tmpdir(), 'comitia-workspace-'));
  try {
    await runGit({ args: ['init', '-q', '--bare', '--template=', `--object-format=${format}`], gitDir });
    return await task(gitDir);
  } finally {
    await rm(gitDir, { recursive: true, force: true, maxRetries: 3 });
  }
}
