import { hash } from 'node:crypto';
import { messageOf } from '../../dist/common/errors.js';
import { Violation } from './checks/violation.js';
import { MUTATIONS } from './mutations.js';
import { planFor } from './plan.js';
import { Random } from './runtime/random.js';
import { takeOverProcess } from './runtime/take-over.js';
import { SCRIPTS } from './scripts.js';
import { simulate } from './simulate.js';

export interface RunOptions {
  script?: string;
  mutation?: string;
  focus?: string;
  bail?: boolean;
}

export interface Finding {
  seed: number;
  promise: string;
  message: string;
}

export interface Summary {
  seeds: number;
  events: number;
  simulatedMs: number;
  violations: Finding[];
  /** How often each branch was reached. */
  reached: Record<string, number>;
}

/** Hands this thread's clock and timers to the simulator, and returns the functions that run seeds in it. */
export function prepare({ script: name = '', mutation = '', focus, bail }: RunOptions) {
  const script = SCRIPTS[name];
  MUTATIONS[mutation]?.();
  takeOverProcess();

  async function replay(seed: number) {
    const transcript: string[] = [];
    const { error, events } = await simulate(seed, { transcript, script });
    transcript.push(error ? `VIOLATION ${violationOf(seed, error).promise}: ${messageOf(error)}` : 'no violation');
    const text = transcript.join('\n');
    return { error, events, text, digest: hash('sha256', text) };
  }

  async function runMany(from: number, count: number): Promise<Summary> {
    // Stack traces would take much of the time. A replay has them.
    Error.stackTraceLimit = 0;
    const summary = emptySummary();
    for (let seed = from; seed < from + count && !(bail && summary.violations.length > 0); seed++) {
      if (focus && planFor(new Random(seed)).focus !== focus) continue;
      const { error, counts, events, simulatedMs } = await simulate(seed, { script });
      const violations = error ? [violationOf(seed, error)] : [];
      addTo(summary, { seeds: 1, events, simulatedMs, violations, reached: Object.fromEntries(counts) });
    }
    return summary;
  }

  return { replay, runMany };
}

function violationOf(seed: number, error: unknown): Finding {
  return { seed, promise: error instanceof Violation ? error.promise : 'crash', message: messageOf(error) };
}

export function emptySummary(): Summary {
  return { seeds: 0, events: 0, simulatedMs: 0, violations: [], reached: {} };
}

export function addTo(summary: Summary, part: Summary): void {
  for (const total of ['seeds', 'events', 'simulatedMs'] as const) summary[total] += part[total];
  summary.violations.push(...part.violations);
  for (const [branch, count] of Object.entries(part.reached))
    summary.reached[branch] = (summary.reached[branch] ?? 0) + count;
}
