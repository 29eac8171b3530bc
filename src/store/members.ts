import type { NodeState } from '../api/cluster.js';
import type { Address } from '../common/network.js';
import { type Db, orUnavailable } from './query.js';

export type { NodeState };

export interface NodeRecord {
  name: string;
  address: Address;
  state: NodeState;
}

/** A coordinator without a heartbeat for this long is no longer listed. Nothing but the list depends on this. */
const LISTED_MS = 60_000;

/** The processes of the cluster. */
export class Members {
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

  /** Records that the coordinator at `address` is running. Returns the addresses of all running coordinators. */
  async heartbeat(address: string): Promise<string[]> {
    const seen = Date.now();
    const insert = this.db.insertInto('coordinators').values({ address, seen });
    await orUnavailable(insert.onConflict((conflict) => conflict.column('address').doUpdateSet({ seen })).execute());
    const rows = await orUnavailable(this.db.selectFrom('coordinators').selectAll().orderBy('address').execute());
    for (const row of rows) if (row.seen < seen - LISTED_MS) await this.leave(row.address);
    return rows.filter((row) => row.seen >= seen - LISTED_MS).map((row) => row.address);
  }

  async leave(address: string): Promise<void> {
    await orUnavailable(this.db.deleteFrom('coordinators').where('address', '=', address).execute());
  }
}
