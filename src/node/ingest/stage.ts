import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ignore } from '../../common/async.js';
import { asLines, type GitCommand, runGit } from '../../git/run.js';
import type { Exchange, StageRequest } from '../../rpc/contract.js';
import { LOOK_UP, parseFound } from '../storage/objects.js';
import type { Scratch } from '../storage/scratch.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import type { TreeDepths } from './depth-walk.js';
import { indexPack } from './index-pack.js';
import { Quarantine, type Quarantines } from './quarantine.js';
import { checkTreeDepth } from './tree-depth.js';

export interface StageDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  quarantines: Quarantines;
  treeDepths: TreeDepths;
}

/**
 * Indexes a pushed pack in a quarantine, and keeps the quarantine until the caller ends the stream. It takes no lock.
 */
export function stage(deps: StageDeps, request: StageRequest, exchange: Exchange<'stage'>): Promise<void> {
  const { objectFormat, state, tips } = request;
  const { input, signal, send } = exchange;
  const onStderr = (text: string): void => {
    const progress = text.match(/Resolving deltas[^\r\n]*[\r\n]/g)?.at(-1);
    if (progress) send({ progress }).catch(ignore);
  };
  const exists = state.generation > 0;
  return deps.transactions.read(request, signal, (replica) =>
    deps.scratch.withRepository({ objectFormat, borrows: exists ? [replica.path] : [] }, async (gitDir) => {
      const quarantine = new Quarantine(gitDir, replica, exists);
      await deps.scratch.jobs.run(async () => {
        const known = exists ? await replica.objects.find(request.shallow) : [];
        const cutOff = request.shallow.filter((_, index) => !known[index]);
        const git: Omit<GitCommand, 'args'> = { gitDir, signal };
        if (cutOff.length > 0) await writeFile(join(gitDir, 'shallow'), asLines(cutOff));
        const count = await indexPack(quarantine, { ...git, onStderr }, request.fsckIgnore, input);
        for (const name of await replica.objects.packs(quarantine.packFolder)) {
          await checkTreeDepth(deps.treeDepths, { quarantine, name, format: objectFormat, count }, signal);
        }
        await quarantine.lookUp(tips, signal);
        if (cutOff.length > 0) await markShallowTips(quarantine, git, cutOff);
      }, signal);
      const staged = exists ? [] : [...quarantine.kinds];
      await deps.quarantines.offer(request.quarantine, quarantine, signal, () => send({ staged }));
    }),
  );
}

/**
 * Marks the tips whose history is incomplete: it ends at a shallow commit of the client, which the repository lacks.
 */
async function markShallowTips(quarantine: Quarantine, git: Omit<GitCommand, 'args'>, cutOff: string[]): Promise<void> {
  const tips = [...quarantine.kinds.keys()];
  const peeled = await runGit({ ...git, args: LOOK_UP }, asLines(tips.map((oid) => `${oid}^{}`)));
  const args = ['rev-list', '--parents', '--topo-order', '--reverse', '--stdin'];
  const incomplete = new Set(cutOff);
  for (const line of await runGit({ ...git, args }, asLines([...tips, ...quarantine.exclusions()]))) {
    const [commit = '', ...parents] = line.split(' ');
    if (parents.some((parent) => incomplete.has(parent))) incomplete.add(commit);
  }
  for (const [index, tip] of tips.entries()) {
    if (incomplete.has(parseFound(peeled[index] ?? '')?.oid ?? tip)) quarantine.kinds.set(tip, 'shallow');
  }
  if (quarantine.content === 'closed') quarantine.content = 'mixed';
}
