import type { TransactionList, TransactionView } from '../../src/api/types.js';
import { get, hasCode, session } from '../api.js';
import { type Child, h } from '../dom.js';
import { clock, counted, number, visible } from '../format.js';
import { card, code, facts, heading, link, table } from '../parts/common.js';
import {
  answeredAfter,
  outcomePill,
  phaseLegend,
  timeline,
  transactionTable,
  voteTable,
} from '../parts/transactions.js';
import type { Place } from '../place.js';

/**
 * The finished transaction on display. It is cached because a busy coordinator forgets a transaction within seconds.
 */
let cached: { key: string; view: TransactionView } | undefined;

export async function transactionsPage({ query: { repoId } }: Place): Promise<Child> {
  const { transactions } = await get<TransactionList>('/transactions', { repoId });
  return [
    heading('Transactions', 'Of every running coordinator'),
    card(
      'The newest first',
      repoId && link('transactions', {}, 'Show those of all repositories'),
      transactionTable(transactions, true),
    ),
  ];
}

export async function transactionPage({ id }: Place): Promise<Child> {
  const key = `${session.serial} ${id}`;
  if (cached?.key === key) return describe(cached.view);
  try {
    const view = await get<TransactionView>(`/transactions/${encodeURIComponent(id)}`);
    if (view.finished && view.outcome !== 'running') cached = { key, view };
    return describe(view);
  } catch (error) {
    if (!hasCode(error, 'not_found')) throw error;
    const why = 'A coordinator keeps the votes of its last 2,000 transactions, until it stops. The log outlasts them.';
    const wayOut = link('transactions', {}, 'Show the recent transactions');
    return [
      heading('Transaction', code(id)),
      card('No running coordinator has these votes', wayOut, h('p.muted', {}, why)),
    ];
  }
}

function describe(view: TransactionView): Child {
  const refusals = view.refusedCount ? `, ${number(view.refusedCount)} refused` : '';
  const { repo, repoId, generation, threshold, voters, writes, writeCount } = view;
  const rows = writes.map(({ type, actor, requestId }) => [
    type,
    h('bdi', {}, visible(actor.name)),
    code(requestId ?? '–'),
  ]);
  return [
    heading(['Transaction', outcomePill(view)], code(view.id)),
    card(
      'Timeline',
      phaseLegend(view),
      facts({
        Repository: link(`repos/${repoId}/replicas`, {}, repo),
        Began: clock(view.startedAt),
        'Answered after': answeredAfter(view),
        Generation: generation === undefined ? '–' : number(generation),
        Quorum: `${threshold} of ${voters.length}`,
      }),
      timeline(view),
    ),
    card('Votes', counted(view.subtransactionCount, 'subtransaction') + refusals, voteTable(view)),
    card(
      'Writes',
      writeCount > writes.length && `the first ${writes.length} of ${number(writeCount)}`,
      table([['Type', 'whole'], 'By', 'Request ID'], rows, 'It carried no write.'),
    ),
  ];
}
