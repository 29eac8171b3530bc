import { Semaphore } from '../common/async.js';
import type { CallHandlers } from '../rpc/contract.js';
import type { Replacements } from './repair/replacements.js';
import type { TransactionManager } from './transaction/transaction-manager.js';

type Rounds = 'vote' | 'precommit' | 'commit' | 'abort';
type Reports = 'inventory' | 'holdings' | 'digest' | 'testify' | 'inspect' | 'settle';
type Repairs = 'setAside' | 'copy' | 'promote' | 'remove' | 'condemn';

/** Each `settle` has Git read a replica's refs. A node that returns is asked for all its replicas, by every coordinator. */
const SETTLED_AT_ONCE = 8;

/** The handlers of the replication protocol: rounds, reports and repair. The simulator serves these same handlers. */
export function protocolCalls(
  transactions: TransactionManager,
  replacements: Replacements,
): Pick<CallHandlers, Rounds | Reports | Repairs> {
  const done = (): null => null;
  const settling = new Semaphore(SETTLED_AT_ONCE);
  return {
    vote: (proposal) => transactions.vote(proposal),
    precommit: ({ repo, round }) => transactions.precommit(repo, round).then(done),
    commit: ({ repo, round }) => transactions.commit(repo, round).then(done),
    abort: ({ repo, round }) => transactions.abort(repo, round).then(done),
    inventory: ({ repos }) => transactions.replicas.inventory(repos),
    holdings: ({ after, limit }) => transactions.journal.listRepositories(after, limit),
    digest: ({ ifIntact, ...range }) => transactions.replicas.digest(range, ifIntact),
    testify: ({ repo, epoch }) => replacements.getReplicaState(repo, epoch),
    inspect: ({ repo, state }) => transactions.inspect(repo, state),
    settle: ({ repo, base }, signal) => settling.run(() => transactions.fenceAndReport(repo, base), signal),
    setAside: (request) => replacements.setAside(request),
    copy: (request, signal) => replacements.copy(request, signal),
    promote: (request) => replacements.promote(request),
    remove: (request) => replacements.remove(request),
    condemn: ({ repo, ...inspection }) => replacements.markCorrupt(repo, inspection).then(done),
  };
}
