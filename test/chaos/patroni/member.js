import { spawn } from 'node:child_process';
import { EventEmitter } from 'node:events';
import { mkdirSync, realpathSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { parseEnv } from 'node:util';
import { findProgram } from '../../helpers/find-program.js';
import { processes, signalIfAlive } from '../../helpers/processes.js';
import { shipped } from '../../helpers/shipped.js';
import { until } from '../../helpers/wait.js';

export const PASSWORD = 'chaos';
/** PostgreSQL refuses to run as root. */
export const USER = process.getuid() === 0 ? { uid: 65534, gid: 65534 } : undefined;

/** The line with which a server leaves recovery. A standby says "accept read-only connections" instead. */
const WRITABLE = /^(\S+ \S+) UTC \[\d+\] LOG: {2}database system is ready to accept connections/;
/** The shortest `retry_timeout` that Patroni documents, and the shortest `ttl` that its rule then allows. */
const QUICK_TIMINGS = [
  [/ ttl: \d+/g, ' ttl: 7'],
  [/ retry_timeout: \d+/g, ' retry_timeout: 3'],
];

/**
 * One machine's share of the store. Its parts are `etcd`, `patroni` and `postgres`, and each works in a folder of that
 * name. The folder tells which processes belong to a part, since PostgreSQL detaches itself from Patroni.
 *
 * Emits `writable` with the time at which PostgreSQL began to accept writes, on the clock of `performance.now()`.
 */
export class Member extends EventEmitter {
  logs = [];
  #etcdEnv;

  /** The member's address is `network` followed by its number. `root` has the certificates in its folder `tls`. */
  constructor(number, { root, network, shippedTimings }) {
    super();
    this.name = `node-${number}`;
    this.host = `${network}${number}`;
    this.dir = join(root, this.name);
    this.config = join(this.dir, 'patroni.yml');
    const everywhere = [
      [/node-(\d)\.example\.com/g, `${network}$1`],
      ['0.0.0.0', this.host],
      [/\/etc\/\w+\/tls/g, join(root, 'tls')],
    ];
    const etcd = shipped(
      'etcd.env',
      [/^(ETCD_NAME=|.*ADVERTISE.*)node-1/gm, `$1${this.name}`],
      ['/var/lib/etcd', join(this.dir, 'etcd')],
      ...everywhere,
    );
    const patroni = shipped(
      'patroni.yml',
      [/(name|connect_address): node-1/g, `$1: ${this.name}`],
      ['/usr/lib/postgresql/15/bin', dirname(realpathSync(findProgram('postgres')))],
      ['/var/lib/postgresql', join(this.dir, 'postgres')],
      // A file that does not exist. A real watchdog would reset this machine.
      ['/dev/watchdog', join(this.dir, 'no-watchdog')],
      ...everywhere,
      ...(shippedTimings ? [] : QUICK_TIMINGS),
    );
    for (const part of ['etcd', 'patroni', 'postgres']) mkdirSync(join(this.dir, part), { recursive: true });
    writeFileSync(this.config, patroni);
    this.#etcdEnv = parseEnv(etcd);
  }

  /** Starts etcd or Patroni. Only Patroni starts PostgreSQL. */
  start(...parts) {
    if (parts.includes('etcd')) this.#spawn('etcd', [], this.#etcdEnv);
    if (parts.includes('patroni')) {
      const secrets = { PATRONI_SUPERUSER_PASSWORD: PASSWORD, PATRONI_REPLICATION_PASSWORD: PASSWORD };
      this.#spawn('patroni', [this.config], secrets);
    }
  }

  /** Signals every process of these parts, including those that are forked meanwhile. */
  signal(name, ...parts) {
    const signalled = new Set();
    for (let fresh = this.#pids(parts); fresh.length > 0; ) {
      for (const pid of fresh) {
        signalled.add(pid);
        signalIfAlive(pid, name);
      }
      fresh = this.#pids(parts).filter((pid) => !signalled.has(pid));
    }
  }

  kill(...parts) {
    // Stopped first, so that no process sees another one die.
    this.signal('SIGSTOP', ...parts);
    this.signal('SIGKILL', ...parts);
  }

  async stop() {
    this.signal('SIGKILL', 'patroni', 'etcd');
    // Unlike SIGKILL, this lets PostgreSQL remove its shared memory.
    this.signal('SIGQUIT', 'postgres');
    this.signal('SIGCONT', 'postgres');
    await until(`${this.name} has stopped`, () => this.#pids(['patroni', 'etcd', 'postgres']).length === 0);
  }

  #pids(parts) {
    const folders = parts.map((part) => `${join(this.dir, part)}/`);
    return processes()
      .filter(({ cwd }) => folders.some((folder) => `${cwd}/`.startsWith(folder)))
      .map(({ pid }) => pid);
  }

  #spawn(program, args, env) {
    const child = spawn(findProgram(program), args, {
      ...USER,
      cwd: join(this.dir, program),
      env: { PATH: process.env.PATH, HOME: this.dir, TZ: 'UTC', ...env },
      stdio: ['ignore', 'pipe', 'pipe'],
    });
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', (msg) => {
        this.logs.push({ program, msg });
        const [, time] = WRITABLE.exec(msg) ?? [];
        if (time) this.emit('writable', Date.parse(`${time}Z`) - performance.timeOrigin);
      });
    }
  }
}
