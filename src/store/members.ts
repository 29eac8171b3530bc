import type { NodeState } from '../api/cluster.js';
import { atMost, ignore } from '../common/async.js';
import type { Address } from '../common/network.js';
import { type Db, orUnavailable } from './query.js';
import type { Schema } from './schema.js';

export type { NodeState };

export interface NodeRecord {
  name: string;
  address: Address;
  state: NodeState;
}

/** A coordinator without a heartbeat for this long is forgotten. Until then it is reported as missing. */
const LISTED_MS = 24 * 3600_000;
const RECORD_WAIT_MS = 500;

/** The processes of the cluster. */
export class Members {
  #recording?: Promise<void>;
  #hasExpiredRows = false;

  constructor(readonly db: Db) {}

  async nodes(): Promise<NodeRecord[]> {
    const rows = await orUnavailable(this.db.selectFrom('nodes').selectAll().orderBy('name').execute());
    return rows.map(({ name, state, ...address }) => ({ name, state, address }));
  }

  /** Adds a new node, or updates the address of a known node. */
  async register({ name, address }: Omit<NodeRecord, 'state'>): Promise<void> {
    const insert = this.db.insertInto('nodes').values({ name, ...address, state: 'active' });
    await orUnavailable(insert.onConflict((conflict) => conflict.column('name').doUpdateSet(address)).execute());
  }

  async setState(name: string, state: NodeState): Promise<void> {
    const update = this.db.updateTable('nodes').set({ state }).where('name', '=', name);
    await orUnavailable(update.where('state', '!=', 'removed').execute());
  }

  /** Brings a removed node back, as draining. `setState` cannot do that. */
  async recall({ name, address }: Omit<NodeRecord, 'state'>): Promise<void> {
    const update = this.db.updateTable('nodes').set({ state: 'draining', ...address });
    await orUnavailable(update.where('name', '=', name).where('state', '=', 'removed').execute());
  }

  /** The coordinators that have started and not left, each with the time of its last heartbeat. */
  coordinators(): Promise<Schema['coordinators'][]> {
    return orUnavailable(this.db.selectFrom('coordinators').selectAll().orderBy('address').execute());
  }

  /**
   * Records that the coordinator at `address` is running, and returns the addresses of all listed coordinators. It
   * returns them even if the record fails or hangs, since coordinators need each other while the store takes no writes.
   */
  async heartbeat(address: string): Promise<string[]> {
    this.#recording ??= this.#record(address)
      .catch(ignore)
      .finally(() => {
        this.#recording = undefined;
      });
    await atMost(RECORD_WAIT_MS, this.#recording);
    const rows = await this.coordinators();
    this.#hasExpiredRows = rows.some(({ seen }) => seen < Date.now() - LISTED_MS);
    return rows.map((row) => row.address);
  }

  async leave(address: string): Promise<void> {
    // A heartbeat that arrived later would list the coordinator again.
    await this.#recording;
    await orUnavailable(this.db.deleteFrom('coordinators').where('address', '=', address).execute());
  }

  async #record(address: string): Promise<void> {
    const seen = Date.now();
    const insert = this.db.insertInto('coordinators').values({ address, seen });
    await insert.onConflict((conflict) => conflict.column('address').doUpdateSet({ seen })).execute();
    if (this.#hasExpiredRows)
      await this.db
        .deleteFrom('coordinators')
        .where('seen', '<', seen - LISTED_MS)
        .execute();
  }
}
