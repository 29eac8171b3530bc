/**
 * Reads files, trees, history, diffs and archives. Revisions and paths are strings with one character for each byte.
 */

import type { CommitPage, DiffPage, TreePage } from '../../api/content.js';
import { ComitiaError } from '../../common/errors.js';
import type { Limits } from '../../common/limits.js';
import { type ReadDeps, readFrom } from '../../coordinator/read/routing.js';
import { checkPath } from '../../git/path.js';
import type { BytesHeader, BytesQuery, ContentCalls, Refused, Span } from '../../rpc/content.js';
import type { Calls } from '../../rpc/contract.js';
import { findRepository, type LookupDeps, type Repo } from '../names.js';
import { fromCursor, type PageQuery, toCursor } from '../paging.js';
import { type Opened, openStream } from './stream.js';

export interface ContentReadDeps extends LookupDeps, ReadDeps {
  limits: Limits;
}

export type ContentQuery = Partial<Span> & PageQuery;

const PAGE_SIZES = {
  tree: { usual: 1000, most: 10_000 },
  history: { usual: 100, most: 1000 },
  diff: { usual: 300, most: 3000 },
};
/**
 * A cursor holds the commit IDs that the first page resolved to, so later pages match it even if the refs have moved.
 */
const CURSOR = /^\d{1,9}( [0-9a-f]{40,64}){1,2}$/;

export async function readTree(
  deps: ContentReadDeps,
  repo: Repo,
  { recursive = false, ...query }: ContentQuery & { recursive?: boolean },
  signal?: AbortSignal,
): Promise<TreePage> {
  const { page, next } = await readPage(deps, repo, 'tree', { ...query, recursive }, signal);
  return { commit: page.commit, entries: page.entries, next: next(page.entries) };
}

export async function readHistory(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<CommitPage> {
  const { page, next } = await readPage(deps, repo, 'history', query, signal);
  return { commit: page.commit, commits: page.commits, next: next(page.commits, page.from) };
}

export async function readDiff(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<DiffPage> {
  const { page, next } = await readPage(deps, repo, 'diff', query, signal);
  const { commit, from, to, files } = page;
  return { commit, from, to, files, next: next(files, from) };
}

/** Opens a stream of a file, a patch or an archive. */
export async function readBytes(
  deps: ContentReadDeps,
  repo: Repo,
  query: BytesQuery,
  signal?: AbortSignal,
): Promise<Opened<BytesHeader>> {
  const span = spanOf(query, deps.limits);
  const record = await findRepository(deps, repo);
  const { header, ...rest } = await openStream(deps, record, signal, (node, read, stop) =>
    node.stream('bytes', { ...read, ...query, ...span }, [], stop),
  );
  if (!('refusal' in header)) return { header, ...rest };
  rest.close();
  throw ComitiaError.fromBody(header.refusal);
}

export function checkRevision(revision: string, limits: Limits): string {
  if (revision !== '' && revision.length <= limits.refNameBytes) return revision;
  throw new ComitiaError('invalid', 'a revision is a full object ID, HEAD, a full ref name or a branch name');
}

/** Checks a read's revisions and path. A leading or trailing slash in the path is ignored, so `/` is the root. */
function spanOf({ rev = 'HEAD', from, path: given = '' }: Partial<Span>, limits: Limits): Span {
  const path = given.replace(/^\/|\/$/g, '');
  if (path !== '') checkPath(path);
  return { rev: checkRevision(rev, limits), from: from === undefined ? from : checkRevision(from, limits), path };
}

async function readPage<M extends keyof ContentCalls>(
  deps: ContentReadDeps,
  repo: Repo,
  method: M,
  { cursor, limit = PAGE_SIZES[method].usual, ...query }: ContentQuery & { recursive?: boolean },
  signal: AbortSignal | undefined,
) {
  const [position = 0, rev, from] = cursor === undefined ? [] : fromCursor(cursor, CURSOR).split(' ');
  const window = { skip: Number(position), limit: Math.min(limit, PAGE_SIZES[method].most) };
  const span = spanOf(rev ? { ...query, rev, from } : query, deps.limits);
  const record = await findRepository(deps, repo);
  const answer: Calls[keyof ContentCalls]['response'] = await readFrom(deps, record, signal, (node, read, stop) =>
    node.call<keyof ContentCalls>(method, { ...read, ...query, ...span, ...window }, stop),
  );
  if ('refusal' in answer) throw ComitiaError.fromBody(answer.refusal);
  const next = (items: unknown[], start?: string | null): string | undefined =>
    answer.more ? toCursor([window.skip + items.length, answer.commit, start ?? ''].join(' ').trim()) : undefined;
  return { page: answer as Exclude<ContentCalls[M]['response'], Refused>, next };
}
