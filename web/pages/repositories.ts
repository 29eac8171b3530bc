import type { RepositoryList } from '../../src/api/types.js';
import { get, getCluster } from '../api.js';
import { type Child, h } from '../dom.js';
import { number } from '../format.js';
import { card, type Place, pager, searchBox } from '../parts/common.js';
import { repositoryRows, repositoryTable } from '../parts/repositories.js';

const PAGE = 50;

export async function repositoriesPage(place: Place): Promise<Child> {
  const { cursor } = place.query;
  const search = (place.query.search ?? '')
    .trim()
    .replace(/\.git$/, '')
    .toLowerCase();
  const [cluster, list] = await Promise.all([
    getCluster(),
    get<RepositoryList>('/repos', { search, cursor, limit: PAGE }),
  ]);
  const isShown = ({ id, name }: { id: string; name: string }): boolean =>
    cursor === undefined ? name.toLowerCase().includes(search) : list.repos.some((repo) => repo.id === id);
  const rows = repositoryRows(list, cluster?.troubled.filter(isShown) ?? []);
  const summary = cluster
    ? `${number(cluster.health.healthy)} of ${number(cluster.repositories)} are healthy`
    : "Those that this token may read. Nodes and transactions need a cluster admin's token.";
  return [
    h('div.heading', {}, h('h1', {}, 'Repositories'), h('p.muted', {}, summary)),
    card(
      'The unhealthy first',
      searchBox('search', 'Search by name', place),
      repositoryTable(rows, search ? 'No name has that in it.' : 'There is no repository.'),
      pager(place, 'cursor', list.next, ['First page', 'Next page']),
    ),
  ];
}
