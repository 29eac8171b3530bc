/** The only module that starts Git. No shell evaluates an argument, and the host's Git settings are not used. */

import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { availableParallelism } from 'node:os';
import type { Duplex, Readable, Writable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { ignore, onAbort, Semaphore } from '../common/async.js';
import { messageOf } from '../common/errors.js';

export interface GitCommand {
  args: string[];
  gitDir?: string;
  /** `key=value` settings, which win over the defaults. */
  config?: string[];
  env?: Record<string, string | undefined>;
  /** Opens a socket to Git and its hooks as file descriptor 3. */
  channel?: boolean;
  /** Lifts the limit on Git's stack, which a walk through a very deep tree would overflow. */
  walksTrees?: boolean;
  /** Git fails if it allocates more than this. Packs that it maps do not count. */
  maxMemoryBytes?: number;
  /** A last argument of any bytes, as latin1. Node itself can pass only UTF-8. */
  lastArgument?: string;
  onStderr?: (text: string) => void;
  signal?: AbortSignal;
}

/** A string is sent as latin1, like the ref names in it. */
export type GitInput = string | Buffer | AsyncIterable<Buffer>;

export interface GitExit {
  /** Null if a signal ended the process. */
  code: number | null;
  stderr: string;
}

export interface GitProcess {
  stdin: Writable;
  stdout: Readable;
  channel: Duplex;
  /** Settles once Git and its children have closed their pipes. */
  exit: Promise<GitExit>;
  kill(): void;
}

export class GitError extends Error {
  constructor(
    subcommand: string | undefined,
    readonly exit: GitExit,
  ) {
    super(`git ${subcommand} failed: ${exit.stderr.trim() || `exit status ${exit.code}`}`);
  }
}

/** A shell's exit statuses for a program that it could not start. */
const NOT_STARTED = [126, 127];
const SHORTAGES = [
  'No space left on device',
  'Out of diskspace',
  '(Disk )?quota exceeded',
  'File too large',
  'Read-only file system',
  'Cannot allocate memory',
  'out of memory( \\(.*\\))?',
  'Too many open files( in system)?',
  'Resource temporarily unavailable',
];
const IS_SHORT = new RegExp(`^(error|fatal): (Out of memory.*|.*[:.] (${SHORTAGES.join('|')}))$`, 'im');

/** Whether fsck refused a pack. Its messages can quote the pack's content, so they prove nothing about the machine. */
export function failedFsck({ stderr }: GitExit): boolean {
  return /^fatal: fsck error in pack/m.test(stderr);
}

/** Git was killed, or ran out of disk, memory or descriptors. That says nothing of its input or of the repository. */
export function wasCutShort(exit: GitExit): boolean {
  return exit.code === null || NOT_STARTED.includes(exit.code) || (IS_SHORT.test(exit.stderr) && !failedFsck(exit));
}

/** Whether Git itself refused, as opposed to failing to start, being killed or running out of resources. */
export function isGitRefusal(error: unknown): error is GitError {
  return error instanceof GitError && !wasCutShort(error.exit);
}

const STDERR_CHARACTERS = 64 * 1024;
const MAX_THREADS = 4;
/** A start takes up to ten descriptors. The others allow for the files that Node's threads open at the same moment. */
const DESCRIPTORS_TO_START = 24;

const DEFAULT_CONFIG = [
  'core.hooksPath=/dev/null',
  'core.fsync=pack,pack-metadata,commit-graph',
  'core.fsyncMethod=fsync',
  'gc.auto=0',
  'maintenance.auto=false',
  'pack.writeReverseIndex=false',
  // Git streams larger blobs and maps less of a pack, so its memory does not grow with a transfer's size.
  'core.bigFileThreshold=32m',
  'core.packedGitWindowSize=16m',
  'core.packedGitLimit=128m',
  // By default Git starts a thread for each core, and each thread's search for deltas may hold any number of bytes.
  `pack.threads=${Math.min(MAX_THREADS, availableParallelism())}`,
  'pack.windowMemory=32m',
  'pack.deltaCacheSize=32m',
  'core.deltaBaseCacheLimit=48m',
  // Comitia limits the depth of trees when they arrive. Every version of Git must be able to walk what is stored.
  'core.maxTreeDepth=1000000000',
];

const ENVIRONMENT = {
  PATH: process.env.PATH,
  LC_ALL: 'C',
  GIT_CONFIG_NOSYSTEM: '1',
  GIT_CONFIG_GLOBAL: '/dev/null',
  GIT_ATTR_NOSYSTEM: '1',
  GIT_NO_REPLACE_OBJECTS: '1',
  GIT_TERMINAL_PROMPT: '0',
  GIT_EDITOR: 'false',
  GIT_DEFAULT_HASH: 'sha1',
  GIT_DEFAULT_REF_FORMAT: 'files',
};

/** The shell that goes before Git, for what Node cannot do. It sees Git's arguments only as `"$@"`. */
function launcherOf({ walksTrees, maxMemoryBytes, lastArgument }: GitCommand): string[] {
  const steps = [
    walksTrees && 'ulimit -S -s unlimited 2>/dev/null',
    maxMemoryBytes !== undefined && `ulimit -S -d ${Math.floor(maxMemoryBytes / 1024)} 2>/dev/null`,
    // The dot keeps the shell from removing line breaks at the end.
    lastArgument !== undefined && `last=$(printf '%b.' "$0"); set -- "$@" "\${last%.}"`,
  ].filter(Boolean);
  const escaped = Array.from(lastArgument ?? 'sh', (byte) => `\\0${byte.charCodeAt(0).toString(8).padStart(3, '0')}`);
  return steps.length > 0 ? ['/bin/sh', '-c', [...steps, 'exec "$@"'].join('; '), escaped.join('')] : [];
}

/**
 * Starting a process blocks the event loop until the child has been scheduled, which takes long on a busy machine. So
 * each turn of the loop starts at most one, and health checks and votes are answered in between.
 */
const starting = new Semaphore();

export async function startGit(command: GitCommand): Promise<GitProcess> {
  await starting.acquire(command.signal);
  setImmediate(() => starting.release());
  requireDescriptors();
  return spawnGit(command);
}

/**
 * If `spawn` can make its pipes but then runs out of descriptors, Node leaves one end of each pipe open for ever, out of
 * this code's reach. So Git is started only after the descriptors have been found to be there.
 */
function requireDescriptors(): void {
  const opened: number[] = [];
  try {
    while (opened.length < DESCRIPTORS_TO_START) opened.push(openSync('/dev/null', 'r'));
  } catch (error) {
    throw new Error(`cannot start git: too few file descriptors are free (${messageOf(error)})`);
  } finally {
    for (const descriptor of opened) closeSync(descriptor);
  }
}

function spawnGit(command: GitCommand): GitProcess {
  const { args, gitDir, config = [], env, channel, onStderr, signal } = command;
  signal?.throwIfAborted();
  const settings = [...DEFAULT_CONFIG, ...config].flatMap((setting) => ['-c', setting]);
  const [program = '', ...rest] = [...launcherOf(command), 'git', ...settings, ...args];
  const child = spawn(program, rest, {
    cwd: '/',
    env: { ...ENVIRONMENT, GIT_DIR: gitDir, ...env },
    stdio: channel ? ['pipe', 'pipe', 'pipe', 'pipe'] : 'pipe',
    // Git gets its own process group, so that its children can be ended with it.
    detached: true,
  });
  child.on('error', ignore);
  if (child.pid === undefined)
    throw new Error('cannot start git: it is not on PATH, or the machine is out of resources');
  const group = -child.pid;
  let stderr = '';
  let closed = false;
  // Git may stop reading at any time. Its exit status says whether that was a failure.
  for (const pipe of child.stdio) pipe?.on('error', ignore);
  child.stderr.setEncoding('utf8').on('data', (text: string) => {
    stderr = (stderr + text).slice(-STDERR_CHARACTERS);
    onStderr?.(text);
  });
  const kill = (): void => {
    if (closed) return;
    try {
      process.kill(group, 'SIGTERM');
    } catch {
      // It has just ended by itself.
    }
    // Unread output would keep the pipes, and so `exit`, open.
    for (const pipe of child.stdio) pipe?.destroy();
  };
  const forget = onAbort(signal, kill);
  const exit = new Promise<GitExit>((resolve) => {
    child.on('close', (code) => {
      closed = true;
      forget();
      resolve({ code, stderr });
    });
  });
  return { stdin: child.stdin, stdout: child.stdout, channel: child.stdio[3] as Duplex, exit, kill };
}

/**
 * Yields Git's output with back-pressure, and throws unless Git exits with 0. The process never outlives the generator.
 */
export async function* streamGit(command: GitCommand, input: GitInput = ''): AsyncGenerator<Buffer> {
  const git = await startGit(command);
  // If the input fails, Git sees it end early, and reports that as an error.
  if (typeof input === 'string' || Buffer.isBuffer(input)) git.stdin.end(input, 'latin1');
  else pipeline(input, git.stdin).catch(ignore);
  try {
    yield* git.stdout;
    const exit = await git.exit;
    command.signal?.throwIfAborted();
    if (exit.code !== 0) throw new GitError(command.args[0], exit);
  } finally {
    git.kill();
    await git.exit;
  }
}

/** Git's output as lines of latin1. */
export async function runGit(command: GitCommand, input?: GitInput): Promise<string[]> {
  return linesOf(await buffer(streamGit(command, input)));
}

/** Like `streamGit`, for a command whose exit status 1 is an answer, such as "no match", and not a failure. */
export async function* streamAnswer(command: GitCommand, onNo?: () => void): AsyncGenerator<Buffer> {
  try {
    yield* streamGit(command);
  } catch (error) {
    if (!isGitRefusal(error) || error.exit.code !== 1) throw error;
    onNo?.();
  }
}

/** Like `runGit`, for such a command. */
export async function askGit(command: GitCommand): Promise<string[]> {
  return linesOf(await buffer(streamAnswer(command)));
}

function linesOf(output: Buffer): string[] {
  return output.toString('latin1').split('\n').slice(0, -1);
}

export function asLines(lines: Iterable<string>): string {
  return Array.from(lines, (line) => `${line}\n`).join('');
}

/** The system's Git version. Throws if it is too old. */
export async function checkGitVersion(): Promise<string> {
  const [line = ''] = await runGit({ args: ['version'] });
  const version = line.replace('git version ', '');
  const [major = 0, minor = 0] = version.split('.').map(Number);
  if (!(major > 2 || (major === 2 && minor >= 39)))
    throw new Error(`Git 2.39 or later is needed, and this is ${version}`);
  return version;
}
