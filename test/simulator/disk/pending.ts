import type { ObjectType } from '../../../dist/git/object-id.js';
import type { ReplicaPending, RoundPack } from '../../../dist/node/storage/interfaces.js';
import type { Disk } from './disk.js';
import { decodePack, encodePack, type ObjectGraph } from './object-graph.js';
import type { SimulatedObjects } from './objects.js';

/** Each object stands for so many bytes that a few rounds reach the bound on what is pending. */
const OBJECT_BYTES = 3 * 2 ** 20;
/** How often the node leaves a sound pack to Git. */
const UNUSUAL_SHARE = 0.15;

class SimulatedRoundPack implements RoundPack {
  readonly pack: Buffer;
  readonly bytes: number;

  constructor(
    readonly graph: ObjectGraph,
    readonly oids: string[],
  ) {
    this.pack = encodePack(oids);
    this.bytes = oids.length * OBJECT_BYTES;
  }

  typeOf(oid: string): ObjectType | undefined {
    return this.oids.includes(oid) ? 'commit' : undefined;
  }

  leadsTo(commit: string, ancestor: string): boolean {
    return this.oids.includes(commit) && this.graph.parents.get(commit) === ancestor;
  }

  async reachedBy(tips: Iterable<string>): Promise<RoundPack> {
    const reached = this.graph.reachableFrom(tips);
    return new SimulatedRoundPack(
      this.graph,
      this.oids.filter((oid) => reached.has(oid)),
    );
  }
}

/** Stands in for `PendingObjects`. They live in the node's process. */
export class SimulatedPending implements ReplicaPending {
  readonly oids = new Set<string>();

  constructor(
    readonly disk: Disk,
    readonly objects: SimulatedObjects,
  ) {}

  get bytes(): number {
    return this.oids.size * OBJECT_BYTES;
  }

  async check(packs: Buffer[]): Promise<RoundPack | string> {
    const { world } = this.disk;
    const checked = await this.#unpack(packs.flatMap(decodePack));
    if (!checked || world.random.chance(UNUSUAL_SHARE)) return 'it is unusual';
    world.count('small pack checked by the node');
    return checked;
  }

  async restore(pack: Buffer): Promise<RoundPack | undefined> {
    const restored = await this.#unpack(decodePack(pack));
    this.disk.world.count(`journal's pack ${restored ? 'restored' : 'lacks its links'}`);
    return restored;
  }

  reserve(): void {}

  async prepare(): Promise<void> {}

  add({ pack }: RoundPack): void {
    for (const oid of decodePack(pack)) this.oids.add(oid);
  }

  async flush(): Promise<void> {
    if (this.oids.size === 0) return;
    await this.objects.add(new Set(this.oids));
    this.disk.world.count('pending objects written');
    this.clear();
  }

  clear(): void {
    this.oids.clear();
  }

  /** Whether the replica has the object, pending or not. */
  has(oid: string): boolean {
    return this.oids.has(oid) || this.disk.has(this.objects.repo, oid);
  }

  /** Whether every object that these objects refer to is among them, or in the replica. */
  isLinked(oids: string[]): boolean {
    const { parents } = this.disk.world.objects;
    return oids.flatMap((oid) => parents.get(oid) ?? []).every((parent) => oids.includes(parent) || this.has(parent));
  }

  async #unpack(oids: string[]): Promise<RoundPack | undefined> {
    await this.disk.wait();
    return this.isLinked(oids) ? new SimulatedRoundPack(this.disk.world.objects, oids) : undefined;
  }
}
