import { Readable } from 'node:stream';
import { z } from 'zod';
import type { ArchiveFormat, PathField } from '../../api/content.js';
import { refFromText } from '../../git/ref-name.js';
import { followPointer } from '../../operations/content/lfs-content.js';
import {
  readBlame,
  readBytes,
  readComparison,
  readDiff,
  readHistory,
  readTree,
  type SpanQuery,
  searchFiles,
} from '../../operations/content/reads.js';
import type { Opened } from '../../operations/content/stream.js';
import { findRepository } from '../../operations/names.js';
import type { BytesQuery } from '../../rpc/content.js';
import { type Context, route } from '../route.js';
import { next, page, text } from '../schemas.js';

export const OCTETS = 'application/octet-stream';
const ARCHIVE_TYPES: Record<ArchiveFormat, string> = {
  'tar.gz': 'application/gzip',
  tar: 'application/x-tar',
  zip: 'application/zip',
};

export const pathFields = {
  path: text.optional(),
  pathBase64: z.base64().optional().describe('In place of `path`, for one that is not UTF-8.'),
};

type Paths = z.output<z.ZodObject<typeof pathFields>>;

export function pathOf({ path = '', pathBase64 }: Paths): string {
  return pathBase64 === undefined ? refFromText(path) : Buffer.from(pathBase64, 'base64').toString('latin1');
}

const revision = text.optional();
const rev = revision.describe(
  'A full or short object ID, HEAD (the default), a full ref name or a branch name. `~N` and `^N` may follow.',
);
const flag = z.stringbool().optional();
const fromRepo = text.optional().describe('The repository in which `from` is a revision, if that is another one.');
const ends = {
  from: revision.describe('By default the first parent of `to`.'),
  to: rev,
  fromRepo,
  mergeBase: flag.describe('Starts at the merge base of `from` and `to`, so that only the changes of `to` show.'),
};
const MAX_PATTERN_CHARACTERS = 1000;

function queryOf<Shape extends z.ZodRawShape>(shape: Shape) {
  const hasOnePath = ({ path, pathBase64 }: Paths): boolean => path === undefined || pathBase64 === undefined;
  return z
    .strictObject({ ...pathFields, ...shape })
    .refine((query) => hasOnePath(query as Paths), 'give either path or pathBase64');
}

/** A request's query, with its revisions and its path as bytes. */
function spanOf<Query extends Paths & { rev?: string; from?: string; to?: string; fromRepo?: string }>({
  query: { rev, to, from, fromRepo, path, pathBase64, ...rest },
  caller: { grant },
}: Context<Query>) {
  return {
    ...rest,
    rev: refFromText(rev ?? to ?? 'HEAD'),
    from: from === undefined ? undefined : refFromText(from),
    fromRepo: fromRepo === undefined ? undefined : { name: fromRepo, grant },
    path: pathOf({ path, pathBase64 }),
  };
}

function hasEscape({ q, regex }: { q: string; regex?: boolean }, sequence: RegExp): boolean {
  return regex === true && sequence.test(q.replaceAll('\\\\', ''));
}

function withPath<Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<PathField & z.output<z.ZodObject<Shape>>> {
  return z.union([z.object({ path: z.string(), ...shape }), z.object({ pathBase64: z.base64(), ...shape })]) as never;
}

const object = { mode: z.string(), oid: z.string() };
const entry = withPath({
  type: z.enum(['file', 'symlink', 'folder', 'submodule']),
  ...object,
  size: z.int().optional(),
});
const signature = z.object({ name: z.string(), email: z.string(), date: z.string().optional() });
const commit = z.object({
  oid: z.string(),
  tree: z.string(),
  parents: z.array(z.string()),
  author: signature,
  committer: signature,
  message: z.string(),
  truncated: z.literal(true).optional(),
});
const fileDiff = withPath({
  status: z.enum(['added', 'deleted', 'modified', 'renamed', 'type_changed']),
  old: withPath(object).optional(),
  new: withPath(object).optional(),
  binary: z.boolean(),
  additions: z.int(),
  deletions: z.int(),
  patch: z.string().optional(),
});

/** Sends a node's stream as the response, and closes the call to the node however the response ends. */
export function download(
  { deps, request, reply }: Context,
  type: string,
  source: Omit<Opened<never>, 'header'>,
): Readable {
  reply.type(type);
  // A client that has stopped reading must time out, because it holds one of the node's Git processes.
  request.raw.setTimeout(deps.limits.idleMs);
  return Readable.from(source.body, { objectMode: false }).once('close', source.close);
}

async function stream(
  context: Context,
  query: BytesQuery & SpanQuery & { lfs?: boolean },
  type: string,
): Promise<Readable> {
  const { deps, repo, signal, reply } = context;
  const found = await readBytes(deps, repo, query, signal);
  const opened = query.lfs ? await followPointer(deps, await findRepository(deps, repo), found, signal) : found;
  const { commit, file } = opened.header;
  if ('lfsOid' in opened.header) reply.header('comitia-lfs-oid', opened.header.lfsOid);
  reply.header('comitia-commit', commit);
  if (file) reply.headers({ 'content-length': file.size, 'comitia-blob': file.oid, 'comitia-mode': file.mode });
  return download(context, type, opened);
}

export const contentRoutes = [
  route({
    name: 'raw',
    method: 'GET',
    path: '/repos/:repo/raw',
    summary: "Read a file's bytes",
    access: 'public',
    query: queryOf({ rev, lfs: flag.describe('For an LFS pointer, gives the content that it points to.') }),
    answer: { media: [OCTETS] },
    handle: (context) => stream(context, { kind: 'raw', ...spanOf(context) }, OCTETS),
  }),
  route({
    name: 'tree',
    method: 'GET',
    path: '/repos/:repo/tree',
    summary: 'List a folder',
    access: 'public',
    query: queryOf({ rev, recursive: flag, ...page }),
    answer: z.object({ commit: z.string(), entries: z.array(entry), next }),
    handle: (context) => readTree(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'commits',
    method: 'GET',
    path: '/repos/:repo/commits',
    summary: 'List the history of a commit, newest first',
    access: 'public',
    query: queryOf({ rev, from: revision.describe('Leaves out this commit and its ancestors.'), fromRepo, ...page }),
    answer: z.object({ commit: z.string(), commits: z.array(commit), next }),
    handle: (context) => readHistory(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'diff',
    method: 'GET',
    path: '/repos/:repo/diff',
    summary: 'List the files that differ between two commits',
    access: 'public',
    query: queryOf({ ...ends, ...page }),
    answer: z.object({
      commit: z.string(),
      from: z.string().nullable(),
      to: z.string(),
      files: z.array(fileDiff),
      next,
    }),
    handle: (context) => readDiff(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'patch',
    method: 'GET',
    path: '/repos/:repo/patch',
    summary: 'Read the difference between two commits as a patch that `git apply` takes',
    access: 'public',
    query: queryOf(ends),
    answer: { media: [OCTETS] },
    handle: (context) => stream(context, { kind: 'patch', ...spanOf(context) }, OCTETS),
  }),
  route({
    name: 'compare',
    method: 'GET',
    path: '/repos/:repo/compare',
    summary: 'Find the merge base of two commits, and the commits that only one of them has',
    access: 'public',
    query: z.strictObject({ from: text, to: rev, fromRepo, limit: page.limit }),
    answer: z.object({
      commit: z.string(),
      from: z.string(),
      to: z.string(),
      mergeBase: z.string().nullable(),
      ahead: z.int(),
      behind: z.int(),
      commitsAhead: z.array(commit),
      commitsBehind: z.array(commit),
    }),
    handle: (context) => readComparison(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'grep',
    method: 'GET',
    path: '/repos/:repo/grep',
    summary: "Search the lines of a commit's files",
    access: 'public',
    query: queryOf({
      q: text
        .min(1)
        .max(MAX_PATTERN_CHARACTERS)
        .regex(/^[^\n\0]*$/, 'may hold no line break and no NUL'),
      regex: flag.describe('Takes `q` as a POSIX extended regular expression.'),
      ignoreCase: flag,
      rev,
      ...page,
    })
      .refine((query) => !hasEscape(query, /\\[1-9]/), 'q: a regular expression may have no back-reference')
      .refine(
        (query) => !hasEscape(query, /\\[dDtnr]/),
        'q: POSIX has no \\d, \\t, \\n or \\r: write [0-9] or [[:space:]]',
      ),
    answer: z.object({
      commit: z.string(),
      matches: z.array(withPath({ line: z.int(), text: z.string(), truncated: z.literal(true).optional() })),
      skipped: z
        .array(withPath({}) as z.ZodType<PathField>)
        .optional()
        .describe('The files that were too large to search.'),
      next,
    }),
    handle: (context) => searchFiles(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'blame',
    method: 'GET',
    path: '/repos/:repo/blame',
    summary: "Find the commit that has brought each of a file's lines",
    access: 'public',
    query: queryOf({ rev, ...page }),
    answer: z.object({
      commit: z.string(),
      ranges: z.array(
        z.object({
          line: z.int(),
          lines: z.array(z.string()),
          commit: z.string(),
          author: signature,
          summary: z.string(),
          origin: withPath({ line: z.int() }),
        }),
      ),
      next,
    }),
    handle: (context) => readBlame(context.deps, context.repo, spanOf(context), context.signal),
  }),
  route({
    name: 'archive',
    method: 'GET',
    path: '/repos/:repo/archive',
    summary: "Read a commit's files as an archive",
    access: 'public',
    query: queryOf({ rev, format: z.enum(['tar.gz', 'tar', 'zip']).default('tar.gz') }),
    answer: { media: Object.values(ARCHIVE_TYPES) },
    handle(context) {
      const { format } = context.query;
      return stream(context, { kind: 'archive', ...spanOf(context) }, ARCHIVE_TYPES[format]);
    },
  }),
];
