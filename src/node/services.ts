import type { Logger } from 'pino';
import type { Membership } from '../rpc/client.js';
import type { TreeDepths } from './depth-walk.js';
import type { Journal } from './journal.js';
import type { Quarantines } from './quarantine.js';
import type { Replicas } from './replicas.js';
import type { Scratch } from './scratch.js';
import type { TransactionManager } from './transaction-manager.js';
import type { Upkeep } from './upkeep.js';

/** The parts of a running node that its handlers share. */
export interface Services {
  dir: string;
  journal: Journal;
  replicas: Replicas;
  transactions: TransactionManager;
  quarantines: Quarantines;
  scratch: Scratch;
  treeDepths: TreeDepths;
  upkeep: Upkeep;
  /** For calls to peers. */
  membership(): Membership;
  /** Aborts when the node begins to stop. It waits for clients' work, but not for chores. */
  stopping: AbortSignal;
  logger: Logger;
}
