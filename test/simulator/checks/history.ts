/** Checks what the clients were told against the line of rounds that has survived. */

import type { Refs } from '../disk/disk.js';
import { type Attempt, type Request, refusalOf, ZERO } from '../workload/requests.js';
import type { World } from '../world.js';
import { type DecidedRound, type Ledger, type Step, staleUpdate } from './ledger.js';
import { Violation } from './violation.js';

type State = Partial<Step> & { refs: Refs; round: DecidedRound };
type Answered = Attempt & { ended: number };

const shown = (refs: Iterable<[string, string]>): string => JSON.stringify([...refs].sort());

export function checkHistory({ ledger }: World): void {
  const answered = [...ledger.attempts.values()]
    .filter((attempt): attempt is Answered => attempt.ended !== undefined)
    .sort((a, b) => a.ended - b.ended);
  for (const repo of new Set(answered.map(({ request }) => request.repo.id))) {
    const attempts = answered.filter(({ request }) => request.repo.id === repo);
    const last = ledger.newest(repo);
    if (!last) throw new Violation('durable', `the repository ${repo} is gone`);
    checkRepository(ledger, repo, statesUpTo(last), attempts);
  }
}

/** Every state in order: one after each subtransaction, and one for a round that changes no ref. */
function statesUpTo(last: DecidedRound): State[] {
  const states: State[] = [];
  for (let round: DecidedRound | undefined = last; round; round = round.parent) {
    const steps = round.steps.length > 0 ? round.steps : [{ refs: round.refs }];
    for (const step of steps.toReversed()) states.unshift({ ...step, round });
  }
  return states;
}

/**
 * The order of the writes is known, so no search is needed. Each answer takes the earliest state that fits it and is
 * not before that of any answer which ended before its request began.
 */
function checkRepository(ledger: Ledger, repo: string, states: State[], attempts: Answered[]): void {
  const placed: { at: number; ended: number }[] = [];
  for (const attempt of attempts) {
    const { name, request, ended } = attempt;
    const floor = Math.max(0, ...placed.filter((other) => other.ended < request.began).map(({ at }) => at));
    // A store that loses data keeps only the promise that no acknowledged write is lost.
    const isShaken = ledger.rewinds.length > 0 && !request.isLast;
    const wasOpenAtRewind = ledger.rewinds.some((tick) => request.began < tick && tick < lastEndOf(request));
    const place = (what: string, fits: (state: State, index: number) => boolean) => {
      const at = states.findIndex((state, index) => index >= floor && state.round.tick < ended && fits(state, index));
      if (at < 0) throw new Violation('linearizable', `${name} ${what}, which fits no moment while it ran`);
      placed.push({ at, ended });
    };

    if (attempt.listing) {
      const { generation, refs } = attempt.listing;
      const fits = (round: DecidedRound) =>
        round.repo === repo && round.generation === generation && shown(round.refs) === shown(refs);
      const what = `read ${shown(refs)} at generation ${generation}`;
      if (![...ledger.rounds.values()].some(fits))
        throw new Violation('atomic', `${name} ${what}, which no round made`);
      if (!isShaken) place(what, ({ round, refs }) => fits(round) && refs === round.refs);
    }

    for (const [index, verdict] of (attempt.verdicts ?? []).entries()) {
      const subtransaction = request.subtransactions[index];
      if (!subtransaction) continue;
      const refusal = refusalOf(verdict);
      const applied = states.filter((state) => state.subtransaction === subtransaction);
      if (verdict === 'applied') {
        const state = applied.find(({ round }) => round.id === attempt.round);
        if (!state) throw new Violation('durable', `${name} was acknowledged in round ${attempt.round}, and is lost`);
        place('was applied', (other, at) => other === state && at > floor);
      } else if (refusal && !wasOpenAtRewind) {
        // A failure speaks for one attempt, and a refusal for every attempt with its key.
        const found = applied.find((state) => refusal.code === 'conflict' || state.attempt === attempt);
        if (found) throw new Violation('honest', `${name} was told "${refusal.message}", and is in ${found.round.id}`);
      }
      if (applied.length > 1 && !wasOpenAtRewind) throw new Violation('honest', `${name} was applied twice`);
      if (refusal?.code !== 'conflict' || isShaken) continue;
      place(`was told "${refusal.message}"`, ({ refs }) => {
        return (
          staleUpdate(subtransaction, refs)?.ref === refusal.ref &&
          (refs.get(String(refusal.ref)) ?? ZERO) === refusal.actual
        );
      });
    }
  }
}

function lastEndOf({ attempts }: Request): number {
  return Math.max(...attempts.map(({ ended }) => ended ?? Infinity));
}
