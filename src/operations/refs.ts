import type { RefList, WriteAnswer } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { Slices } from '../common/slices.js';
import { isRelease01 } from '../coordinator/cluster/upgrade.js';
import { readFrom } from '../coordinator/read/routing.js';
import type { Admission } from '../coordinator/write/admission.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { Outcome } from '../coordinator/write/write.js';
import { isOid, isZeroOid, type ObjectFormat, zeroOid } from '../git/object-id.js';
import { tooManyRefs } from '../git/receive-pack.js';
import { type RefName, refField, refFromText, refNameError, refToText } from '../git/ref-name.js';
import { SHORT_ID, splitRevision } from '../git/revision.js';
import type { RefUpdate } from '../protocol/subtransaction.js';
import type { RefQuery, RefSnapshot } from '../rpc/contract.js';
import type { RepositoryRecord } from '../store/store.js';
import { findRepository, type LookupDeps, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';
import { type RefPagesDeps, refPages } from './ref-pages.js';

/** What may stand before the short name of a ref. */
const NAMESPACES = ['', 'refs/', 'refs/heads/', 'refs/remotes/', 'refs/tags/'];

export interface RefsDeps extends LookupDeps, RefPagesDeps {
  limits: Limits;
  admission: Admission;
  idempotency: Idempotency;
}

/** The refs of one generation, no older than `record`, all at once. `refPages` is for a listing that may be long. */
export async function snapshotRefs(
  deps: RefsDeps,
  record: RepositoryRecord,
  query: RefQuery,
  signal?: AbortSignal,
): Promise<RefSnapshot> {
  const pages = await deps.refCache.list(record, query);
  if (pages?.[0]) return { ...pages[0], refs: pages.flatMap(({ refs }) => refs) };
  return readFrom(deps, record, signal, (node, read, stop) => node.call('listRefs', { ...read, ...query }, stop));
}

/**
 * Resolves any revisions that Git understands, given as bytes. The result is null for a revision that names no object.
 */
export async function resolveRevisions(
  deps: RefsDeps,
  record: RepositoryRecord,
  revisions: string[],
  signal?: AbortSignal,
): Promise<(string | null)[]> {
  if (revisions.some((revision) => /[\0\r\n]/.test(revision)))
    throw new ComitiaError('invalid', 'a revision holds a control character');
  return readFrom(deps, record, signal, (node, read, stop) => node.call('resolve', { ...read, revisions }, stop));
}

/**
 * Yields a page of refs, in fragments for `stringifyFragments`. Without a limit the page has every ref, and so is a
 * snapshot of one generation.
 */
export async function* listRefs(
  deps: RefsDeps,
  repo: Repo,
  { prefix = '', search, limit, cursor }: PageQuery & { prefix?: string; search?: string },
  signal?: AbortSignal,
): AsyncGenerator<Partial<RefList>> {
  const after = cursor === undefined ? undefined : fromCursor(cursor, /^refs\//);
  const prefixes = search === undefined ? [prefix] : NAMESPACES.map((namespace) => namespace + search);
  const query = { prefixes: prefixes.map(refFromText), after, limit: limit && limit + 1 };
  let left = limit ?? Number.POSITIVE_INFINITY;
  let last: RefName | undefined;
  for await (const { generation, refs } of refPages(deps, await findRepository(deps, repo), query, signal)) {
    const shown = refs.slice(0, left);
    yield {
      generation: last === undefined ? generation : undefined,
      refs: shown.map(([ref, oid]) => ({ ...refField(ref), oid })),
    };
    last = shown.at(-1)?.[0] ?? last ?? '';
    left -= shown.length;
    if (refs.length > shown.length) return yield { next: toCursor(last) };
  }
}

/** Applies all the updates, or none. */
export function writeRefs(deps: RefsDeps, repo: Repo, updates: RefUpdate[], caller: Caller): Promise<WriteAnswer> {
  const run = async (): Promise<Outcome> => {
    const { limits } = deps;
    if (updates.length === 0) throw new ComitiaError('invalid', 'there are no updates');
    if (updates.length > limits.refs) throw tooManyRefs(limits);
    await checkNames(updates, limits);
    const record = await findRepository(deps, repo);
    const checked = await new Slices().map(updates, (update) => inFormat(update, record.objectFormat, limits));
    const subtransaction = { updates: await withCommitsFound(deps, record, checked) };
    return (await deps.admission.submitAtomic(record, subtransaction, { ...caller, type: 'refs' })).outcome;
  };
  return deps.idempotency.once(caller, run, ({ transaction, generation }) => ({ transaction, generation }));
}

/** A vote knows only full IDs and the names of refs, so short IDs and revisions such as `main~1` are resolved first. */
async function withCommitsFound(deps: RefsDeps, record: RepositoryRecord, updates: RefUpdate[]): Promise<RefUpdate[]> {
  const slices = new Slices();
  const wanted = new Set<string>();
  await slices.forEach(updates, ({ new: revision }) => {
    const isShort = SHORT_ID.test(revision) && !isOid(revision, record.objectFormat) && !isZeroOid(revision);
    if (isShort || splitRevision(revision).steps) wanted.add(revision);
  });
  if (wanted.size === 0 || deps.cluster.nodes.some(({ status }) => isRelease01(status?.version))) return updates;
  const revisions = [...wanted];
  const answer = await readFrom(deps, record, undefined, (node, read, stop) =>
    node.call('findCommits', { ...read, revisions }, stop),
  );
  if ('refusal' in answer) throw ComitiaError.fromBody(answer.refusal);
  const found = new Map<string, string | null | undefined>();
  await slices.forEach(revisions.entries(), ([index, revision]) => found.set(revision, answer.commits[index]));
  return slices.map(updates, (update) => ({ ...update, new: found.get(update.new) ?? update.new }));
}

/** Throws unless the refs of one subtransaction are valid and distinct. */
export async function checkNames(updates: { ref: RefName }[], limits: Limits): Promise<void> {
  const seen = new Set<RefName>();
  await new Slices().forEach(updates, ({ ref }) => {
    const error = refNameError(ref, limits);
    if (error) throw error;
    if (seen.has(ref)) throw new ComitiaError('invalid', `${refToText(ref)} is updated twice`, refField(ref));
    seen.add(ref);
  });
}

function inFormat({ ref, new: revision, old: given }: RefUpdate, format: ObjectFormat, limits: Limits): RefUpdate {
  const refuse = (why: string): ComitiaError => new ComitiaError('invalid', `${refToText(ref)}: ${why}`, refField(ref));
  const old = given !== undefined && isZeroOid(given) ? zeroOid(format) : given?.toLowerCase();
  if (old !== undefined && !isOid(old, format)) throw refuse(`the old value must be a full ${format} object ID`);
  if (revision === '' || revision.length > limits.refNameBytes) {
    throw refuse('the new value must be an object ID, HEAD, a full ref name or a branch name');
  }
  return { ref, old, new: isOid(revision.toLowerCase(), format) ? revision.toLowerCase() : revision };
}
