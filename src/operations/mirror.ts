import { unescape as unescapeUrl } from 'node:querystring';
import type { MirrorAnswer } from '../api/types.js';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import { isRelease01, requireUpgradedNodes } from '../coordinator/cluster/upgrade.js';
import { Spool } from '../coordinator/objects/spool.js';
import { StagedPack, type StagedPackDeps } from '../coordinator/objects/staged-pack.js';
import { readFrom } from '../coordinator/read/routing.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { Derive } from '../coordinator/write/write.js';
import { checksumOf } from '../protocol/ref-table.js';
import type { Download, Streams } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { type CommandDeps, runProgram } from './command.js';
import type { LfsTransferDeps } from './lfs/transfer.js';
import { type MirrorPlan, planMirror, previewOf } from './mirror-plan.js';
import { LFS_SKIPPED, type LfsPull, notePointers, pullLfsObjects } from './mirrors/pull-lfs.js';
import { askedAs, findOrFree, findRepository, type Repo } from './names.js';
import { packLimitFor } from './pack-limit.js';
import type { RefsDeps } from './refs.js';
import { createPlanned, planRepository, type RepositoryDeps } from './repositories.js';

export interface MirrorDeps extends CommandDeps, LfsTransferDeps, RefsDeps, RepositoryDeps, StagedPackDeps {}

export interface MirrorRequest {
  url: string;
  username?: string;
  password?: string;
  /** Lets an upstream that has no refs delete all of the repository's refs. */
  allowEmpty?: boolean;
  dryRun?: boolean;
  /** Whose LFS objects to fetch: those of the new commits (the default), of all commits, or none. */
  lfs?: 'new' | 'all' | 'none';
}

type Progress = (text: string) => void;
type DownloadStream = AsyncGenerator<Streams['download']['output']>;

/** Checks the URL and moves any credentials out of it, so that the URL can be shown, logged and passed to Git. */
export function parseSource(given: MirrorRequest): MirrorRequest {
  const url = URL.parse(given.url);
  // No message repeats the URL, because a URL that cannot be parsed may hold a password anywhere.
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new ComitiaError('invalid', 'the URL must be an HTTP or HTTPS one');
  // The origin becomes part of a setting's key, which Git ends at the first `=`.
  if (!/^[\w.:[\]-]+$/.test(url.host)) throw new ComitiaError('invalid', 'the URL has no valid host name');
  if (url.search || url.hash) throw new ComitiaError('invalid', 'the URL may have no query and no fragment');
  const username = given.username ?? (unescapeUrl(url.username) || undefined);
  const password = given.password ?? (unescapeUrl(url.password) || undefined);
  if (/[\0\r\n]/.test(`${username}${password}`))
    throw new ComitiaError('invalid', 'the credentials hold a line break or a NUL');
  return { ...given, url: url.origin + url.pathname, username, password };
}

/**
 * Sets the repository's refs and HEAD to those of the upstream, and creates the repository if needed. The request must
 * come from `parseSource`.
 */
export function mirrorRepository(
  deps: MirrorDeps,
  repo: Repo,
  { allowEmpty, dryRun, lfs: chosen, ...source }: MirrorRequest,
  caller: Caller,
  progress: Progress,
): Promise<MirrorAnswer> {
  const attempt = async (target: Repo): Promise<MirrorAnswer> => {
    const record = (await findOrFree(deps, target)) ?? planRepository(deps, { name: askedAs(target) });
    await deps.cluster.requireQuorum(record.replicas);
    const { limits, cluster } = deps;
    // A node of release 0.1 neither looks for pointers nor stores objects. A request that such a cluster took still works.
    if (!dryRun && chosen && chosen !== 'none') requireUpgradedNodes(cluster, 'Git LFS');
    const isSkipped = !chosen && cluster.nodes.some(({ status }) => isRelease01(status?.version));
    const request = {
      ...source,
      fsckIgnore: deps.fsckIgnore,
      idleMs: limits.idleMs,
      maxBytes: limits.packBytes,
      lfs: dryRun || isSkipped ? 'none' : (chosen ?? 'new'),
    };
    // Only one node downloads, because a busy upstream would show each node different refs.
    const { stream, first } = await readFrom(deps, record, undefined, async (node, read, stop) => {
      const stream = node.stream('download', { ...read, ...request, requestId: caller.requestId }, [], stop);
      return { stream, first: await stream.next() };
    });
    try {
      let next = first;
      const pull: LfsPull = { upstream: source, sizes: new Map(), isSkipped };
      for (; !next.done && !('refs' in next.value); next = await stream.next()) {
        if ('progress' in next.value) progress(next.value.progress);
        if ('pointers' in next.value) notePointers(pull, next.value.pointers);
      }
      if (next.done) throw new ComitiaError('unavailable', 'the download ended without its refs');
      const plan = await planMirror(deps, record, next.value as Download, allowEmpty);
      return await (dryRun ? previewOf(deps, plan) : fetchFrom(deps, plan, stream, pull, caller, progress));
    } finally {
      stream.return({ progress: '' }).catch(ignore);
    }
  };
  // A dry run writes nothing, so it does not use up the idempotency key of the real mirror that follows.
  if (dryRun) return attempt(repo);
  const run = (): Promise<MirrorAnswer> =>
    attempt(repo).catch((error: unknown) => {
      // Someone took the name during the download, so the mirror now updates that repository instead of creating it.
      if (ComitiaError.from(error).code === 'exists') return attempt(askedAs(repo));
      throw error;
    });
  return deps.idempotency.once(caller, run, ({ transaction, subtransactions, generation, lfs }) => ({
    transaction,
    subtransactions,
    generation,
    lfs,
  }));
}

async function fetchFrom(
  deps: MirrorDeps,
  { record, isNew, refs, head, approve }: MirrorPlan,
  stream: DownloadStream,
  pull: LfsPull,
  caller: Caller,
  progress: Progress,
): Promise<MirrorAnswer> {
  const { maxBytes, refusal } = await packLimitFor(deps, record);
  const spool = new Spool(stream as AsyncIterable<Buffer>, maxBytes, undefined, refusal);
  const pack = new StagedPack(
    deps,
    record,
    spool,
    { tips: [...new Set(refs.map(([, oid]) => oid))], shallow: [], requestId: caller.requestId },
    ignore,
  );
  spool.refCount.release();
  const current = (): Promise<RepositoryRecord> => findRepository(deps, `id:${record.id}`);
  let hasCreated = false;
  try {
    progress(`Copying objects to ${record.replicas.join(', ')}\n`);
    await pack.stage();
    await spool.filled;
    if (isNew) await createPlanned(deps, record, { ...caller, claim: undefined }, { implicit: true });
    hasCreated = isNew;
    const unfetched = pull.isSkipped ? LFS_SKIPPED : undefined;
    const lfs = pull.sizes.size > 0 ? await pullLfsObjects(deps, await current(), pull, caller, progress) : unfetched;
    progress(`Voting on ${refs.length} refs\n`);
    const program = { kind: 'mirror' as const, quarantine: pack.id, head, refs };
    const answer = await runProgram(deps, record, program, caller, { pack, approve, extra: { lfs } });
    if (answer.exitCode === 0) return answer;
    throw new ComitiaError('invalid', `Git cannot fetch the download: ${answer.stderr.trim()}`, {
      transaction: answer.transaction,
    });
  } catch (error) {
    // If the deletion fails too, as it does without a quorum, the next mirror fills the empty repository.
    if (hasCreated && ComitiaError.from(error).code !== 'outcome_unknown')
      await undoCreation(deps, record, pull.sizes.size > 0, caller).catch(ignore);
    throw error;
  } finally {
    pack.release();
  }
}

/** Deletes the repository that a failed mirror has created. It throws if anyone else has written to the repository. */
function undoCreation(
  deps: MirrorDeps,
  record: RepositoryRecord,
  usesLfs: boolean,
  { actor, grant, requestId, address }: Caller,
): Promise<unknown> {
  const deleteIfUnused: Derive = ({ generation, checksum }) => {
    // The mirror's own LFS objects take generations too, so then only the refs can show that someone else has written.
    if (usesLfs ? checksum !== checksumOf([], record.head) : generation > 1)
      throw new ComitiaError('conflict', 'the repository is in use');
    return { subtransaction: { updates: [], deleted: true }, known: {} };
  };
  return deps.admission.submitDerived(record, deleteIfUnused, { type: 'delete', actor, grant, requestId, address });
}
