import type { CoordinatorView } from '../../api/cluster.js';
import type { ChangeList, TransactionView } from '../../api/types.js';
import type { ErrorBody } from '../../common/errors.js';
import type { Channel } from '../../rpc/channel.js';
import type { State } from '../../rpc/contract.js';
import type { Second } from '../telemetry/activity.js';
import type { Write, WriteResult } from '../write/write.js';

type Call<Request, Response> = { request: Request; response: Response };

/** The repository, and the epoch in which the receiver is believed to be its writer. */
export interface Addressed {
  repo: string;
  epoch: number;
}

/** The calls that coordinators make to each other. */
export interface PeerCalls {
  /**
   * Forwards a write, without its objects: the sender keeps those in the nodes' quarantines. The answer is null if the
   * receiver is not the writer and has not applied the write.
   */
  submit: Call<
    Addressed & { id: string; write: Omit<Write, 'attachment'>; hasAttachment: boolean },
    { result: Omit<WriteResult, 'trace'> } | { error: ErrorBody } | null
  >;
  /**
   * The writer sends `ready` and `release` back to the sender of a forwarded write, to use the write's `Attachment`.
   */
  ready: Call<{ id: string; node: string; state: State }, null>;
  release: Call<{ id: string }, null>;
  /** Asks the writer to check a replica. The answer is false if the receiver is not the writer or is stopping. */
  check: Call<Addressed & { node: string; now?: boolean }, boolean>;
  describe: Call<object, CoordinatorView>;
  /** Asks the writer to pause between two rounds, and is answered once it has. The writer then waits for `tookOver`. */
  handOver: Call<Addressed, null>;
  tookOver: Call<Addressed, null>;
  /** Answered once the store has answered the receiver. */
  pingStore: Call<null, null>;
  moveProblems: Call<object, Record<string, string>>;
  trace: Call<{ id: string }, TransactionView>;
  traces: Call<{ repoId?: string; limit: number }, TransactionView[]>;
  activity: Call<object, Second[]>;
  /** A coordinator of an older release refuses this call. */
  changes: Call<object, ChangeList>;
}

export type PeerChannel = Channel<PeerCalls>;
