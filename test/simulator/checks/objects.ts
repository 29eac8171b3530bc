import type { JournalRecord } from '../../../dist/node/storage/journal.js';
import type { NodeMachine } from '../cluster/node-machine.js';
import { decodePack, holds, objectsIn } from '../disk/object-graph.js';
import { tipsOf, ZERO } from '../workload/requests.js';
import type { World } from '../world.js';
import { type DecidedRound, follows } from './ledger.js';

interface Drop {
  repo: string;
  /** The repository's newest round when the command began. */
  since: DecidedRound | undefined;
  began: number;
}

/** Checks that replicas have the objects that they must have, and lack the objects that were dropped on request. */
export class ObjectChecks {
  /** When a disk last went back to a snapshot, which brings dropped objects back until the next verification. */
  restoredAt = 0;
  /** Set once a fault has taken objects that the log names. They return only with the next verification. */
  hasGaps = false;
  readonly #drops: Drop[] = [];
  readonly #precommits: { repo: string; round: string; at: number; values: string[] }[] = [];
  /** For each repository: the generation up to which some drop has given the log's objects up. */
  readonly #givenUp = new Map<string, number>();

  constructor(readonly world: World) {}

  /** A node that precommits counts towards the majority, so it must have synced all that the new values reach. */
  precommitted({ name, disk }: NodeMachine, repo: string, record: JournalRecord): void {
    const { changes, metadata, passed = [], pack = Buffer.alloc(0) } = record;
    const { world } = this;
    const values = changes.flatMap(([, oid]) => oid ?? []);
    this.#precommits.push({ repo, round: metadata.round, at: world.ledger.ticks, values: [...values, ...passed] });
    const packs = disk.allPacks(repo, 'synced').set(metadata.round, new Set(decodePack(pack)));
    const missing = world.objects.missingFrom(packs, values);
    if (missing) world.violate('durable', `${name} precommits round ${metadata.round} without the object ${missing}`);
  }

  dropRequested(repo: string, dropMark: number): void {
    this.#givenUp.set(repo, Math.max(dropMark, this.#givenUp.get(repo) ?? 0));
  }

  /** Called when a drop is answered with success. */
  dropped(drop: Drop): void {
    this.#drops.push(drop);
    if (this.#droppedBy(drop).length > 0) this.world.count('drop took objects');
    this.checkRepository(drop.repo);
  }

  checkRepository(repo: string): void {
    if (
      this.world.store.tables.byId(repo)?.logFloor &&
      this.world.ledger.rewinds.length === 0 &&
      !this.world.ledger.purges.has(repo)
    )
      this.world.count('log entries expired');
    for (const node of this.world.nodes) this.checkReplica(node, repo);
  }

  checkReplica(node: NodeMachine, repo: string): void {
    const { world } = this;
    const record = world.store.tables.byId(repo);
    // A store that goes back loses log entries, and assigns replicas that it had given up.
    if (world.ledger.rewinds.length > 0 || !record?.replicas.includes(node.name) || record.purged) return;
    if (world.forks.ids.has(repo)) this.#checkIsolation(node, repo);
    const [gap] = this.hasGaps ? [] : this.#gapsOn(node, repo);
    if (gap) world.violate('undoable', `${node.name} lacks the object ${gap}, which the log of ${repo} names`);
    for (const drop of this.#drops) {
      if (drop.repo !== repo || drop.began < this.restoredAt) continue;
      const kept = this.#droppedBy(drop).find((oid) => holds(node.disk.allPacks(repo), oid));
      const which = drop.since?.replicas.includes(node.name) ? 'the replica' : 'the new replica';
      if (kept) world.violate('dropped', `${which} on ${node.name} has the object ${kept}, which was dropped`);
    }
  }

  /** A fork may hold only what its first refs reached, and what clients have sent to it since. */
  #checkIsolation({ name, disk }: NodeMachine, repo: string): void {
    const { ledger, objects } = this.world;
    const first = [...ledger.rounds.values()].find((round) => round.repo === repo);
    const sent = [...ledger.attempts.values()].flatMap(({ request }) =>
      request.repo.id === repo ? tipsOf(request) : [],
    );
    const own = objects.reachableFrom([...(first?.refs.values() ?? []), ...sent]);
    const foreign = objectsIn(disk.allPacks(repo).values()).find((oid) => !own.has(oid));
    if (foreign)
      this.world.violate('isolated', `${name} has the object ${foreign} in the fork ${repo}, which was never given it`);
  }

  /** Names a replica that lacks a logged object which another replica has, if there is one. */
  fillableGap(repo: string): string | undefined {
    const { nodes, store } = this.world;
    const replicas = nodes.filter(({ name }) => store.tables.byId(repo)?.replicas.includes(name));
    for (const node of replicas) {
      const gap = this.#gapsOn(node, repo).find((oid) => replicas.some(({ disk }) => holds(disk.allPacks(repo), oid)));
      if (gap) return `${node.name} lacks the object ${gap} after a verification`;
    }
    return undefined;
  }

  /** The values that the log names up to the replica's own generation, and that the replica does not have in full. */
  #gapsOn({ disk }: NodeMachine, repo: string): string[] {
    const { ledger, store, objects } = this.world;
    const round = ledger.rounds.get(disk.survivors(repo).committed?.round ?? '');
    const forkedAt = store.tables.byId(repo)?.forkedAt ?? 0;
    if (!round || round.generation < forkedAt) return [];
    const packs = disk.allPacks(repo);
    const entries = store.tables.log(repo, Math.max(forkedAt, this.#givenUp.get(repo) ?? 0), Infinity);
    return entries
      .flatMap(({ generation, updates }) => (generation <= round.generation ? updates : []))
      .flatMap((update) => [update.old, update.new])
      .filter((oid) => oid !== ZERO && objects.missingFrom(packs, [oid]));
  }

  /** The objects that refs reached before the drop, and that no ref has reached since the command began. */
  #droppedBy({ repo, since, began }: Drop): string[] {
    const { ledger, objects } = this.world;
    const revisions: string[] = [];
    for (let round = ledger.newest(repo); since && round; round = round.parent) {
      const isLater = follows(round, since);
      for (const oid of round.refs.values()) revisions.push(isLater ? `^${oid}` : oid);
      for (const { refs } of round.steps) {
        for (const oid of refs.values()) revisions.push(isLater && round !== since ? `^${oid}` : oid);
      }
    }
    // A client's retry may send the same objects again, in a round that the store then refuses as a duplicate.
    for (const precommit of this.#precommits) {
      if (precommit.repo !== repo || precommit.at < began || ledger.rounds.has(precommit.round)) continue;
      for (const oid of precommit.values) revisions.push(`^${oid}`);
    }
    return objects.walk(revisions);
  }
}
