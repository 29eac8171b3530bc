/** The table of loads, and their targets. */

import { readdirSync } from 'node:fs';

const TARGETS = { requestMs: 1000, blockMs: 200, peakMb: 600 };
const FOLDER = new URL('../loads/', import.meta.url);

export const LOADS = await Promise.all(
  readdirSync(FOLDER).map(async (file) => ({
    id: file.replace(/\.js$/, ''),
    ...(await import(new URL(file, FOLDER))).default,
  })),
);

const COLUMNS = ['Load', 'Failures', 'Push', 'Clone', 'Block', 'Block, CPU', 'Memory', "Git's memory", 'Marked down'];
export const HEADER = `| ${COLUMNS.join(' | ')} | The load itself |\n|${' --- |'.repeat(COLUMNS.length + 1)}`;

const marked = (text, missed) => (missed ? `**${text} MISSED**` : text);
const figure = (value, unit, target, of) =>
  marked(`${Math.round(value).toLocaleString('en-US')} ${unit}${of ? ` (${of})` : ''}`, value > target);

export function loadLine(row) {
  const cells = [
    row.scale === 1 ? row.work : `${row.work}, scaled by ${row.scale}`,
    marked(`${row.failures.length} of ${2 * row.rounds}`, row.failures.length > 0),
    figure(row.pushMs, 'ms', TARGETS.requestMs),
    figure(row.cloneMs, 'ms', TARGETS.requestMs),
    figure(row.blockMs, 'ms', TARGETS.blockMs, row.blockOf),
    figure(row.blockCpuMs, 'ms', TARGETS.blockMs, row.blockCpuOf),
    figure(row.peakMb, 'MB', TARGETS.peakMb, row.peakOf),
    figure(row.gitPeakMb, 'MB', TARGETS.peakMb, row.gitPeakOf),
    marked([...new Set(row.markedDown)].join(', ') || 'none', row.markedDown.length > 0),
    row.error ? `**ERROR: ${row.error.slice(0, 300)}**` : `${row.outcome}, in ${row.seconds.toFixed(1)} s`,
  ];
  return `| ${cells.join(' | ')} |`;
}
