import { z } from 'zod';
import type { NewPolicy, PolicyView } from '../../api/policies.js';
import { denyPathError } from '../../git/path-patterns.js';
import {
  createPolicy,
  deletePolicy,
  listBindingPolicies,
  listPolicies,
  POLICY_ID,
  replacePolicy,
  showPolicy,
} from '../../operations/policies.js';
import { hookNameError } from '../../rpc/policy.js';
import { route } from '../route.js';
import { next, page, text, time } from '../schemas.js';
import { repoGlobs } from '../scope-schemas.js';
import { refPattern } from './protections.js';

const MAX_ENTRIES = 100;
const MAX_HOOKS = 10;

const line = text.regex(/^\P{Cc}+$/u, 'must be one line of text');

/** A string that `errorOf` has nothing against. */
function checkedBy(errorOf: (value: string) => string | undefined): z.ZodType<string> {
  return text.max(255).superRefine((value, context) => {
    const message = errorOf(value);
    if (message) context.addIssue({ code: 'custom', message });
  });
}

const newPolicy = z.strictObject({
  name: line
    .max(100)
    .refine((name) => name === name.trim(), 'may not begin or end with a space')
    .refine((name) => !POLICY_ID.test(name) && !/^\.\.?$/.test(name), 'may not be ., .. or look like an ID'),
  repos: repoGlobs
    .refine((globs) => globs.length > 0, 'must not be empty')
    .refine((globs) => !globs.some((glob) => glob.startsWith('id:')), 'a policy binds names, not id:ID'),
  refs: z
    .array(
      refPattern.refine(
        (glob) => !/^refs\/(heads|tags|\*)$/.test(glob),
        'matches no branch and no tag: only ** crosses a slash, as in refs/heads/**',
      ),
    )
    .min(1, 'must not be empty: leave it out to bind every ref')
    .max(MAX_ENTRIES)
    .optional(),
  denyForce: z.boolean().optional(),
  denyDelete: z.boolean().optional(),
  writers: z
    .array(line.max(512))
    .max(MAX_ENTRIES)
    .optional()
    .describe('IDs or names of tokens and keys, `user:ISSUER/SUBJECT` and `group:ISSUER/GROUP`. Empty, nobody writes.'),
  maxFileSize: z.int().min(1).optional().describe('Bytes.'),
  denyPaths: z.array(checkedBy(denyPathError)).max(MAX_ENTRIES).optional().describe('Patterns as in `.gitignore`.'),
  requireLfsObjects: z.boolean().optional(),
  maxRepositorySize: z.int().min(0).optional().describe('Bytes, with LFS objects, for each repository.'),
  maxTotalSize: z.int().min(0).optional().describe('Bytes, for all of the repositories together.'),
  maxRepositories: z.int().min(0).optional(),
  hooks: z.array(checkedBy(hookNameError)).max(MAX_HOOKS).optional().describe("Programs in the nodes' `--hook-dir`."),
}) satisfies z.ZodType<NewPolicy>;

export const policy = newPolicy.extend({
  id: z.string().regex(POLICY_ID),
  createdAt: time,
  createdBy: z.string(),
}) satisfies z.ZodType<PolicyView>;

const policyList = z.object({ policies: z.array(policy), next });

export const policyRoutes = [
  route({
    name: 'createPolicy',
    method: 'POST',
    path: '/policies',
    summary: 'Bind every write to some repositories, present and future, by rules',
    access: 'admin',
    body: newPolicy,
    status: 201,
    answer: policy,
    handle: ({ deps, body, caller }) => createPolicy(deps, body, caller),
  }),
  route({
    name: 'policies',
    method: 'GET',
    path: '/policies',
    summary: "List the policies within the caller's scope",
    access: 'admin',
    query: z.strictObject(page),
    answer: policyList,
    handle: ({ deps, query, caller }) => listPolicies(deps, query, caller),
  }),
  route({
    name: 'policy',
    method: 'GET',
    path: '/policies/:id',
    summary: 'Show a policy, by ID or name',
    access: 'admin',
    answer: policy,
    handle: ({ deps, id, caller }) => showPolicy(deps, id, caller),
  }),
  route({
    name: 'replacePolicy',
    method: 'PUT',
    path: '/policies/:id',
    summary: 'Replace a policy in one step, by ID or name',
    access: 'admin',
    body: newPolicy,
    answer: policy,
    handle: ({ deps, id, body, caller }) => replacePolicy(deps, id, body, caller),
  }),
  route({
    name: 'deletePolicy',
    method: 'DELETE',
    path: '/policies/:id',
    summary: 'Delete a policy, by ID or name',
    access: 'admin',
    answer: policy,
    handle: ({ deps, id, caller }) => deletePolicy(deps, id, caller),
  }),
  route({
    name: 'repositoryPolicies',
    method: 'GET',
    path: '/repos/:repo/binding-policies',
    summary: 'List the policies that bind a repository',
    access: 'write',
    query: z.strictObject(page),
    answer: policyList,
    handle: ({ deps, repo, query }) => listBindingPolicies(deps, repo, query),
  }),
];
