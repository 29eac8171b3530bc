import { z } from 'zod';
import type { RepositoryView } from '../../api/types.js';
import type { RefName } from '../../git/ref-name.js';
import { forkRepository } from '../../operations/fork.js';
import { parseBranch } from '../../operations/names.js';
import { optimizeRepository } from '../../operations/optimize.js';
import { createRepository, deleteRepository, updateRepository } from '../../operations/repositories.js';
import { listRepositories, showRepository } from '../../operations/repository-views.js';
import { showUsage } from '../../operations/usage.js';
import { setVisibility } from '../../operations/visibility.js';
import { type Context, route } from '../route.js';
import { next, objectFormat, page, text, time } from '../schemas.js';
import { repositoryHealth } from './cluster.js';
import { refPattern } from './protections.js';

const replica = z.object({
  node: z.string(),
  state: z.enum(['current', 'behind', 'diverged', 'missing', 'offline']),
  generation: z.int().nullable(),
  checksum: z.string().nullable(),
  path: z.string(),
});

const size = z.object({ git: z.int(), lfs: z.int() }).describe('In bytes, for one replica.');

export const repositoryView = z.object({
  id: z.string(),
  name: z.string(),
  defaultBranch: z.string(),
  objectFormat,
  generation: z.int(),
  checksum: z.string(),
  createdAt: time,
  deletedAt: time.optional(),
  public: z.literal(true).optional().describe('Present if anyone may read it.'),
  replicas: z.array(replica),
  lfs: z
    .object({ objects: z.int(), bytes: z.int(), locks: z.int() })
    .optional()
    .describe('Absent while the repository has no Git LFS object and no lock.'),
  size,
  health: repositoryHealth.optional().describe('Absent once deleted, and in the answer to a write.'),
  url: z.string().optional().describe('Where Git finds it. Absent once deleted.'),
}) satisfies z.ZodType<RepositoryView>;

export function withUrl<View extends RepositoryView>({ baseUrl }: Pick<Context, 'baseUrl'>, view: View): View {
  return view.deletedAt ? view : { ...view, url: `${baseUrl}/${view.name}.git` };
}

function headOf({ deps }: Context, branch: string | undefined): RefName | undefined {
  return branch === undefined ? undefined : parseBranch(branch, deps.limits);
}

export const repositoryRoutes = [
  route({
    name: 'repositories',
    method: 'GET',
    path: '/repos',
    summary: 'List the repositories that the token may read',
    access: 'token',
    query: z.strictObject({
      ...page,
      prefix: text.optional(),
      search: text.max(255).optional(),
      deleted: z.stringbool().optional(),
      unhealthy: z
        .stringbool()
        .optional()
        .describe('Leave out the healthy. A page may be empty and still have `next`.'),
    }),
    answer: z.object({ repos: z.array(repositoryView), next }),
    async handle(context) {
      const list = await listRepositories(context.deps, context.query, context.caller.grant);
      return { ...list, repos: list.repos.map((view) => withUrl(context, view)) };
    },
  }),
  route({
    name: 'createRepository',
    method: 'POST',
    path: '/repos',
    summary: 'Create a repository',
    access: 'create',
    body: z.strictObject({
      name: text,
      defaultBranch: text.optional(),
      objectFormat: objectFormat.optional(),
      replicationFactor: z.int().min(1).optional(),
    }),
    status: 201,
    answer: repositoryView,
    async handle(context) {
      const { defaultBranch, ...rest } = context.body;
      const wanted = { ...rest, head: headOf(context, defaultBranch) };
      return withUrl(context, await createRepository(context.deps, wanted, context.caller));
    },
  }),
  route({
    name: 'fork',
    method: 'POST',
    path: '/repos/:repo/forks',
    summary: "Create a repository with this one's refs, HEAD and LFS objects",
    access: 'public',
    body: z.strictObject({
      name: text,
      refs: z
        .array(refPattern)
        .min(1, 'must not be empty: leave it out for every ref')
        .max(100)
        .optional()
        .describe('Globs of full ref names.'),
    }),
    status: 201,
    answer: repositoryView,
    handle: async (context) =>
      withUrl(context, await forkRepository(context.deps, context.repo, context.body, context.caller)),
  }),
  route({
    name: 'usage',
    method: 'GET',
    path: '/usage',
    summary: 'Add up the sizes of the repositories that the token may read',
    access: 'token',
    query: z.strictObject({
      prefix: text
        .max(255)
        .regex(/^[^*]*$/, 'is the start of a name, such as team/, and takes no *')
        .optional(),
    }),
    answer: z.object({ prefix: z.string(), repositories: z.int(), size, unmeasured: z.int().optional() }),
    handle: ({ deps, query, caller }) => showUsage(deps, query.prefix ?? '', caller.grant),
  }),
  route({
    name: 'repository',
    method: 'GET',
    path: '/repos/:repo',
    summary: 'Show a repository and the state of its replicas',
    access: 'read',
    answer: repositoryView,
    handle: async (context) => withUrl(context, await showRepository(context.deps, context.repo)),
  }),
  route({
    name: 'updateRepository',
    method: 'PATCH',
    path: '/repos/:repo',
    summary: 'Rename a repository, or change its default branch or its visibility',
    access: 'admin',
    body: z
      .strictObject({ name: text.optional(), defaultBranch: text.optional(), public: z.boolean().optional() })
      .refine((body) => Object.keys(body).length > 0, 'give name, defaultBranch or both, or give public')
      .refine(
        (body) => body.public === undefined || Object.keys(body).length === 1,
        'change public in a request of its own',
      ),
    answer: repositoryView,
    async handle(context) {
      const { deps, repo, body, caller } = context;
      if (body.public !== undefined) return withUrl(context, await setVisibility(deps, repo, body.public, caller));
      const changes = { name: body.name, head: headOf(context, body.defaultBranch) };
      return withUrl(context, await updateRepository(deps, repo, changes, caller));
    },
  }),
  route({
    name: 'deleteRepository',
    method: 'DELETE',
    path: '/repos/:repo',
    summary: 'Delete a repository, and free its name',
    access: 'admin',
    answer: repositoryView,
    handle: ({ deps, repo, caller }) => deleteRepository(deps, repo, caller),
  }),
  route({
    name: 'optimizeRepository',
    method: 'POST',
    path: '/repos/:repo/optimize',
    summary: "Pack every replica's objects and refs now",
    access: 'cluster',
    body: z
      .strictObject({
        dropUnreachable: z.boolean().optional().describe('Also drop the objects that only the log still reaches.'),
      })
      .default({}),
    answer: repositoryView,
    async handle(context) {
      const { deps, repo, body, caller } = context;
      return withUrl(context, await optimizeRepository(deps, repo, body.dropUnreachable ?? false, caller));
    },
  }),
];
