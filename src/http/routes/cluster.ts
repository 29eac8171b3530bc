import { z } from 'zod';
import type { ClusterView, TransactionView } from '../../api/types.js';
import { describeCluster } from '../../operations/cluster-view.js';
import { route } from '../route.js';
import { time } from '../schemas.js';

export const clusterView: z.ZodType<ClusterView> = z.object({
  id: z.string(),
  version: z.string(),
  quorum: z.enum(['majority', 'all']),
  replicationFactor: z.int(),
  repositories: z.int(),
  repairs: z.object({ running: z.int(), completed: z.int() }),
  nodes: z.array(
    z.object({
      name: z.string(),
      address: z.string(),
      healthy: z.boolean(),
      problem: z.string().optional(),
      version: z.string().nullable(),
      gitVersion: z.string().nullable(),
      safeToStop: z.boolean(),
    }),
  ),
});

const phase = z.object({
  phase: z.enum(['vote', 'precommit', 'decide', 'commit']),
  ms: z.number(),
  nodes: z.array(z.object({ node: z.string(), result: z.string(), detail: z.string().optional(), ms: z.number() })),
});

const subtransaction = z.object({
  index: z.int(),
  summary: z.string(),
  state: z.enum(['open', 'decided', 'failed', 'cancelled']),
  votes: z.array(
    z.object({ node: z.string(), value: z.string(), result: z.enum(['committed', 'aborted', 'waiting']) }),
  ),
});

const transactionView: z.ZodType<TransactionView> = z
  .object({
    id: z.string(),
    repoId: z.string(),
    startedAt: time,
    voters: z.array(z.string()),
    threshold: z.int(),
    outcome: z.enum(['running', 'committed', 'unchanged', 'aborted', 'unknown']),
    generation: z.int().optional(),
    finished: z.boolean(),
    phases: z.array(phase),
    subtransactions: z.array(subtransaction),
    subtransactionCount: z.int(),
  })
  .describe('A diagnostic: its shape may change between releases.');

export const clusterRoutes = [
  route({
    name: 'cluster',
    method: 'GET',
    path: '/cluster',
    summary: 'Show the nodes and their health',
    access: 'cluster',
    answer: clusterView,
    handle: ({ coordinator }) => describeCluster(coordinator),
  }),
  route({
    name: 'transaction',
    method: 'GET',
    path: '/transactions/:id',
    summary: 'Show the phases and votes of a recent transaction of this coordinator',
    access: 'cluster',
    answer: transactionView,
    handle: async ({ coordinator, id }) => coordinator.traces.view(id),
  }),
];
