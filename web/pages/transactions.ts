import type { TransactionList, TransactionView } from '../../src/api/types.js';
import { get, session } from '../api.js';
import { type Child, h } from '../dom.js';
import { clock, counted, number, visible } from '../format.js';
import { card, code, facts, link, type Place, table } from '../parts/common.js';
import {
  answeredAfter,
  outcomePill,
  phaseLegend,
  timeline,
  transactionTable,
  voteTable,
} from '../parts/transactions.js';

/**
 * The finished transaction on display. It is cached because a busy coordinator forgets a transaction within seconds.
 */
let cached: { key: string; view: TransactionView } | undefined;

export async function transactionsPage({ query: { repoId } }: Place): Promise<Child> {
  const { transactions } = await get<TransactionList>('/transactions', { repoId });
  return [
    h('div.heading', {}, h('h1', {}, 'Transactions'), h('p.muted', {}, 'Of every running coordinator')),
    card(
      'The newest first',
      repoId && link('transactions', {}, 'Show those of all repositories'),
      transactionTable(transactions, true),
    ),
  ];
}

export async function transactionPage({ id }: Place): Promise<Child> {
  const key = `${session.serial} ${id}`;
  const view =
    cached?.key === key ? cached.view : await get<TransactionView>(`/transactions/${encodeURIComponent(id)}`);
  if (view.finished && view.outcome !== 'running') cached = { key, view };
  const { repo, repoId, generation, threshold, voters, writes, writeCount } = view;
  const rows = writes.map(({ type, actor, requestId }) => [
    type,
    h('bdi', {}, visible(actor.name)),
    code(requestId ?? '–'),
  ]);
  return [
    h('div.heading', {}, h('h1', {}, 'Transaction', outcomePill(view)), h('p.muted', {}, code(view.id))),
    card(
      'Timeline',
      phaseLegend(view),
      facts({
        Repository: link(`repos/${repoId}`, {}, repo),
        Began: clock(view.startedAt),
        'Answered after': answeredAfter(view),
        Generation: generation === undefined ? '–' : number(generation),
        Quorum: `${threshold} of ${voters.length}`,
      }),
      timeline(view),
    ),
    card('Votes', counted(view.subtransactionCount, 'subtransaction'), voteTable(view)),
    card(
      'Writes',
      writeCount > writes.length && `the first ${writes.length} of ${number(writeCount)}`,
      table([['Type', 'whole'], 'By', 'Request ID'], rows, 'It carried no write.'),
    ),
  ];
}
