/**
 * A differential fuzzer. It mutates packs that Git has made, and has every Git on PATH check each pack that the node's
 * checker accepts. Git must accept the pack too, and find the same objects in it. A replay of the journal must accept the
 * pack again, and any part of it that a round could keep.
 */

import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { findPrograms } from '../../.build/helpers/find-program.js';
import { Repo, run } from '../../.build/helpers/git.js';
import { Random } from '../../.build/simulator/runtime/random.js';
import { makeCorpus, objectsOf } from './corpus.js';
import { mutateBytes, mutateEntries, mutateObject } from './mutations.js';
import { deltaOf, idOf, KINDS, packOf, sealed, wholeEntry } from './packs.js';

/** One Git of each version on PATH, by version. */
export async function everyGit() {
  const found = findPrograms('git').map(async (path) => [(await run(path, ['version'])).stdout.trim(), path]);
  return new Map(await Promise.all(found));
}

export class Fuzzer {
  static async start(dir, format) {
    const corpus = await makeCorpus(dir, format);
    const quarantine = await Repo.init(dir, '--bare', `--object-format=${format}`);
    writeFileSync(join(quarantine.dir, 'objects/info/alternates'), join(corpus.replica.dir, 'objects'));
    const { pending } = objectsOf(corpus.replica);
    const originals = [];
    for (const pack of corpus.packs) {
      const checked = await pending.check([pack], format);
      if (typeof checked === 'string') throw new Error(`the checker leaves a pack of Git's own to Git: ${checked}`);
      originals.push(checked);
    }
    return Object.assign(new Fuzzer(), { ...corpus, quarantine, pending, originals, gits: await everyGit() });
  }

  /** Returns `accepted` or why the checker left the seed's pack to Git. Throws if Git disagrees. */
  async try(seed) {
    const pack = await this.mutant(new Random(seed));
    const checked = await this.pending.check([pack], this.format);
    if (typeof checked === 'string') return checked.replace(/ ?[0-9a-f]{40,}|: .*/gs, '');
    const ids = [...checked.objects.keys()];
    for (const [version, git] of this.gits) {
      const { refusal, found } = await this.askGit(git, pack);
      if (!refusal && found.slice(0, pack.readUInt32BE(8)).join() === ids.join()) continue;
      throw new Error(`${this.format} seed ${seed}: ${version} ${refusal ? `refuses: ${refusal}` : 'finds other IDs'}`);
    }
    for (const kept of [checked, await checked.reachedBy([ids[seed % ids.length]])]) {
      if (!(await this.pending.restore(kept.pack, this.format)))
        throw new Error(`${this.format} seed ${seed}: a replay fails`);
    }
    return 'accepted';
  }

  /** Returns Git's `refusal`, or the IDs that it has `found`, in the order of the pack. */
  async askGit(git, pack) {
    const cwd = this.quarantine.dir;
    const folder = join(cwd, 'objects/pack');
    rmSync(folder, { recursive: true });
    mkdirSync(folder);
    const args = ['-c', 'core.fsync=none', 'index-pack', '--stdin', '--fix-thin', '--strict', '--threads=1'];
    const { code, stderr } = await run(git, args, { cwd, input: pack });
    if (code !== 0) return { refusal: stderr || `exit status ${code}` };
    const index = readFileSync(
      join(
        folder,
        readdirSync(folder).find((name) => name.endsWith('.idx')),
      ),
    );
    const [count, width] = [index.readUInt32BE(1028), this.oldIds[0].length / 2];
    const objects = Array.from({ length: count }, (_, at) => ({
      id: index.toString('hex', 1032 + at * width, 1032 + (at + 1) * width),
      offset: index.readUInt32BE(1032 + count * (width + 4) + at * 4),
    }));
    return { found: objects.sort((a, b) => a.offset - b.offset).map(({ id }) => id) };
  }

  async mutant(random) {
    const { format } = this;
    const original = random.pick(this.originals);
    const objects = Array.from(original.objects, ([id, { type, body, delta }]) => ({
      id,
      type,
      body,
      base: delta?.base,
    }));
    const anyId = () =>
      random.pick([
        random.pick(objects).id,
        random.pick(this.oldIds),
        random.pick(this.oldIds),
        random.pick([random.hex(this.oldIds[0].length), '0'.repeat(this.oldIds[0].length)]),
      ]);
    const context = { random, format, anyId };
    const layer = random.pick(['objects', 'objects', 'objects', 'objects', 'entries', 'entries', 'bytes']);
    const times = random.pick([1, 1, 1, 2, 3]);
    if (layer === 'bytes') {
      const content = mutateBytes(original.pack.subarray(0, -this.oldIds[0].length / 2), random);
      return random.chance(0.9) ? sealed(content, format) : mutateBytes(original.pack, random);
    }
    for (let left = layer === 'objects' ? times : 0; left > 0; left--) {
      const object = random.pick(objects);
      this.#rewrite(objects, object, mutateObject(object, context));
    }
    let entries = [];
    for (const object of objects) entries.push(await this.#entryOf(object, objects, random));
    for (let left = layer === 'entries' ? times : 0; left > 0; left--) entries = mutateEntries(entries, context);
    return packOf(entries, format, Math.max(0, entries.length + (random.chance(0.02) ? random.pick([-1, 1]) : 0)));
  }

  /** Gives the object another body, and carries its new ID into the objects that refer to it. */
  #rewrite(objects, object, body, depth = 0) {
    const before = object.id;
    Object.assign(object, { body, id: idOf({ type: object.type, body }, this.format) });
    if (object.id === before || depth > objects.length) return;
    for (const other of objects) {
      if (other.base === before) other.base = object.id;
      const spell = (id) => (other.type === 'tree' ? Buffer.from(id, 'hex').toString('latin1') : id);
      const parts = other.body.toString('latin1').split(spell(before));
      if (parts.length > 1 && other !== object)
        this.#rewrite(objects, other, Buffer.from(parts.join(spell(object.id)), 'latin1'), depth + 1);
    }
  }

  async #entryOf(object, objects, random) {
    const baseId = random.chance(0.1) ? random.pick([...this.oldIds, ...objects.map(({ id }) => id)]) : object.base;
    const baseEntry = objects.findIndex(({ id }) => id === baseId);
    const base = objects[baseEntry] ?? (baseId && (await this.pending.read(baseId)));
    if (base?.type !== object.type) return wholeEntry(object);
    const kind = baseEntry >= 0 && random.chance(0.7) ? KINDS.offsetDelta : KINDS.idDelta;
    return { kind, data: deltaOf(base.body, object.body), baseId, baseEntry };
  }
}
