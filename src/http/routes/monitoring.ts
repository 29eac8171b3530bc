import { z } from 'zod';
import type { ActivityView, ChangeList } from '../../api/types.js';
import { listChanges, readActivity } from '../../operations/recent.js';
import { route } from '../route.js';
import { time } from '../schemas.js';

const activityView: z.ZodType<ActivityView> = z
  .object({
    from: z.int(),
    to: z.int(),
    seconds: z.array(
      z.object({ time: z.int(), writes: z.int(), failed: z.int(), p50Ms: z.number(), p99Ms: z.number() }),
    ),
  })
  .describe('A diagnostic: its shape may change between releases.');

const condition = z.enum(['up', 'down', 'readOnly', 'catchingUp', 'draining', 'removed']);

const change = z.object({
  time,
  part: z.enum(['node', 'coordinator', 'store', 'spool']),
  name: z.string().optional(),
  condition,
  why: z.string().optional(),
  was: condition.optional(),
  afterMs: z.number().optional(),
});

const changeList: z.ZodType<ChangeList> = z
  .object({ since: time, changes: z.array(change) })
  .describe('A diagnostic: its shape may change between releases.');

export const monitoringRoutes = [
  route({
    name: 'metrics',
    method: 'GET',
    path: '/metrics',
    atRoot: true,
    summary: 'Serve the metrics of this coordinator and of the nodes, for Prometheus',
    access: 'token',
    answer: { media: ['text/plain'] },
    async handle({ monitor, reply }) {
      const text = await monitor.scrape();
      return reply.type('text/plain; version=0.0.4; charset=utf-8').send(text);
    },
  }),
  route({
    name: 'activity',
    method: 'GET',
    path: '/activity',
    summary: 'Show the writes of the last five minutes and their latency, second by second',
    access: 'cluster',
    answer: activityView,
    handle: ({ deps }) => readActivity(deps),
  }),
  route({
    name: 'changes',
    method: 'GET',
    path: '/changes',
    summary: 'List when nodes, coordinators and the store last failed and recovered',
    access: 'cluster',
    answer: changeList,
    handle: ({ deps }) => listChanges(deps),
  }),
];
