import { FAULTS } from './faults.js';

const OUTCOMES = ['applied', 'refused', 'read', 'failed', 'unknown'];

function printTable(rows) {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => String(row[column]).length)));
  const pad = (cell, column) => String(cell)[column === 0 ? 'padEnd' : 'padStart'](widths[column]);
  console.log(`\n${rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n')}`);
}

const inSeconds = (ms) => `${(ms / 1000).toFixed(2)} s`;

export function printReport(history, episodes, violations) {
  const operations = ['swap', 'push', 'read', 'ls-remote'].map((name) => {
    const own = history.filter(({ kind }) => kind === name);
    return [name, own.length, ...OUTCOMES.map((outcome) => own.filter((one) => one.outcome === outcome).length)];
  });
  printTable([['operation', 'all', ...OUTCOMES], ...operations]);

  const faults = [{ name: 'none' }, ...FAULTS].flatMap(({ name, goalMs }) => {
    const own = episodes.filter(({ kind, end }) => kind.name === name && end);
    if (own.length === 0) return [];
    const pauseMs = Math.max(...own.map((episode) => episode.pauseMs));
    const lastedMs = Math.max(...own.map(({ start, healed }) => healed - start));
    const goal = goalMs ? `${pauseMs < goalMs ? 'under' : 'OVER'} ${goalMs / 1000} s` : '';
    return [[name, own.length, inSeconds(lastedMs), inSeconds(pauseMs), goal]];
  });
  printTable([['fault', 'times', 'longest fault', 'longest pause', 'goal'], ...faults]);
  console.log('A pause is the time between two acknowledged writes of one client, on a coordinator that was spared.');

  const struck = episodes.filter(({ kind }) => kind.name !== 'none');
  const kinds = new Set(struck.map(({ kind }) => kind)).size;
  console.log(
    `\n${history.length} operations, ${struck.length} faults of ${kinds} kinds, ${violations.length} violations`,
  );
  for (const violation of violations) console.log(`\nVIOLATION: ${violation}`);
}
