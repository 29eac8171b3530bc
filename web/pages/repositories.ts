import type { ClusterView, RepositoryList } from '../../src/api/types.js';
import { get, type Query, searchOf, session } from '../api.js';
import { type Child, h } from '../dom.js';
import { number } from '../format.js';
import { card, heading, pager, searchBox } from '../parts/common.js';
import { firstRepositoryCard } from '../parts/first-push.js';
import { repositoryTable } from '../parts/repositories.js';
import type { Place } from '../place.js';

const PAGE = 50;
/** A page that took several requests is kept this long for each further request, so that polling stays cheap. */
const KEPT_MS_PER_REQUEST = 500;

let cached: { key: string; list: RepositoryList; until: number } | undefined;

/** The server searches a bounded number of repositories for each request, so filling a page may take several. */
async function readPage(query: Query, health: ClusterView['health'] | undefined): Promise<RepositoryList> {
  const key = JSON.stringify([session.serial, query, health]);
  if (cached?.key === key && performance.now() < cached.until) return cached.list;
  const { hash } = location;
  const list = await get<RepositoryList>('/repos', { ...query, limit: PAGE });
  let keptMs = 0;
  while (list.next !== undefined && list.repos.length < PAGE && location.hash === hash) {
    const more = await get<RepositoryList>('/repos', { ...query, cursor: list.next, limit: PAGE - list.repos.length });
    list.repos.push(...more.repos);
    list.next = more.next;
    keptMs += KEPT_MS_PER_REQUEST;
  }
  if (location.hash === hash) cached = { key, list, until: performance.now() + keptMs };
  return list;
}

export async function repositoriesPage(place: Place): Promise<Child> {
  const { cursor } = place.query;
  const unhealthy = place.query.unhealthy ? 'true' : undefined;
  const search = (place.query.search ?? '').trim().replace(/\.git$/, '');
  const { isClusterAdmin, url = '' } = session.identity ?? {};
  const cluster = isClusterAdmin ? await get<ClusterView>('/cluster') : undefined;
  const list = await readPage({ search, cursor, unhealthy }, cluster?.health);
  const summary = cluster
    ? `${number(cluster.health.healthy)} of ${number(cluster.repositories)} are healthy`
    : "Those that this token may read. Nodes and transactions need a cluster admin's token.";
  if (cluster?.repositories === 0 && list.repos.length === 0) {
    return [heading('Repositories', undefined), firstRepositoryCard(url)];
  }
  const choice = (text: string, value: string | undefined): Element => {
    const href = `#/${place.path}${searchOf({ ...place.query, cursor: undefined, unhealthy: value })}`;
    return h('a', { href, 'aria-current': value === unhealthy && 'true' }, text);
  };
  const which = `${cursor ? 'further ' : ''}${unhealthy ? 'unhealthy ' : ''}`;
  return [
    heading('Repositories', summary),
    card(
      'By name',
      [
        h('div.choices', {}, choice('All', undefined), choice('Unhealthy', 'true')),
        searchBox('search', 'Search by name', place),
      ],
      repositoryTable(list.repos, `There is no ${which}repository${search && ' with that in its name'}.`),
      pager(place, 'cursor', list.next, ['First page', 'Next page']),
    ),
  ];
}
