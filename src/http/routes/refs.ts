import { z } from 'zod';
import { stringifyFragments } from '../../common/json-parts.js';
import { tooManyRefs } from '../../git/receive-pack.js';
import { refFromField, refFromText } from '../../git/ref-name.js';
import { readLog } from '../../operations/log.js';
import { listRefs, writeRefs } from '../../operations/refs.js';
import type { RefUpdate } from '../../protocol/subtransaction.js';
import { route } from '../route.js';
import { next, page, text, time, whole, withRef, writeAnswer } from '../schemas.js';
import { JSON_TYPE, sendStreamed } from '../streamed.js';

const update = z
  .strictObject({
    ref: text.optional(),
    refBase64: z.base64().optional(),
    new: text.describe('A revision. All zeros deletes the ref.'),
    old: text.optional().describe('The object ID that the ref must have. All zeros means that it must not exist.'),
  })
  .refine(({ ref, refBase64 }) => (ref === undefined) !== (refBase64 === undefined), 'give either ref or refBase64')
  .transform(
    ({ ref, refBase64 = '', new: revision, old }): RefUpdate => ({
      ref: refFromField(ref === undefined ? { refBase64 } : { ref }),
      new: refFromText(revision),
      old,
    }),
  );

const lfsObjects = z.array(z.object({ oid: z.string(), size: z.int() }));

export const logEntry = z.object({
  repoId: z.string(),
  generation: z.int(),
  index: z.int(),
  type: z.string(),
  time,
  actor: z.object({ tokenId: z.string(), name: z.string() }),
  updates: z.array(withRef({ old: z.string(), new: z.string() })),
  name: z.string().optional(),
  defaultBranch: z.string().optional(),
  forkOf: z.object({ id: z.string(), name: z.string(), generation: z.int() }).optional(),
  pushOptions: z.array(z.string()).optional(),
  protections: z.array(z.object({ pattern: z.string(), allowForce: z.boolean(), allowDelete: z.boolean() })).optional(),
  public: z.boolean().optional(),
  replicas: z.array(z.string()).optional(),
  lfs: z
    .object({ added: lfsObjects, dropped: lfsObjects, locked: z.string(), unlocked: z.string(), reserved: z.int() })
    .partial()
    .optional(),
  updateCount: z.int().optional().describe('With `preview`: how many updates the entry has in all.'),
  moreUpdates: z.string().optional().describe("With `preview`: the `cursor` of the entry's next updates."),
  transaction: z.string().optional().describe('With `preview`: the round that decided the entry.'),
});

export const refRoutes = [
  route({
    name: 'refs',
    method: 'GET',
    path: '/repos/:repo/refs',
    summary: 'List refs',
    access: 'public',
    query: z
      .strictObject({
        ...page,
        prefix: text.optional(),
        search: text.optional().describe("The start of a ref's full or short name."),
      })
      .refine(({ prefix, search }) => prefix === undefined || search === undefined, 'give either prefix or search'),
    answer: z.object({ generation: z.int(), refs: z.array(withRef({ oid: z.string() })), next }),
    handle: ({ deps, repo, query, signal, reply }) =>
      sendStreamed(reply, JSON_TYPE, stringifyFragments(listRefs(deps, repo, query, signal)), {
        signal,
        idleMs: deps.limits.idleMs,
      }),
  }),
  route({
    name: 'writeRefs',
    method: 'POST',
    path: '/repos/:repo/refs',
    summary: 'Change refs, all or none',
    access: 'write',
    body: z.strictObject({ updates: z.array(update) }),
    checkCount(count, limits) {
      if (count > limits.refs) throw tooManyRefs(limits);
    },
    answer: writeAnswer,
    handle: ({ deps, repo, body, caller }) => writeRefs(deps, repo, body.updates, caller),
  }),
  route({
    name: 'log',
    method: 'GET',
    path: '/repos/:repo/log',
    summary: 'Read the log of writes, or wait for its next entry',
    access: 'read',
    query: z.strictObject({
      ...page,
      after: whole.optional(),
      wait: z.coerce.number().min(0).optional(),
      preview: whole.optional().describe('The most updates to show of each entry.'),
    }),
    answer: z.object({ entries: z.array(logEntry), next }),
    handle: ({ deps, repo, query, signal, reply }) =>
      sendStreamed(reply, JSON_TYPE, readLog(deps, repo, query, signal), { signal, idleMs: deps.limits.idleMs }),
  }),
];
