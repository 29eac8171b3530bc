import { hash } from 'node:crypto';
import { MUTATIONS } from './mutations.js';
import { takeOverProcess } from './scheduler.js';
import { SCRIPTS } from './scripts.js';
import { simulate } from './simulate.js';

/** Takes this thread over. Returns the ways to run seeds in it. */
export function prepare({ script: name, mutation, bail }) {
  const script = SCRIPTS[name];
  MUTATIONS[mutation]?.();
  takeOverProcess();

  async function replay(seed) {
    const transcript = [];
    const { error, events } = await simulate(seed, { transcript, script });
    transcript.push(error ? `VIOLATION ${violationOf(seed, error).promise}: ${error.message}` : 'no violation');
    const text = transcript.join('\n');
    return { error, events, text, digest: hash('sha256', text) };
  }

  async function runMany(from, count) {
    // Stack traces would take much of the time. A replay has them.
    Error.stackTraceLimit = 0;
    const summary = emptySummary();
    for (let seed = from; seed < from + count && !(bail && summary.violations.length > 0); seed++) {
      const { error, counts, events, simulatedMs } = await simulate(seed, { script });
      const violations = error ? [violationOf(seed, error)] : [];
      addTo(summary, { seeds: 1, events, simulatedMs, violations, reached: Object.fromEntries(counts) });
    }
    return summary;
  }

  return { replay, runMany };
}

function violationOf(seed, { promise = 'crash', message }) {
  return { seed, promise, message };
}

export function emptySummary() {
  return { seeds: 0, events: 0, simulatedMs: 0, violations: [], reached: {} };
}

export function addTo(summary, part) {
  for (const total of ['seeds', 'events', 'simulatedMs']) summary[total] += part[total];
  summary.violations.push(...part.violations);
  for (const branch in part.reached) summary.reached[branch] = (summary.reached[branch] ?? 0) + part.reached[branch];
}
