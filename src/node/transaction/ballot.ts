import { createHash, hash } from 'node:crypto';
import { isLarge, jsonPieces } from '../../common/json-parts.js';
import { Slices } from '../../common/slices.js';
import type { Judge, ObjectLookup } from '../../protocol/judge.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import { INLINE } from '../../rpc/contract.js';
import type { RoundPack } from '../storage/interfaces.js';

/** The new objects that one round brings. `IncomingObjects` implements this with Git, and the simulator with sets. */
export interface RoundObjects {
  /** Set by `lookUp` if the packs that came with the vote were refused. Only staging each pack can show the bad one. */
  readonly mustBeStaged: boolean;
  /** Finds every object that the judge may ask about, in the replica and among the new objects. */
  lookUp(judge: Judge): Promise<ObjectLookup>;
  /** False unless both objects are commits. */
  isAncestor(from: string, to: string): Promise<boolean>;
  /**
   * Moves the objects of the accepted subtransactions into the replica's packs, and syncs them. The objects that the
   * node has checked itself are returned instead, for the journal to keep.
   */
  moveIn(verdicts: Verdict[]): Promise<RoundPack | undefined>;
  /** Frees the temporary files, once the round has been precommitted or given up. */
  release(): void;
}

const DIGEST_LENGTH = 32;

const STAGE_ALONE: Verdict = {
  refusal: { code: 'unavailable', message: 'its pack must be staged by itself', reason: 'stage_alone' },
};

/** Judges each subtransaction in turn. A vote is a digest of the verdict and of the checksum that results. */
export async function fillBallot(
  judge: Judge,
  subtransactions: Subtransaction[],
  incoming: RoundObjects,
): Promise<{ verdicts: Verdict[]; digests: string[] }> {
  const lookUp = await incoming.lookUp(judge);
  const slices = new Slices();
  const verdicts: Verdict[] = [];
  const digests: string[] = [];
  for (const subtransaction of subtransactions) {
    const { quarantine } = subtransaction;
    let verdict = STAGE_ALONE;
    if (quarantine !== INLINE || !incoming.mustBeStaged) {
      const forward = new Set<string>();
      for (const [from, to] of await judge.moves(subtransaction, slices)) {
        if (lookUp(to, quarantine) !== 'shallow' && (await incoming.isAncestor(from, to))) forward.add(from + to);
        if (slices.due) await slices.pause();
      }
      verdict = await judge.judge(subtransaction, lookUp, (from, to) => forward.has(from + to), slices);
    }
    verdicts.push(verdict);
    // A refusal's message may differ between releases, so the digest covers only its other fields.
    const meaning = verdict.refusal ? { ...verdict.refusal, message: undefined } : verdict.effect;
    digests.push(await digestOf([meaning, judge.checksum], slices));
    if (slices.due) await slices.pause();
  }
  return { verdicts, digests };
}

async function digestOf(vote: unknown, slices: Slices): Promise<string> {
  if (!isLarge(vote)) return hash('sha256', JSON.stringify(vote)).slice(0, DIGEST_LENGTH);
  const digest = createHash('sha256');
  await slices.forEach(jsonPieces(vote), (piece) => digest.update(piece));
  return digest.digest('hex').slice(0, DIGEST_LENGTH);
}
