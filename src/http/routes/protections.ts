import { z } from 'zod';
import { readProtections, setProtections } from '../../operations/protections.js';
import { route } from '../route.js';
import { text } from '../schemas.js';

/** Every update of every write is matched against all of them. */
const MAX_RULES = 100;

const pattern = text
  .max(255)
  .regex(/^(refs\/|\*\*)/, 'must be a glob of full ref names, such as refs/heads/*')
  // A rule that can match nothing would only seem to protect.
  .refine((glob) => !/[\0- ~^:?[\\\x7f]|\*\*\*|\/\/|\/$/.test(glob), 'must be a ref name in which * and ** may stand');

const protectionList = z.object({
  rules: z.array(z.object({ pattern: z.string(), allowForce: z.boolean(), allowDelete: z.boolean() })),
  generation: z.int(),
});

export const protectionRoutes = [
  route({
    name: 'protections',
    method: 'GET',
    path: '/repos/:repo/protections',
    summary: 'List the rules against force-pushes and deletions',
    access: 'read',
    answer: protectionList,
    handle: ({ coordinator, repo }) => readProtections(coordinator, repo),
  }),
  route({
    name: 'setProtections',
    method: 'PUT',
    path: '/repos/:repo/protections',
    summary: 'Replace the rules against force-pushes and deletions',
    access: 'admin',
    body: z.strictObject({
      rules: z
        .array(
          z.strictObject({ pattern, allowForce: z.boolean().default(false), allowDelete: z.boolean().default(false) }),
        )
        .max(MAX_RULES),
    }),
    answer: protectionList,
    handle: ({ coordinator, repo, body, caller }) => setProtections(coordinator, repo, body.rules, caller),
  }),
];
