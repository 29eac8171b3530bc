import type { LfsPointer } from '../../../dist/git/lfs-pointer.js';
import type { ObjectType } from '../../../dist/git/object-id.js';
import type { ReplicaPacker } from '../../../dist/node/storage/interfaces.js';
import type { Disk } from './disk.js';
import { LFS_SIZE } from './lfs.js';
import { encodePack, holds, objectsIn, receivePack } from './object-graph.js';
import { sizeOf } from './pool.js';
import type { SimulatedScratch } from './scratch.js';

/** Stands in for `Packer`: what Git does with packs, on sets of object IDs. */
export class SimulatedPacker implements ReplicaPacker {
  constructor(
    readonly scratch: SimulatedScratch,
    readonly disk: Disk,
    readonly repo: string,
  ) {}

  async typesIn(gitDir: string, oids: string[]): Promise<Map<string, ObjectType>> {
    return new Map(oids.flatMap((oid) => (this.scratch.sees(gitDir, oid) ? [[oid, 'commit']] : [])));
  }

  async isConnected(gitDir: string, revisions: string[]): Promise<boolean> {
    await this.#run();
    const isConnected = this.disk.world.objects.walk(revisions).every((oid) => this.scratch.sees(gitDir, oid));
    this.disk.world.count(`quarantine checked after a drop: ${isConnected ? 'complete' : 'incomplete'}`);
    return isConnected;
  }

  async packOwn(gitDir: string, revisions: string[]): Promise<string> {
    await this.#run();
    const { packs } = this.scratch.at(gitDir);
    const own = this.#walk(gitDir, revisions).filter((oid) => holds(packs, oid));
    const folder = this.scratch.createInside(gitDir);
    this.scratch.addPack(folder, own);
    this.disk.world.count('part of a quarantine moved in');
    return folder;
  }

  async *streamRevisions(revisions: Iterable<string>, signal: AbortSignal): AsyncGenerator<Buffer> {
    await this.#run(signal);
    const oids = this.disk.world.objects.walk(revisions);
    if (!oids.every((oid) => this.disk.has(this.repo, oid))) throw new Error('fatal: bad object');
    this.disk.world.count('new objects sent to a peer');
    yield encodePack(oids);
  }

  async *streamEveryObject(signal: AbortSignal, except: string[] = []): AsyncGenerator<Buffer> {
    await this.#run(signal);
    this.disk.world.count('every object sent to a peer');
    if (except.length > 0) this.disk.world.count('copy leaves a shared pack out');
    const { packs } = this.disk.folder(this.repo);
    const left = new Set(objectsIn(except.flatMap((name) => packs.get(name) ?? [])));
    yield encodePack(objectsIn(packs.values()).filter((oid) => !left.has(oid)));
  }

  async indexPeerPack(gitDir: string, pack: AsyncIterable<Buffer>, signal: AbortSignal): Promise<void> {
    const oids = await receivePack(pack);
    const { isStormy, scheduler, random, plan } = this.disk.world;
    if (isStormy) await scheduler.sleep(random.next() * plan.transferMs);
    await this.#run(signal);
    if (!this.scratch.index(gitDir, oids)) throw new Error('fatal: did not receive expected object');
  }

  packReachable(gitDir: string, signal: AbortSignal): Promise<string[]> {
    return this.packRevisions(gitDir, this.scratch.at(gitDir).tips, signal);
  }

  async packRevisions(gitDir: string, revisions: string[], signal: AbortSignal): Promise<string[]> {
    await this.#run(signal);
    return this.scratch.addPack(gitDir, this.#walk(gitDir, revisions));
  }

  async packDifference(gitDir: string, packs: string[], except: string[], signal: AbortSignal): Promise<string[]> {
    await this.#run(signal);
    const visible = new Map([...this.disk.folder(this.repo).packs, ...this.scratch.at(gitDir).packs]);
    const read = (name: string) => {
      const pack = visible.get(name);
      if (!pack) throw new Error(`fatal: could not find pack '${name}'`);
      return pack;
    };
    const excluded = new Set(objectsIn(except.map(read)));
    this.disk.world.count('repack kept every object');
    return this.scratch.addPack(
      gitDir,
      objectsIn(packs.map(read)).filter((oid) => !excluded.has(oid)),
    );
  }

  async replaceIndexes(_gitDir: string, [reachable]: string[], [shared]: string[]): Promise<void> {
    if (shared) this.disk.world.count('repack kept a shared pack');
    this.disk.folder(this.repo).bitmap = shared ?? reachable;
  }

  /** Each object stands for so many that a few writes are worth a repack in the background. */
  async indexBytes(pack: string): Promise<number> {
    return 30_000 * (this.disk.folder(this.repo).packs.get(pack)?.size ?? 0);
  }

  async packSizes(names: string[], gitDir?: string): Promise<number[]> {
    const { packs } = gitDir ? this.scratch.at(gitDir) : this.disk.folder(this.repo);
    return names.map((name) => sizeOf(packs.get(name)));
  }

  async packBytes(names: string[], gitDir?: string): Promise<number> {
    return (await this.packSizes(names, gitDir)).reduce((sum, size) => sum + size, 0);
  }

  async reaches(tips: Iterable<string>, others: string[], signal: AbortSignal): Promise<boolean> {
    await this.#run(signal);
    const reached = this.disk.world.objects.reachableFrom(tips);
    return others.every((oid) => reached.has(oid));
  }

  async movePacks(from: string, to: string): Promise<void> {
    for (const [name, pack] of this.scratch.at(from).packs) this.scratch.at(to).packs.set(name, pack);
    this.disk.world.count('fork builds on an earlier pack');
  }

  async *lfsPointers(revisions: string[], signal: AbortSignal): AsyncGenerator<LfsPointer> {
    await this.#run(signal);
    const { objects, lfsChecks } = this.disk.world;
    for (const oid of objects.walk(revisions).flatMap((commit) => lfsChecks.pointers.get(commit) ?? []))
      yield { oid, size: LFS_SIZE };
  }

  async isPrunedAt(generation: number): Promise<boolean> {
    return this.disk.folder(this.repo).prunedAt === generation;
  }

  async setPrunedAt(generation: number | undefined): Promise<void> {
    this.disk.folder(this.repo).prunedAt = generation;
  }

  async #run(signal?: AbortSignal): Promise<void> {
    await this.disk.wait();
    signal?.throwIfAborted();
  }

  #walk(gitDir: string, revisions: string[]): string[] {
    const oids = this.disk.world.objects.walk(revisions);
    if (!oids.every((oid) => this.scratch.sees(gitDir, oid))) throw new Error('fatal: bad object');
    return oids;
  }
}
