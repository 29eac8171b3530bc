import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { tmpdir } from 'node:os';
import { dirname, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { vi } from 'vitest';
import { scriptOf } from '../helpers/server.js';

export const MAIN = fileURLToPath(new URL('../../dist/cli/main.js', import.meta.url));

/** Nothing of the developer's own cluster, Git configuration, proxy or certificates may reach a test. */
const ENV = {
  ...Object.fromEntries(
    Object.entries(process.env).filter(([name]) => !/^(COMITIA_|GIT_|npm_|NODE_EXTRA_CA_CERTS)|_proxy$/i.test(name)),
  ),
  NODE_OPTIONS: process.env.TEST_NODE_OPTIONS,
  GIT_CONFIG_GLOBAL: '/dev/null',
  GIT_CONFIG_NOSYSTEM: '1',
  GIT_TERMINAL_PROMPT: '0',
  GIT_AUTHOR_NAME: 'Test',
  GIT_AUTHOR_EMAIL: 'test@example.com',
  GIT_COMMITTER_NAME: 'Test',
  GIT_COMMITTER_EMAIL: 'test@example.com',
};

export function eventually(check) {
  return vi.waitFor(check, { timeout: 60_000, interval: 50 });
}

/** A zombie has ended: a container may have no init to collect it. */
export function isAlive(pid) {
  try {
    process.kill(pid, 0);
    return process.platform !== 'linux' || !/\) Z /.test(readFileSync(`/proc/${pid}/stat`, 'utf8'));
  } catch {
    return false;
  }
}

/** A temporary folder, and the processes and servers that a test starts in it. `close` ends them all. */
export class Sandbox {
  dir = realpathSync(mkdtempSync(join(tmpdir(), 'comitia-cli-')));
  /** Added to the environment of every process. */
  env = {};
  #runs = [];
  #servers = [];

  path(...names) {
    return join(this.dir, ...names);
  }

  write(name, content) {
    mkdirSync(dirname(this.path(name)), { recursive: true });
    writeFileSync(this.path(name), content);
    return this.path(name);
  }

  read(name) {
    return readFileSync(this.path(name), 'utf8');
  }

  /** Standard input stays open unless `input` is given, so a command that reads it without need hangs. */
  spawn(command, args, { env, cwd = this.dir, input } = {}) {
    const child = spawn(command, args, { cwd, env: { ...ENV, ...this.env, ...env } });
    const run = { child, stdout: '', stderr: '' };
    for (const stream of ['stdout', 'stderr']) {
      child[stream].setEncoding('utf8').on('data', (text) => {
        run[stream] += text;
      });
    }
    if (input !== undefined) child.stdin.end(input);
    run.done = once(child, 'close').then(([status]) => ({ status, stdout: run.stdout, stderr: run.stderr }));
    /** Waits until the process has printed `pattern`, and fails at once if it ends first. */
    run.printed = (pattern) =>
      new Promise((resolve, reject) => {
        const check = () => {
          const match = pattern.exec(run.stdout + run.stderr);
          if (match) resolve(match);
        };
        child.stdout.on('data', check);
        child.stderr.on('data', check);
        check();
        run.done.then(
          () => reject(new Error(`ended without printing ${pattern}:\n${run.stdout}${run.stderr}`)),
          reject,
        );
      });
    run.signal = (signal) => {
      child.kill(signal);
      return run.done;
    };
    this.#runs.push(run);
    return run;
  }

  start(args, options) {
    return this.spawn(process.execPath, [scriptOf(), ...args], options);
  }

  comitia(args, options) {
    return this.start(args, options).done;
  }

  /** The output of a command that has to succeed, run with `--json`. */
  async json(args, options) {
    const { status, stdout, stderr } = await this.comitia([...args, '--json'], options);
    if (status !== 0) throw new Error(`comitia ${args.join(' ')}: ${stdout}${stderr}`);
    return JSON.parse(stdout);
  }

  async git(args, options) {
    const { status, stdout, stderr } = await this.spawn('git', args, options).done;
    if (status !== 0) throw new Error(`git ${args.join(' ')}: ${stderr}`);
    return stdout.trim();
  }

  /** Adds a commit to the repository in the sandbox's own folder, and returns its ID. */
  async commit(message) {
    await this.git(['init', '-q', '-b', 'main']);
    await this.git(['commit', '-q', '--allow-empty', '-m', message]);
    return this.git(['rev-parse', 'HEAD']);
  }

  /** Starts a node or a coordinator on a free port, and waits until it listens. */
  async server(args, options) {
    const run = this.start([...args, '--listen', '127.0.0.1:0'], options);
    const [line] = await run.printed(/^.*"msg":"listening".*\n/m);
    const { address, grpcAddress } = JSON.parse(line);
    return Object.assign(run, { address, grpcAddress });
  }

  async up(args = [], options = {}) {
    const run = this.start(['up', '--listen', '127.0.0.1:0', ...args], options);
    const [, url] = await run.printed(/ready at (\S+),.* status.*\n\n/s);
    return Object.assign(run, { url });
  }

  /** Serves HTTP on a free port, and returns the URL. */
  async serve(handler) {
    const server = createServer(handler).listen(0, '127.0.0.1');
    this.#servers.push(server);
    await once(server, 'listening');
    return `http://127.0.0.1:${server.address().port}`;
  }

  async close() {
    for (const server of this.#servers) server.close().closeAllConnections();
    for (const run of this.#runs.toReversed()) await run.signal('SIGTERM');
    rmSync(this.dir, { recursive: true, force: true });
  }
}
