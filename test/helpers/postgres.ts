import { type ChildProcess, execFile, spawn } from 'node:child_process';
import { once } from 'node:events';
import { chownSync, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { promisify } from 'node:util';
import pg from 'pg';
import { findProgram } from './find-program.js';
import { freePort } from './ports.js';
import { until } from './wait.js';

/** PostgreSQL refuses to run as root. */
const USER = process.getuid?.() === 0 ? { uid: 65534, gid: 65534 } : undefined;

const pathOf = (program: string) => findProgram(program) ?? program;

/** A real server in a temporary folder, on a free loopback port. Guard its tests with `testNeeding('postgres')`. */
export class Postgres {
  dir = mkdtempSync(join(tmpdir(), 'comitia-postgres-'));
  port = 0;
  exited?: Promise<unknown>;
  #child?: ChildProcess;
  #databases = 0;

  /** Nothing, if PostgreSQL is not installed. */
  static async start(): Promise<Postgres | undefined> {
    if (!findProgram('postgres')) return undefined;
    const server = new Postgres();
    if (USER) chownSync(server.dir, USER.uid, USER.gid);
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

  /** As in a crash: no checkpoint, and every connection breaks. */
  async kill(): Promise<void> {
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
