import type {
  LogEntryView,
  LogPage,
  RefList,
  RepositoryHealth,
  RepositoryList,
  RepositoryView,
  TransactionList,
} from '../../src/api/types.js';
import { get, hasCode, session } from '../api.js';
import { type Child, h } from '../dom.js';
import { clock, number, refName, repositorySize, visible } from '../format.js';
import { card, code, copyable, digest, facts, link, pager, pill, prose, searchBox, table } from '../parts/common.js';
import { emptyRepositoryCard } from '../parts/first-push.js';
import { logTable } from '../parts/log.js';
import { HEALTH_TONES, REPLICA_TONES } from '../parts/repositories.js';
import { repositoryHeader } from '../parts/repository-header.js';
import { transactionTable } from '../parts/transactions.js';
import type { Place } from '../place.js';

const REFS = 15;
const GENERATIONS = 15;
const ENTRIES = 100;
const UPDATES = 3;

/** Refs and log can be large, so they are read again only when the repository or the view has changed. */
let cached: { key: string; refs: RefList; log: LogEntryView[] } | undefined;
let known: RepositoryView | undefined;

/**
 * Polls through the list of repositories where possible. Asking for a single repository is costly, because it makes
 * each replica read all its refs from disk.
 */
export async function readRepository(id: string): Promise<RepositoryView> {
  const listed = known?.id === id ? await get<RepositoryList>('/repos', { prefix: known.name, limit: 1 }) : undefined;
  const repo =
    listed?.repos.find((each) => each.id === id) ?? (await get<RepositoryView>(`/repos/id:${encodeURIComponent(id)}`));
  known = repo;
  return repo;
}

export async function repositoryPage(place: Place): Promise<Child> {
  const { search = '', cursor, before } = place.query;
  const path = `/repos/id:${encodeURIComponent(place.id)}`;
  const repo = await readRepository(place.id);
  const recent =
    session.identity?.isClusterAdmin && (await get<TransactionList>('/transactions', { repoId: repo.id, limit: 10 }));
  const key = JSON.stringify([session.serial, path, repo.generation, place.query]);
  let content = cached;
  let problem: string | undefined;
  if (content?.key !== key) {
    // Without a current replica the refs cannot be read, but the rest of this page must still be shown.
    const without = (why: string): RefList => {
      problem = why;
      return { generation: repo.generation, refs: [] };
    };
    const wanted = { search: search.trim(), cursor, limit: REFS };
    const [refs, log] = await Promise.all([
      get<RefList>(`${path}/refs`, wanted).catch((error: Error) => without(error.message)),
      readLog(path, Number(before) > 0 ? Number(before) - 1 : repo.generation),
    ]);
    content = { key, refs, log: newest(log) };
    if (problem === undefined) cached = content;
  }
  const { refs, log } = content;
  const { health, url } = repo;
  const isEmpty = refs.refs.length === 0 && !search.trim() && !cursor && problem === undefined;
  const oldest = log.at(-1)?.generation ?? 1;
  return [
    repositoryHeader(
      repo,
      'replicas',
      health && `${writesOf(health)} · ${health.readable ? 'Reads work' : 'Reads fail'}`,
    ),
    health?.why ? h(`p.card.node.why.${HEALTH_TONES[health.state]}`, {}, prose(health.why)) : h('div', { hidden: '' }),
    health?.spoolProblem
      ? h('p.card.node.why.warn', {}, prose(`this coordinator takes no large packs, because ${health.spoolProblem}`))
      : h('div', { hidden: '' }),
    isEmpty && url && session.identity?.role !== 'read'
      ? emptyRepositoryCard(url, repo.defaultBranch)
      : h('div', { hidden: '' }),
    card(
      'Replicas',
      url && copyable(url),
      facts({
        'Default branch': code(repo.defaultBranch),
        Size: repositorySize(repo.size) ?? '–',
        Generation: number(repo.generation),
        Checksum: digest(repo.checksum),
        'Object format': repo.objectFormat,
        Created: clock(repo.createdAt),
        ID: code(repo.id),
      }),
      replicaTable(repo),
    ),
    h(
      'div.pair.uneven',
      {},
      card(
        'Refs',
        searchBox('search', 'main, v1. or refs/tags/', place),
        table(
          ['Name', ['Object', 'whole']],
          refs.refs.map((ref) => [code(refName(ref)), digest(ref.oid)]),
          problem === undefined
            ? `There is no ${isEmpty ? 'ref yet' : 'such ref'}.`
            : `They cannot be read: ${visible(problem)}.`,
        ),
        pager(place, 'cursor', refs.next, ['First page', 'Next page']),
      ),
      card(
        'Log',
        undefined,
        logTable(log),
        pager(place, 'before', oldest > 1 ? oldest : undefined, ['Newest', 'Older']),
      ),
    ),
    recent &&
      card(
        'Recent transactions',
        link('transactions', { repoId: repo.id }, 'Show more'),
        transactionTable(recent.transactions, true),
      ),
  ];
}

/**
 * Returns the log entries up to generation `last`, newest first. The API reads forward, so if the span has more than a
 * page of entries, a shorter span is read.
 */
async function readLog(path: string, last: number, after = Math.max(0, last - GENERATIONS)): Promise<LogEntryView[]> {
  if (after >= last) return [];
  try {
    const { entries, next } = await get<LogPage>(`${path}/log`, { after, limit: ENTRIES, preview: UPDATES });
    const reached = entries.at(-1)?.generation ?? last;
    if (next && reached < last) return await readLog(path, last, Math.max(reached, last - (reached - after)));
    return entries.filter(({ generation }) => generation <= last).reverse();
  } catch (error) {
    if (hasCode(error, 'log_gap') && error.body.oldest) return readLog(path, last, error.body.oldest - 1);
    throw error;
  }
}

/** Keeps about as many entries as the table of refs has rows, without splitting a generation. */
function newest(log: LogEntryView[]): LogEntryView[] {
  const oldest = log[REFS - 1]?.generation ?? 0;
  return log.filter(({ generation }) => generation >= oldest);
}

function replicaTable({ replicas }: RepositoryView): Element {
  const rows = replicas.map(({ node, state, generation, checksum, path }) => [
    node,
    pill(REPLICA_TONES[state], state),
    generation === null ? '–' : number(generation),
    digest(checksum),
    h('code.muted', {}, path),
  ]);
  return table(
    [
      ['Node', 'whole'],
      'State',
      ['Generation', 'number'],
      ['Checksum', 'whole'],
      ["Path in the node's folder", 'minor'],
    ],
    rows,
    'It has no replica.',
  );
}

function writesOf({ writable, spoolProblem }: RepositoryHealth): string {
  if (!writable) return 'Writes are refused';
  return spoolProblem ? 'Large writes are refused' : 'Writes work';
}
