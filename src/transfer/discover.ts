import { readdir, realpath } from 'node:fs/promises';
import { basename, join, relative } from 'node:path';
import { messageOf } from '../common/errors.js';
import type { Failure } from './batch.js';

export interface Found {
  name: string;
  path: string;
}

/** The Git folders at and below `root`, named by their paths. It follows symbolic links, and never enters a repository. */
export async function discover(root: string): Promise<{ found: Found[]; failed: Failure[] }> {
  const found: Found[] = [];
  const failed: Failure[] = [];
  const visit = async (path: string, ancestors: string[]): Promise<void> => {
    const real = await realpath(path);
    if (ancestors.includes(real)) return;
    const entries = await readdir(path, { withFileTypes: true });
    const has = (name: string): boolean => entries.some((entry) => entry.name === name);
    const name = (relative(root, path) || basename(path)).replace(/\.git$/, '');
    if (has('.git')) return void found.push({ name, path: join(path, '.git') });
    // These tests are loose on purpose, so that a broken repository is reported as a failure rather than skipped.
    if (has('HEAD') && (has('objects') || has('refs'))) return void found.push({ name, path });
    if (path.endsWith('.git') && has('objects')) return void found.push({ name, path });
    for (const entry of entries.filter((each) => each.isDirectory() || each.isSymbolicLink())) {
      const inner = join(path, entry.name);
      await visit(inner, [...ancestors, real]).catch((error: NodeJS.ErrnoException) => {
        if (error.code !== 'ENOTDIR') failed.push({ name: relative(root, inner), why: messageOf(error) });
      });
    }
  };
  await visit(root, []);
  return { found: found.sort((a, b) => (a.path < b.path ? -1 : 1)), failed };
}
