import { unescape as unescapeUrl } from 'node:querystring';
import type { MirrorAnswer } from '../api/types.js';
import { ignore } from '../common/async.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Caller } from '../coordinator/idempotency.js';
import { readFrom } from '../coordinator/reads.js';
import { Spool } from '../coordinator/spool.js';
import { StagedPack } from '../coordinator/staged-pack.js';
import { tooManyRefs } from '../git/receive-pack.js';
import { BRANCH_PREFIX } from '../git/ref-name.js';
import type { Download, Streams } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { runProgram } from './command.js';
import { askedAs, checkBranch, findOrFree, findRepository, type Repo } from './names.js';
import { checkNames } from './refs.js';
import { createPlanned, planRepository } from './repositories.js';

export interface Source {
  url: string;
  username?: string;
  password?: string;
}

type Progress = (text: string) => void;
type DownloadStream = AsyncGenerator<Streams['download']['output']>;

/** Moves credentials out of the URL, which may then be shown, logged and passed to Git. */
export function parseSource(given: Source): Source {
  const url = URL.parse(given.url);
  // No message repeats the URL, since one that cannot be parsed may hold a password anywhere.
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:')
    throw new ComitiaError('invalid', 'the URL must be an HTTP or HTTPS one');
  // The origin becomes part of a setting's key, which Git ends at the first `=`.
  if (!/^[\w.:[\]-]+$/.test(url.host)) throw new ComitiaError('invalid', 'the URL has no valid host name');
  if (url.search || url.hash) throw new ComitiaError('invalid', 'the URL may have no query and no fragment');
  const username = given.username ?? (unescapeUrl(url.username) || undefined);
  const password = given.password ?? (unescapeUrl(url.password) || undefined);
  if (/[\0\r\n]/.test(`${username}${password}`))
    throw new ComitiaError('invalid', 'the credentials hold a line break or a NUL');
  return { url: url.origin + url.pathname, username, password };
}

/** Makes the repository's refs and HEAD those of `source`, which comes from `parseSource`. It creates it if needed. */
export function mirrorRepository(
  coordinator: Coordinator,
  repo: Repo,
  source: Source,
  caller: Caller,
  progress: Progress,
): Promise<MirrorAnswer> {
  const attempt = async (target: Repo): Promise<MirrorAnswer> => {
    const record = (await findOrFree(coordinator, target)) ?? planRepository(coordinator, { name: askedAs(target) });
    await coordinator.cluster.requireQuorum(record.replicas);
    const { limits } = coordinator.options;
    const request = {
      ...source,
      fsckIgnore: coordinator.fsckIgnore,
      idleMs: limits.idleMs,
      maxBytes: limits.packBytes,
    };
    // One node downloads: a busy upstream would show each of them different refs.
    const { stream, first } = await readFrom(coordinator, record, undefined, async (node, read, stop) => {
      const stream = node.stream('download', { ...read, ...request, requestId: caller.requestId }, [], stop);
      return { stream, first: await stream.next() };
    });
    try {
      let next = first;
      for (; !next.done && 'progress' in next.value; next = await stream.next()) progress(next.value.progress);
      if (next.done) throw new ComitiaError('unavailable', 'the download ended without its refs');
      return await fetchFrom(coordinator, record, next.value as Download, stream, caller, progress);
    } finally {
      stream.return({ progress: '' }).catch(ignore);
    }
  };
  const run = (): Promise<MirrorAnswer> =>
    attempt(repo).catch((error: unknown) => {
      // The name was taken during the download, so the import becomes a refresh.
      if (ComitiaError.from(error).code === 'exists') return attempt(askedAs(repo));
      throw error;
    });
  return coordinator.idempotency.once(caller, run, ({ transaction, subtransactions, generation }) => ({
    transaction,
    subtransactions,
    generation,
  }));
}

async function fetchFrom(
  coordinator: Coordinator,
  target: RepositoryRecord,
  { refs, objectFormat, ...download }: Download,
  stream: DownloadStream,
  caller: Caller,
  progress: Progress,
): Promise<MirrorAnswer> {
  const { limits } = coordinator.options;
  if (refs.length > limits.refs) throw tooManyRefs(limits);
  checkNames(
    refs.map(([ref]) => ({ ref })),
    limits,
  );
  const head = download.head?.startsWith(BRANCH_PREFIX) ? checkBranch(download.head, limits) : undefined;
  const isNew = target.generation === 0;
  // The pack leaves out what the downloading replica had, which may be more than there was when the mirror began.
  const record = isNew
    ? { ...target, objectFormat, head: head ?? target.head }
    : await findRepository(coordinator, `id:${target.id}`);
  if (record.objectFormat !== objectFormat) {
    throw new ComitiaError('invalid', `the repository uses ${record.objectFormat}, and the upstream ${objectFormat}`);
  }

  const spool = new Spool(stream as AsyncIterable<Buffer>, limits.packBytes);
  const pack = new StagedPack(
    coordinator,
    record,
    spool,
    { tips: [...new Set(refs.map(([, oid]) => oid))], shallow: [], requestId: caller.requestId },
    ignore,
  );
  spool.shared.release();
  try {
    progress(`Copying objects to ${record.replicas.join(', ')}\n`);
    await pack.stage();
    await spool.filled;
    if (isNew) await createPlanned(coordinator, record, { ...caller, claim: undefined });
    progress(`Voting on ${refs.length} refs\n`);
    const answer = await runProgram(
      coordinator,
      record,
      { kind: 'mirror', quarantine: pack.id, head, refs },
      caller,
      pack,
    );
    if (answer.exitCode === 0) return answer;
    throw new ComitiaError('invalid', `Git cannot fetch the download: ${answer.stderr.trim()}`, {
      transaction: answer.transaction,
    });
  } finally {
    pack.release();
  }
}
