import { z } from 'zod';
import { type Address, NODE_NAME, parseAddress } from '../../common/network.js';
import { addNode, rebalance, removeNode, setNodeState } from '../../operations/membership.js';
import { route } from '../route.js';
import { nodeView } from './cluster.js';

const address = z.string().refine((text) => parseAddress(text)?.port, 'must be HOST:PORT');

export const nodeRoutes = [
  route({
    name: 'addNode',
    method: 'POST',
    path: '/cluster/nodes',
    summary: 'Add a running node to the cluster',
    access: 'cluster',
    body: z.strictObject({ name: z.string().regex(NODE_NAME, 'must be up to 63 letters, digits and ._-'), address }),
    status: 201,
    answer: nodeView,
    handle: ({ deps, body, caller }) =>
      addNode(deps, { name: body.name, address: parseAddress(body.address) as Address }, caller),
  }),
  route({
    name: 'updateNode',
    method: 'PATCH',
    path: '/cluster/nodes/:id',
    summary: "Begin to move a node's replicas elsewhere, or call that off",
    access: 'cluster',
    body: z.strictObject({ state: z.enum(['active', 'draining']) }),
    answer: nodeView,
    handle: ({ deps, id, body, caller }) => setNodeState(deps, id, body.state, caller),
  }),
  route({
    name: 'removeNode',
    method: 'DELETE',
    path: '/cluster/nodes/:id',
    summary: 'Remove a node that is drained, or gone for good',
    access: 'cluster',
    query: z.strictObject({ force: z.enum(['true', 'false']).optional() }),
    answer: nodeView,
    handle: ({ deps, id, query, caller }) => removeNode(deps, id, query.force === 'true', caller),
  }),
  route({
    name: 'rebalance',
    method: 'POST',
    path: '/cluster/rebalance',
    summary: 'Move one batch of replicas, to spread them evenly over zones and nodes',
    access: 'cluster',
    body: z
      .strictObject({ limit: z.int().min(0).optional().describe('The most moves. 0 only counts them.') })
      .optional(),
    answer: z.object({
      moved: z.int(),
      remaining: z.int(),
      failures: z.array(z.object({ repo: z.string(), why: z.string() })),
    }),
    handle: ({ deps, body, caller }) => rebalance(deps, body?.limit ?? Number.POSITIVE_INFINITY, caller),
  }),
];
