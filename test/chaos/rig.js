import { Cluster } from '../helpers/cluster.js';
import { Link } from '../helpers/link.js';
import { Postgres } from '../helpers/postgres.js';
import { until } from '../helpers/wait.js';

/** PostgreSQL, three nodes and two coordinators. Every connection between them goes through a link that can be cut. */
export class Rig {
  coordinators = [];
  /** Each has `from` and `to`: a server, or `postgres`. */
  links = [];

  async start() {
    this.postgres = await Postgres.start();
    if (!this.postgres) throw new Error('PostgreSQL is not installed');
    this.store = await this.postgres.database();
    this.cluster = await Cluster.start({ coordinator: false });
    this.nodes = this.cluster.nodes;
    for (const name of ['coordinator-1', 'coordinator-2']) await this.#startCoordinator(name);
    const [first, second] = this.coordinators;
    [first.door.from, second.door.from] = [second, first];
    this.cluster.coordinator = first;
  }

  async stop() {
    await Promise.all([this.cluster?.stop(), this.postgres?.stop()]);
    for (const link of this.links) link.close();
  }

  get servers() {
    return [...this.nodes, ...this.coordinators];
  }

  /** The coordinator that the store names as a repository's writer, if it names one. */
  async writerOf({ id }) {
    const [{ writer }] = await this.postgres.query(this.store, `select writer from repositories where id = '${id}'`);
    return this.coordinators.find(({ door }) => door.address === writer);
  }

  /** Waits until each coordinator has found that the cluster could lose any one node. */
  async recovered() {
    for (const coordinator of this.coordinators) {
      await until(`${coordinator.name} finds every node healthy and current`, async () => {
        const { nodes } = await this.cluster.ok('GET', '/cluster', undefined, {}, coordinator);
        return nodes.every(({ healthy, safeToStop }) => healthy && safeToStop);
      });
    }
  }

  async #startCoordinator(name) {
    let coordinator;
    const door = await this.#link(undefined, () => coordinator?.address);
    const toStore = await this.#link(this.postgres, () => `127.0.0.1:${this.postgres.port}`);
    const toNodes = await Promise.all(this.nodes.map((node) => this.#link(node, () => node.address)));
    coordinator = await this.cluster.startCoordinator(
      ['--advertise', door.address],
      Object.assign(new URL(this.store), { host: toStore.address }).href,
      (node) => toNodes.find(({ to }) => to === node).address,
    );
    door.to = coordinator;
    for (const link of [toStore, ...toNodes]) link.from = coordinator;
    this.coordinators.push(Object.assign(coordinator, { name, door }));
  }

  async #link(to, target) {
    const link = Object.assign(await Link.start(target), { to });
    this.links.push(link);
    return link;
  }
}
