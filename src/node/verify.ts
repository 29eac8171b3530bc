import { join } from 'node:path';
import { isGitRefusal, runGit } from '../git/run.js';
import type { Inspection, Read } from '../rpc/contract.js';
import { snapshotOf } from './scratch.js';
import type { Services } from './services.js';

/** Hashes every object again, and walks all that the refs reach. It does not judge the objects' form anew. */
export function verify(node: Services, request: Read, signal: AbortSignal): Promise<Inspection> {
  return node.transactions.read(request, signal, (replica) =>
    replica.housekeeping.run(async () => {
      const { stamp = '', objects } = replica;
      const inspect = async (gitDir: string): Promise<void> => {
        for (const pack of await objects.packs()) {
          const args = ['index-pack', '--verify', '--threads=1', join(objects.packFolder, `${pack}.pack`)];
          await runGit({ args, gitDir, signal });
        }
        const args = ['rev-list', '--objects', '--all', '--quiet'];
        await runGit({ args, gitDir, signal, config: ['core.commitGraph=false'] });
      };
      try {
        await node.scratch.withRepository(snapshotOf(replica), (gitDir) =>
          node.scratch.jobs.run(() => inspect(gitDir), signal),
        );
        return { stamp };
      } catch (error) {
        if (!isGitRefusal(error) || /Out of memory|Too many open files/.test(error.message)) throw error;
        node.logger.error({ repo: replica.id, why: error.message }, 'a replica has damaged objects');
        return { stamp, fault: error.message.slice(0, 300) };
      }
    }, signal),
  );
}
