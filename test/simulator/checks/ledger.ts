import { majorityOf } from '../../../dist/coordinator/cluster/cluster.js';
import type { Outcome } from '../../../dist/coordinator/write/write.js';
import { checksumOf } from '../../../dist/protocol/ref-table.js';
import type { RefUpdate, ReplicaMetadata, Subtransaction } from '../../../dist/protocol/subtransaction.js';
import type { Decision, LogEntry } from '../../../dist/store/store.js';
import type { NodeMachine } from '../cluster/node-machine.js';
import type { Refs, Survivors } from '../disk/disk.js';
import { type Attempt, type Command, type Request, ZERO } from '../workload/requests.js';
import type { World } from '../world.js';

/** A subtransaction that a round has applied, and the refs after it. */
export interface Step {
  attempt: Attempt;
  subtransaction: Subtransaction;
  refs: Refs;
}

export interface DecidedRound {
  id: string;
  repo: string;
  generation: number;
  replicas: string[];
  parent: DecidedRound | undefined;
  steps: Step[];
  /** When it was decided. */
  tick: number;
  refs: Refs;
  name: string;
  isDeleted: boolean;
  /** The names of the operator's commands that it carries out. */
  commands: string[];
  /** Set if the round accepts a loss of data, and so replaces the refs with those of one copy. */
  isLoss: boolean;
}

/** The update whose old value is not the one in `refs`. */
export function staleUpdate({ updates }: Subtransaction, refs: Refs): RefUpdate | undefined {
  return updates.find(({ ref, old }) => old !== undefined && old !== (refs.get(ref) ?? ZERO));
}

/**
 * Every round that the store has ever decided, replayed on a naive model. The rounds of a repository form a line,
 * which forks only where the store has gone back in time.
 */
export class Ledger {
  readonly rounds = new Map<string, DecidedRound>();
  /** The clients' attempts, by the name that they give as their actor. */
  readonly attempts = new Map<string, Attempt>();
  /** The operator's commands, by the name that they give as their actor. */
  readonly commands = new Map<string, Command>();
  /** When each repository was purged. */
  readonly purges = new Map<string, number>();
  /** Orders the starts and ends of requests, the decisions and the rewinds. */
  ticks = 0;
  readonly rewinds: number[] = [];
  /** What each disk held when it was wiped, restored or edited. */
  readonly losses: { name: string; repo: string; held: Survivors }[] = [];

  constructor(readonly world: World) {}

  decided(decision: Decision): void {
    const { previous, next, entries } = decision;
    const { world } = this;
    const { id: repo, round: id, generation, replicas, checksum, head } = next;
    if (entries[0]?.type === 'recover') {
      this.committed('the store', next);
      return;
    }
    if (this.purges.has(repo)) world.violate('linearizable', `round ${id} was decided for a purged repository`);
    const parent = this.rounds.get(previous.round);
    const refs = parent?.refs ?? new Map();
    const round: DecidedRound = {
      id,
      repo,
      generation,
      replicas,
      parent,
      steps: [],
      tick: ++this.ticks,
      refs,
      name: parent?.name ?? next.name,
      isDeleted: parent?.isDeleted ?? false,
      commands: [],
      isLoss: entries[0]?.type === 'accept-data-loss',
    };
    if (entries[0]?.forkOf) world.forks.begin(round, entries[0]);
    for (const entry of entries) this.#replay(round, entry);
    this.rounds.set(id, round);
    world.lfsChecks.decided(round, decision);
    if (round.isLoss) {
      round.refs = world.recoveries.accepted(round, previous, next);
      return;
    }
    if (this.rewinds.length === 0 && (next.name !== round.name || (next.deletedAt !== null) !== round.isDeleted)) {
      world.violate('atomic', `round ${id} leaves another name or deletion than its writes ask for`);
    }
    if (entries[0]?.type === 'placement') world.objectChecks.checkRepository(repo);
    if (entries.length > 1) world.count('round with several writes');
    if (checksumOf(round.refs, head) !== checksum) world.violate('atomic', `round ${id} is not the sum of its writes`);
    if (replicas.length < next.copies) world.violate('durable', `round ${id} leaves only the replicas [${replicas}]`);
    const holders = this.#holders(repo, ({ committed, pending }) => [committed, pending].some((f) => f?.round === id));
    for (const names of [replicas, parent?.replicas ?? replicas]) {
      if (isMajority(holders, names)) continue;
      world.violate('durable', `round ${id} was decided while it was synced only on [${holders}] of [${names}]`);
    }
  }

  /** The round that the store has as the repository's newest. */
  newest(repo: string): DecidedRound | undefined {
    return this.rounds.get(this.world.store.tables.byId(repo)?.round ?? '');
  }

  purged(repo: string): void {
    if (this.newest(repo)?.isDeleted === false) this.world.violate('durable', `${repo} was purged, and is not deleted`);
    if (!this.purges.has(repo)) this.purges.set(repo, ++this.ticks);
  }

  committed(where: string, { round }: { round: string }): void {
    if (!this.rounds.has(round)) this.world.violate('honest', `${where} commits round ${round}, which is undecided`);
  }

  /** The round that an answer stands for. If a rewind has lost a write's key, its retry may change nothing, and then stands for the round that had the write. */
  roundOf({ began, subtransactions: [own] }: Request, { transaction, generation }: Outcome): string {
    if (!this.rewinds.some((tick) => tick > began)) return transaction;
    const named = this.rounds.get(transaction);
    const isEarlier = (round: DecidedRound) => (named ? follows(named, round) : round.generation <= generation);
    const hasIt = (round: DecidedRound) => isEarlier(round) && round.steps.some((step) => step.subtransaction === own);
    return [...this.rounds.values()].findLast(hasIt)?.id ?? transaction;
  }

  /** Called in the very step in which a client is told of success. */
  acknowledged(id: string): void {
    const round = this.rounds.get(id);
    if (!round) {
      this.world.violate('durable', `round ${id} is acknowledged, and was never decided`);
      return;
    }
    const holders = this.#holders(round.repo, ({ committed }) =>
      follows(this.rounds.get(committed?.round ?? ''), round),
    );
    // An answer may be so long on its way that the replicas have moved.
    const since = [...this.rounds.values()].filter((later) => follows(later, round));
    // It may even be so late that an operator has given the data up.
    if (this.purges.has(round.repo) || since.some(({ isLoss }) => isLoss)) return;
    if (since.some(({ replicas }) => isMajority(holders, replicas))) return;
    this.world.violate(
      'durable',
      `round ${id} is acknowledged, and synced only on [${holders}] of [${round.replicas}]`,
    );
  }

  noteLoss({ name, disk }: NodeMachine): void {
    for (const repo of disk.folders.keys()) this.losses.push({ name, repo, held: disk.survivors(repo) });
  }

  /** Whether other nodes have a good copy of all that is decided, and of all that may be decided on these nodes' word. */
  canLose(lost: NodeMachine[]): boolean {
    const { nodes, store } = this.world;
    const isKept = (repo: string, { round, replicas }: Pick<ReplicaMetadata, 'round' | 'replicas'>) =>
      nodes.some((node) => {
        if (lost.includes(node) || !replicas.includes(node.name)) return false;
        const { committed, pending } = node.disk.survivors(repo);
        return committed?.round === round || pending?.round === round;
      });
    const promised = [
      ...lost.flatMap(({ disk }) => [...disk.folders.keys()].map((repo) => ({ repo, held: disk.survivors(repo) }))),
      ...this.losses,
    ];
    const isSafe = ({ repo, held: { pending } }: { repo: string; held: Survivors }) =>
      !pending || pending.generation <= (store.tables.byId(repo)?.generation ?? 0) || isKept(repo, pending);
    return store.tables.scan('', Infinity).every((record) => isKept(record.id, record)) && promised.every(isSafe);
  }

  /** A disk that was lost counts with what it held, since no coordinator can know of the loss in time. */
  #holders(repo: string, holds: (held: Survivors) => boolean): string[] {
    const lost = this.losses.filter((loss) => loss.repo === repo && holds(loss.held)).map(({ name }) => name);
    const has = ({ name, disk }: NodeMachine) => lost.includes(name) || holds(disk.survivors(repo));
    return this.world.nodes.filter(has).map(({ name }) => name);
  }

  /** Applies a log entry to the model. Each subtransaction sets a unique value, which shows whether the entry includes it. */
  #replay(round: DecidedRound, { type, actor, updates, forwarded, replicas }: LogEntry): void {
    const { world } = this;
    const attempt = this.attempts.get(actor.name);
    if (forwarded) world.count('forwarded write decided');
    if (type === 'placement' && replicas && round.parent)
      world.count(`replica ${replicas.length > round.parent.replicas.length ? 'added' : 'removed'}`);
    const command = this.commands.get(actor.name);
    if (command) round.commands.push(command.name);
    if (round.isDeleted && !['restore', 'placement', 'accept-data-loss'].includes(type)) {
      world.violate('linearizable', `${actor.name} was applied to a deleted repository`);
    }
    if (command && (type === 'rename' || type === 'restore')) round.name = command.argument;
    if (type === 'delete' || type === 'restore') round.isDeleted = type === 'delete';
    if (!attempt) return;
    for (const subtransaction of attempt.request.subtransactions) {
      const isOwn = ({ new: oid }: RefUpdate) =>
        oid !== ZERO && subtransaction.updates.some((update) => update.new === oid);
      if (attempt.request.subtransactions.length > 1 && !updates.some(isOwn)) continue;
      const stale = staleUpdate(subtransaction, round.refs);
      if (stale) world.violate('linearizable', `${attempt.name} was applied, and ${stale.ref} was not at ${stale.old}`);
      round.refs = new Map(round.refs);
      for (const { ref, new: oid } of subtransaction.updates) {
        if (oid === ZERO) round.refs.delete(ref);
        else round.refs.set(ref, oid);
      }
      round.steps.push({ attempt, subtransaction, refs: round.refs });
    }
  }
}

function isMajority(holders: string[], replicas: string[]): boolean {
  return replicas.filter((name) => holders.includes(name)).length >= majorityOf(replicas.length);
}

export function follows(later: DecidedRound | undefined, round: DecidedRound): boolean {
  let at = later;
  while (at && at.generation > round.generation) at = at.parent;
  return at === round;
}
