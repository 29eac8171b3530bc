/** Checks the answers about names, deletions and missing objects. Each must be true at some moment while it ran. */

import { type Attempt, type Command, refusalOf, tipsOf } from '../workload/requests.js';
import type { World } from '../world.js';
import type { DecidedRound, Ledger } from './ledger.js';
import { Violation } from './violation.js';

/** The newest round of each repository that exists at one moment. */
type Moment = Map<string, DecidedRound>;

const FAILURES = new Set(['no_quorum', 'unavailable', 'overloaded']);

export function checkCommands(world: World): void {
  const { ledger } = world;
  if (ledger.rewinds.length > 0) return;
  for (const command of ledger.commands.values()) checkCommand(ledger, command);
  for (const attempt of ledger.attempts.values()) checkRefusals(world, attempt);
  for (const repo of ledger.purges.keys()) checkPurge(world, repo);
}

/** Before the retention ends, only a command purges a repository. So not all such commands can have failed. */
function checkPurge({ ledger, plan, scheduler }: World, repo: string): void {
  if (scheduler.now + plan.clockSkewMs > plan.retentionMs) return;
  const purges = [...ledger.commands.values()].filter((command) => command.kind === 'purge' && command.repo === repo);
  if (purges.every(({ error }) => error && error.code !== 'outcome_unknown')) {
    throw new Violation('honest', `${repo} is purged, and every command to purge it was told that it had failed`);
  }
}

/** Whether `holds` is true at some moment between two ticks. A change takes effect when the store decides it. */
function wasEver(ledger: Ledger, from: number, to: number, holds: (moment: Moment) => unknown): boolean {
  const rounds = [...ledger.rounds.values()];
  const changes = [...rounds.map(({ tick }) => tick), ...ledger.purges.values()];
  return [from, ...changes.filter((tick) => tick > from && tick < to)].some((now) => {
    const decided = rounds.filter(({ tick, repo }) => tick <= now && (ledger.purges.get(repo) ?? Infinity) > now);
    return holds(new Map(decided.map((round) => [round.repo, round])));
  });
}

function checkCommand(ledger: Ledger, command: Command): void {
  const { name, kind, repo = '', argument, began, ended, error } = command;
  const rounds = [...ledger.rounds.values()].filter(({ commands }) => commands.includes(name));
  if (rounds.length > 1) throw new Violation('honest', `${name} (${kind}) was applied twice`);
  if (ended === undefined || error?.code === 'outcome_unknown') return;
  const told = `${name} (${kind}) was told "${error?.message ?? 'done'}"`;
  if (error && rounds[0]) throw new Violation('honest', `${told}, and was applied`);
  if (error ? FAILURES.has(error.code) : rounds[0] && rounds[0].tick < ended) return;

  const holderIn = (moment: Moment) =>
    [...moment.values()].find((round) => !round.isDeleted && round.name === argument)?.repo;
  const fits = (moment: Moment): boolean => {
    const round = moment.get(repo);
    switch (`${kind}: ${error?.code ?? 'done'}`) {
      case 'look up: done':
      case 'rename: done':
        return holderIn(moment) === repo;
      case 'look up: not_found':
        return !holderIn(moment);
      case 'create: exists':
      case 'rename: exists':
      case 'restore: exists':
        return ![undefined, repo].includes(holderIn(moment));
      case 'rename: not_found':
      case 'delete: not_found':
        return !round || round.isDeleted;
      case 'restore: not_found':
      case 'purge: not_found':
      case 'purge: done':
        return !round;
      case 'restore: conflict':
        return round?.isDeleted === false;
      // A purge is also refused if the repository changes while it runs.
      case 'purge: conflict':
        return round !== undefined && (!round.isDeleted || round.tick > began);
      // These refusals depend on the nodes: how many are active, or what they hold. They promise only that nothing was decided.
      case 'create: invalid':
      case 'accept-data-loss: conflict':
      case 'accept-data-loss: invalid':
        return true;
      default:
        return false;
    }
  };
  if (!wasEver(ledger, began, ended, fits))
    throw new Violation('linearizable', `${told}, which fits no moment while it ran`);
}

function checkRefusals({ ledger, objects }: World, { name, request, ended, error, verdicts = [] }: Attempt): void {
  for (const refusal of [error, ...verdicts.map(refusalOf)]) {
    const lacksObjects = refusal?.reason === 'bad_pack' || refusal?.reason === 'missing_object';
    if (!refusal || !ended || !(lacksObjects || refusal.reason === 'repository')) continue;
    const fits = (moment: Moment): boolean => {
      const round = moment.get(request.repo.id);
      if (!lacksObjects) return !round || round.isDeleted;
      // Only an object that no ref reaches can have been dropped.
      const reachable = objects.reachableFrom(round?.refs.values() ?? []);
      return tipsOf(request)
        .flatMap((oid) => objects.parents.get(oid) ?? [])
        .some((parent) => !reachable.has(parent));
    };
    if (!wasEver(ledger, request.began, ended, fits)) {
      throw new Violation('linearizable', `${name} was told "${refusal.message}", which fits no moment while it ran`);
    }
  }
}
