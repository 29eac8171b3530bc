import { test } from 'vitest';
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
  const standIn = (name: string) =>
    test(name, ({ skip }) => {
      if (process.env.CI) throw new Error(`this test may not be skipped in CI, and ${reason}`);
      // Most reporters only count skipped tests.
      console.warn(`Skipped "${name}": ${reason}.`);
      skip(reason);
    });
  return Object.assign(standIn, { each: () => standIn, for: () => standIn });
}
