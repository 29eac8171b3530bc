/** The two servers that are compared. Both answer on loopback, and keep their repositories on the same disk. */

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { GIT_ENV, Repo } from '../.build/helpers/git.js';
import { Link } from '../.build/helpers/link.js';
import { freePort } from '../.build/helpers/ports.js';
import { descendants } from '../.build/helpers/processes.js';
import { BIN } from '../.build/helpers/server.js';
import { until } from '../.build/helpers/wait.js';
import { call, TOKEN } from './client.js';

const TICK_MS = 10;
const running = new Set();
export const SCRATCH = mkdtempSync(join(tmpdir(), 'comitia-bench-'));
process.on('exit', () => {
  for (const child of running) child.kill('SIGKILL');
  rmSync(SCRATCH, { recursive: true, force: true, maxRetries: 10 });
});

class Server {
  dir = mkdtempSync(join(SCRATCH, 'server-'));
  children = [];
  #repositories = 0;

  launch(program, args, env) {
    const log = openSync(join(this.dir, 'log'), 'a');
    const child = spawn(program, args, { cwd: this.dir, env: { ...GIT_ENV, ...env }, stdio: ['ignore', log, log] });
    running.add(child.on('exit', () => running.delete(child)));
    this.children.push(child);
  }

  /** Returns the URL of a new, empty repository. */
  async create() {
    const name = `repo-${++this.#repositories}`;
    await this.make(name);
    return `${this.url}/${name}.git`;
  }

  cpuMs() {
    return this.cpuMsByProcess().reduce((sum, ms) => sum + ms, 0);
  }

  /** Of each of its processes, in the order of their starts, with all its children, living or ended. */
  cpuMsByProcess() {
    const families = this.children.map(({ pid }) => [pid, ...descendants(pid).map((child) => child.pid)]);
    const ticks = (pid) => {
      try {
        return readFileSync(`/proc/${pid}/stat`, 'latin1').split(') ')[1].split(' ').slice(11, 15).map(Number);
      } catch {
        return [];
      }
    };
    return families.map((pids) => pids.flatMap(ticks).reduce((sum, count) => sum + count * TICK_MS, 0));
  }

  memoryMb() {
    const resident = ({ pid }) => /VmRSS:\s+(\d+)/.exec(readFileSync(`/proc/${pid}/status`, 'latin1'))[1] / 1024;
    return this.children.reduce((sum, child) => sum + resident(child), 0);
  }

  /** Waits until it has used next to no CPU for `seconds`, so that its background work counts against nobody else. */
  async quiet(seconds = 1) {
    for (let calm = 0, before = this.cpuMs(), waited = 0; calm < seconds * 2 && waited < 600; waited++) {
      await sleep(500);
      const now = this.cpuMs();
      calm = now - before <= 50 ? calm + 1 : 0;
      before = now;
    }
  }

  /** The last to be started ends first. */
  async stop() {
    for (const child of this.children.splice(0).reverse()) {
      if (running.has(child) && child.kill()) await once(child, 'exit');
    }
  }
}

/** A coordinator on SQLite and three nodes, with every option at its default. */
export class Comitia extends Server {
  name = 'comitia';
  #links = [];

  /** With `roundTripMs`, the coordinator reaches each node through a proxy that adds this delay. */
  async start({ roundTripMs } = {}) {
    const env = { COMITIA_CLUSTER_SECRET: TOKEN, COMITIA_ADMIN_TOKEN: TOKEN };
    const profile = process.env.BENCH_PROFILE ? ['--cpu-prof', `--cpu-prof-dir=${process.env.BENCH_PROFILE}`] : [];
    const nodes = [];
    for (const name of ['node-1', 'node-2', 'node-3']) {
      const address = `127.0.0.1:${await freePort()}`;
      mkdirSync(join(this.dir, name), { recursive: true });
      this.launch(process.execPath, [...profile, BIN, 'node', '--name', name, '--dir', name, '--listen', address], env);
      const link = roundTripMs === undefined ? undefined : await Link.start(() => address);
      if (link) this.#links.push(Object.assign(link, { delayMs: roundTripMs / 2 }));
      nodes.push('--node', `${name}=${link?.address ?? address}`);
    }
    const address = `127.0.0.1:${await freePort()}`;
    this.url = `http://${address}`;
    const args = ['coordinator', '--store', 'store.db', '--listen', address, ...nodes];
    this.launch(process.execPath, [...profile, BIN, ...args], env);
    await until('Comitia takes a write', () => this.create());
    return this;
  }

  async stop() {
    await super.stop();
    for (const link of this.#links.splice(0)) link.close();
  }

  make(name) {
    return call('POST', `${this.url}/api/v1/repos`, { name });
  }

  pack(url) {
    return call('POST', `${apiOf(url)}/optimize`, {});
  }
}

export function apiOf(gitUrl) {
  return gitUrl.replace(/([^/]+)\.git$/, 'api/v1/repos/$1');
}

/** `git-http-backend` behind lighttpd. It syncs and checks what it is sent, and asks for no password. */
export class Baseline extends Server {
  name = 'baseline';

  async start() {
    const port = await freePort();
    const backend = join(await new Repo(this.dir).git('--exec-path'), 'git-http-backend');
    const env = { ...GIT_ENV, GIT_PROJECT_ROOT: this.dir, GIT_HTTP_EXPORT_ALL: '1' };
    const config = [
      'server.modules = ("mod_alias", "mod_setenv", "mod_cgi")',
      `server.bind = "127.0.0.1"\nserver.port = ${port}\nserver.document-root = "${this.dir}"`,
      `server.upload-dirs = ("${this.dir}")\nserver.stream-response-body = 2`,
      `alias.url = ("/git" => "${backend}")\ncgi.assign = ("" => "")`,
      `setenv.set-environment = (${Object.entries(env).map(([name, value]) => `"${name}" => "${value}"`)})`,
    ];
    writeFileSync(join(this.dir, 'lighttpd.conf'), `${config.join('\n')}\n`);
    this.launch('lighttpd', ['-D', '-f', 'lighttpd.conf'], { PATH: `${process.env.PATH}:/usr/sbin` });
    this.url = `http://127.0.0.1:${port}/git`;
    await until('lighttpd answers', () => fetch(this.url));
    return this;
  }

  async make(name) {
    await new Repo(this.dir).git('init', '-q', '--bare', '-b', 'main', `${name}.git`);
    const settings = { 'core.fsync': 'committed,reference', 'receive.fsckObjects': 'true', 'http.receivepack': 'true' };
    for (const setting of Object.entries(settings)) await this.repoAt(`${name}.git`).git('config', ...setting);
  }

  repoAt(url) {
    return new Repo(join(this.dir, url.split('/').at(-1)));
  }

  pack(url) {
    return this.repoAt(url).git('gc', '-q');
  }
}
