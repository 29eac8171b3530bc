import { ComitiaError } from '../../common/errors.js';
import { Slices } from '../../common/slices.js';
import { metadataBeforeCreation } from '../../protocol/judge.js';
import { RefTable } from '../../protocol/ref-table.js';
import type { Exchange } from '../../rpc/contract.js';
import { type CheckRequest, hasFileRules } from '../../rpc/policy.js';
import type { PackChecks } from '../ingest/pack-checks.js';
import { Quarantine, type Quarantines } from '../ingest/quarantine.js';
import type { Scratch } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';
import type { ReplicaReader } from '../transaction/transaction-manager.js';
import { BoundWrite } from './bound-write.js';
import { FileRules } from './file-rules.js';
import type { Hooks } from './hooks.js';
import { withObjectReader } from './object-reader.js';

export interface CheckDeps {
  transactions: ReplicaReader;
  scratch: Scratch;
  quarantines: Quarantines;
  packChecks: PackChecks;
  hooks: Hooks;
}

/** Applies the policies' file rules to a write, and then runs their hooks. It takes no lock, and changes nothing. */
export function checkContent(
  deps: CheckDeps,
  request: CheckRequest,
  exchange: Exchange<'checkContent'>,
): Promise<void> {
  const { objectFormat, objects, head, state } = request;
  const { signal, send } = exchange;
  return deps.transactions.read(request, signal, async (replica) => {
    const exists = state.generation > 0;
    const { refs, metadata } = exists
      ? replica.written
      : { refs: new RefTable(), metadata: { ...metadataBeforeCreation(objectFormat), head } };
    const write = new BoundWrite(refs, metadata, new Slices(signal));
    const staged = objects && 'quarantine' in objects ? deps.quarantines.get(objects.quarantine, replica) : undefined;
    await send('begun');

    const own = exists ? [replica.path] : [];
    await deps.scratch.withRepository(
      { objectFormat, borrows: staged ? [...own, staged.gitDir] : own },
      async (gitDir) => {
        const quarantine = staged ?? new Quarantine(gitDir, replica, exists);
        const job = async (): Promise<void> => {
          await indexSmallPack(deps, request, quarantine, signal);
          await applyFileRules(request, replica, write, { gitDir, signal }, quarantine);
        };
        await deps.scratch.jobs.run('write', request.repo, job, signal);
        await deps.hooks.apply(request, write, { borrows: own, incoming: quarantine.gitDir }, exchange);
        // Objects that went away meanwhile could have made a hook pass.
        if (objects && 'quarantine' in objects && deps.quarantines.get(objects.quarantine, replica) !== staged)
          throw new ComitiaError('unavailable', 'it no longer has the objects of the write');
      },
    );
    await send({ checked: write.checked });
  });
}

/** Checks a pack that was too small to be staged, as if it had been. */
async function indexSmallPack(deps: CheckDeps, request: CheckRequest, quarantine: Quarantine, signal: AbortSignal) {
  const { objects } = request;
  if (!objects || !('pack' in objects)) return;
  const input = (async function* () {
    yield Buffer.from(objects.pack, 'base64');
  })();
  const stage = { ...request, quarantine: '', tips: [], shallow: [], fsckIgnore: objects.fsckIgnore };
  await deps.packChecks.checkStaged(quarantine, stage, { input, signal, send: async () => {} });
}

function applyFileRules(
  request: CheckRequest,
  { lfs }: Replica,
  write: BoundWrite,
  git: { gitDir: string; signal: AbortSignal },
  quarantine: Quarantine,
): Promise<void> {
  return withObjectReader(git, request.objectFormat, async (objects) => {
    await write.resolve(request, async (oid) => quarantine.kinds.get(oid) ?? (await objects.find(oid))?.type);
    const forked = new Map(quarantine.lfsFiles.map(({ oid, size }) => [oid, size]));
    const lfsSizeOf = (oid: string): number | undefined => lfs.sizeOf(oid) ?? forked.get(oid);
    for (const policy of request.policies.filter(hasFileRules))
      await new FileRules(objects, policy, lfsSizeOf).apply(write);
  });
}
