import { execFile } from 'node:child_process';
import { mkdtempSync, readdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';

export const ZERO = '0'.repeat(40);

export const GIT_ENV = {
  PATH: process.env.PATH,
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

/** Runs a program to its end, whatever its exit status. Output is latin1, so that no byte is lost. */
export function run(program, args, { cwd, env, input, encoding = 'latin1' } = {}) {
  return new Promise((resolve) => {
    const options = { cwd, env: { ...GIT_ENV, ...env }, encoding, maxBuffer: 2 ** 29 };
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      resolve({ code: error ? (error.code ?? error.signal) : 0, stdout, stderr: String(stderr) });
    });
    child.stdin.on('error', () => {}).end(input, 'latin1');
  });
}

/** A Git repository on disk: a client's clone, a plain bare repository, or a replica. */
export class Repo {
  constructor(dir) {
    this.dir = dir;
  }

  static async init(parent, ...options) {
    const repo = new Repo(mkdtempSync(join(parent, 'repo-')));
    await repo.git('init', '-q', '-b', 'main', ...options);
    return repo;
  }

  static async clone(parent, url, ...options) {
    const repo = new Repo(mkdtempSync(join(parent, 'clone-')));
    await repo.git('clone', '-q', ...options, url, '.');
    return repo;
  }

  /** The last argument may be options for `run`. */
  try(...args) {
    const options = typeof args.at(-1) === 'object' ? args.pop() : {};
    return run('git', args, { cwd: this.dir, ...options });
  }

  /** Throws unless Git succeeds. Returns its output, trimmed if it is text. */
  async git(...args) {
    const { code, stdout, stderr } = await this.try(...args);
    if (code !== 0) throw new Error(`git ${args.join(' ')} exited with ${code}: ${stderr}`);
    return typeof stdout === 'string' ? stdout.trim() : stdout;
  }

  /** Commits a file whose content is `content`, and returns the commit. */
  async commit(content, file = 'file') {
    writeFileSync(join(this.dir, file), content);
    await this.git('add', file);
    await this.git('commit', '-q', '-m', typeof content === 'string' ? content.slice(0, 50) : file);
    return this.git('rev-parse', 'HEAD');
  }

  /** `{name: oid}` */
  async refs() {
    const lines = (await this.git('for-each-ref', '--format=%(refname) %(objectname)')).split('\n').filter(Boolean);
    return Object.fromEntries(lines.map((line) => line.split(' ')));
  }

  /** For a replica. `git fsck` fails on a pack that a merge removes under it, so such a run is not counted. */
  async fsck(...options) {
    const packs = () => readdirSync(join(this.dir, 'objects/pack'));
    for (;;) {
      const before = packs();
      const result = await this.try('fsck', '--no-dangling', ...options);
      if (result.code === 0 || packs().join() === before.join()) return result;
    }
  }

  async has(oid) {
    return (await this.try('cat-file', '-e', oid)).code === 0;
  }

  /** Changes a replica behind its node's back, past the hook that guards it. */
  tamper(...args) {
    return this.git('-c', 'core.hooksPath=/dev/null', ...args);
  }
}
