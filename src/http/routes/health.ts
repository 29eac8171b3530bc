import { z } from 'zod';
import { requireWritable } from '../../operations/availability.js';
import { route } from '../route.js';

export const healthRoutes = [
  route({
    name: 'health',
    method: 'GET',
    path: '/healthz',
    atRoot: true,
    summary: 'Answer while the process runs',
    access: 'none',
    answer: z.object({ status: z.string() }),
    handle: async () => ({ status: 'ok' }),
  }),
  route({
    name: 'ready',
    method: 'GET',
    path: '/readyz',
    atRoot: true,
    summary: 'Answer while this coordinator takes writes, or with for=reads, while it serves reads',
    access: 'none',
    // Probes add parameters of their own, so the object is not strict.
    query: z.object({ for: z.enum(['reads', 'writes']).optional() }),
    answer: z.object({ status: z.string() }),
    async handle({ deps, query }) {
      await deps.checkReady();
      if (query.for !== 'reads') requireWritable(deps);
      return { status: 'ready' };
    },
  }),
];
