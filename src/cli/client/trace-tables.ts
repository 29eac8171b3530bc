import type { PhaseView, SubtransactionRow, TransactionView } from '../../api/types.js';
import { printLine, printTable, type Row } from '../output.js';

/** Shortens a digest, which the reader only needs to compare with the digests next to it. */
function abbreviated(text: string): string {
  return /^[0-9a-f]{13,}$/.test(text) ? text.slice(0, 12) : text;
}

function milliseconds(ms: number): string {
  return `${ms.toFixed(1)} ms`.padStart(9);
}

function phaseRows({ phase, ms, nodes }: PhaseView): Row[] {
  const ordered = nodes.toSorted((a, b) => a.node.localeCompare(b.node, 'en', { numeric: true }));
  return [
    [phase, milliseconds(ms), phase === 'decide' ? '(store)' : ''],
    ...ordered.map((node) => ['', milliseconds(node.ms), node.node, node.result, abbreviated(node.detail ?? '')]),
  ];
}

function subtransactionRow({ index, state, summary, votes }: SubtransactionRow, voters: string[]): Row {
  const cells = voters.map((voter) => {
    const vote = votes.find(({ node }) => node === voter);
    return vote && `${vote.result} ${abbreviated(vote.value)}`;
  });
  return [index, state, ...cells, summary];
}

export function printTrace(trace: TransactionView, tables: { subtransactions: boolean }): void {
  const { id, outcome, threshold, voters, phases, subtransactions, subtransactionCount } = trace;
  printLine(`Transaction ${id}: ${outcome}, needing ${threshold} of ${voters.length} votes`);
  printLine();
  if (tables.subtransactions && subtransactions.length > 0) {
    printTable([
      ['SUBTRANSACTION', 'STATE', ...voters, 'VOTE ON'],
      ...subtransactions.map((subtransaction) => subtransactionRow(subtransaction, voters)),
    ]);
    if (subtransactionCount > subtransactions.length) {
      printLine(`... and ${subtransactionCount - subtransactions.length} more`);
    }
    printLine();
  }
  if (phases.length > 0) {
    printTable([['PHASE', 'TIME'.padStart(9), 'NODE', 'RESULT', 'DETAIL'], ...phases.flatMap(phaseRows)]);
    printLine();
  }
  if (!trace.finished) printLine('Some nodes have not answered yet.');
}
