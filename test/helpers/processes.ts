/** The machine's processes. A slim Linux image has no `ps`, and a system without /proc always has one. */

import { execFileSync } from 'node:child_process';
import { existsSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';

const HAS_PROC = existsSync('/proc/self/stat');

export interface Process {
  pid: number;
  parent: number;
  command: string;
  /** Empty if unknown. */
  cwd: string;
}

/** A process, or one of its files, may go while it is being read, or be another user's. */
function attempt<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

function numbered<T>(folder: string, read: (path: string, number: number) => T): T[] {
  const names = readdirSync(folder).filter((name) => /^\d+$/.test(name));
  return names.flatMap((name) => attempt(() => read(`${folder}/${name}`, Number(name))) ?? []);
}

/** Every process, including those that have ended and are not yet reaped. */
export function processes(): Process[] {
  if (HAS_PROC) {
    return numbered('/proc', (path, pid) => ({
      pid,
      parent: Number(/.*\) \S (\d+)/s.exec(readFileSync(`${path}/stat`, 'latin1'))?.[1]),
      command: readFileSync(`${path}/cmdline`, 'latin1').replaceAll('\0', ' '),
      cwd: attempt(() => readlinkSync(`${path}/cwd`)) ?? '',
    }));
  }
  const table = execFileSync('ps', ['-Aww', '-o', 'pid=', '-o', 'ppid=', '-o', 'args='], { encoding: 'latin1' });
  return Array.from(table.matchAll(/^ *(\d+) +(\d+) (.*)$/gm), ([, pid, parent, command = '']) => ({
    pid: Number(pid),
    parent: Number(parent),
    command,
    cwd: '',
  }));
}

/** The children of a process, and theirs. */
export function descendants(pid: number, all = processes()): Process[] {
  return all.filter(({ parent }) => parent === pid).flatMap((child) => [child, ...descendants(child.pid, all)]);
}

/** The paths that a process holds open. Without /proc, none are known. */
export function openFiles(pid: number): string[] {
  return HAS_PROC ? numbered(`/proc/${pid}/fd`, (path) => readlinkSync(path)) : [];
}

/** Signals a process that may have ended since it was listed. */
export function signalIfAlive(pid: number, signal: NodeJS.Signals): void {
  attempt(() => process.kill(pid, signal));
}
