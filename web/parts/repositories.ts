import type { ReplicaState, RepositoryHealth, RepositoryView, TroubledRepository } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { number } from '../format.js';
import { link, pill, prose, type Tone, table } from './common.js';

export const REPLICA_TONES: Record<ReplicaState, Tone> = {
  current: 'good',
  behind: 'warn',
  missing: 'warn',
  diverged: 'bad',
  offline: 'bad',
};

export const HEALTH_TONES: Record<RepositoryHealth['state'], Tone> = {
  healthy: 'good',
  underReplicated: 'warn',
  damaged: 'bad',
  unavailable: 'bad',
};

export function healthPill(state: RepositoryHealth['state']): Element {
  return pill(HEALTH_TONES[state], state === 'underReplicated' ? 'under-replicated' : state);
}

/** A row has the reason if the repository is unhealthy, and otherwise the nodes of its replicas. */
export function repositoryTable(repos: RepositoryView[], empty: string): Element {
  const rows = repos.map(({ id, name, health, replicas, generation }): Child[] => [
    nameOf(`repos/${id}`, name),
    health && link(`repos/${id}/replicas`, {}, healthPill(health.state)),
    health?.why
      ? reason(health.why)
      : h(
          'div.replicas',
          {},
          replicas.map(({ node, state }) => h(`span.replica.${REPLICA_TONES[state]}`, { title: state }, node)),
        ),
    number(generation),
  ]);
  return table(['Name', 'Health', 'Replicas', ['Generation', 'number', 'minor']], rows, empty);
}

export function troubledTable(troubled: TroubledRepository[]): Element {
  const rows = troubled.map(({ id, name, trouble, why }) => [
    nameOf(`repos/${id}/replicas`, name),
    healthPill(trouble),
    reason(why),
  ]);
  return table(['Name', 'Health', 'Replicas'], rows, '');
}

function nameOf(path: string, name: string): Element {
  return h('div.name', {}, link(path, {}, name));
}

function reason(why: string): Element {
  return h('div.reason', {}, prose(why));
}
