import { z } from 'zod';
import { refFromText } from '../git/ref-name.js';
import type { RefUpdate } from '../refs/subtransaction.js';

/** A lone surrogate has no UTF-8 form, so two different strings would become the same bytes. */
const text = z.string().refine((value) => !/\p{Surrogate}/u.test(value), 'must be well-formed Unicode');
const whole = z
  .string()
  .regex(/^\d{1,15}$/, 'must be a whole number')
  .transform(Number);
const page = { limit: whole.pipe(z.number().min(1)).optional(), cursor: z.string().optional() };

export const noQuery = z.strictObject({});
export const repositoriesQuery = z.strictObject({
  ...page,
  prefix: text.optional(),
  deleted: z.stringbool().optional(),
});
export const refsQuery = z.strictObject({ ...page, prefix: text.optional() });
export const logQuery = z.strictObject({ ...page, after: whole.optional(), wait: z.coerce.number().min(0).optional() });

export const createBody = z.strictObject({
  name: text,
  defaultBranch: text.optional(),
  objectFormat: z.enum(['sha1', 'sha256']).optional(),
  replicationFactor: z.int().min(1).optional(),
});

export const updateBody = z
  .strictObject({ name: text.optional(), defaultBranch: text.optional() })
  .refine((body) => Object.keys(body).length > 0, 'give name, defaultBranch or both');

const update = z
  .strictObject({ ref: text.optional(), refBase64: z.base64().optional(), new: text, old: text.optional() })
  .refine(({ ref, refBase64 }) => (ref === undefined) !== (refBase64 === undefined), 'give either ref or refBase64')
  .transform(
    ({ ref, refBase64 = '', new: revision, old }): RefUpdate => ({
      ref: ref === undefined ? Buffer.from(refBase64, 'base64').toString('latin1') : refFromText(ref),
      new: refFromText(revision),
      old,
    }),
  );

/** The updates are counted before they are looked at, so that too many are refused quickly. */
export const refsBody = z.strictObject({ updates: z.array(z.unknown()) });
export const refUpdates = z.object({ updates: z.array(update) });

export const commandBody = z.strictObject({ args: z.array(text), stdin: text.optional() });
export const mirrorBody = z.strictObject({ url: text, username: text.optional(), password: text.optional() });
export const idempotencyKey = z
  .string()
  .min(1, 'Idempotency-Key is empty')
  .max(255, 'Idempotency-Key is over 255 characters');
