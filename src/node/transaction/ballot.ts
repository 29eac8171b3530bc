import { hash } from 'node:crypto';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Judge, ObjectLookup } from '../../protocol/judge.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import { type Ballot, INLINE } from '../../rpc/contract.js';

/** The new objects that one round brings. `IncomingObjects` implements this with Git, and the simulator with sets. */
export interface RoundObjects {
  /** Set by `lookUp` if the packs that came with the vote were refused. Only staging each pack can show the bad one. */
  readonly mustBeStaged: boolean;
  /** Finds every object that the judge may ask about, in the replica and among the new objects. */
  lookUp(judge: Judge): Promise<ObjectLookup>;
  /** False unless both objects are commits. */
  isAncestor(from: string, to: string): Promise<boolean>;
  /** Moves the objects of the accepted subtransactions into the replica, and syncs them. */
  moveIn(verdicts: Verdict[]): Promise<void>;
  /** Frees the temporary files, once the round has been precommitted or given up. */
  release(): void;
}

/** A long round yields to the event loop after this many subtransactions, so that health checks are still answered. */
const JUDGED_AT_ONCE = 2000;

const STAGE_ALONE: Verdict = {
  refusal: { code: 'unavailable', message: 'its pack must be staged by itself', reason: 'stage_alone' },
};

/** Judges each subtransaction in turn. A vote is a digest of the verdict and of the checksum that results. */
export async function fillBallot(
  judge: Judge,
  subtransactions: Subtransaction[],
  incoming: RoundObjects,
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
    // A refusal's message may differ between releases, so the digest covers only its other fields.
    const meaning = verdict.refusal ? { ...verdict.refusal, message: undefined } : verdict.effect;
    digests.push(hash('sha256', JSON.stringify([meaning, judge.checksum])).slice(0, 32));
    if (verdicts.length % JUDGED_AT_ONCE === 0) await nextTurn();
  }
  return { verdicts, digests };
}
