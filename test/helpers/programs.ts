import { type TestContext, test } from 'vitest';
import { findProgram, findPrograms } from './find-program.js';

export { findProgram, findPrograms };

/**
 * Vitest's `test`, if all these programs are on PATH. Otherwise a `test` that skips and says why, or that fails when
 * CI is set, so that CI cannot lose a test without anyone noticing.
 */
export function testNeeding(...programs: string[]) {
  const missing = programs.filter((name) => !findProgram(name));
  return testUnless(missing.length > 0 && `it needs ${missing.join(' and ')} on PATH`);
}

/** The same for any need. `reason` says what is missing, and is false if nothing is. */
export function testUnless(reason: string | false | undefined) {
  if (!reason) return test;
  const refuse = ({ skip, task }: TestContext) => {
    if (process.env.CI) throw new Error(`this test may not be skipped in CI, and ${reason}`);
    // Most reporters only count skipped tests.
    console.warn(`Skipped "${task.name}": ${reason}.`);
    skip(reason);
  };
  const each = (rows: unknown[]) => (name: string) => test.for(rows)(name, (_row, context) => refuse(context));
  return Object.assign((name: string) => test(name, (context) => refuse(context)), { each, for: each });
}
