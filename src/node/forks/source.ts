/** What the nodes of a fork's source do. */

import { ComitiaError } from '../../common/errors.js';
import { matchesGlob } from '../../common/glob.js';
import { Slices } from '../../common/slices.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import { refFromText } from '../../git/ref-name.js';
import { hasProvisionalHead } from '../../protocol/provisional-head.js';
import type { Exchange, Streams } from '../../rpc/contract.js';
import type { ForkContents } from '../../rpc/forks.js';
import type { ScratchSpace } from '../storage/interfaces.js';
import type { Slot } from '../storage/slot.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';

export interface SourceDeps {
  transactions: ReplicaReader;
  scratch: ScratchSpace;
}

export function describeFork(
  { transactions, scratch }: SourceDeps,
  { globs, maxRefs, ...read }: Streams['describeFork']['request'],
  { send, signal }: Exchange<'describeFork'>,
): Promise<void> {
  return transactions.read(read, signal, async (replica) => {
    const { metadata, refs: all, lfs: table } = replica.written;
    const slices = new Slices(signal);
    const patterns = globs?.map(refFromText);
    const refs: ForkContents['refs'] = [];
    await slices.forEach(all.values, (entry) => {
      if (patterns?.some((glob) => matchesGlob(glob, entry[0])) ?? true) refs.push(entry);
    });
    if (refs.length > maxRefs)
      throw new ComitiaError(
        'too_large',
        `the fork is over the limit of ${maxRefs} refs in one write: choose some with refs`,
      );
    await send('begun');
    const values = new Set(await slices.distinct(await slices.map(refs, ([, oid]) => oid)));
    const types = await replica.objects.types(values);
    if (types.size < values.size) throw new ComitiaError('unavailable', 'it has dropped the objects since');
    const tips = await slices.sorted([...types], ([a], [b]) => (a < b ? -1 : 1));
    const lfs = new Map<string, LfsPointer>();
    const findPointers = async (): Promise<void> => {
      for await (const { oid } of replica.packer.lfsPointers([...values], signal)) {
        const size = table.sizeOf(oid);
        if (size !== undefined) lfs.set(oid, { oid, size });
      }
    };
    if (table.summary?.objects) await scratch.jobs.run('read', replica.id, findPointers, signal);
    const { generation, head } = metadata;
    const shared = (await replica.objects.shared()).map(({ key }) => key);
    await send({
      generation,
      head,
      provisionalHead: hasProvisionalHead(metadata),
      refs,
      tips,
      lfs: [...lfs.values()],
      shared,
    });
  });
}

export function reachableObjects(
  { transactions, scratch }: SourceDeps,
  { tips, bases, ...read }: Streams['reachableObjects']['request'],
  { send, signal }: Exchange<'reachableObjects'>,
): Promise<void> {
  const serve = async ({ objects, packer }: Replica, slot: Slot): Promise<void> => {
    const has = async (oids: string[]): Promise<boolean> => (await objects.types(new Set(oids))).size === oids.length;
    if (!(await has(tips))) throw new ComitiaError('unavailable', 'it has dropped the objects since');
    let base = -1;
    for (const [index, others] of bases.entries())
      if (base < 0 && (await has(others)) && (await packer.reaches(tips, others, signal))) base = index;
    await send({ base });
    const revisions = tips.concat(bases[base]?.map((oid) => `^${oid}`) ?? []);
    for await (const chunk of packer.streamRevisions(revisions, signal)) await slot.waitFor(send(chunk));
  };
  return transactions.read(read, signal, (replica) =>
    scratch.jobs.run('lend', replica.id, (slot) => serve(replica, slot), signal),
  );
}
