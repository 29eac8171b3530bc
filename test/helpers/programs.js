import { test } from 'vitest';
import { findProgram } from './find-program.js';

export { findProgram };

/**
 * Vitest's `test`, if all these programs are on PATH. Otherwise a `test` that skips and says why, or that fails when
 * CI is set, so that CI cannot lose a test without anyone noticing.
 */
export function testNeeding(...programs) {
  const missing = programs.filter((name) => !findProgram(name));
  if (missing.length === 0) return test;
  const reason = `it needs ${missing.join(' and ')} on PATH`;
  const standIn = (name) =>
    test(name, ({ skip }) => {
      if (process.env.CI) throw new Error(`this test may not be skipped in CI, and ${reason}`);
      // Most reporters only count skipped tests.
      console.warn(`Skipped "${name}": ${reason}.`);
      skip(reason);
    });
  return Object.assign(standIn, { each: () => standIn, for: () => standIn });
}
