import { z } from 'zod';
import { WEBHOOK_TYPES } from '../../api/webhooks.js';
import { addWebhook, listWebhooks, removeWebhook } from '../../operations/webhooks.js';
import { route } from '../route.js';
import { next, page, text, time } from '../schemas.js';
import { refGlobs, repoGlobs } from '../scope-schemas.js';

/** Every ref of every push is matched against these globs. */
const MAX_REF_GLOBS = 16;

const types = z.array(z.enum(WEBHOOK_TYPES));

const webhook = z.object({
  id: z.string(),
  url: z.string(),
  repos: z.array(z.string()),
  types: types.optional(),
  refs: z.array(z.string()).optional(),
  owner: z
    .string()
    .optional()
    .describe("The token or identity whose limit it counts against, unless it is a cluster admin's."),
  createdAt: time,
  pending: z.int(),
  pendingSince: time.optional(),
  failure: z.string().optional(),
});

const webhookSecret = text.max(1024).regex(/^\P{Cc}+$/u, 'must be one line of text');

export const webhookRoutes = [
  route({
    name: 'addWebhook',
    method: 'POST',
    path: '/webhooks',
    summary: 'Have the log entries of some repositories posted to a URL',
    access: 'admin',
    body: z.strictObject({
      url: text.max(2048),
      repos: repoGlobs,
      types: types.min(1).max(WEBHOOK_TYPES.length).optional().describe('Only entries of these types.'),
      refs: refGlobs
        .refine((globs) => globs.length > 0 && globs.length <= MAX_REF_GLOBS, `must have 1 to ${MAX_REF_GLOBS} globs`)
        .optional()
        .describe('Only entries that update a ref which matches one of these globs.'),
      secret: webhookSecret.optional(),
    }),
    status: 201,
    answer: webhook.extend({
      secret: z
        .string()
        .optional()
        .describe('The key as Standard Webhooks libraries take it. Absent if it was given in that very form.'),
    }),
    handle: ({ deps, body, caller }) => addWebhook(deps, body, caller),
  }),
  route({
    name: 'webhooks',
    method: 'GET',
    path: '/webhooks',
    summary: 'List the webhooks that the caller manages, and what waits for each',
    access: 'admin',
    query: z.strictObject(page),
    answer: z.object({ webhooks: z.array(webhook), next }),
    handle: ({ deps, query, caller }) => listWebhooks(deps, query, caller),
  }),
  route({
    name: 'removeWebhook',
    method: 'DELETE',
    path: '/webhooks/:id',
    summary: 'Remove a webhook, and drop what waits for it',
    access: 'admin',
    answer: webhook,
    handle: ({ deps, id, caller }) => removeWebhook(deps, id, caller),
  }),
];
