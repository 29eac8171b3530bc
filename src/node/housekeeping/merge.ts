import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { asLines, runGit } from '../../git/run.js';
import type { Scratch } from '../storage/scratch.js';
import type { Replica } from '../transaction/replica.js';

/** A replica with more packs than this is merged. Every flush and large push adds a pack, and every Git process opens them all. */
const MAX_PACKS = 32;
/** Merging runs often, and Git clients send their own deltas, so the search for new deltas uses a small window. */
const MERGE = [
  'pack-objects',
  '--stdin-packs',
  '--non-empty',
  '--delta-base-offset',
  '--window=2',
  '--threads=1',
  '-q',
];

/**
 * Merges the small packs, until each pack is at least twice as large as all smaller packs together. With this geometric
 * progression, each byte is rewritten only a few times.
 */
export function mergePacks(scratch: Scratch, replica: Replica, signal: AbortSignal): Promise<void> {
  const { objects, folderId, metadata } = replica;
  return objects.merging.run(async () => {
    const all = await objects.packs();
    if (!metadata || all.length <= MAX_PACKS) return;
    const shared = (await objects.shared()).map(({ name }) => name);
    const spared = new Set([...objects.pinned, ...shared, ...(await objects.bitmapped())]);
    const merged = await smallestOf(
      objects.packFolder,
      all.filter((name) => !spared.has(name)),
    );
    if (merged.size < MAX_PACKS / 2) return;
    await scratch.withRepository({ objectFormat: metadata.objectFormat, borrows: [replica.path] }, async (gitDir) => {
      const folder = join(gitDir, 'objects/pack');
      const listing = asLines(all.map((name) => `${merged.has(name) ? '' : '^'}${name}.pack`));
      await runGit({ args: [...MERGE, join(folder, 'pack')], gitDir, signal, walksTrees: true }, listing);
      await replica.locked(async () => {
        if (replica.folderId !== folderId) return;
        for (const name of await objects.admit(folder)) merged.delete(name);
        await objects.remove(merged);
      });
    });
  }, signal);
}

async function smallestOf(folder: string, names: string[]): Promise<Set<string>> {
  const sized = async (name: string): Promise<{ name: string; size: number }> => ({
    name,
    size: (await stat(join(folder, `${name}.pack`))).size,
  });
  const packs = (await Promise.all(names.map(sized))).sort((a, b) => a.size - b.size);
  let count = 0;
  let smaller = 0;
  for (const [index, { size }] of packs.entries()) {
    if (size < 2 * smaller) count = index + 1;
    smaller += size;
  }
  return new Set(packs.slice(0, count).map(({ name }) => name));
}
