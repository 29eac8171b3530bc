import { execFile } from 'node:child_process';
import { mkdtempSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Shells } from './shells.js';

export const ZERO = '0'.repeat(40);

export const GIT_ENV = {
  PATH: process.env.PATH,
  NODE_OPTIONS: process.env.TEST_NODE_OPTIONS,
  LC_ALL: 'C',
  GIT_CONFIG_NOSYSTEM: '1',
  GIT_CONFIG_GLOBAL: '/dev/null',
  GIT_TERMINAL_PROMPT: '0',
  GIT_AUTHOR_NAME: 'Test',
  GIT_AUTHOR_EMAIL: 'test@example.com',
  GIT_AUTHOR_DATE: '1700000000 +0000',
  GIT_COMMITTER_NAME: 'Test',
  GIT_COMMITTER_EMAIL: 'test@example.com',
  GIT_COMMITTER_DATE: '1700000000 +0000',
};

/** Object IDs by the names of their refs. */
export type Refs = Record<string, string>;

export interface RunOptions {
  cwd?: string;
  env?: Record<string, string | undefined>;
  input?: string | Buffer;
  /** With `buffer`, standard output is a Buffer. */
  encoding?: BufferEncoding | 'buffer';
}

export interface Outcome<Output = string> {
  /** The exit status, the signal that ended the program, or the error that kept it from starting. */
  code: number | string | undefined;
  stdout: Output;
  stderr: string;
}

/** A program's arguments, of which the last may be options. */
export type Arguments<Options = RunOptions> = string[] | [...string[], Options];

export function splitArguments<Options extends object>(all: Arguments<Options>): [string[], Partial<Options>] {
  const last = all.at(-1);
  return typeof last === 'object' ? [all.slice(0, -1) as string[], last] : [all as string[], {}];
}

/** Vitest ends its workers. In any other program the shells would keep Node running. */
const shells = process.env.VITEST ? new Shells(GIT_ENV) : undefined;

/** Git commands that start a transport. If Git fails, that process can outlive it, and write to its output later. */
const REMOTE = /^(archive|clone|fetch|fetch-pack|ls-remote|pull|push|send-pack|submodule)$/;

/** Runs a program to its end, whatever its exit status. Output is latin1, so that no byte is lost. */
export function run<Output extends string | Buffer = string>(
  program: string,
  args: string[],
  { cwd, env, input = '', encoding = 'latin1' }: RunOptions = {},
): Promise<Outcome<Output>> {
  if (shells && program === 'git' && !args.some((arg) => REMOTE.test(arg)) && input === '' && encoding === 'latin1')
    return shells.run(cwd ?? process.cwd(), [program, ...args], env) as Promise<Outcome<Output>>;
  return new Promise((resolve) => {
    const options = { cwd, env: { ...GIT_ENV, ...env }, encoding, maxBuffer: 2 ** 29 };
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout: stdout as Output, stderr: String(stderr) });
    });
    child.stdin?.on('error', () => {}).end(input, 'latin1');
  });
}

/** A Git repository on disk: a client's clone, a plain bare repository, or a replica. */
export class Repo {
  constructor(readonly dir: string) {}

  static async init(parent: string, ...options: string[]): Promise<Repo> {
    const repo = new Repo(mkdtempSync(join(parent, 'repo-')));
    await repo.git('init', '-q', '-b', 'main', ...options);
    return repo;
  }

  static async clone(parent: string, url: string, ...options: string[]): Promise<Repo> {
    const repo = new Repo(mkdtempSync(join(parent, 'clone-')));
    await repo.git('clone', '-q', ...options, url, '.');
    return repo;
  }

  /** The last argument may be options for `run`. */
  try(...all: Arguments): Promise<Outcome> {
    const [args, options] = splitArguments<RunOptions>(all);
    return run('git', args, { cwd: this.dir, ...options });
  }

  /** Throws unless Git succeeds. Returns its output, trimmed if it is text. */
  async git(...args: Arguments): Promise<string> {
    const { code, stdout, stderr } = await this.try(...args);
    if (code !== 0) throw new Error(`git ${args.join(' ')} exited with ${code}: ${stderr}`);
    return typeof stdout === 'string' ? stdout.trim() : stdout;
  }

  /** Commits a file whose content is `content`, and returns the commit. */
  async commit(content: string | Buffer, file = 'file'): Promise<string> {
    writeFileSync(join(this.dir, file), content);
    await this.git('add', file);
    await this.git(
      '-c',
      'maintenance.auto=false',
      'commit',
      '-q',
      '-m',
      typeof content === 'string' ? content.slice(0, 50) : file,
    );
    return this.#looseHead() ?? this.git('rev-parse', 'HEAD');
  }

  /** Saves a process when `HEAD` names a loose ref, as it does after a commit in an ordinary clone. */
  #looseHead(): string | undefined {
    const read = (file: string) => readFileSync(join(this.dir, '.git', file), 'utf8').trim();
    try {
      return /^[0-9a-f]{40,64}$/.exec(read(read('HEAD').replace('ref: ', '')))?.[0];
    } catch {
      return undefined;
    }
  }

  async refs(): Promise<Refs> {
    const lines = (await this.git('for-each-ref', '--format=%(refname) %(objectname)')).split('\n').filter(Boolean);
    return Object.fromEntries(lines.map((line) => line.split(' ')));
  }

  /** For a replica. `git fsck` fails on a pack that a merge removes under it, so such a run is not counted. */
  async fsck(...options: string[]): Promise<Outcome> {
    const packs = () => readdirSync(join(this.dir, 'objects/pack'));
    for (;;) {
      const before = packs();
      const result = await this.try('fsck', '--no-dangling', ...options);
      if (result.code === 0 || packs().join() === before.join()) return result;
    }
  }

  async has(oid: string): Promise<boolean> {
    return (await this.try('cat-file', '-e', oid)).code === 0;
  }

  /** Changes a replica behind its node's back, past the hook that guards it. */
  tamper(...args: Arguments): Promise<string> {
    return this.git('-c', 'core.hooksPath=/dev/null', ...args);
  }
}
