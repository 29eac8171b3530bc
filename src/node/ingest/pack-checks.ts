import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore } from '../../common/async.js';
import { hasReason } from '../../common/errors.js';
import { joinPacks, objectCount } from '../../git/pack.js';
import { asLines, type GitCommand, runGit } from '../../git/run.js';
import type { Exchange, Proposal, StageRequest } from '../../rpc/contract.js';
import { LOOK_UP, parseFound } from '../storage/objects.js';
import type { Replica } from '../transaction/replica.js';
import type { TreeDepths } from './depth-walk.js';
import { indexPack, isPackAtFault } from './index-pack.js';
import type { PackIndexers } from './pack-indexer.js';
import { Quarantine } from './quarantine.js';
import { checkTreeDepth, readIndexedPack } from './tree-depth.js';

/** Checks and indexes the packs that clients send. `GitPackChecks` does that with Git, and the simulator with sets. */
export interface PackChecks {
  /** Fills the quarantine from the exchange's input, and notes the kinds of the tips. It throws if the pack is bad. */
  checkStaged(quarantine: Quarantine, request: StageRequest, exchange: Exchange<'stage'>): Promise<void>;
  /**
   * Checks the packs that came with a vote as one joined pack, which is as strict as checking each pack alone, and notes
   * the kinds of the tips. `onAcquired` gets the function that frees the temporary files, even if the check then fails.
   */
  checkInline(
    replica: Replica,
    inline: NonNullable<Proposal['inline']>,
    tips: string[],
    onAcquired: (release: () => Promise<void>) => void,
  ): Promise<Quarantine | 'empty' | 'refused'>;
}

export class GitPackChecks implements PackChecks {
  constructor(
    readonly packIndexers: PackIndexers,
    readonly treeDepths: TreeDepths,
  ) {}

  async checkStaged(
    quarantine: Quarantine,
    request: StageRequest,
    { input, signal, send }: Exchange<'stage'>,
  ): Promise<void> {
    const { replica, gitDir } = quarantine;
    const onStderr = (text: string): void => {
      const progress = text.match(/Resolving deltas[^\r\n]*[\r\n]/g)?.at(-1);
      if (progress) send({ progress }).catch(ignore);
    };
    const known = quarantine.borrows ? await replica.objects.find(request.shallow) : [];
    const cutOff = request.shallow.filter((_, index) => !known[index]);
    const git: Omit<GitCommand, 'args'> = { gitDir, signal };
    if (cutOff.length > 0) await writeFile(join(gitDir, 'shallow'), asLines(cutOff));
    const count = await indexPack(quarantine, { ...git, onStderr }, request.fsckIgnore, input);
    for (const name of await replica.objects.packs(quarantine.packFolder)) {
      await checkTreeDepth(this.treeDepths, { quarantine, name, format: request.objectFormat, count }, signal);
    }
    await quarantine.lookUp(request.tips, signal);
    if (cutOff.length > 0) await markShallowTips(quarantine, git, cutOff);
  }

  async checkInline(
    replica: Replica,
    inline: NonNullable<Proposal['inline']>,
    tips: string[],
    onAcquired: (release: () => Promise<void>) => void,
  ): Promise<Quarantine | 'empty' | 'refused'> {
    const { objectFormat } = replica.intactMetadata();
    const joined = joinPacks(inline.packs, objectFormat);
    if (objectCount(joined) === 0) return 'empty';
    const indexer = await this.packIndexers.acquire(objectFormat);
    onAcquired(() => this.packIndexers.release(indexer));
    const name = await indexer.index(joined, replica.path, inline.fsckIgnore).catch((error: unknown) => {
      if (!isPackAtFault(error)) throw error;
    });
    if (!name) return 'refused';

    const quarantine = new Quarantine(indexer.gitDir, replica, true);
    const pack = { quarantine, name, format: objectFormat, count: objectCount(joined) };
    try {
      await checkTreeDepth(this.treeDepths, pack);
    } catch (error) {
      if (!hasReason(error, 'bad_pack')) throw error;
      return 'refused';
    }
    const indexed = readIndexedPack(pack);
    for (const oid of tips) {
      const type = indexed.typeOf(oid);
      if (type) quarantine.kinds.set(oid, type);
    }
    return quarantine;
  }
}

/**
 * Marks the tips whose history is incomplete: it ends at a shallow commit of the client, which the repository lacks.
 */
async function markShallowTips(quarantine: Quarantine, git: Omit<GitCommand, 'args'>, cutOff: string[]): Promise<void> {
  const tips = [...quarantine.kinds.keys()];
  const peeled = await runGit({ ...git, args: LOOK_UP }, asLines(tips.map((oid) => `${oid}^{}`)));
  const args = ['rev-list', '--parents', '--topo-order', '--reverse', '--stdin'];
  const incomplete = new Set(cutOff);
  for (const line of await runGit({ ...git, args }, asLines([...tips, ...(await quarantine.exclusions())]))) {
    const [commit = '', ...parents] = line.split(' ');
    if (parents.some((parent) => incomplete.has(parent))) incomplete.add(commit);
  }
  for (const [index, tip] of tips.entries()) {
    if (incomplete.has(parseFound(peeled[index] ?? '')?.oid ?? tip)) quarantine.kinds.set(tip, 'shallow');
  }
  if (quarantine.content === 'closed') quarantine.content = 'mixed';
}
