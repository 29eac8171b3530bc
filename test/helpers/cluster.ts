import { existsSync, mkdirSync, mkdtempSync, readdirSync, realpathSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import type { ClusterView, RefList, RepositoryList, RepositoryView } from '../../dist/api/types.js';
import { type Arguments, type Outcome, type Refs, Repo, type RunOptions, run, splitArguments } from './git.js';
import { seed } from './seed.js';
import { BIN, type Env, Server, scriptOf } from './server.js';
import { GITALY_TOKEN, SECRET, TOKEN } from './tokens.js';
import { until } from './wait.js';

export { GITALY_TOKEN, SECRET, TOKEN };

export type StorageNode = Server & { dir: string };

export interface ClusterOptions {
  /** A PostgreSQL URL to use in place of an SQLite file. */
  store?: string;
  nodes?: number;
  /** The coordinator's arguments. */
  args?: string[];
  nodeArgs?: string[];
  /** Adds to a node's environment. `dir` is the cluster's folder. */
  nodeEnv?: (index: number, dir: string) => Env;
  /** Whether to start a coordinator. */
  coordinator?: boolean;
  /** Gives each server its `launcher`. */
  launcher?: (name: string, dir: string) => string[];
  /** The build that the servers start with. */
  bin?: string;
}

type Request = [body?: unknown, headers?: Record<string, string>, coordinator?: Server];

let repositories = 0;

/** Every file and folder below a folder. Node's own recursive listing is much slower, since it calls `stat` on each. */
function pathsIn(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    const path = `${folder}/${entry.name}`;
    return entry.isDirectory() ? [path, ...pathsIn(path)] : [path];
  });
}

/** A coordinator and its nodes as real processes, on loopback. */
export class Cluster {
  dir = realpathSync(mkdtempSync(join(tmpdir(), 'comitia-test-')));
  store = join(this.dir, 'store.db');
  nodes: StorageNode[] = [];
  /** The coordinator that requests go to. A cluster that was started without one has none until a test sets it. */
  coordinator!: Server;
  launcher: NonNullable<ClusterOptions['launcher']> = () => [];
  bin = BIN;
  #coordinators: Server[] = [];

  static async start({
    store,
    nodes = 3,
    args = [],
    nodeArgs = [],
    nodeEnv = () => ({}),
    coordinator = true,
    launcher = () => [],
    bin = BIN,
  }: ClusterOptions = {}): Promise<Cluster> {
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

  async startCoordinator(args: string[] = [], store = this.store, addressOf = (node: StorageNode) => node.address) {
    const nodes = this.nodes.flatMap((node) => ['--node', `${node.name}=${addressOf(node)}`]);
    const env = { COMITIA_CLUSTER_SECRET: SECRET, COMITIA_ADMIN_TOKEN: TOKEN, COMITIA_GITALY_TOKEN: GITALY_TOKEN };
    // A coordinator refuses a password on its command line.
    const [flag, variable] = /\/\/\w+:\w+@/.test(store) ? [[], { COMITIA_STORE: store }] : [['--store', store], {}];
    const coordinator = new Server('coordinator', ['coordinator', ...flag, ...nodes, ...args], { ...env, ...variable });
    coordinator.launcher = this.launcher(coordinator.name, this.dir);
    coordinator.bin = this.bin;
    this.#coordinators.push(coordinator);
    await coordinator.start();
    return coordinator;
  }

  async stop(): Promise<void> {
    await Promise.all([...this.#coordinators, ...this.nodes].map((server) => server.kill()));
    rmSync(this.dir, { recursive: true, force: true, maxRetries: 10 });
  }

  get url(): string {
    return `http://${this.coordinator.address}`;
  }

  gitUrl(name: string): string {
    return `http://x:${TOKEN}@${this.coordinator.address}/${name}.git`;
  }

  /** `path` follows `/api/v1`. */
  async api<Body = unknown>(method: string, path: string, ...[body, headers, coordinator = this.coordinator]: Request) {
    const response = await fetch(`http://${coordinator.address}/api/v1${path}`, {
      method,
      headers: {
        authorization: `Bearer ${TOKEN}`,
        ...(body === undefined ? {} : { 'content-type': 'application/json' }),
        ...headers,
      },
      body: typeof body === 'string' || body === undefined ? body : JSON.stringify(body),
    });
    return { status: response.status, body: (await response.json()) as Body, headers: response.headers };
  }

  /** Throws unless the answer is a success, and returns its body. */
  async ok<Body = unknown>(method: string, path: string, ...rest: Request): Promise<Body> {
    const { status, body } = await this.api<Body>(method, path, ...rest);
    if (status >= 300) throw new Error(`${method} ${path} answered ${status}: ${JSON.stringify(body)}`);
    return body;
  }

  /** Runs a client command. The last argument may be options for `run`, and `bin` for another build. */
  cli(...all: Arguments<RunOptions & { bin?: string }>): Promise<Outcome> {
    const [args, { env, bin = BIN, ...options }] = splitArguments<RunOptions & { bin?: string }>(all);
    const settings = { COMITIA_URL: this.url, COMITIA_TOKEN: TOKEN, ...env };
    return run(process.execPath, [scriptOf(bin), ...args], {
      cwd: this.dir,
      encoding: 'utf8',
      env: settings,
      ...options,
    });
  }

  /** A new repository with two commits on `main`, current on every node that is up, and a clone of it. */
  async seed(...initOptions: string[]) {
    const name = `repo-${++repositories}`;
    const { client, commits } = await seed(this.dir, this.gitUrl(name), initOptions);
    await this.committed(name);
    return { name, path: `/repos/${name}`, client, commits };
  }

  /** A repository as the listing shows it. Unlike a request for the repository itself, this starts no Git on the nodes. */
  async listed(name: string): Promise<RepositoryView> {
    const [first] = (await this.ok<RepositoryList>('GET', `/repos?prefix=${encodeURIComponent(name)}&limit=1`)).repos;
    if (first?.name !== name) throw new Error(`${name} is not listed`);
    return first;
  }

  /** A repository's refs, as the API lists them. */
  async refs(name: string): Promise<Refs> {
    const { refs } = await this.ok<RefList>('GET', `/repos/${encodeURIComponent(name)}/refs`);
    return Object.fromEntries(
      refs.map((entry) => {
        const bytes = 'ref' in entry ? Buffer.from(entry.ref) : Buffer.from(entry.refBase64, 'base64');
        return [bytes.toString('latin1'), entry.oid];
      }),
    );
  }

  /**
   * Waits until the replica on every running node is current. Each node checks that against its disk, and writes its
   * pending objects and refs to Git's files. Returns the replicas on disk, in the nodes' order.
   */
  async settled(name: string, timeoutMs?: number): Promise<Repo[]> {
    const show = () => this.ok<RepositoryView>('GET', `/repos/${encodeURIComponent(name)}`);
    const { replicas } = await this.#untilCurrent(name, show, timeoutMs);
    return replicas.map(({ node, path }) => new Repo(join(this.#node(node).dir, path)));
  }

  /** Waits until every running node has committed the newest round. Unlike `settled`, it leaves pending writes pending. */
  async committed(name: string): Promise<void> {
    await this.#untilCurrent(name, () => this.listed(name));
  }

  #untilCurrent(name: string, describe: () => Promise<RepositoryView>, timeoutMs?: number) {
    const check = async () => {
      const view = await describe();
      const lagging = view.replicas.filter(({ node, state }) => state !== 'current' && this.#node(node).isRunning);
      if (lagging.length > 0) throw new Error(JSON.stringify(lagging));
      return view;
    };
    return until(`the replicas of ${name} are current`, check, timeoutMs);
  }

  #node(name: string): StorageNode {
    return this.nodes.find((node) => node.name === name) as StorageNode;
  }

  /**
   * Waits until no quarantine and no lock file of Git is left on any node. A test that kills a node names its own
   * `replicas`: the kill may cut short background work on another replica, which keeps its locks until it is next opened.
   */
  tidy(replicas: { dir: string }[] = this.nodes) {
    return until('no quarantine or lock is left', () => {
      const quarantines = this.nodes.map(({ dir }) => join(dir, 'quarantine')).filter((folder) => existsSync(folder));
      const left = [
        ...quarantines.flatMap(pathsIn),
        ...replicas.flatMap(({ dir }) => pathsIn(dir)).filter((path) => path.endsWith('.lock')),
      ];
      if (left.length > 0) throw new Error(left.join(', '));
      return true;
    });
  }

  async repairs(): Promise<number> {
    const { running, completed } = (await this.ok<ClusterView>('GET', '/cluster')).repairs;
    return running + completed;
  }
}
