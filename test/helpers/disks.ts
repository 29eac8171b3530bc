/**
 * Small disks that really fill. Each is a tmpfs in a private mount namespace, so the machine never sees a mount, and
 * the kernel removes them all when the namespace's last process ends.
 */

import { type ChildProcess, execFileSync, spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';
import { appendFileSync, mkdirSync, rmSync, statfsSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { testUnless } from './programs.js';

export interface DiskSize {
  bytes?: number;
  inodes?: number;
}

export const CAN_MOUNT = spawnSync('unshare', ['--mount', 'mount', '-t', 'tmpfs', 'tmpfs', tmpdir()]).status === 0;

/** Vitest's `test`, if disks can be mounted here. Guard a `beforeAll` with `CAN_MOUNT`. */
export const testWithDisks = testUnless(!CAN_MOUNT && 'it needs Linux, unshare, and the right to mount');

/** A mount namespace. A server sees its disks only if it is started with `launcher`. */
export class Disks {
  /** Runs a program inside the namespace, as the same process. It fits `Server.launcher` and `ClusterOptions`. */
  readonly launcher: string[];
  readonly #holder: ChildProcess;
  readonly #ended: Promise<unknown>;

  private constructor(holder: ChildProcess) {
    this.#holder = holder;
    this.#ended = once(holder, 'close');
    this.launcher = ['nsenter', `--mount=/proc/${holder.pid}/ns/mnt`, '--'];
  }

  static async start(): Promise<Disks> {
    // `cat` ends with its input, which is also when this process is killed. Its echo proves that it has been started.
    const holder = spawn('unshare', ['--mount', 'cat'], { stdio: ['pipe', 'pipe', 'inherit'] });
    holder.stdin.write('\n');
    await once(holder.stdout, 'readable');
    if (holder.stdout.read() === null) throw new Error('unshare has failed');
    holder.stdout.resume();
    return new Disks(holder);
  }

  /** Mounts an empty disk on `dir`, which is created if it is missing. The disk takes only the memory that it holds. */
  mount(dir: string, { bytes = 64 * 2 ** 20, inodes = 2000 }: DiskSize = {}): Disk {
    mkdirSync(dir, { recursive: true });
    this.run('mount', '-t', 'tmpfs', '-o', `size=${bytes},nr_inodes=${inodes}`, 'tmpfs', dir);
    return new Disk(this, dir, `/proc/${this.#holder.pid}/root${dir}`);
  }

  /** Runs a program inside the namespace, and returns its output. */
  run(...command: string[]): string {
    const [program = '', ...args] = [...this.launcher, ...command];
    return execFileSync(program, args, { encoding: 'utf8' });
  }

  async stop(): Promise<void> {
    this.#holder.stdin?.end();
    await this.#ended;
  }
}

export class Disk {
  readonly #filler: string;
  #isReadOnly = false;

  /**
   * `dir` is the disk's path inside the namespace, and `outside` is its path for the test's own calls of `node:fs`.
   * Git and SQLite resolve links, and so cannot use `outside`: run them with `Disks.run`.
   */
  constructor(
    readonly disks: Disks,
    readonly dir: string,
    readonly outside: string,
  ) {
    this.#filler = join(outside, '.filler');
  }

  get freeBytes(): number {
    const { bavail, bsize } = statfsSync(this.outside);
    return bavail * bsize;
  }

  /** Takes all the free space but `leaveBytes`. */
  fillBytes(leaveBytes = 0): void {
    mkdirSync(this.#filler, { recursive: true });
    const chunk = Buffer.alloc(2 ** 20);
    untilFull(
      () => this.freeBytes <= leaveBytes,
      () => appendFileSync(join(this.#filler, 'bytes'), chunk.subarray(0, Math.max(0, this.freeBytes - leaveBytes))),
    );
  }

  /** Takes all the free inodes but `leave`. */
  fillInodes(leave = 0): void {
    mkdirSync(this.#filler, { recursive: true });
    untilFull(
      () => statfsSync(this.outside).ffree <= leave,
      () => writeFileSync(join(this.#filler, crypto.randomUUID()), ''),
    );
  }

  /**
   * Covers the disk with a read-only view of itself, because Linux refuses to remount a disk that has files open for
   * writing. Those files can still be written.
   */
  makeReadOnly(): void {
    if (!this.#isReadOnly) this.disks.run('mount', '--bind', '-o', 'ro', this.dir, this.dir);
    this.#isReadOnly = true;
  }

  /** Grows or shrinks the disk. It cannot become smaller than what it holds. */
  resize({ bytes, inodes }: DiskSize): void {
    const options = ['remount', ...(bytes ? [`size=${bytes}`] : []), ...(inodes ? [`nr_inodes=${inodes}`] : [])];
    this.disks.run('mount', '-o', options.join(), this.dir);
  }

  /** Undoes `fillBytes`, `fillInodes` and `makeReadOnly`. */
  free(): void {
    if (this.#isReadOnly) this.disks.run('umount', '--lazy', this.dir);
    this.#isReadOnly = false;
    rmSync(this.#filler, { recursive: true, force: true });
  }
}

/** A server may take the last of the room between the check and the write. */
function untilFull(isFull: () => boolean, write: () => void): void {
  try {
    while (!isFull()) write();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'ENOSPC') throw error;
  }
}
