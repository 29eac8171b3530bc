/** Holds log entries against a webhook's `types` and `refs`. */

import { matchesGlob } from '../../common/glob.js';
import { Slices } from '../../common/slices.js';
import { type RefName, refFromText } from '../../git/ref-name.js';
import type { LogFragment } from '../../store/log-reader.js';
import type { Webhook } from '../../store/webhooks.js';
import { isRecovery, type NamedEntry } from './named-entries.js';

type Filter = Pick<Webhook, 'types' | 'refs'>;

/**
 * Whether to queue an entry. An entry of many refs is queued without a look at them. Its sender looks, so that one
 * webhook's globs never hold up the queuing for other webhooks.
 */
export function mayWant({ types, refs: globs }: Filter, { type, refs }: NamedEntry): boolean {
  // An upload means nothing until its push arrives, and must not start a build.
  if (type === 'lfs' || (types && !types.includes(type))) return false;
  if (!globs || !refs) return true;
  return refs.length === 0 ? types !== undefined || isRecovery(type) : refs.some(matcherOf(globs));
}

/** Whether to send an entry that was queued. */
export async function wants(
  { refs: globs }: Filter,
  fragments: AsyncIterable<LogFragment>,
  signal: AbortSignal,
): Promise<boolean> {
  if (!globs) return true;
  const matches = matcherOf(globs);
  const slices = new Slices(signal);
  let hasRefs = false;
  for await (const { updates = [] } of fragments) {
    for (const { ref } of updates) {
      if (matches(ref)) return true;
      hasRefs = true;
      if (slices.due) await slices.pause();
    }
  }
  return !hasRefs;
}

function matcherOf(globs: string[]): (ref: RefName) => boolean {
  const patterns = globs.map(refFromText);
  return (ref) => patterns.some((pattern) => matchesGlob(pattern, ref));
}
