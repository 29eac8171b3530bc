import { mkdirSync, mkdtempSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { Repo, run } from './git.js';
import { BIN, Server } from './server.js';
import { until } from './wait.js';

export const TOKEN = 'test-admin-token-0123456789';
export const GITALY_TOKEN = 'test-gitaly-token-0123456789';
export const SECRET = 'test-cluster-secret-0123456789';

let repositories = 0;

/** A coordinator and its nodes as real processes, on loopback. */
export class Cluster {
  dir = realpathSync(mkdtempSync(join(tmpdir(), 'comitia-test-')));
  store = join(this.dir, 'store.db');
  #coordinators = [];

  /**
   * `args` go to the coordinator and `nodeArgs` to the nodes. `nodeEnv(index, dir)` adds to a node's environment.
   * `store` is a PostgreSQL URL to use in place of an SQLite file. `launcher(name, dir)` is a server's `launcher`.
   * `bin` is the build that the servers start with.
   */
  static async start({
    store,
    nodes = 3,
    args = [],
    nodeArgs = [],
    nodeEnv = () => ({}),
    coordinator = true,
    launcher = () => [],
    bin = BIN,
  } = {}) {
    const cluster = Object.assign(new Cluster(), { launcher, bin });
    if (store) cluster.store = store;
    cluster.nodes = Array.from({ length: nodes }, (_, index) => {
      const name = `node-${index + 1}`;
      const dir = join(cluster.dir, name);
      mkdirSync(dir);
      const env = { COMITIA_CLUSTER_SECRET: SECRET, ...nodeEnv(index, cluster.dir) };
      return Object.assign(new Server(name, ['node', '--name', name, '--dir', dir, ...nodeArgs], env), {
        dir,
        bin,
        launcher: launcher(name, cluster.dir),
      });
    });
    try {
      await Promise.all(cluster.nodes.map((node) => node.start()));
      if (coordinator) cluster.coordinator = await cluster.startCoordinator(args);
    } catch (error) {
      await cluster.stop();
      throw error;
    }
    return cluster;
  }

  async startCoordinator(args = [], store = this.store, addressOf = (node) => node.address) {
    const nodes = this.nodes.flatMap((node) => ['--node', `${node.name}=${addressOf(node)}`]);
    const env = { COMITIA_CLUSTER_SECRET: SECRET, COMITIA_ADMIN_TOKEN: TOKEN, COMITIA_GITALY_TOKEN: GITALY_TOKEN };
    const coordinator = new Server('coordinator', ['coordinator', '--store', store, ...nodes, ...args], env);
    coordinator.launcher = this.launcher(coordinator.name, this.dir);
    coordinator.bin = this.bin;
    this.#coordinators.push(coordinator);
    await coordinator.start();
    return coordinator;
  }

  async stop() {
    await Promise.all([...this.#coordinators, ...this.nodes].map((server) => server.kill()));
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 10 });
  }

  get url() {
    return `http://${this.coordinator.address}`;
  }

  gitUrl(name) {
    return `http://x:${TOKEN}@${this.coordinator.address}/${name}.git`;
  }

  /** `path` follows `/api/v1`. Returns `{status, body, headers}`. */
  async api(method, path, body, headers = {}, coordinator = this.coordinator) {
    const response = await fetch(`http://${coordinator.address}/api/v1${path}`, {
      method,
      headers: {
        authorization: `Bearer ${TOKEN}`,
        ...(body === undefined ? {} : { 'content-type': 'application/json' }),
        ...headers,
      },
      body: typeof body === 'string' || body === undefined ? body : JSON.stringify(body),
    });
    return { status: response.status, body: await response.json(), headers: response.headers };
  }

  /** Throws unless the answer is a success, and returns its body. */
  async ok(method, path, ...rest) {
    const { status, body } = await this.api(method, path, ...rest);
    if (status >= 300) throw new Error(`${method} ${path} answered ${status}: ${JSON.stringify(body)}`);
    return body;
  }

  /** Runs a client command. The last argument may be options for `run`, and `bin` for another build. */
  cli(...args) {
    const { env, bin = BIN, ...options } = typeof args.at(-1) === 'object' ? args.pop() : {};
    const settings = { COMITIA_URL: this.url, COMITIA_TOKEN: TOKEN, ...env };
    return run(process.execPath, [bin, ...args], { cwd: this.dir, encoding: 'utf8', env: settings, ...options });
  }

  /** A new repository with two commits on `main`, current on every node that is up, and a clone of it. */
  async seed(...initOptions) {
    const name = `repo-${++repositories}`;
    const client = await Repo.init(this.dir, ...initOptions);
    const commits = [await client.commit('one'), await client.commit('two')];
    await client.git('remote', 'add', 'origin', this.gitUrl(name));
    await client.git('push', '-q', 'origin', 'main');
    await this.settled(name);
    return { name, path: `/repos/${name}`, client, commits };
  }

  /** `{name: oid}`, as the API lists them. */
  async refs(name) {
    const { refs } = await this.ok('GET', `/repos/${encodeURIComponent(name)}/refs`);
    return Object.fromEntries(
      refs.map(({ ref, refBase64, oid }) => [
        Buffer.from(ref ?? refBase64, ref ? 'utf8' : 'base64').toString('latin1'),
        oid,
      ]),
    );
  }

  /** Waits until the replica on every running node is current. Returns the replicas on disk, in the nodes' order. */
  async settled(name, timeoutMs) {
    const nodeOf = (replica) => this.nodes.find((node) => node.name === replica.node);
    const { replicas } = await until(
      `the replicas of ${name} are current`,
      async () => {
        const view = await this.ok('GET', `/repos/${encodeURIComponent(name)}`);
        const lagging = view.replicas.filter((replica) => replica.state !== 'current' && nodeOf(replica).isRunning);
        if (lagging.length > 0) throw new Error(JSON.stringify(lagging));
        return view;
      },
      timeoutMs,
    );
    return replicas.map((replica) => new Repo(join(nodeOf(replica).dir, replica.path)));
  }

  /**
   * Waits until no quarantine and no lock file of Git is left on any node. A test that kills a node names its own
   * `replicas`: the kill may cut short background work on another replica, which keeps its locks until it is next opened.
   */
  tidy(replicas = this.nodes) {
    const filesIn = (folders) => folders.flatMap(({ dir }) => readdirSync(dir, { recursive: true }));
    return until('no quarantine or lock is left', () => {
      const left = [
        ...filesIn(this.nodes).filter((file) => file.startsWith('quarantine/')),
        ...filesIn(replicas).filter((file) => file.endsWith('.lock')),
      ];
      if (left.length > 0) throw new Error(left.join(', '));
      return true;
    });
  }

  async repairs() {
    const { running, completed } = (await this.ok('GET', '/cluster')).repairs;
    return running + completed;
  }
}
