/**
 * Which coordinators the cluster has, and which are missing. A coordinator is listed in the store from its start until
 * it stops cleanly. A listed coordinator is missing if it does not answer. The age of its heartbeat proves nothing,
 * because a store that takes no writes takes no heartbeats either.
 */

import type { CoordinatorView, MissingCoordinator } from '../../api/cluster.js';
import type { Peers } from '../cluster/peers.js';
import { type OwnProblemDeps, ownProblems } from './own-problems.js';

export interface CoordinatorsDeps extends OwnProblemDeps {
  peers: Peers;
}

export interface Coordinators {
  /** The first is this coordinator. */
  answering: CoordinatorView[];
  missing: MissingCoordinator[];
}

export async function describeCoordinators(deps: CoordinatorsDeps): Promise<Coordinators> {
  const { store, peers } = deps;
  const listed = store.isShared ? await store.members.coordinators() : [];
  // This connects to a coordinator that has only just started.
  await Promise.all(listed.map(({ address }) => peers.isLive(address)));
  const views = await peers.describeAll();
  return {
    answering: views.map((view) => (view.self ? { ...view, ...ownProblems(deps) } : view)),
    missing: listed
      .filter(({ address }) => !views.some((view) => view.address === address))
      .map(({ address, seen }) => ({ address, lastSeenAt: new Date(seen).toISOString() })),
  };
}
