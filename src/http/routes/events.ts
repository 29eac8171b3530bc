import { z } from 'zod';
import { readFeed } from '../../operations/feed/read.js';
import { route } from '../route.js';
import { next, page, whole } from '../schemas.js';
import { JSON_TYPE, sendStreamed } from '../streamed.js';
import { logEntry } from './refs.js';

const event = logEntry.omit({ updateCount: true, moreUpdates: true, transaction: true }).extend({
  repo: z.string().describe("The repository's name just after the write, or its last name in the caller's scopes."),
  previousName: z.string().optional().describe("The name before a rename, if it is in the caller's scopes."),
  purged: z.literal(true).optional().describe('This `delete` stands in for events that a purge has erased.'),
});

export const eventRoutes = [
  route({
    name: 'events',
    method: 'GET',
    path: '/events',
    summary: 'Read the writes to all repositories with a prefix, or wait for the next write',
    access: 'token',
    query: z.strictObject({
      ...page,
      prefix: z
        .string()
        .max(255)
        .regex(/^[\w.@+/-]*$/, 'must be the start of a name, such as team/, and not a glob')
        .optional(),
      from: z.enum(['oldest', 'now']).optional().describe('Where to start without a cursor. The default is `oldest`.'),
      wait: whole.optional().describe('How many seconds to wait for a first event.'),
    }),
    answer: z.object({
      events: z.array(event),
      next,
      resume: z.string().describe('The `cursor` from which to read what follows this page, now or later.'),
    }),
    handle: ({ deps, query, caller, signal, reply }) =>
      sendStreamed(reply, JSON_TYPE, readFeed(deps, query, caller.grant, signal), {
        signal,
        idleMs: deps.limits.idleMs,
      }),
  }),
];
