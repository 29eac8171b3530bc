import { PassThrough } from 'node:stream';
import { reading } from '../../common/byte-reader.js';
import { ComitiaError } from '../../common/errors.js';
import { isGitRefusal, streamGit } from '../../git/run.js';
import type { Connection } from '../../rpc/client.js';
import type { Span } from '../../rpc/content.js';
import type { Peer, Read } from '../../rpc/contract.js';
import type { JobKind } from '../storage/git-slots.js';
import type { Scratch } from '../storage/scratch.js';
import type { Slot } from '../storage/slot.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { borrowCommit } from './lending.js';
import { View } from './view.js';

export interface ContentDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  connect(peer: Peer): Connection;
}

/**
 * Runs `task` with a view of a current replica. It counts towards the node's limit on Git processes. A view that
 * borrows a commit, or that `addsObjects`, has a scratch repository, so the replica stays as it is.
 */
export function withView<T>(
  deps: ContentDeps,
  { lender, from, ...read }: Read & Pick<Span, 'lender' | 'from'>,
  signal: AbortSignal,
  task: (view: View, slot: Slot) => Promise<T>,
  { kind = 'read', addsObjects }: { kind?: JobKind; addsObjects?: boolean } = {},
): Promise<T> {
  const inRepository = (replica: Replica, slot: Slot, gitDir: string): Promise<T> => {
    const gitInput = new PassThrough();
    const gitOutput = streamGit({ args: ['cat-file', '--batch'], gitDir, signal }, gitInput);
    return reading(gitOutput, async (reader) => {
      const view = new View(replica, gitDir, gitInput, reader, signal);
      if (lender && from) view.borrowed = await borrowCommit(deps, view, slot, lender, from);
      return task(view, slot);
    }).finally(() => gitInput.destroy());
  };
  const job = (replica: Replica, slot: Slot): Promise<T> => {
    if (!lender && !addsObjects) return inRepository(replica, slot, replica.path);
    const options = { objectFormat: replica.intactMetadata().objectFormat, borrows: [replica.path] };
    return deps.scratch.withRepository(options, (gitDir) => inRepository(replica, slot, gitDir));
  };
  return deps.transactions
    .read(read, signal, (replica) => deps.scratch.jobs.run(kind, read.repo, (slot) => job(replica, slot), signal))
    .catch((error: unknown) => {
      // Git is asked only for objects that exist, so a failure means that this replica is damaged.
      throw isGitRefusal(error) ? new ComitiaError('unavailable', error.message, { reason: 'git' }) : error;
    });
}
