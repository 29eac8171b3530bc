import { ComitiaError } from '../../dist/common/errors.js';
import { FreshReads } from '../../dist/common/fresh-reads.js';
import { MemoryStore } from './memory-store.js';
import { Process } from './scheduler.js';

const QUERIES = 'ping byIds scan reserve raiseEpoch confirmHead roundAt log answer remember'.split(' ');
const UNNOTED = new Set(['nodes', 'heartbeat', 'ping', 'claimVerification']);

/** The database server. It can be away, restart, and come back with an older state. */
export class StoreServer {
  name = 'store';
  process = new Process('store');
  tables = new MemoryStore();
  /** Changes with each restart. Connections from before are broken. */
  started = 0;
  outages = 0;
  /** The share of queries whose connection breaks. */
  lossRate = 0;
  /** The state before each change of an epoch or a generation. */
  backups = [];

  constructor(world) {
    this.world = world;
  }

  stateOf(node) {
    return this.tables.members.nodes().find(({ name }) => name === node)?.state;
  }

  execute(target, method, args, caller) {
    const { world, tables } = this;
    const changes = method === 'decide' || method === 'raiseEpoch';
    if (changes && world.plan.faults.includes('rewind')) this.backups.push(tables.backUp());
    const result = target[method](...args);
    if (world.transcript && !UNNOTED.has(method)) {
      world.note(`<- ${caller.name} ${method} ${JSON.stringify(args)} = ${JSON.stringify(result)}`);
    }
    if (method === 'decide') world.count(`decision: ${result.kind}`);
    if (result?.kind === 'decided') world.ledger.decided(args[0]);
    if (changes) world.reach(method, caller.name);
    return result;
  }
}

/** A coordinator's `Store`. Like the pool for PostgreSQL, it learns of a restart when it connects for a query. */
export class StoreClient {
  clusterId = 'simulated';
  isShared = true;
  era = 0;
  #started;

  constructor(world) {
    this.world = world;
    const { tables } = world.store;
    const remote = (target, methods = Object.keys(target)) =>
      Object.fromEntries(methods.map((method) => [method, (...args) => this.#query(target, method, args)]));
    Object.assign(this, remote(tables, QUERIES), {
      members: remote(tables.members),
      maintenance: remote(tables.maintenance),
      formerNames: remote(tables.formerNames),
    });
    for (const method of ['byId', 'byName']) {
      const reads = new FreshReads((key) => this.#query(tables, method, [key]));
      this[method] = (key) => reads.get(key);
    }
  }

  decide(decision) {
    // A failure to connect is the only one after which the store is sure to have decided nothing.
    const unsent = (error) => (error.code === 'unavailable' ? { kind: 'failed', error } : Promise.reject(error));
    return this.#query(this.world.store.tables, 'decide', [decision]).catch(unsent);
  }

  async close() {}

  async #query(target, method, args) {
    const { store } = this.world;
    if (this.#started !== store.started) {
      const started = await this.#exchange('unavailable', store.started, () => store.started);
      if (this.#started !== undefined && started > this.#started) this.era++;
      this.#started = Math.max(started, this.#started ?? 0);
    }
    if (method === 'decide' && (args[0].era ?? this.era) !== this.era) {
      this.world.count('decision: from an earlier era');
      return { kind: 'fenced' };
    }
    const code = method === 'decide' ? 'outcome_unknown' : 'unavailable';
    return this.#exchange(code, this.#started, (caller) => store.execute(target, method, args, caller));
  }

  #exchange(code, started, execute) {
    const { world } = this;
    const { store, network, scheduler, random } = world;
    const caller = scheduler.current;
    const loss = store.lossRate > 0 && random.chance(store.lossRate) && random.pick(['before', 'after', 'early']);
    if (loss && code === 'outcome_unknown') world.count(`decision's connection lost: ${loss}`);
    return new Promise((resolve, reject) => {
      const fail = () => reject(new ComitiaError(code, 'the store does not answer'));
      const serve = () => {
        if (store.outages > 0 || started !== store.started || loss === 'before') {
          return network.post(store.process, caller, fail);
        }
        const result = execute(caller);
        network.post(store.process, caller, loss ? fail : () => resolve(result));
      };
      if (loss !== 'early') return network.post(caller, store.process, serve);
      // The caller gives up, and the query takes effect afterwards.
      scheduler.after(1, caller, fail);
      scheduler.after(random.between(1, 500), store.process, serve);
    });
  }
}
