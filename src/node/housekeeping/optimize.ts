import { readdir, readFile, rm, stat } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { ifAbsent, replaceFile } from '../../common/files.js';
import type { Exchange, Streams } from '../../rpc/contract.js';
import type { ReplicaObjects } from '../storage/interfaces.js';
import type { Scratch } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { repack } from './repack.js';

/** Holds the generation at which the replica had no object that its refs did not reach. */
const PRUNED = 'comitia-pruned';
/** An index has about 28 bytes for each object, so this stands for some 5,000. Fewer are quick without a bitmap. */
const MIN_INDEX_BYTES = 160_000;
const MIN_LOOSE_REFS = 256;

export interface OptimizeDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  logger: Logger;
}

/** Packs a replica's objects and refs, where that is worth the work or is asked for. */
export function optimize(
  deps: OptimizeDeps,
  { force, prune, dropMark = 0, ...read }: Streams['optimize']['request'],
  { input, send, signal }: Exchange<'optimize'>,
): Promise<void> {
  const kept = async function* (): AsyncGenerator<string[]> {
    await send('list');
    yield* input;
  };
  return deps.transactions.read(read, signal, (replica) =>
    replica.housekeeping.run(async () => {
      // Older refs may reach what is to be dropped.
      if (dropMark > replica.intactMetadata().generation) throw replica.behind(read.state);
      const marker = join(replica.path, PRUNED);
      const generation = `${replica.intactMetadata().generation}\n`;
      const mayHaveGarbage = prune && (await readFile(marker, 'latin1').catch(ifAbsent)) !== generation;
      if (force || mayHaveGarbage || (await hasOutgrownBitmap(replica.objects))) {
        const work = (): Promise<boolean> =>
          repack(deps.scratch, replica, prune ? { kept, dropMark } : undefined, signal);
        const isBare = await deps.scratch.jobs.run(work, signal);
        await replica.locked(() => (isBare ? replaceFile(marker, generation) : rm(marker, { force: true })));
        deps.logger.debug({ repo: replica.id, prune }, 'repacked a replica');
      }
      await packRefs(replica, force, signal);
    }, signal),
  );
}

/** Waiting for growth by a quarter keeps the total work in proportion to the repository's size. */
async function hasOutgrownBitmap(objects: ReplicaObjects): Promise<boolean> {
  const bitmapped = await objects.bitmapped();
  let [inside, outside] = [0, 0];
  for (const name of await objects.packs()) {
    const size = (await stat(join(objects.packFolder, `${name}.idx`)).catch(ifAbsent))?.size ?? 0;
    if (bitmapped.includes(name)) inside += size;
    else outside += size;
  }
  return outside > Math.max(MIN_INDEX_BYTES, inside / 4);
}

async function packRefs(replica: Replica, force: boolean, signal: AbortSignal): Promise<void> {
  const total = replica.refs.values.size;
  if (!force && total < MIN_LOOSE_REFS) return;
  const loose = await readdir(join(replica.path, 'refs'), { recursive: true }).catch(ifAbsent);
  if (!force && (loose?.length ?? 0) < Math.max(MIN_LOOSE_REFS, total / 50)) return;
  await replica.betweenRounds(() => replica.files.rewrite(replica.refs.values), signal);
}
