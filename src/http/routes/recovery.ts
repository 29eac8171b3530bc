import { z } from 'zod';
import { purgeRepository, restoreRepository } from '../../operations/deleted.js';
import { adoptCopy, repairReplicas, verifyReplicas } from '../../operations/recovery.js';
import { route } from '../route.js';
import { text } from '../schemas.js';
import { repositoryView, withUrl } from './repositories.js';

const nothing = z.strictObject({}).default({});

const checkedRepository = repositoryView.extend({
  findings: z.array(z.object({ node: z.string(), fault: z.string(), repaired: z.boolean() })),
});

export const recoveryRoutes = [
  route({
    name: 'restoreRepository',
    method: 'POST',
    path: '/repos/:repo/restore',
    summary: 'Bring a deleted repository back',
    access: 'admin',
    body: z.strictObject({ name: text.optional() }).default({}),
    answer: repositoryView,
    async handle(context) {
      const { deps, repo, body, caller } = context;
      return withUrl(context, await restoreRepository(deps, repo, body.name, caller));
    },
  }),
  route({
    name: 'purgeRepository',
    method: 'POST',
    path: '/repos/:repo/purge',
    summary: 'Remove a deleted repository for good',
    access: 'admin',
    body: nothing,
    answer: z.object({ id: z.string(), name: z.string() }),
    handle: ({ deps, repo, caller }) => purgeRepository(deps, repo, caller),
  }),
  route({
    name: 'verifyRepository',
    method: 'POST',
    path: '/repos/:repo/verify',
    summary: "Check every replica's refs and objects, and replace a damaged one",
    access: 'cluster',
    body: nothing,
    answer: checkedRepository,
    handle: async (context) => withUrl(context, await verifyReplicas(context.deps, context.repo, context.caller)),
  }),
  route({
    name: 'repairRepository',
    method: 'POST',
    path: '/repos/:repo/repair',
    summary: 'Bring every replica up to date now',
    access: 'cluster',
    body: nothing,
    answer: checkedRepository,
    handle: async (context) => withUrl(context, await repairReplicas(context.deps, context.repo, context.caller)),
  }),
  route({
    name: 'acceptDataLoss',
    method: 'POST',
    path: '/repos/:repo/accept-data-loss',
    summary: "Make one node's copy the repository, when no current one is left",
    access: 'cluster',
    body: z.strictObject({ node: text.max(63) }),
    answer: repositoryView,
    async handle(context) {
      const { deps, repo, body, caller } = context;
      return withUrl(context, await adoptCopy(deps, repo, body.node, caller));
    },
  }),
];
