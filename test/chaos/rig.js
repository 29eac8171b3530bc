import { Cluster } from '../helpers/cluster.js';
import { Link } from '../helpers/link.js';
import { until } from '../helpers/wait.js';

/** A store, three nodes and two coordinators. Comitia's processes reach each other through links that can be cut. */
export class Rig {
  coordinators = [];
  /** Each has `from` and `to`: a server, or the store's `postgres`. */
  links = [];

  /** `store` is a `SingleStore` or a `PatroniStore`. */
  constructor(store) {
    this.store = store;
  }

  async start() {
    await this.store.start();
    this.cluster = await Cluster.start({ coordinator: false });
    this.nodes = this.cluster.nodes;
    for (const name of ['coordinator-1', 'coordinator-2']) await this.#startCoordinator(name);
    const [first, second] = this.coordinators;
    [first.door.from, second.door.from] = [second, first];
    this.cluster.coordinator = first;
  }

  async stop() {
    await Promise.all([this.cluster?.stop(), this.store.stop()]);
    for (const link of this.links) link.close();
  }

  get servers() {
    return [...this.nodes, ...this.coordinators];
  }

  /** The coordinator that the store names as a repository's writer, if it names one. */
  async writerOf({ id }) {
    const [{ writer }] = await this.store.query(`select writer from repositories where id = '${id}'`);
    return this.coordinators.find(({ door }) => door.address === writer);
  }

  /** Waits until the store is whole, and each coordinator has found that the cluster could lose any one node. */
  async recovered() {
    await this.store.recovered();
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
    const firstOwnLink = this.links.length;
    const storeUrl = await this.store.url((to, target) => this.#link(to, target));
    const toNodes = await Promise.all(this.nodes.map((node) => this.#link(node, () => node.address)));
    coordinator = await this.cluster.startCoordinator(
      ['--advertise', door.address],
      storeUrl,
      (node) => toNodes.find(({ to }) => to === node).address,
    );
    door.to = coordinator;
    for (const link of this.links.slice(firstOwnLink)) link.from = coordinator;
    this.coordinators.push(Object.assign(coordinator, { name, door }));
  }

  async #link(to, target) {
    const link = Object.assign(await Link.start(target), { to });
    this.links.push(link);
    return link;
  }
}
