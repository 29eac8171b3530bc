/** The records of a backup, as they appear both in the API and in a backup's manifest. */

import { z } from 'zod';
import type { BackupPage } from './backup-types.js';
import type { PolicyView } from './policies.js';
import type { SavedPushMirror } from './push-mirrors.js';
import { WEBHOOK_TYPES } from './webhooks.js';

const id = z.string().regex(/^[0-9a-f]{24,32}$/);
const globs = z.array(z.string());
const time = z.int().min(0).max(8e15);

/** A repository at one generation. `head` is a full ref name, with a character for each byte. */
export const repositoryState = z.object({
  id,
  name: z.string(),
  objectFormat: z.enum(['sha1', 'sha256']),
  head: z.string().regex(/^[!-\xff]+$/),
  generation: z.int(),
  checksum: z.string(),
  replicationFactor: z.int().min(1),
  protections: z.array(z.object({ pattern: z.string(), allowForce: z.boolean(), allowDelete: z.boolean() })),
  formerNames: z
    .array(z.object({ name: z.string(), time }))
    .optional()
    .describe('Git follows these names to it.'),
  provisionalHead: z.boolean().optional().describe('Its first branch is to become the default one.'),
  public: z.boolean().optional(),
  usesLfs: z.boolean().optional().describe('It has LFS objects or locks.'),
});

/**
 * The header in which a push describes the repository that it creates. Its value is a `Creation`, as JSON in base64.
 */
export const CREATION_HEADER = 'comitia-create';

export const creation = z.strictObject({
  id: id.length(32).optional(),
  objectFormat: repositoryState.shape.objectFormat,
  head: repositoryState.shape.head,
  replicationFactor: repositoryState.shape.replicationFactor.optional(),
  formerNames: repositoryState.shape.formerNames,
  provisionalHead: repositoryState.shape.provisionalHead,
});

const scope = z.object({
  role: z.enum(['read', 'write', 'admin', 'backup']),
  repos: globs,
  refs: globs.optional(),
  create: z.boolean(),
  bounds: z.record(z.string(), globs).optional(),
});

const credential = z.object({
  id,
  digest: z.string(),
  name: z.string(),
  grant: scope
    .extend({ scopes: z.array(scope).optional(), personOf: id.optional(), expiresAt: time.nullable() })
    .refine(({ role }) => role !== 'backup', 'the backup role belongs in scopes'),
  publicKey: z.string().nullable(),
  createdAt: time,
  createdBy: z.string(),
});

const issuer = z.object({
  id,
  name: z.string(),
  url: z.string(),
  createdAt: time,
  settings: z.object({
    audience: z.string().min(1),
    clientId: z.string().nullable(),
    loginScope: z.string(),
    groupsClaim: z.string(),
    keysLastFor: z.int().min(0),
    rules: z.array(
      scope.omit({ bounds: true }).extend({
        claims: z.record(z.string(), z.union([z.string(), globs])),
        create: z.boolean().optional(),
        machine: z.boolean().optional(),
      }),
    ),
  }),
});

/** It is strict, because a restore that dropped a rule would leave repositories unguarded. */
export const policy = z.strictObject({
  id,
  name: z.string(),
  repos: globs,
  refs: globs.optional(),
  denyForce: z.boolean().optional(),
  denyDelete: z.boolean().optional(),
  writers: z.array(z.string()).optional(),
  maxFileSize: z.int().optional(),
  denyPaths: globs.optional(),
  maxRepositorySize: z.int().optional(),
  maxTotalSize: z.int().optional(),
  maxRepositories: z.int().optional(),
  requireLfsObjects: z.boolean().optional(),
  hooks: z.array(z.string()).optional(),
  createdAt: z.string(),
  createdBy: z.string(),
}) satisfies z.ZodType<PolicyView>;

const webhook = z.object({ id, url: z.string(), repos: globs, secret: z.string(), createdAt: time });

const restrictedWebhook = z.strictObject({
  ...webhook.shape,
  types: z.array(z.enum(WEBHOOK_TYPES)).optional(),
  refs: globs.optional(),
  owner: z.string().optional(),
  bounds: scope.shape.bounds,
});

/** Everything in a backup other than the repositories. */
export const settings = z.object({
  tokens: z.array(credential),
  keys: z.array(credential),
  webhooks: z.array(webhook),
  // These have a section of their own, so that release 0.1 cannot restore them without their restrictions.
  restrictedWebhooks: z.array(restrictedWebhook).optional().describe('The webhooks that have filters or an owner.'),
  issuers: z.array(issuer).optional(),
  policies: z.array(policy).optional(),
  hostKey: z.string().describe('The private Ed25519 host key for SSH.'),
  hostKeys: z.array(z.string()).max(10).optional().describe('The private SSH host keys of every type.'),
});

export const savedPushMirror = z.object({
  id,
  repoId: id,
  url: z.string(),
  refs: globs,
  lfs: z.boolean(),
  createdAt: time,
  sealed: z.string().optional().describe('The credentials, encrypted with the cluster secret.'),
}) satisfies z.ZodType<SavedPushMirror>;

/** Each page has some of the records. */
export const backupPage = settings.partial().extend({
  clusterId: z.string(),
  repos: z.array(repositoryState).optional(),
  next: z.string().optional(),
}) satisfies z.ZodType<BackupPage>;

export type Creation = z.output<typeof creation>;
export type { BackupPage, RepositoryState, RestoredRepository, Settings } from './backup-types.js';
