/** A set of objects. A pack is never changed once it has been made. */
export type Pack = ReadonlySet<string>;

/** The packs of one folder, by name. */
export type Packs = Map<string, Pack>;

export function holds(packs: Packs, oid: string): boolean {
  for (const pack of packs.values()) if (pack.has(oid)) return true;
  return false;
}

export function objectsIn(packs: Iterable<Pack>): string[] {
  return [...packs].flatMap((pack) => [...pack]);
}

/** On the wire, a pack is a list of object IDs. */
export function encodePack(oids: Iterable<string>): Buffer {
  return Buffer.from(Array.from(oids, (oid) => `${oid} `).join(''));
}

export function decodePack(bytes: Buffer): string[] {
  return bytes.toString().split(' ').slice(0, -1);
}

export async function receivePack(chunks: AsyncIterable<Buffer>): Promise<string[]> {
  const oids: string[] = [];
  for await (const chunk of chunks) oids.push(...decodePack(chunk));
  return oids;
}

/** Every object that a client has made. An object is a commit with at most one parent, and its ID fixes that parent. */
export class ObjectGraph {
  readonly parents = new Map<string, string>();

  /** The objects that the tips reach, including the tips. */
  reachableFrom(tips: Iterable<string>): Set<string> {
    const found = new Set<string>();
    for (const tip of tips) {
      for (let oid: string | undefined = tip; oid && !found.has(oid); oid = this.parents.get(oid)) found.add(oid);
    }
    return found;
  }

  /** As `git rev-list`: a revision that begins with `^` excludes all that it reaches. */
  walk(revisions: Iterable<string>): string[] {
    const all = [...revisions];
    const excluded = this.reachableFrom(all.flatMap((revision) => (revision[0] === '^' ? revision.slice(1) : [])));
    return [...this.reachableFrom(all.filter((revision) => revision[0] !== '^'))].filter((oid) => !excluded.has(oid));
  }

  /** An object that the tips reach and the packs lack, if there is one. */
  missingFrom(packs: Packs, tips: Iterable<string>): string | undefined {
    for (const oid of this.reachableFrom(tips)) if (!holds(packs, oid)) return oid;
    return undefined;
  }
}
