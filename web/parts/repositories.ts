import type { ClusterView, ReplicaState, RepositoryList, Trouble } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { number } from '../format.js';
import { link, pill, type Tone, table } from './common.js';

export const REPLICA_TONES: Record<ReplicaState, Tone> = {
  current: 'good',
  behind: 'warn',
  missing: 'warn',
  diverged: 'bad',
  offline: 'bad',
};

export function troublePill(trouble: Trouble): Element {
  return trouble === 'underReplicated' ? pill('warn', 'under-replicated') : pill('bad', trouble);
}

/**
 * The table's rows: first the cluster's troubled repositories, whatever their names, and then the rest of this page.
 */
export function repositoryRows({ repos }: RepositoryList, troubled: ClusterView['troubled']): Child[][] {
  const listed = new Map(repos.map((repo) => [repo.id, repo]));
  const row = (id: string, name: string, health: Child, why?: string): Child[] => {
    const repo = listed.get(id);
    const replicas = repo?.replicas.map(({ node, state }) => {
      const isWell = state === 'current' || (state === 'behind' && why === undefined);
      return h(`span.replica.${REPLICA_TONES[state]}`, { title: state }, isWell ? node : `${node} ${state}`);
    });
    return [
      link(`repos/${id}`, {}, name),
      health,
      h('div.replicas', { title: why }, replicas ?? why),
      repo && number(repo.generation),
    ];
  };
  const others = repos.filter((repo) => !troubled.some(({ id }) => id === repo.id));
  // A replica that is only behind does not count, since it may just be finishing a round.
  const isDegraded = ({ replicas }: (typeof repos)[number]): boolean =>
    replicas.some(({ state }) => state !== 'current' && state !== 'behind');
  return [
    ...troubled.map(({ id, name, trouble, current, copies, why }) =>
      row(id, name, troublePill(trouble), `${current} of ${copies} current: ${why}`),
    ),
    ...others.filter(isDegraded).map(({ id, name }) => row(id, name, pill('warn', 'degraded'))),
    ...others.filter((repo) => !isDegraded(repo)).map(({ id, name }) => row(id, name, pill('good', 'healthy'))),
  ];
}

export function repositoryTable(rows: Child[][], empty: string): Element {
  return table(['Name', 'Health', ['Replicas', 'minor'], ['Generation', 'number', 'minor']], rows, empty);
}
