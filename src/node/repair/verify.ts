import { readFile, rm } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { ifAbsent } from '../../common/files.js';
import { endsWithItsHash } from '../../git/pack.js';
import { isGitRefusal, runGit } from '../../git/run.js';
import type { Inspection, Read } from '../../rpc/contract.js';
import { COMMIT_GRAPH } from '../storage/objects.js';
import type { Scratch } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';
import { snapshotOf } from '../transaction/snapshot.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';

export interface VerifyDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  logger: Logger;
}

/** Hashes every object again, and walks everything that the refs reach. It does not repeat fsck's checks of format. */
export function verify(deps: VerifyDeps, request: Read, signal: AbortSignal): Promise<Inspection> {
  return deps.transactions.read(request, signal, (replica) =>
    replica.housekeeping.run(async () => {
      const { folderId = '', objects } = replica;
      const inspect = async (gitDir: string): Promise<void> => {
        for (const pack of objects.pinned) {
          const args = ['index-pack', '--verify', '--threads=1', join(objects.packFolder, `${pack}.pack`)];
          await runGit({ args, gitDir, signal });
        }
        const args = ['rev-list', '--objects', '--all', '--quiet'];
        await runGit({ args, gitDir, signal, config: ['core.commitGraph=false'], walksTrees: true });
      };
      try {
        await objects.merging.run(async () => {
          objects.pinned = await objects.packs();
        }, signal);
        await dropDamagedIndexes(deps, replica);
        await deps.scratch.withRepository(snapshotOf(replica), (gitDir) =>
          deps.scratch.jobs.run('housekeeping', replica.id, () => inspect(gitDir), signal),
        );
        return { stamp: folderId };
      } catch (error) {
        if (!isGitRefusal(error)) throw error;
        deps.logger.error({ repo: replica.id, why: error.message }, 'a replica has damaged objects');
        return { stamp: folderId, fault: error.message.slice(0, 300) };
      } finally {
        objects.pinned = [];
      }
    }, signal),
  );
}

/**
 * Git trusts a bitmap and a commit graph without checking them, so a damaged file is deleted here. Git works without
 * both, and the next repack writes them again.
 */
async function dropDamagedIndexes({ logger }: VerifyDeps, replica: Replica): Promise<void> {
  const bitmaps = (await replica.objects.bitmapped()).map((pack) => `objects/pack/${pack}.bitmap`);
  for (const path of [COMMIT_GRAPH, ...bitmaps].map((file) => join(replica.path, file))) {
    const bytes = await readFile(path).catch(ifAbsent);
    if (!bytes || endsWithItsHash(bytes, replica.intactMetadata().objectFormat)) continue;
    await rm(path, { force: true });
    logger.error({ repo: replica.id, path }, 'removed a damaged index');
  }
}
