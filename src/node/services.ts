import type { Logger } from 'pino';
import type { Membership } from '../rpc/client.js';
import type { Maintenance } from './housekeeping/maintenance.js';
import type { TreeDepths } from './ingest/depth-walk.js';
import type { Quarantines } from './ingest/quarantine.js';
import type { Journal } from './storage/journal.js';
import type { Scratch } from './storage/scratch.js';
import type { Replicas } from './transaction/replicas.js';
import type { TransactionManager } from './transaction/transaction-manager.js';

/** The parts of a running node that its handlers share. */
export interface Services {
  dir: string;
  journal: Journal;
  replicas: Replicas;
  transactions: TransactionManager;
  quarantines: Quarantines;
  scratch: Scratch;
  treeDepths: TreeDepths;
  maintenance: Maintenance;
  /** For calls to peers. */
  membership(): Membership;
  /** Aborts when the node begins to stop. It waits for clients' work, but not for chores. */
  stopping: AbortSignal;
  logger: Logger;
}
