import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { findProgram } from './find-program.js';
import { freePort } from './ports.js';
import { until } from './wait.js';

/** PostgreSQL refuses to run as root. */
export const USER = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;

const pathOf = (program: string) => findProgram(program) ?? program;

/** A real server in a temporary folder, on a free loopback port. Guard its tests with `testNeeding('postgres')`. */
export class Postgres {
  dir = mkdtempSync(join(tmpdir(), 'comitia-postgres-'));
  port = 0;
  exited?: Promise<unknown>;
  #child?: ChildProcess;
  #databases = 0;
  #frozen: number[] = [];

  constructor() {
    if (USER) chownSync(this.dir, USER.uid, USER.gid);
  }

  /** Nothing, if PostgreSQL is not installed. */
  static async start(): Promise<Postgres | undefined> {
    if (!findProgram('postgres')) return undefined;
    const server = new Postgres();
    await server.#run(pathOf('initdb'), '--no-sync', '--auth=trust', '--username=comitia', '-E', 'UTF8', 'data');
    server.port = await freePort();
    await server.start();
    return server;
  }

  async start(): Promise<void> {
    const settings = ['listen_addresses=127.0.0.1', 'unix_socket_directories=', 'shared_buffers=16MB'];
    const args = ['-D', 'data', '-p', String(this.port), ...settings.flatMap((setting) => ['-c', setting])];
    this.#child = spawn(pathOf('postgres'), args, { ...USER, cwd: this.dir, stdio: 'ignore' });
    this.exited = once(this.#child, 'exit');
    await until('PostgreSQL answers', () => this.query('postgres', 'select'), 60_000);
  }

  /** Starts a copy that follows this server, and that every commit here waits for. */
  async startStandby(): Promise<Postgres> {
    const standby = new Postgres();
    const source = `host=127.0.0.1 port=${this.port} user=comitia`;
    await standby.#run(pathOf('pg_basebackup'), '--no-sync', '--checkpoint=fast', '-R', '-d', source, '-D', 'data');
    standby.port = await freePort();
    await standby.start();
    await this.configure({ synchronous_standby_names: '*' });
    const streaming = "select from pg_stat_replication where sync_state = 'sync'";
    await until('the standby follows', async () => (await this.query('postgres', streaming)).length > 0);
    return standby;
  }

  async promote(): Promise<void> {
    await this.query('postgres', 'select pg_promote()');
  }

  /** Changes settings that need no restart. */
  async configure(settings: Record<string, string>): Promise<void> {
    for (const [name, value] of Object.entries(settings)) {
      await this.query('postgres', `alter system set ${name} = '${value}'`);
      await this.query('postgres', 'select pg_reload_conf()');
      await until(`${name} is set`, async () => (await this.query('postgres', `show ${name}`))[0]?.[name] === value);
    }
  }

  /** Writes a file that only the server may read, and returns its path. */
  write(name: string, content: string | Buffer): string {
    const path = join(this.dir, name);
    writeFileSync(path, content, { mode: 0o600 });
    if (USER) chownSync(path, USER.uid, USER.gid);
    return path;
  }

  /** Stops the server and its children, which do not share its process group. */
  freeze(): void {
    const pid = Number(this.#child?.pid);
    process.kill(pid, 'SIGSTOP');
    // A stopped parent reaps no child, so these IDs stay valid until the parent is thawed, last.
    const children = readFileSync(`/proc/${pid}/task/${pid}/children`, 'latin1').match(/\d+/g) ?? [];
    for (const child of children) process.kill(Number(child), 'SIGSTOP');
    this.#frozen = [...children.map(Number), pid];
  }

  thaw(): void {
    for (const pid of this.#frozen.splice(0)) process.kill(pid, 'SIGCONT');
  }

  /** As in a crash: no checkpoint, and every connection breaks. */
  async kill(): Promise<void> {
    this.thaw();
    this.#child?.kill('SIGQUIT');
    await this.exited;
  }

  async stop(): Promise<void> {
    await this.kill();
    rmSync(this.dir, { recursive: true, force: true });
  }

  /** Copies the files of the stopped server. Returns the way to put them back, while it is stopped again. */
  async snapshot(): Promise<() => Promise<void>> {
    await this.#run('cp', '-a', 'data', 'snapshot');
    return async () => {
      rmSync(join(this.dir, 'data'), { recursive: true });
      await this.#run('mv', 'snapshot', 'data');
    };
  }

  /** The URL of a new, empty database. */
  async database(): Promise<string> {
    const name = `store${++this.#databases}`;
    await this.query('postgres', `create database ${name}`);
    return this.url(name);
  }

  url(database: string): string {
    return `postgres://comitia@127.0.0.1:${this.port}/${database}`;
  }

  async query(database: string, sql: string): Promise<Record<string, unknown>[]> {
    const client = new pg.Client(database.includes('://') ? database : this.url(database));
    await client.connect();
    try {
      return (await client.query(sql)).rows;
    } finally {
      await client.end();
    }
  }

  #run(program: string, ...args: string[]) {
    return promisify(execFile)(program, args, { ...USER, cwd: this.dir, env: { PATH: process.env.PATH } });
  }
}
