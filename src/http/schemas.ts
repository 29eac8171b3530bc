/** The parts that the routes' schemas share. */

import { z } from 'zod';
import type { MirrorAnswer, RefField, WriteAnswer } from '../api/types.js';
import { LongText } from './long-text.js';

/** A lone surrogate has no UTF-8 form, so two different strings would become the same bytes. */
export const text = z.string().refine((value) => !/\p{Surrogate}/u.test(value), 'must be well-formed Unicode');

/** For a field that the route lists in `longTexts`. */
export const longText = z
  .custom<LongText>((value) => value instanceof LongText, 'must be a string')
  .refine((value) => value.isWellFormed, 'must be well-formed Unicode')
  .meta({ type: 'string' });

/** A number in a query. */
export const whole = z
  .string()
  .regex(/^\d{1,15}$/, 'must be a whole number')
  .transform(Number);

export const page = { limit: whole.pipe(z.number().min(1)).optional(), cursor: z.string().optional() };
export const noQuery = z.strictObject({});
export const idempotencyKey = z
  .string()
  .min(1, 'Idempotency-Key is empty')
  .max(255, 'Idempotency-Key is over 255 characters');

export const next = z.string().optional().describe('The `cursor` of the following page, while there is one.');
export const time = z.iso.datetime();
export const objectFormat = z.enum(['sha1', 'sha256']);

/** The schema of an object with these fields and a ref's name. */
export function withRef<Shape extends z.ZodRawShape>(shape: Shape): z.ZodType<RefField & z.output<z.ZodObject<Shape>>> {
  const refBase64 = z.base64().describe('The name, when it is not UTF-8.');
  return z.union([z.object({ ref: z.string(), ...shape }), z.object({ refBase64, ...shape })]) as never;
}

export const writeAnswer = z.object({ transaction: z.string(), generation: z.int() }) satisfies z.ZodType<WriteAnswer>;
export const mirrorAnswer = writeAnswer.extend({ subtransactions: z.int() }) satisfies z.ZodType<MirrorAnswer>;
