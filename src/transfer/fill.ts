/** Puts a local repository into a cluster, by an ordinary push. Importing and restoring share it. */

import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { RepositoryView } from '../api/types.js';
import type { Client } from '../client/client.js';
import { ComitiaError, hasReason } from '../common/errors.js';
import { type RefName, refField, shortBranchName } from '../git/ref-name.js';
import { isGitRefusal, streamGit } from '../git/run.js';
import { packedRefsText } from '../node/layout.js';
import { checksumOf } from '../refs/ref-table.js';
import type { Snapshot } from './workspace.js';

/** A cluster, and what Git needs to reach it. */
export interface Remote {
  client: Client;
  urls: string[];
  token: string;
  caFile: string | undefined;
}

export interface Destination {
  name: string;
  create(): Promise<RepositoryView>;
  /** Whether a repository that has other refs is made equal to the snapshot. Otherwise it is left alone. */
  overwrite: boolean | undefined;
}

/** A push cannot name a ref such as `refs/stash`. Its objects travel under this prefix, and it is then renamed. */
const CARRIER = 'refs/comitia-carried/';

/** Takes up wherever an earlier attempt ended. Returns the repository, and whether there was anything to do. */
export async function fill(
  remote: Remote,
  { name, create, overwrite }: Destination,
  snapshot: Snapshot,
  signal: AbortSignal,
): Promise<{ id: string; changed: boolean }> {
  const { client } = remote;
  const { refs, head } = snapshot;
  const found = await client.repository(name).catch((error: unknown) => {
    if (!hasReason(error, 'repository')) throw error;
  });
  const { id, checksum, defaultBranch } = found ?? (await create());
  const repo = `id:${id}`;
  const wanted = checksumOf(refs, head);
  if (checksum === wanted) return { id, changed: !found };

  const isShort = (ref: RefName): boolean => ref.split('/').length < 3;
  const carried = (ref: RefName): RefName => (isShort(ref) ? CARRIER + ref : ref);
  const pushed = Array.from(refs, ([ref, oid]): [RefName, string] => [carried(ref), oid]);
  if (checksum !== checksumOf(pushed, head)) {
    const isTaken = found !== undefined && (await hasRefs(client, repo));
    if (isTaken && !overwrite)
      throw new ComitiaError('exists', 'the cluster has it already, with other refs or another HEAD (see --overwrite)');
    // First, since a push may not delete the default branch.
    const movesHead = defaultBranch !== shortBranchName(head);
    if (movesHead) await client.updateRepository(repo, { defaultBranch: shortBranchName(head) });
    await writeFile(join(snapshot.gitDir, 'packed-refs'), packedRefsText(pushed), 'latin1');
    try {
      if (isTaken || refs.size > 0) await push(remote, name, snapshot.gitDir, isTaken, signal);
    } catch (error) {
      // A repository that is in use must not be left with a HEAD that names no branch.
      if (isTaken && movesHead && !signal.aborted) await client.updateRepository(repo, { defaultBranch });
      throw error;
    }
  }
  const renames = [...refs]
    .filter(([ref]) => isShort(ref))
    .flatMap(([ref, oid]) => [
      { ...refField(ref), new: oid },
      { ...refField(carried(ref)), new: '0'.repeat(oid.length) },
    ]);
  if (renames.length > 0) await client.writeRefs(repo, renames);
  if ((await client.repository(repo)).checksum !== wanted)
    throw new ComitiaError('conflict', 'its refs differ after the push: something else is writing to it');
  return { id, changed: true };
}

async function hasRefs(client: Client, repo: string): Promise<boolean> {
  for await (const _ of client.refs(repo, { limit: 1 })) return true;
  return false;
}

async function push(remote: Remote, name: string, gitDir: string, force: boolean, signal: AbortSignal): Promise<void> {
  const [url, ...others] = remote.urls;
  // Other users cannot read an environment as they can a command line.
  const env = {
    GIT_CONFIG_COUNT: '1',
    GIT_CONFIG_KEY_0: 'http.extraHeader',
    GIT_CONFIG_VALUE_0: `Authorization: Bearer ${remote.token}`,
    GIT_SSL_CAINFO: remote.caFile,
  };
  const target = `${url?.replace(/\/+$/, '')}/${name}.git`;
  const args = ['push', '--atomic', '--porcelain', ...(force ? ['--mirror', target] : [target, 'refs/*:refs/*'])];
  let report = '';
  try {
    for await (const chunk of streamGit({ args, gitDir, env, config: ['http.followRedirects=false'], signal }))
      report += chunk.toString();
  } catch (error) {
    if (!isGitRefusal(error)) throw error;
    const { stderr } = error.exit;
    if (others.length > 0 && stderr.includes('unable to access'))
      return push({ ...remote, urls: others }, name, gitDir, force, signal);
    const why = /remote unpack failed: (.*)/.exec(stderr) ?? /^!\t.*\t\[remote rejected\] \((.*)\)$/m.exec(report);
    throw why?.[1] ? new ComitiaError('invalid', why[1]) : error;
  }
}
