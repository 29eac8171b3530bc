import { setTimeout as sleep } from 'node:timers/promises';
import { ComitiaError, messageOf } from '../../common/errors.js';
import type { Decision, DecisionRefusal, Store } from '../../store/store.js';
import { fence } from './term.js';

/** How often the store is asked what became of a write, before the write is answered as unknown. */
const LOOK_UPS = 5;
const LOOK_UP_PAUSE_MS = 200;

export type DecisionOutcome =
  /** The round is part of the history. `keptEpoch` is false if the writer had to be fenced to find that out. */
  | { kind: 'decided'; keptEpoch: boolean }
  /** The round is not part of the history and never will be. Only this outcome allows an abort. */
  | { kind: 'refused'; why: DecisionRefusal }
  /** The round may have been decided, or may still be. */
  | { kind: 'unknown'; error: unknown };

/** Asks the store to decide a round. This is the commit point. It never rejects. */
export async function decide(store: Store, decision: Decision): Promise<DecisionOutcome> {
  try {
    const result = await store.decide(decision);
    return result.kind === 'decided' ? { kind: 'decided', keptEpoch: true } : { kind: 'refused', why: result };
  } catch (lost) {
    return lookUpOutcome(messageOf(lost), () => readOutcome(store, decision)).catch((error: unknown) => ({
      kind: 'unknown',
      error,
    }));
  }
}

/**
 * Finds out what became of a decision whose answer was lost. The writer is fenced first, so that the decision cannot
 * still be made after the log has been read.
 */
async function readOutcome(store: Store, { previous, next, era }: Decision): Promise<DecisionOutcome> {
  if (((await fence(store, previous))?.generation ?? 0) < next.generation) return absent(store, era);
  const decided = await store.roundAt(next.id, next.generation);
  if (!decided) throw new Error('the log no longer has that generation');
  return decided.round === next.round ? { kind: 'decided', keptEpoch: false } : absent(store, era);
}

/** After a failover, a decision that the log lacks may have been made on the former primary, and been read there. */
function absent(store: Store, era = store.era): DecisionOutcome {
  if (era === store.era) return { kind: 'refused', why: { kind: 'fenced' } };
  const message = 'the store restarted or failed over before it confirmed the decision';
  return { kind: 'unknown', error: new ComitiaError('outcome_unknown', message) };
}

/**
 * Tries a few times to learn what became of a write. It then throws `outcome_unknown`, with a message that starts with
 * `what`.
 */
export async function lookUpOutcome<T>(what: string, attempt: () => Promise<T>): Promise<T> {
  for (let attempts = 1; ; attempts++) {
    try {
      return await attempt();
    } catch (error) {
      if (attempts === LOOK_UPS) throw new ComitiaError('outcome_unknown', `${what}, and ${messageOf(error)}`);
      await sleep(LOOK_UP_PAUSE_MS);
    }
  }
}
