import type {
  ActivityView,
  ChangeList,
  ClusterView,
  RepositoryList,
  TransactionList,
  TransactionView,
} from '../../src/api/types.js';
import { get, session } from '../api.js';
import { type Child, h } from '../dom.js';
import { counted, number } from '../format.js';
import { changesCard } from '../parts/changes.js';
import { activityCharts } from '../parts/charts.js';
import { card, link } from '../parts/common.js';
import { firstRepositoryCard } from '../parts/first-push.js';
import { nodeCard } from '../parts/nodes.js';
import { repositoryTable, troubledTable } from '../parts/repositories.js';
import { coordinatorCards, serviceCards, verdict } from '../parts/service.js';
import { phaseLegend, timeline, transactionTable, voteTable } from '../parts/transactions.js';
import type { Place } from '../place.js';

const ROWS = 5;
const VOTE_ROWS = 4;
/**
 * How many transactions to fetch in search of a finished one. On a busy cluster, the newest few are all still running.
 */
const CANDIDATES = 20;

export async function overviewPage({ query }: Place): Promise<Child> {
  const [cluster, activity, changes, { repos }, { transactions }] = await Promise.all([
    get<ClusterView>('/cluster'),
    get<ActivityView>('/activity'),
    get<ChangeList>('/changes'),
    get<RepositoryList>('/repos', { limit: ROWS }),
    get<TransactionList>('/transactions', { limit: CANDIDATES }),
  ]);
  const [tone, headline] = verdict(cluster);
  const { nodes, coordinators, missingCoordinators = [], replicationFactor, quorum, repairs } = cluster;
  const summary = [
    counted(nodes.length, 'node'),
    counted(coordinators.length + missingCoordinators.length, 'coordinator'),
    counted(cluster.repositories, 'repository', 'repositories'),
    `${counted(replicationFactor, 'replica')} by default`,
    quorum === 'all' ? 'writes need all of them' : 'writes need a majority',
    repairs.running > 0 && `${counted(repairs.running, 'repair')} running`,
  ];
  const unhealthy = cluster.repositories - cluster.health.healthy;
  return [
    h('div.heading', {}, h(`h1.verdict.${tone}`, {}, headline), h('p.muted', {}, summary.filter(Boolean).join(' · '))),
    cluster.repositories === 0 ? firstRepositoryCard(session.identity?.url ?? '') : h('div', { hidden: '' }),
    serviceCards(cluster),
    h('div.nodes', {}, nodes.map(nodeCard)),
    coordinatorCards(cluster),
    changesCard(changes, query.changes === 'all'),
    h('div.pair', {}, activityCharts(activity)),
    await latest(transactions.find(({ finished }) => finished) ?? transactions[0]),
    h(
      'div.pair',
      {},
      card(
        'Repositories',
        unhealthy > 0
          ? link('repos', { unhealthy: 'true' }, `Show the ${number(unhealthy)} unhealthy`)
          : cluster.repositories > 0 && link('repos', {}, `Search all ${number(cluster.repositories)}`),
        unhealthy > 0
          ? troubledTable(cluster.troubled.slice(0, ROWS))
          : repositoryTable(repos, 'There is no repository yet.'),
      ),
      card(
        'Recent transactions',
        link('transactions', {}, 'Show more'),
        transactionTable(transactions.slice(0, ROWS), false),
      ),
    ),
  ];
}

async function latest(listed: TransactionView | undefined): Promise<Child> {
  if (!listed) return h('div', { hidden: '' });
  // On a busy cluster the coordinator may have forgotten the transaction already.
  const view = await get<TransactionView>(`/transactions/${listed.id}`).catch(() => listed);
  const aside = link(`transactions/${view.id}`, {}, `${view.repo}, ${counted(view.writeCount, 'write')}`);
  return h(
    'div.pair.latest.holds',
    {},
    card('Latest transaction', phaseLegend(view), timeline(view)),
    card('Its votes', aside, voteTable(view, VOTE_ROWS)),
  );
}
