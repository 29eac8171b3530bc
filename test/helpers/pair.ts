import type { WriteAnswer } from '../../dist/api/types.js';
import { Cluster, TOKEN } from './cluster.js';
import { Postgres } from './postgres.js';
import type { Server } from './server.js';
import { until } from './wait.js';

/** A cluster on PostgreSQL with two coordinators. `writer` makes the repositories, so `sender` forwards to it. */
export class Pair {
  cluster!: Cluster;
  writer!: Server;
  sender!: Server;

  private constructor(readonly postgres: Postgres) {}

  /** Nothing, if PostgreSQL is not installed. `args` go to the coordinators, and by default to the nodes too. */
  static async start(args: string[] = [], nodeArgs = args): Promise<Pair | undefined> {
    const postgres = await Postgres.start();
    if (!postgres) return undefined;
    const pair = new Pair(postgres);
    try {
      pair.cluster = await Cluster.start({ store: await postgres.database(), args, nodeArgs });
      pair.writer = pair.cluster.coordinator;
      pair.sender = await pair.cluster.startCoordinator(args);
    } catch (error) {
      await pair.stop();
      throw error;
    }
    return pair;
  }

  stop() {
    return Promise.all([this.cluster?.stop(), this.postgres.stop()]);
  }

  gitUrl(name: string, { address }: Server, scheme = 'http'): string {
    return `${scheme}://x:${TOKEN}@${address}/${name}.git`;
  }

  /** `{generation, epoch, writer}`, as the store has them. */
  async stored(name: string) {
    const sql = `select generation::int, epoch, writer from repositories where name = '${name}'`;
    return (await this.postgres.query(this.cluster.store, sql))[0];
  }

  /** Starts a coordinator that a test has left dead, and waits until each can ask the other for a trace. */
  async reunite(): Promise<void> {
    const { cluster, writer, sender } = this;
    for (const coordinator of [writer, sender]) {
      if (coordinator.isRunning) coordinator.signal('SIGCONT');
      else await coordinator.start();
    }
    for (const [one, other] of [
      [writer, sender],
      [sender, writer],
    ] as const) {
      const name = `greeting-${crypto.randomUUID()}`;
      await cluster.ok('POST', '/repos', { name }, {}, one);
      const updates = [{ ref: 'refs/heads/none', new: '0'.repeat(40) }];
      const { transaction } = await cluster.ok<WriteAnswer>('POST', `/repos/${name}/refs`, { updates }, {}, one);
      await until('the coordinators reach each other', () =>
        cluster.ok('GET', `/transactions/${transaction}`, undefined, {}, other),
      );
    }
  }
}
