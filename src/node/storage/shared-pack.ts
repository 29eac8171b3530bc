/**
 * A shared pack holds exactly the objects that some tips reach, and every fork that begins with those tips has a hard
 * link to it. Its `.keep` file lists the tips, and also tells Git to leave the pack alone.
 */

import { hash } from 'node:crypto';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { ifAbsent } from '../../common/files.js';

export interface SharedPack {
  /** The name of its files, without a suffix. */
  name: string;
  /** The same on every node, although the packs' bytes may differ. */
  key: string;
  /** Sorted. */
  tips: string[];
}

export function keyOf(tips: string[]): string {
  return hash('sha256', tips.join('\n'));
}

export function keepFileText(tips: string[]): string {
  return `${keyOf(tips)}\n${tips.join('\n')}\n`;
}

/** Returns nothing unless the `.keep` file is one of these, and is sound. The pack is then an ordinary pack. */
export async function readSharedPack(folder: string, name: string): Promise<SharedPack | undefined> {
  const text = await readFile(join(folder, `${name}.keep`), 'latin1').catch(ifAbsent);
  const [key, ...tips] = text?.split('\n').slice(0, -1) ?? [];
  return key === keyOf(tips) ? { name, key, tips } : undefined;
}
