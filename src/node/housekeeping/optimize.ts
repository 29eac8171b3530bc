import { readdir } from 'node:fs/promises';
import { join } from 'node:path';
import type { Logger } from 'pino';
import { ifAbsent } from '../../common/files.js';
import type { Exchange, Streams } from '../../rpc/contract.js';
import type { ScratchSpace } from '../storage/interfaces.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { repack } from './repack.js';

/** A pack index takes about 28 bytes for each object, so this is some 5,000 objects. Fewer need no bitmap. */
const MIN_INDEX_BYTES = 160_000;
const MIN_LOOSE_REFS = 256;

export interface OptimizeDeps {
  transactions: ReplicaReader;
  scratch: ScratchSpace;
  logger: Logger;
}

/** Packs a replica's objects and refs, where that is worth the work or is asked for. */
export function optimize(
  deps: OptimizeDeps,
  { force, prune, dropMark = 0, reports, ...read }: Streams['optimize']['request'],
  { input, send, signal }: Exchange<'optimize'>,
): Promise<void> {
  const kept = async function* (): AsyncGenerator<string[]> {
    await send('list');
    yield* input;
  };
  return deps.transactions.read(read, signal, (replica) =>
    replica.housekeeping.run(async () => {
      // A replica that is behind has older refs, which may still reach the objects that are to be dropped.
      if (dropMark > replica.intactMetadata().generation) throw replica.behind(read.state);
      const { generation } = replica.intactMetadata();
      const mayHaveGarbage = prune && !(await replica.packer.isPrunedAt(generation));
      if (force || mayHaveGarbage || (await hasOutgrownBitmap(replica))) {
        const work = (): Promise<boolean> =>
          repack(deps.scratch, replica, prune ? { kept, dropMark } : undefined, signal);
        const isBare = await deps.scratch.jobs.run('housekeeping', replica.id, work, signal);
        await replica.locked(() => replica.packer.setPrunedAt(isBare ? generation : undefined));
        deps.logger.debug({ repo: replica.id, prune }, 'repacked a replica');
        if (reports) await send('repacked');
      }
      await packRefs(replica, force, signal);
    }, signal),
  );
}

/**
 * Waits until the objects have grown by a quarter, which keeps the total work in proportion to the repository's size.
 */
async function hasOutgrownBitmap({ objects, packer }: Replica): Promise<boolean> {
  const shared = (await objects.shared()).map(({ name }) => name);
  const bitmapped = await objects.bitmapped();
  let [inside, outside, largest] = [0, 0, 0];
  for (const name of (await objects.packs()).filter((pack) => !shared.includes(pack))) {
    const size = await packer.indexBytes(name);
    if (bitmapped.includes(name)) inside += size;
    else outside += size;
    largest = Math.max(largest, size);
  }
  // A fork's own objects have no bitmap. Their largest pack stands for the one that the last repack has made.
  if (shared.length > 0) return outside - largest > Math.max(MIN_INDEX_BYTES, largest / 4);
  return outside > Math.max(MIN_INDEX_BYTES, inside / 4);
}

async function packRefs(replica: Replica, force: boolean, signal: AbortSignal): Promise<void> {
  const total = replica.refs.values.size;
  if (!force && total < MIN_LOOSE_REFS) return;
  const loose = force ? [] : await readdir(join(replica.path, 'refs'), { recursive: true }).catch(ifAbsent);
  if (!force && (loose?.length ?? 0) < Math.max(MIN_LOOSE_REFS, total / 50)) return;
  await replica.betweenRounds(() => replica.files.rewrite(replica.refs.values), signal);
}
