import { ComitiaError, type ErrorCode } from '../../../dist/common/errors.js';
import { FreshReads } from '../../../dist/common/fresh-reads.js';
import type { Decision, DecisionResult, Store } from '../../../dist/store/store.js';
import type { Process } from '../runtime/scheduler.js';
import type { World } from '../world.js';

/** When a query's connection breaks: before the query runs, after it ran, or while it is still to run. */
export const LOSSES = ['before', 'after', 'early'] as const;

/** A coordinator's `Store`. Like the pool for PostgreSQL, it learns of a restart when it connects for a query. */
export class StoreClient implements Store {
  readonly clusterId = 'simulated';
  readonly isShared = true;
  readonly writeProblem = undefined;
  readonly requireWrites = async (): Promise<void> => {};
  readonly policies: Store['policies'] = {
    all: async () => [],
    asOf: async () => [],
    wereEverUsed: async () => false,
    change: () => Promise.reject(new TypeError('policies are not simulated')),
  };
  era = 0;
  readonly members: Store['members'];
  readonly maintenance: Store['maintenance'];
  readonly formerNames: Store['formerNames'];
  readonly ping: Store['ping'];
  readonly sync: Store['sync'];
  readonly byId: Store['byId'];
  readonly byIds: Store['byIds'];
  readonly byName: Store['byName'];
  readonly list: Store['list'];
  readonly scan: Store['scan'];
  readonly reserve: Store['reserve'];
  readonly raiseEpoch: Store['raiseEpoch'];
  readonly confirmHead: Store['confirmHead'];
  readonly roundAt: Store['roundAt'];
  readonly log: Store['log'];
  readonly answer: Store['answer'];
  readonly remember: Store['remember'];
  /** The server's `started`, as of the last connection. */
  #started?: number;

  constructor(readonly world: World) {
    const { tables } = world.store;
    this.members = {
      nodes: this.#remote('nodes', tables.members.nodes),
      register: this.#remote('register', tables.members.register),
      setState: this.#remote('setState', tables.members.setState),
      recall: this.#remote('recall', tables.members.recall),
      coordinators: this.#remote('coordinators', tables.members.coordinators),
      heartbeat: this.#remote('heartbeat', tables.members.heartbeat),
      leave: this.#remote('leave', tables.members.leave),
    };
    this.maintenance = {
      statePage: this.#remote('statePage', tables.maintenance.statePage),
      placements: this.#remote('placements', tables.maintenance.placements),
      prune: this.#remote('prune', tables.maintenance.prune),
      expired: this.#remote('expired', tables.maintenance.expired),
      purge: this.#remote('purge', (record, author) => world.store.purge(record, author)),
      claimVerification: this.#remote('claimVerification', tables.maintenance.claimVerification),
      noteVerification: this.#remote('noteVerification', tables.maintenance.noteVerification),
    };
    this.formerNames = {
      lastHolder: this.#remote('lastHolder', tables.formerNames.lastHolder),
      of: this.#remote('of', tables.formerNames.of),
      trim: this.#remote('trim', tables.formerNames.trim),
    };
    this.ping = this.#remote('ping', tables.ping.bind(tables));
    this.sync = this.#remote('sync', tables.ping.bind(tables));
    this.byIds = this.#remote('byIds', tables.byIds.bind(tables));
    this.list = this.#remote('list', tables.list.bind(tables));
    this.scan = this.#remote('scan', tables.scan.bind(tables));
    this.reserve = this.#remote('reserve', tables.reserve.bind(tables));
    this.raiseEpoch = this.#remote('raiseEpoch', tables.raiseEpoch.bind(tables));
    this.confirmHead = this.#remote('confirmHead', tables.confirmHead.bind(tables));
    this.roundAt = this.#remote('roundAt', tables.roundAt.bind(tables));
    this.log = this.#remote('log', tables.log.bind(tables));
    this.answer = this.#remote('answer', tables.answer.bind(tables));
    this.remember = this.#remote('remember', tables.remember.bind(tables));
    const byId = new FreshReads(this.#remote('byId', tables.byId.bind(tables)));
    this.byId = (key) => byId.get(key);
    const byName = new FreshReads(this.#remote('byName', tables.byName.bind(tables)));
    this.byName = (key) => byName.get(key);
  }

  logBytes(): never {
    throw new TypeError('no simulated entry is too large for its page');
  }

  get audit(): Store['audit'] {
    // The audit log is not simulated, but a drop and a rebalancing add to it.
    return { add: async () => 0 } as unknown as Store['audit'];
  }

  /** Sizes and quotas are not simulated, but a repack ends with a measurement. */
  get usage(): Store['usage'] {
    return { note: async () => {} } as unknown as Store['usage'];
  }

  get webhooks(): never {
    throw new TypeError('webhooks are not simulated');
  }

  /** No simulated repository has a push mirror. */
  get pushMirrors(): Store['pushMirrors'] {
    return { pauseAllOf: async () => {} } as unknown as Store['pushMirrors'];
  }

  get deliveries(): never {
    throw new TypeError('deliveries are not simulated');
  }

  get feed(): never {
    throw new TypeError('the feed is not simulated');
  }

  get tokens(): never {
    throw new TypeError('tokens are not simulated');
  }

  get keys(): never {
    throw new TypeError('keys are not simulated');
  }

  get issuers(): never {
    throw new TypeError('issuers are not simulated');
  }

  get hostKeys(): never {
    throw new TypeError('hostKeys are not simulated');
  }

  decide(decision: Decision): Promise<DecisionResult> {
    const { world } = this;
    const refuseIfOutdated = (): DecisionResult | undefined => {
      if ((decision.era ?? this.era) === this.era) return undefined;
      world.count('decision: from an earlier era');
      return { kind: 'fenced' };
    };
    // A failure to connect is the only one after which the store is sure to have decided nothing.
    const unsent = (error: ComitiaError): DecisionResult | Promise<never> =>
      error.code === 'unavailable' ? { kind: 'failed', error } : Promise.reject(error);
    return this.#query('decide', [decision], () => world.store.decide(decision), refuseIfOutdated).catch(unsent);
  }

  async close(): Promise<void> {}

  /** Turns a query of the tables into one that crosses the network. */
  #remote<Args extends unknown[], Result>(
    method: string,
    query: (...args: Args) => Result,
  ): (...args: Args) => Promise<Result> {
    return (...args) => this.#query(method, args, () => query(...args));
  }

  /** `answerUnsent` runs once there is a connection. If it returns an answer, the query is not sent. */
  async #query<Result>(
    method: string,
    args: unknown[],
    query: () => Result,
    answerUnsent?: () => Result | undefined,
  ): Promise<Result> {
    const { store } = this.world;
    if (this.#started !== store.started) {
      const started = await this.#exchange('unavailable', store.started, () => store.started);
      if (this.#started !== undefined && started > this.#started) this.era++;
      this.#started = Math.max(started, this.#started ?? 0);
    }
    const code = method === 'decide' ? 'outcome_unknown' : 'unavailable';
    return (
      answerUnsent?.() ?? this.#exchange(code, this.#started, (caller) => store.execute(method, args, caller, query))
    );
  }

  #exchange<Result>(code: ErrorCode, started: number, execute: (caller: Process) => Result): Promise<Result> {
    const { world } = this;
    const { store, network, scheduler, random } = world;
    const caller = scheduler.current;
    const loss = store.lossRate > 0 && random.chance(store.lossRate) && random.pick(LOSSES);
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
