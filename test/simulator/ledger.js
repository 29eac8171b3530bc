import { majorityOf } from '../../dist/coordinator/cluster/cluster.js';
import { checksumOf } from '../../dist/protocol/ref-table.js';

export const ZERO = '0'.repeat(40);

export class Violation extends Error {
  constructor(promise, what) {
    super(what);
    this.promise = promise;
  }
}

/** The update whose old value is not the one in `refs`. */
export function staleUpdate({ updates }, refs) {
  return updates.find(({ ref, old }) => old !== undefined && old !== (refs.get(ref) ?? ZERO));
}

/**
 * Every round that the store has ever decided, replayed on a naive model. The rounds of a repository form a line,
 * which forks only where the store has gone back in time.
 */
export class Ledger {
  rounds = new Map();
  /** The clients' attempts, by the name that they give as their actor. */
  attempts = new Map();
  /** Orders the starts and ends of requests, the decisions and the rewinds. */
  ticks = 0;
  rewinds = [];
  /** What each disk held when it was wiped, restored or edited. */
  losses = [];

  constructor(world) {
    this.world = world;
  }

  decided({ previous, next, entries }) {
    const { world } = this;
    const { id: repo, round: id, generation, replicas, checksum, head } = next;
    if (entries[0].type === 'recover') return this.committed('the store', next);
    const parent = this.rounds.get(previous.round);
    const round = { id, repo, generation, replicas, checksum, parent, steps: [], tick: ++this.ticks };
    round.refs = parent?.refs ?? new Map();
    for (const entry of entries) this.#replay(round, entry);
    this.rounds.set(id, round);
    if (entries.length > 1) world.count('round with several writes');
    if (checksumOf(round.refs, head) !== checksum) world.violate('atomic', `round ${id} is not the sum of its writes`);
    if (replicas.length < next.copies) world.violate('durable', `round ${id} leaves only the replicas [${replicas}]`);
    const holders = this.#holders(repo, ({ committed, pending }) => [committed, pending].some((f) => f?.round === id));
    for (const names of [replicas, parent?.replicas ?? replicas]) {
      if (isMajority(holders, names)) continue;
      world.violate('durable', `round ${id} was decided while it was synced only on [${holders}] of [${names}]`);
    }
  }

  committed(where, { round }) {
    if (!this.rounds.has(round)) this.world.violate('honest', `${where} commits round ${round}, which is undecided`);
  }

  /** A rewind may lose a write's key. Its retry may then change nothing, and stands for the round that had the write. */
  roundOf({ began, subtransactions: [own] }, { transaction, generation }) {
    if (!this.rewinds.some((tick) => tick > began)) return transaction;
    const named = this.rounds.get(transaction);
    const isEarlier = (round) => (named ? follows(named, round) : round.generation <= generation);
    const hasIt = (round) => isEarlier(round) && round.steps.some((step) => step.subtransaction === own);
    return [...this.rounds.values()].findLast(hasIt)?.id ?? transaction;
  }

  /** Called in the very step in which a client is told of success. */
  acknowledged(id) {
    const round = this.rounds.get(id);
    if (!round) return this.world.violate('durable', `round ${id} is acknowledged, and was never decided`);
    const holders = this.#holders(round.repo, ({ committed }) => follows(this.rounds.get(committed?.round), round));
    // An answer may be so long on its way that the replicas have moved.
    const since = [...this.rounds.values()].filter((later) => follows(later, round));
    if (since.some(({ replicas }) => isMajority(holders, replicas))) return;
    this.world.violate(
      'durable',
      `round ${id} is acknowledged, and synced only on [${holders}] of [${round.replicas}]`,
    );
  }

  noteLoss({ name, disk }) {
    for (const repo of disk.folders.keys()) this.losses.push({ name, repo, held: disk.survivors(repo) });
  }

  /** Whether other nodes have a good copy of all that is decided, and of all that may be decided on these nodes' word. */
  canLose(lost) {
    const { nodes, store } = this.world;
    const isKept = (repo, { round, replicas }) =>
      nodes.some((node) => {
        if (lost.includes(node) || !replicas.includes(node.name)) return false;
        const { committed, pending } = node.disk.survivors(repo);
        return committed?.round === round || pending?.round === round;
      });
    const promised = lost.flatMap(({ disk }) =>
      [...disk.folders.keys()].map((repo) => [repo, disk.survivors(repo).pending]),
    );
    const lostBefore = this.losses.map(({ repo, held }) => [repo, held.pending]);
    const isOpen = ([repo, metadata]) => metadata?.generation > store.tables.byId(repo).generation;
    const decided = store.tables.scan('', Infinity).map((record) => [record.id, record]);
    return [...decided, ...[...promised, ...lostBefore].filter(isOpen)].every((state) => isKept(...state));
  }

  /** A disk that was lost counts with what it held, since no coordinator can know of the loss in time. */
  #holders(repo, holds) {
    const lost = this.losses.filter((loss) => loss.repo === repo && holds(loss.held)).map(({ name }) => name);
    const has = ({ name, disk }) => lost.includes(name) || holds(disk.survivors(repo));
    return this.world.nodes.filter(has).map(({ name }) => name);
  }

  /** Each subtransaction sets a value that no other does, which tells which of several the entry has. */
  #replay(round, { type, actor, updates, forwarded, replicas }) {
    const { world } = this;
    const attempt = this.attempts.get(actor.name);
    if (forwarded) world.count('forwarded write decided');
    if (type === 'placement')
      world.count(`replica ${replicas.length > round.parent.replicas.length ? 'added' : 'removed'}`);
    for (const subtransaction of attempt?.request.subtransactions ?? []) {
      const isOwn = ({ new: oid }) => oid !== ZERO && subtransaction.updates.some((update) => update.new === oid);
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

function isMajority(holders, replicas) {
  return replicas.filter((name) => holders.includes(name)).length >= majorityOf(replicas.length);
}

export function follows(later, round) {
  let at = later;
  while (at && at.generation > round.generation) at = at.parent;
  return at === round;
}
