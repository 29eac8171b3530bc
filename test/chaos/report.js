const OUTCOMES = ['applied', 'refused', 'read', 'failed', 'unknown'];

function printTable(rows) {
  const widths = rows[0].map((_, column) => Math.max(...rows.map((row) => String(row[column]).length)));
  const pad = (cell, column) => String(cell)[column === 0 ? 'padEnd' : 'padStart'](widths[column]);
  console.log(`\n${rows.map((row) => row.map(pad).join('  ').trimEnd()).join('\n')}`);
}

const inSeconds = (ms) => (Number.isNaN(ms) ? 'never' : `${(ms / 1000).toFixed(2)} s`);
const against = (goalMs, ms) => (goalMs ? `${ms < goalMs ? 'under' : 'OVER'} ${inSeconds(goalMs)}` : '');

function printFailovers(failovers) {
  const rows = failovers.map(({ kind, afterMs, commitMs, resumeMs }) => {
    const resumed = Object.values(resumeMs);
    const goal = against(kind.resumeGoalMs, Math.max(...resumed));
    return [kind.name, ...[afterMs, commitMs, ...resumed].map(inSeconds), goal];
  });
  printTable([['failover', 'promotion', 'first commit', ...Object.keys(failovers[0].resumeMs), 'goal'], ...rows]);
  console.log('The promotion counts from the fault, and is when the new primary logged that it had left recovery.');
  console.log(
    "From then count its first commit with a standby, and each coordinator's next write to both repositories.",
  );
}

export function printReport({ history, kinds, episodes, failovers, violations }) {
  const operations = ['swap', 'push', 'read', 'ls-remote'].map((name) => {
    const own = history.filter(({ kind }) => kind === name);
    return [name, own.length, ...OUTCOMES.map((outcome) => own.filter((one) => one.outcome === outcome).length)];
  });
  printTable([['operation', 'all', ...OUTCOMES], ...operations]);

  const calmMs = episodes.find(({ kind }) => kind.name === 'none')?.pauseMs;
  const faults = [{ name: 'none' }, ...kinds].flatMap(({ name, goalMs }) => {
    const own = episodes.filter(({ kind, end }) => kind.name === name && end);
    if (own.length === 0) return [];
    const pauseMs = Math.max(...own.map((episode) => episode.pauseMs));
    const lastedMs = Math.max(...own.map(({ start, healed }) => healed - start));
    return [[name, own.length, inSeconds(lastedMs), inSeconds(pauseMs), against(goalMs?.(calmMs), pauseMs)]];
  });
  printTable([['fault', 'times', 'longest fault', 'longest pause', 'goal'], ...faults]);
  console.log('A pause is the time between two acknowledged writes of one client, on a coordinator that was spared.');
  if (failovers.length > 0) printFailovers(failovers);

  const struck = episodes.filter(({ kind }) => kind.name !== 'none');
  const different = new Set(struck.map(({ kind }) => kind)).size;
  console.log(
    `\n${history.length} operations, ${struck.length} faults of ${different} kinds, ${violations.length} violations`,
  );
  for (const violation of violations) console.log(`\nVIOLATION: ${violation}`);
}
