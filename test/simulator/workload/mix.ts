/** The kinds of requests, and how often a seed makes each. */

import type { World } from '../world.js';
import type { Repo } from './requests.js';

const ACTIONS = {
  write: ({ clients, random }, repo) => clients.write(repo, { hasKey: random.chance(0.5) }),
  push: ({ clients }, repo) => clients.push(repo),
  read: ({ clients }, repo) => clients.read(repo),
  create: ({ clients }) => clients.create(),
  firstPush: ({ clients }) => clients.firstPush(),
  fork: ({ forks }, repo) => forks.make(repo),
  move: ({ operator }, repo) => operator.move(repo),
  drain: ({ operator }) => operator.drain(),
  rebalance: ({ operator }) => operator.rebalance(),
  addNode: ({ operator }) => operator.addNode(),
  optimize: ({ operator }, repo) => operator.optimize(repo),
  drop: ({ operator }, repo) => operator.dropUnreachable(repo),
  verify: ({ operator }, repo) => operator.verify(repo),
  acceptDataLoss: ({ operator }, repo) => operator.acceptDataLoss(repo.id),
  createNamed: ({ operator }) => operator.create(),
  rename: ({ operator }, repo) => operator.rename(repo),
  delete: ({ operator }, repo) => operator.delete(repo),
  restore: ({ operator }, repo) => operator.restore(repo),
  purge: ({ operator }, repo) => operator.purge(repo),
  lookUp: ({ operator }) => operator.lookUp(),
  lfsUpload: ({ lfsClients }, repo) => lfsClients.upload(repo),
  lfsPush: ({ lfsClients }, repo) => lfsClients.push(repo),
  lfsList: ({ lfsClients }, repo) => lfsClients.list(repo),
  lfsLock: ({ lfsClients }, repo) => lfsClients.toggleLock(repo),
  lfsPrune: ({ lfsClients }, repo) => lfsClients.prune(repo),
} satisfies Record<string, (world: World, repo: Repo) => Promise<unknown>>;

/** The weight of each kind of request. */
export type Mix = Partial<Record<keyof typeof ACTIONS, number>>;

/** Makes one request, chosen by the weights of the seed's plan. */
export function makeRequest(world: World): Promise<unknown> {
  const { random, plan, clients } = world;
  const weights = Object.entries(plan.mix) as [keyof typeof ACTIONS, number][];
  let lot = random.next() * weights.reduce((sum, [, weight]) => sum + weight, 0);
  for (const [action, weight] of weights) {
    lot -= weight;
    if (lot < 0) return ACTIONS[action](world, random.pick(clients.repos));
  }
  return Promise.resolve();
}
