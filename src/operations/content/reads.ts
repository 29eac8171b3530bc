/**
 * Reads files, trees, history, diffs and archives. Revisions and paths are strings with one character for each byte.
 */

import type { Grant } from '../../access/grant.js';
import type { BlamePage, CommitPage, Comparison, DiffPage, GrepPage, TreePage } from '../../api/content.js';
import { ComitiaError } from '../../common/errors.js';
import type { Limits } from '../../common/limits.js';
import type { NodeLink } from '../../coordinator/cluster/node-link.js';
import { requireUpgradedNodes } from '../../coordinator/cluster/upgrade.js';
import { sourceFor } from '../../coordinator/objects/source.js';
import { type ReadDeps, readFrom } from '../../coordinator/read/routing.js';
import { checkPath } from '../../git/path.js';
import type { BytesHeader, BytesQuery, ContentCalls, Refused, Search, Span } from '../../rpc/content.js';
import type { Calls } from '../../rpc/contract.js';
import { findRepository, type LookupDeps, type Repo } from '../names.js';
import { fromCursor, type PageQuery, toCursor } from '../paging.js';
import { findLender } from './lender.js';
import { type Opened, openStream } from './stream.js';

export interface ContentReadDeps extends LookupDeps, ReadDeps {
  limits: Limits;
}

/** With `fromRepo`, `from` is a revision of that repository, which the grant must be able to read. */
export type SpanQuery = Partial<Omit<Span, 'lender'>> & { fromRepo?: { name: string; grant: Grant } };
export type ContentQuery = SpanQuery & PageQuery;

const PAGE_SIZES = {
  tree: { usual: 1000, most: 10_000 },
  history: { usual: 100, most: 1000 },
  diff: { usual: 300, most: 3000 },
  compare: { usual: 100, most: 1000 },
  grep: { usual: 100, most: 1000 },
  blame: { usual: 1000, most: 10_000 },
};
/**
 * A cursor holds the commit IDs that the first page resolved to, so later pages match it even if the refs have moved.
 */
const CURSOR = /^\d{1,9}( [0-9a-f]{40,64}){1,2}$/;
const SEARCH_CURSOR = /^\d{1,9} \d{1,9} [0-9a-f]{40,64}$/;

export async function readTree(
  deps: ContentReadDeps,
  repo: Repo,
  { recursive = false, ...query }: ContentQuery & { recursive?: boolean },
  signal?: AbortSignal,
): Promise<TreePage> {
  const { page, next } = await readPage(deps, repo, 'tree', { ...query, recursive }, signal);
  return { commit: page.commit, entries: page.entries, next: next(page.entries.length) };
}

export async function readHistory(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<CommitPage> {
  const { page, next } = await readPage(deps, repo, 'history', query, signal);
  return { commit: page.commit, commits: page.commits, next: next(page.commits.length, page.from) };
}

export async function readDiff(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<DiffPage> {
  const { page, next } = await readPage(deps, repo, 'diff', query, signal);
  const { commit, from, to, files } = page;
  return { commit, from, to, files, next: next(files.length, from) };
}

export function readComparison(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<Comparison> {
  requireUpgradedNodes(deps.cluster, 'a comparison');
  return ask(deps, repo, 'compare', query, {}, signal);
}

export async function readBlame(
  deps: ContentReadDeps,
  repo: Repo,
  query: ContentQuery,
  signal?: AbortSignal,
): Promise<BlamePage> {
  requireUpgradedNodes(deps.cluster, 'a blame');
  const { page, next } = await readPage(deps, repo, 'blame', query, signal);
  const { commit, ranges } = page;
  return { commit, ranges, next: next(ranges.reduce((sum, { lines }) => sum + lines.length, 0)) };
}

export async function searchFiles(
  deps: ContentReadDeps,
  repo: Repo,
  { cursor, q, regex, ignoreCase, ...query }: ContentQuery & Search,
  signal?: AbortSignal,
): Promise<GrepPage> {
  requireUpgradedNodes(deps.cluster, 'a search');
  const [file = 0, line = 0, rev = query.rev] =
    cursor === undefined ? [] : fromCursor(cursor, SEARCH_CURSOR).split(' ');
  const search = { q, regex, ignoreCase, after: [Number(file), Number(line)] };
  const { more, ...page } = await ask(deps, repo, 'grep', { ...query, rev }, search, signal);
  return { ...page, next: more && toCursor([...more, page.commit].join(' ')) };
}

/** Opens a stream of a file, a patch or an archive. */
export async function readBytes(
  deps: ContentReadDeps,
  repo: Repo,
  { fromRepo, ...query }: BytesQuery & SpanQuery,
  signal?: AbortSignal,
): Promise<Opened<BytesHeader>> {
  const { record, spanFor } = await locate(deps, repo, { ...query, fromRepo });
  const { header, ...rest } = await openStream(deps, record, signal, (node, read, stop) =>
    node.stream('bytes', { ...read, ...query, ...spanFor(node) }, [], stop),
  );
  if (!('refusal' in header)) return { header, ...rest };
  rest.close();
  throw ComitiaError.fromBody(header.refusal);
}

export function checkRevision(revision: string, limits: Limits): string {
  if (revision !== '' && revision.length <= limits.refNameBytes) return revision;
  throw new ComitiaError('invalid', 'a revision is an object ID, HEAD, a full ref name or a branch name');
}

/** Checks a read, and finds its repositories. A leading or trailing slash in the path is ignored, so `/` is the root. */
async function locate(
  deps: ContentReadDeps,
  repo: Repo,
  { rev = 'HEAD', from, fromRepo, mergeBase, path: given = '' }: SpanQuery,
) {
  const path = given.replace(/^\/|\/$/g, '');
  if (path !== '') checkPath(path);
  for (const revision of [rev, from]) if (revision !== undefined) checkRevision(revision, deps.limits);
  if (mergeBase || fromRepo) {
    const feature = fromRepo ? 'fromRepo' : 'mergeBase';
    if (from === undefined) throw new ComitiaError('invalid', `${feature} needs from`);
    requireUpgradedNodes(deps.cluster, feature);
  }
  const record = await findRepository(deps, repo);
  const other = fromRepo && (await findLender(deps, fromRepo.grant, record, fromRepo.name));
  const spanFor = ({ name }: NodeLink): Span => ({
    rev,
    from,
    path,
    mergeBase,
    lender: other && sourceFor(deps.cluster, other, name),
  });
  return { record, spanFor };
}

async function ask<M extends keyof typeof PAGE_SIZES>(
  deps: ContentReadDeps,
  repo: Repo,
  method: M,
  { limit: asked = PAGE_SIZES[method].usual, ...query }: ContentQuery,
  extra: object,
  signal: AbortSignal | undefined,
): Promise<Exclude<ContentCalls[M]['response'], Refused>> {
  const limit = Math.min(asked, PAGE_SIZES[method].most);
  const { record, spanFor } = await locate(deps, repo, query);
  const answer: Calls[keyof typeof PAGE_SIZES]['response'] = await readFrom(deps, record, signal, (node, read, stop) =>
    node.call(method, { ...read, ...extra, ...spanFor(node), limit } as never, stop),
  );
  if ('refusal' in answer) throw ComitiaError.fromBody(answer.refusal);
  return answer as never;
}

async function readPage<M extends 'tree' | 'history' | 'diff' | 'blame'>(
  deps: ContentReadDeps,
  repo: Repo,
  method: M,
  { cursor, recursive, ...query }: ContentQuery & { recursive?: boolean },
  signal: AbortSignal | undefined,
) {
  const [position = 0, rev, from] = cursor === undefined ? [] : fromCursor(cursor, CURSOR).split(' ');
  const skip = Number(position);
  const page = await ask(deps, repo, method, rev ? { ...query, rev, from } : query, { skip, recursive }, signal);
  const { more, commit } = page as { more: boolean; commit: string };
  const next = (count: number, start?: string | null): string | undefined =>
    more ? toCursor([skip + count, commit, start ?? ''].join(' ').trim()) : undefined;
  return { page, next };
}
