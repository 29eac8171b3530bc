/**
 * Checks a small pack without starting Git. The checker never refuses a pack: it accepts only what `git index-pack
 * --strict` would accept, and throws `Undecided` for everything else.
 */

import type { ObjectFormat, ObjectType } from '../../git/object-id.js';
import { isCollisionAttack } from './collisions.js';
import { filesOfPlainTree, isPlainFile, isPlainText } from './fsck.js';
import { checkLinks, linksOf } from './links.js';
import { writePack } from './pack-writer.js';
import {
  type Bounds,
  OBJECT_OVERHEAD,
  type ObjectSource,
  Pass,
  Undecided,
  type UnpackedObject,
  unpack,
} from './unpack.js';

/** One object is hashed and parsed without a pause. */
const MAX_OBJECT_BYTES = 2 ** 20;
/** Far below the limit on nested folders, which is enforced once Git has been asked. */
const MAX_LEVEL = 100;
const UNBOUNDED = { bytes: Infinity, objectBytes: Infinity, level: Infinity };

/** Objects that are in memory, and that refer only to each other and to the replica's objects. */
export class CheckedPack {
  /** What the objects take in memory. */
  readonly bytes: number;

  /** `pack` may be thin. It is what the journal keeps. */
  constructor(
    readonly pack: Buffer,
    readonly objects: ReadonlyMap<string, UnpackedObject>,
    readonly format: ObjectFormat,
  ) {
    this.bytes = pack.length;
    for (const { body } of objects.values()) this.bytes += body.length + OBJECT_OVERHEAD;
  }

  typeOf(oid: string): ObjectType | undefined {
    return this.objects.get(oid)?.type;
  }

  /** Whether `ancestor` is a parent of `commit`, or of a commit of this pack that `commit` reaches. */
  leadsTo(commit: string, ancestor: string): boolean {
    return this.typeOf(commit) === 'commit' && this.#reachedFrom([commit], 'commit').has(ancestor);
  }

  /** The part of the pack that these objects reach. */
  async reachedBy(tips: Iterable<string>): Promise<CheckedPack> {
    const reached = this.#reachedFrom(tips);
    const objects = new Map([...this.objects].filter(([oid]) => reached.has(oid)));
    return new CheckedPack((await writePack(objects, this.format)).pack, objects, this.format);
  }

  #reachedFrom(tips: Iterable<string>, only?: ObjectType): Set<string> {
    const reached = new Set(tips);
    for (const oid of reached) {
      const object = this.objects.get(oid);
      for (const [link, type] of object ? linksOf(object, this.format) : []) {
        if (only ? type === only : this.objects.has(link)) reached.add(link);
      }
    }
    return reached;
  }
}

/** `room` bounds the bytes that are inflated, and those that are read from `source`. */
export async function checkPack(
  pack: Buffer,
  format: ObjectFormat,
  source: ObjectSource,
  room: Pick<Bounds, 'bytes' | 'claim'>,
): Promise<CheckedPack> {
  const pass = new Pass(source, format, { ...room, objectBytes: MAX_OBJECT_BYTES, level: MAX_LEVEL });
  const objects = await unpack(pack, pass);
  const files = new Set<string>();
  for (const [oid, { type, body }] of objects) {
    if (format === 'sha1' && isCollisionAttack(Buffer.from(`${type} ${body.length}\0`), body)) {
      throw new Undecided(`${oid} is part of a collision attack`);
    }
    const named = type === 'tree' ? filesOfPlainTree(body, format) : [];
    if (typeof named === 'string') throw new Undecided(`the tree ${oid} is unusual: ${named}`);
    if ((type === 'commit' || type === 'tag') && !isPlainText(type, body, format)) {
      throw new Undecided(`the ${type} ${oid} is unusual`);
    }
    for (const file of named) {
      if (files.has(file.name + file.oid)) continue;
      const content = objects.get(file.oid) ?? (await pass.readOld(file.oid));
      if (content.type !== 'blob' || !isPlainFile(file.name, content.body))
        throw new Undecided(`${file.name} is unusual`);
      files.add(file.name + file.oid);
    }
    if (pass.slices.due) await pass.slices.pause();
  }
  await checkLinks(objects, pass);
  return new CheckedPack(pack, objects, format);
}

/**
 * Unpacks a pack from the journal, which has been accepted before. Its links are checked again, because the replica's
 * folder may have been replaced by an older copy.
 */
export async function restorePack(pack: Buffer, format: ObjectFormat, source: ObjectSource): Promise<CheckedPack> {
  const pass = new Pass(source, format, UNBOUNDED);
  const objects = await unpack(pack, pass);
  await checkLinks(objects, pass);
  return new CheckedPack(pack, objects, format);
}
