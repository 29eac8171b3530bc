/** Reads the body of a request to the JSON API, and checks it against its route's schema, without blocking for long. */

import type { FastifyReply, FastifyRequest } from 'fastify';
import { ZodArray, ZodError, ZodObject, ZodOptional, type z } from 'zod';
import { ComitiaError, messageOf } from '../common/errors.js';
import type { Limits } from '../common/limits.js';
import { Slices } from '../common/slices.js';
import type { RequestBodies, RequestBody } from '../coordinator/objects/request-bodies.js';
import { requestTooLarge } from '../git/upload-pack.js';
import { JsonParser, notJson } from './json-parser.js';
import type { Route } from './route.js';

const STEP_BYTES = 64 * 1024;

export interface JsonBodyDeps {
  limits: Limits;
  bodies: RequestBodies;
}

/** Waits until the body has arrived, and its turn has come. */
export async function receiveBody(
  { limits, bodies }: JsonBodyDeps,
  { raw, headers }: FastifyRequest,
  reply: FastifyReply,
  ownerOf: () => Promise<string>,
  signal: () => AbortSignal,
): Promise<RequestBody> {
  async function* source(): AsyncGenerator<Buffer> {
    try {
      // Destroying the request would close the connection before a refusal is sent.
      yield* raw.iterator({ destroyOnReturn: false });
    } catch (error) {
      throw new ComitiaError('invalid', `the body breaks off (${messageOf(error)})`);
    }
    // The idle limit is meant for transfers, and not for a body that waits for its turn.
    raw.setTimeout(0);
  }
  try {
    if (Number(headers['content-length']) > limits.bodyBytes) throw requestTooLarge(limits.bodyBytes);
    return await bodies.receive(source(), ownerOf, signal);
  } catch (error) {
    reply.header('connection', 'close');
    throw error;
  }
}

/**
 * Returns what the route's schema makes of the body. The items of a list are checked one by one as they are read, and
 * the first bad item ends the work.
 */
export async function parseBody(route: Route, limits: Limits, body: RequestBody | undefined): Promise<unknown> {
  if (!body?.size) return route.body?.parse(undefined);
  const lists = listsOf(route.body);
  const parser = new JsonParser({
    isList: (field) => lists.has(field),
    longTexts: route.longTexts ?? [],
    maxValues: route.maxValues,
    item(field, value, index) {
      route.checkCount?.(index + 1, limits);
      const { data, error } = (lists.get(field) as z.ZodType).safeParse(value);
      if (!error) return data;
      throw new ZodError(error.issues.map((issue) => ({ ...issue, path: [field, index, ...issue.path] })));
    },
  });
  const decoder = new TextDecoder('utf-8', { fatal: true });
  const decode = (bytes?: Buffer): string => {
    try {
      return decoder.decode(bytes, { stream: bytes !== undefined });
    } catch {
      throw notJson();
    }
  };
  const slices = new Slices();
  for await (const chunk of body.chunks) {
    for (let at = 0; at < chunk.length; at += STEP_BYTES) {
      if (at > 0 && slices.due) await slices.pause();
      parser.write(decode(chunk.subarray(at, at + STEP_BYTES)));
    }
    if (body.size > STEP_BYTES && slices.due) await slices.pause();
  }
  parser.write(decode());
  const value = parser.end() as Record<string, unknown> | null;
  const checked = [...lists.keys()].filter((field) => Array.isArray(value?.[field]));
  if (checked.length === 0) return route.body?.parse(value);
  const parsed = route.body?.parse({ ...value, ...Object.fromEntries(checked.map((field) => [field, []])) });
  return Object.assign(parsed as object, Object.fromEntries(checked.map((field) => [field, value?.[field]])));
}

/** Returns the schema of an item for each field that is an array, unless the array as a whole has a rule. */
function listsOf(schema: z.ZodType | undefined): Map<string, z.ZodType> {
  const lists = new Map<string, z.ZodType>();
  if (!(schema instanceof ZodObject) || schema.def.checks?.length) return lists;
  for (const [field, given] of Object.entries(schema.shape)) {
    const type = given instanceof ZodOptional ? given.unwrap() : given;
    if (type instanceof ZodArray && !type.def.checks?.length) lists.set(field, type.element as z.ZodType);
  }
  return lists;
}
