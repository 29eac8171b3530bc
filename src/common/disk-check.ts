/** Finds out whether a folder can be written to, before a client's write finds out. */

import { access, constants, statfs } from 'node:fs/promises';
import { getSystemErrorMap } from 'node:util';
import { messageOf } from './errors.js';
import { formatSize } from './format-size.js';

export interface DiskSpace {
  freeBytes: number;
  totalBytes: number;
  /** Both are left out for a file system that has no fixed number of inodes, such as Btrfs. */
  freeInodes?: number;
  totalInodes?: number;
}

/** The room below which a disk counts as full. `flag` is the option that sets `bytes`, if there is one. */
export interface Reserve {
  bytes: number;
  inodes: number;
  flag?: string;
}

export interface DiskReport {
  space?: DiskSpace;
  /** A predicate such as "is full", for which the caller supplies the subject. It is constant while its cause lasts. */
  problem?: string;
}

/** Undefined for a file system without a size, such as ramfs, which reports no blocks at all and so no free ones. */
export async function diskSpace(dir: string): Promise<DiskSpace | undefined> {
  const { bavail, blocks, bsize, ffree, files } = await statfs(dir);
  const inodes = files > 0 ? { freeInodes: ffree, totalInodes: files } : {};
  return blocks > 0 ? { freeBytes: bavail * bsize, totalBytes: blocks * bsize, ...inodes } : undefined;
}

/** Checks a folder's room and permissions. `probe` makes a real write, and runs only if those checks pass. */
export async function checkDisk(dir: string, reserve: Reserve, probe?: () => Promise<void>): Promise<DiskReport> {
  let space: DiskSpace | undefined;
  try {
    space = await diskSpace(dir);
    const problem = space && shortageOf(space, reserve);
    if (problem) return { space, problem };
    await access(dir, constants.W_OK);
    await probe?.();
    return { space };
  } catch (error) {
    return { space, problem: cannotBeWritten(error) };
  }
}

function shortageOf({ freeBytes, freeInodes }: DiskSpace, { bytes, inodes, flag }: Reserve): string | undefined {
  if (freeBytes < bytes) return `is full: less than ${formatSize(bytes)} is free${flag ? ` (${flag})` : ''}`;
  if (freeInodes !== undefined && freeInodes < inodes) return `is out of inodes: fewer than ${inodes} are free`;
  return undefined;
}

/** Describes a failed file operation without its path, which clients need not see. */
export function cannotBeWritten(error: unknown): string {
  const known = getSystemErrorMap().get((error as NodeJS.ErrnoException).errno ?? 0);
  return `cannot be written: ${known?.join(': ') ?? messageOf(error)}`;
}
