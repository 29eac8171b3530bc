import { badPack } from '../../../dist/node/ingest/index-pack.js';
import type { PackChecks } from '../../../dist/node/ingest/pack-checks.js';
import { Quarantine } from '../../../dist/node/ingest/quarantine.js';
import type { Replica } from '../../../dist/node/transaction/replica.js';
import type { Exchange, StageRequest } from '../../../dist/rpc/contract.js';
import { decodePack, receivePack } from './object-graph.js';
import type { SimulatedScratch } from './scratch.js';

/** Stands in for `GitPackChecks`. The only fault that a pack can have is a link to a missing object. */
export class SimulatedPackChecks implements PackChecks {
  constructor(readonly scratch: SimulatedScratch) {}

  async checkStaged(
    quarantine: Quarantine,
    { tips }: StageRequest,
    { input, signal }: Exchange<'stage'>,
  ): Promise<void> {
    const oids = await receivePack(input);
    await this.scratch.disk.wait();
    if (!this.scratch.index(quarantine.gitDir, oids)) throw badPack('did not receive expected object');
    if (oids.length > 0) quarantine.content = 'closed';
    await quarantine.lookUp(tips, signal);
  }

  async checkInline(
    replica: Replica,
    { packs }: { packs: Buffer[] },
    tips: string[],
    onAcquired: (release: () => Promise<void>) => void,
  ): Promise<Quarantine | 'refused'> {
    const { scratch } = this;
    const oids = packs.flatMap((pack) => decodePack(pack));
    const gitDir = scratch.create({ borrows: [replica.path] });
    onAcquired(async () => scratch.remove(gitDir));
    await scratch.disk.wait();
    if (!scratch.index(gitDir, oids)) return 'refused';
    const quarantine = new Quarantine(gitDir, replica, true);
    for (const oid of tips) if (oids.includes(oid)) quarantine.kinds.set(oid, 'commit');
    return quarantine;
  }
}
