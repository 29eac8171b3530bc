/** The part of Git's syntax for revisions that the API takes. */

export const SHORT_ID = /^[0-9a-f]{4,63}$/i;

/** Splits a revision into its start and its steps to ancestors, as in `main` and `~2^2`. No ref name has `~` or `^`. */
export function splitRevision(revision: string): { start: string; steps: string } {
  const at = revision.search(/[~^]/);
  const steps = revision.slice(at);
  return at > 0 && /^([~^]\d{0,9})+$/.test(steps)
    ? { start: revision.slice(0, at), steps }
    : { start: revision, steps: '' };
}
