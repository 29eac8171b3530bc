import { z } from 'zod';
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
    summary: 'Answer while the store does and the process is not stopping',
    access: 'none',
    answer: z.object({ status: z.string() }),
    handle: ({ deps }) => deps.checkReady().then(() => ({ status: 'ready' })),
  }),
];
