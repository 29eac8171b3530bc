import { type ChildProcess, spawn } from 'node:child_process';
import { once } from 'node:events';
import { findProgram } from './find-program.js';
import { freePort } from './ports.js';
import { type Postgres, USER } from './postgres.js';
import { until } from './wait.js';

/** PgBouncer in transaction mode, in front of one server. Guard its tests with `testNeeding('pgbouncer')`. */
export class PgBouncer {
  constructor(
    readonly child: ChildProcess,
    readonly port: number,
  ) {}

  static async start(postgres: Postgres): Promise<PgBouncer> {
    const port = await freePort();
    const settings = [
      '[databases]',
      `* = host=127.0.0.1 port=${postgres.port}`,
      '[pgbouncer]',
      'listen_addr = 127.0.0.1',
      `listen_port = ${port}`,
      'unix_socket_dir =',
      'auth_type = trust',
      `auth_file = ${postgres.write('users.txt', '"comitia" ""\n')}`,
      'pool_mode = transaction',
      'server_login_retry = 0',
      // No transaction finds a session as an earlier one left it.
      'server_reset_query_always = 1',
    ];
    const file = postgres.write('pgbouncer.ini', `${settings.join('\n')}\n`);
    const child = spawn(findProgram('pgbouncer') ?? 'pgbouncer', [file], { ...USER, stdio: 'ignore' });
    const bouncer = new PgBouncer(child, port);
    await until('PgBouncer answers', () => postgres.query(bouncer.url(postgres.url('postgres')), 'select'));
    return bouncer;
  }

  /** Turns a URL of the server into one that leads through PgBouncer. */
  url(direct: string): string {
    return Object.assign(new URL(direct), { port: String(this.port) }).href;
  }

  async stop(): Promise<void> {
    if (this.child.kill('SIGKILL')) await once(this.child, 'exit');
  }
}
