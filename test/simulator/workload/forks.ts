import { fork } from '../../../dist/operations/fork.js';
import type { LogEntry } from '../../../dist/store/store.js';
import { type DecidedRound, follows } from '../checks/ledger.js';
import type { LfsModel } from '../checks/lfs.js';
import type { World } from '../world.js';
import { callerFor, dispatch } from './dispatch.js';
import type { Repo } from './requests.js';

/** Makes forks, and works out what each must begin with. */
export class Forks {
  readonly ids = new Set<string>();
  /** By the name of its actor: the source's newest round when the request began, and the one ref that it asks for. */
  readonly #requests = new Map<string, { since: DecidedRound | undefined; only: string | undefined }>();
  readonly #origins = new Map<DecidedRound, DecidedRound>();

  constructor(readonly world: World) {}

  make(source: Repo): Promise<void> {
    const { world } = this;
    const { random, ledger, clients } = world;
    const name = `fork${this.#requests.size + 1}`;
    const since = ledger.newest(source.id);
    const only = random.chance(0.3) ? random.pickIfAny([...(since?.refs.keys() ?? [])]) : undefined;
    this.#requests.set(name, { since, only });
    return dispatch(world, undefined, `${name} of ${source.name}`, async (coordinator) => {
      const outcome = await fork(
        coordinator,
        `id:${source.id}`,
        { name, refs: only ? [only] : undefined },
        callerFor(name),
      );
      ledger.acknowledged(outcome.transaction);
      clients.repos.push({ name, id: outcome.repoId });
      world.count(this.ids.has(source.id) ? 'fork of a fork made' : 'fork made');
    });
  }

  /** Gives a fork's first round the refs that its source had at one moment since the request began. */
  begin(round: DecidedRound, { actor, forkOf }: LogEntry): void {
    const { ledger } = this.world;
    const { since, only } = this.#requests.get(actor.name) ?? {};
    const origin = [...ledger.rounds.values()].find(
      ({ repo, generation }) => repo === forkOf?.id && generation === forkOf.generation,
    );
    if (!origin || !since || !follows(origin, since)) {
      this.world.violate('linearizable', `${actor.name} has a state of its source that fits no moment while it ran`);
      return;
    }
    round.refs = new Map([...origin.refs].filter(([ref]) => only === undefined || ref === only));
    this.ids.add(round.repo);
    this.#origins.set(round, origin);
  }

  /** For a fork's first round: the source's LFS objects that the fork's commits point to. */
  lfsAt(round: DecidedRound): LfsModel | undefined {
    const { objects, lfsChecks } = this.world;
    const origin = this.#origins.get(round);
    if (!origin) return undefined;
    const pointed = [...objects.reachableFrom(round.refs.values())].flatMap(
      (commit) => lfsChecks.pointers.get(commit) ?? [],
    );
    const taken = pointed.filter((oid) => lfsChecks.modelAt(origin).objects.has(oid));
    if (taken.length > 0) this.world.count('fork has LFS objects');
    return { objects: new Set(taken), locks: new Set() };
  }
}
