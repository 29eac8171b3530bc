import { refToText } from '../../git/ref-name.js';
import type { Verdict } from '../../protocol/subtransaction.js';

/** Describes a verdict in a few words, for a trace. */
export function summarizeVerdict(verdict: Verdict | undefined): string {
  if (!verdict?.effect) return `refused: ${verdict?.refusal.message}`;
  const { updates, head, name, deleted, protections, replicas } = verdict.effect;
  const words = updates
    .slice(0, 3)
    .map((update) => `${refToText(update.ref)} ${update.old.slice(0, 7)}..${update.new.slice(0, 7)}`);
  if (updates.length > words.length) words.push(`${updates.length - words.length} more`);
  if (name !== undefined) words.push(`name ${name}`);
  if (head !== undefined) words.push(`HEAD ${refToText(head)}`);
  if (deleted !== undefined) words.push(`${deleted ? 'delete' : 'restore'} the repository`);
  if (protections) words.push(`${protections.length} protections`);
  if (replicas) words.push(`replicas on ${replicas.join(' ')}`);
  return words.join(', ') || 'no change';
}
