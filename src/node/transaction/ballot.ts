import { hash } from 'node:crypto';
import { setImmediate as breathe } from 'node:timers/promises';
import type { Judge } from '../../protocol/judge.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import { type Ballot, INLINE } from '../../rpc/contract.js';
import type { IncomingObjects } from '../ingest/incoming-objects.js';

/** A long round lets health checks through after this many subtransactions. */
const JUDGED_AT_ONCE = 2000;

const STAGE_ALONE: Verdict = {
  refusal: { code: 'unavailable', message: 'its pack must be staged by itself', reason: 'stage_alone' },
};

/** Has each subtransaction judged in turn, and makes a vote of each verdict. */
export async function fillBallot(
  judge: Judge,
  subtransactions: Subtransaction[],
  incoming: IncomingObjects,
): Promise<Ballot> {
  const lookUp = await incoming.lookUp(judge);
  const verdicts: Verdict[] = [];
  const digests: string[] = [];
  for (const subtransaction of subtransactions) {
    const { quarantine } = subtransaction;
    let verdict = STAGE_ALONE;
    if (quarantine !== INLINE || !incoming.mustBeStaged) {
      const forward = new Set<string>();
      for (const [from, to] of judge.moves(subtransaction)) {
        if (lookUp(to, quarantine) !== 'shallow' && (await incoming.isAncestor(from, to))) forward.add(from + to);
      }
      verdict = judge.judge(subtransaction, lookUp, (from, to) => forward.has(from + to));
    }
    verdicts.push(verdict);
    // A refusal's wording may differ between releases, and its meaning may not.
    const meaning = verdict.refusal ? { ...verdict.refusal, message: undefined } : verdict.effect;
    digests.push(hash('sha256', JSON.stringify([meaning, judge.checksum])).slice(0, 32));
    if (verdicts.length % JUDGED_AT_ONCE === 0) await breathe();
  }
  return { verdicts, digests };
}
