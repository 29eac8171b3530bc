import { mkdir, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ComitiaError } from '../../common/errors.js';
import { sendGathered } from '../../common/streams.js';
import { isGitRefusal, streamGit } from '../../git/run.js';
import { archiveRequest } from '../../git/upload-archive.js';
import type { Exchange, Streams } from '../../rpc/contract.js';
import { snapshotOf } from '../transaction/snapshot.js';
import type { ContentDeps } from './with-view.js';

/** Overrides the attributes that a tree may set, since `export-subst` can make Git start gpg or `git describe`. */
export async function disarmAttributes(gitDir: string): Promise<void> {
  await mkdir(join(gitDir, 'info'));
  await writeFile(join(gitDir, 'info/attributes'), '* -export-subst -filter !diff -working-tree-encoding\n');
}

/** Runs `git upload-archive` on a snapshot of the refs, so that Git itself decides what may be archived. */
export function uploadArchive(
  { scratch, transactions }: ContentDeps,
  request: Streams['uploadArchive']['request'],
  { send, signal }: Exchange<'uploadArchive'>,
): Promise<void> {
  const input = archiveRequest(request.args);
  const serve = async (gitDir: string): Promise<void> => {
    await disarmAttributes(gitDir);
    const command = { args: ['upload-archive', gitDir], env: { TZ: 'UTC' }, signal };
    await scratch.jobs.run(
      'read',
      request.repo,
      (slot) => sendGathered(streamGit(command, input), slot.sending(send)),
      signal,
    );
  };
  return transactions
    .read(request, signal, (replica) => scratch.withRepository(snapshotOf(replica), serve))
    .catch((error: unknown) => {
      // Git has already sent its own explanation to the client.
      throw isGitRefusal(error) ? new ComitiaError('invalid', 'Git could not make the archive') : error;
    });
}
