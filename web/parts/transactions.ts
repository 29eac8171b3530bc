import type { PhaseName, PhaseView, SubtransactionRow, TransactionView } from '../../src/api/types.js';
import { type Child, h } from '../dom.js';
import { clock, counted, duration, number, visible } from '../format.js';
import { type Column, code, link, pill, prose, type Tone, table } from './common.js';

const PHASES: PhaseName[] = ['vote', 'precommit', 'decide', 'commit'];
const OUTCOME_TONES: Record<TransactionView['outcome'], Tone> = {
  running: 'plain',
  committed: 'good',
  unchanged: 'plain',
  aborted: 'bad',
  unknown: 'bad',
};
const SETBACKS = new Set(['withdrawn', 'outvoted', 'no quorum', 'aborted', 'skipped']);

type Vote = SubtransactionRow['votes'][number];

interface Span {
  startMs: number;
  ms: number;
}

/** To the protocol, a round of refusals is merely `unchanged`, and a round with some refusals is `committed`. */
export function outcomePill({ outcome, refusedCount = 0, subtransactionCount }: TransactionView): Element {
  if (refusedCount === 0 || OUTCOME_TONES[outcome] === 'bad') return pill(OUTCOME_TONES[outcome], outcome);
  return refusedCount === subtransactionCount ? pill('bad', 'refused') : pill('warn', 'partly refused');
}

function endOf(spans: Span[]): number {
  return Math.max(0, ...spans.map(({ startMs, ms }) => startMs + ms));
}

/** How long the client waited for its answer. A slow replica may have taken longer. */
export function answeredAfter({ phases, outcome }: TransactionView): string {
  return phases.length > 0 && outcome !== 'running' ? duration(endOf(phases)) : '–';
}

function percent(ms: number, totalMs: number): string {
  return `${((ms / Math.max(totalMs, 0.01)) * 100).toFixed(2)}%`;
}

function bar(kind: string, { startMs, ms }: Span, totalMs: number, tip: string): Element {
  const box = { x: percent(startMs, totalMs), width: percent(Math.max(ms, totalMs / 100), totalMs), height: '100%' };
  return h(`rect.${kind}`, { ...box, rx: 4 }, h('title', {}, tip));
}

/** A bar's duration, if there is room for it. */
function caption({ startMs, ms }: Span, totalMs: number): Child {
  return ms > totalMs / 8 && h('text', { x: percent(startMs + ms / 2, totalMs), y: '50%' }, duration(ms));
}

function phaseBars(phases: PhaseView[], totalMs: number): Element[] {
  return phases.map((view) => bar(view.phase, view, totalMs, `${view.phase}: ${duration(view.ms)}`));
}

export function phaseLegend({ phases }: TransactionView): Child {
  return PHASES.map((name) => {
    const view = phases.find(({ phase }) => phase === name);
    return view && h(`span.key.${name}`, {}, `${name} `, h('b', {}, duration(view.ms)));
  });
}

/**
 * The timeline's first row shows the quorum's phases and the store's decision. Each node's phases follow in its own
 * row.
 */
export function timeline({ phases, voters }: TransactionView): Element {
  if (phases.length === 0) return h('p.empty', {}, 'No phase has run.');
  const totalMs = endOf(phases.flatMap((phase) => [phase, ...phase.nodes]));
  const row = (name: string, bars: Child, result: Child): Element =>
    h(
      'div.lane',
      { 'data-key': name },
      h('span', {}, name),
      h('svg', { role: 'img', 'aria-label': `Phases of ${name}` }, bars),
      result,
    );
  const rows = voters.map((name) => {
    const steps = phases.flatMap(({ phase, nodes }) =>
      nodes.filter(({ node }) => node === name).map((step) => ({ phase, ...step })),
    );
    const bars = steps.map(({ phase, result, ...span }) => [
      bar(SETBACKS.has(result) ? 'bad' : phase, span, totalMs, `${phase}: ${result} in ${duration(span.ms)}`),
      caption(span, totalMs),
    ]);
    const { result = 'waiting', detail } = steps.at(-1) ?? {};
    if (!SETBACKS.has(result)) return row(name, bars, h('span.muted', {}, result));
    const why = result === 'withdrawn' && detail && h('p.why.bad', {}, prose(detail));
    return [row(name, bars, h('span.why.bad', {}, result)), why];
  });
  const ticks = [0, 0.5, 1].map((share) => h('span', {}, duration(share * totalMs)));
  return h('div.timeline', {}, row('quorum', phaseBars(phases, totalMs), h('span')), rows, h('div.times', {}, ticks));
}

/** A tick is green only if the write took effect, or still may. */
function markOf({ outcome }: TransactionView, row: SubtransactionRow, result: Vote['result']): [Tone, string, string] {
  if (result === 'waiting') return ['plain', '…', 'waits for a quorum'];
  if (result === 'aborted') return ['warn', '≠', row.state === 'decided' ? 'was outvoted' : 'found no quorum'];
  if (row.refused) return ['bad', '✕', 'refused it'];
  return [OUTCOME_TONES[outcome] === 'bad' ? 'plain' : 'good', '✓', 'accepted it'];
}

/** With `most`, the table is a preview that links to the whole. */
export function voteTable(view: TransactionView, most?: number): Child {
  const { id, voters, subtransactions, subtransactionCount } = view;
  const cell = (row: SubtransactionRow, voter: string): Child => {
    const vote = row.votes.find(({ node }) => node === voter);
    if (!vote) return h('span.muted', { title: 'no vote' }, '–');
    const [tone, mark, meaning] = markOf(view, row, vote.result);
    const digest = h('span.minor', {}, ` ${vote.value.slice(0, 6)}`);
    return h(`code.ballot.${tone}`, { title: `${voter} ${meaning}: ${vote.value}` }, mark, digest);
  };
  const rows = subtransactions
    .slice(0, most)
    .map((row) => [
      row.index + 1,
      h(
        `div${row.refused ? '.why.bad' : ''}${most ? '.clamped' : ''}`,
        {},
        row.state !== 'decided' && [pill(row.state === 'open' ? 'plain' : 'bad', row.state), ' '],
        code(row.summary),
      ),
      ...voters.map((voter) => cell(row, voter)),
    ]);
  const more = `and ${number(subtransactionCount - rows.length)} more`;
  return [
    table(
      [['#', 'number'], 'Subtransaction', ...voters.map((voter): Column => [voter, 'narrow'])],
      rows,
      'No vote has been cast.',
    ),
    subtransactionCount > rows.length &&
      h('footer.muted', {}, most ? link(`transactions/${id}`, {}, more) : `${more}, whose votes are not kept`),
  ];
}

/** `isWide` adds columns for the writes and their first change. */
export function transactionTable(transactions: TransactionView[], isWide: boolean): Element {
  const longestMs = Math.max(0, ...transactions.map(({ phases }) => endOf(phases)));
  const rows = transactions.map((view) => {
    const { id, repo, repoId, startedAt, phases, writes, writeCount, subtransactions } = view;
    const [first] = writes;
    const what =
      writeCount > 1
        ? counted(writeCount, 'write')
        : first && h('div.clipped', {}, `${first.type} by `, h('bdi', {}, visible(first.actor.name)));
    return [
      link(`transactions/${id}`, {}, clock(startedAt)),
      h('div.clipped', {}, h('a.quiet', { href: `#/repos/${repoId}/replicas` }, repo)),
      ...(isWide ? [what, h('div.clipped.wide', {}, code(subtransactions[0]?.summary ?? ''))] : []),
      outcomePill(view),
      h('svg.phases', { 'aria-hidden': 'true' }, phaseBars(phases, longestMs)),
      answeredAfter(view),
    ];
  });
  const wide: Column[] = [
    ['Writes', 'minor'],
    ['First change', 'minor'],
  ];
  const columns: Column[] = [
    ['Began', 'whole'],
    'Repository',
    ...(isWide ? wide : []),
    'Outcome',
    ['Phases', 'minor'],
    ['Took', 'number', 'minor'],
  ];
  const list = table(columns, rows, 'No transaction has run since the coordinators started.');
  return h(rows.length > 0 ? 'div.holds' : 'div', {}, list);
}
