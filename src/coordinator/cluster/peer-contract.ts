import type { CoordinatorView } from '../../api/cluster.js';
import type { TransactionView } from '../../api/types.js';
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

/** What coordinators ask of each other. */
export interface PeerCalls {
  /** Null if the write was not applied, and the receiver is not the writer. Objects stay with the sender. */
  submit: Call<
    Addressed & { id: string; write: Omit<Write, 'attachment'>; hasAttachment: boolean },
    { result: Omit<WriteResult, 'trace'> } | { error: ErrorBody } | null
  >;
  /** These two go back to the sender of a write, for its attachment. */
  ready: Call<{ id: string; node: string; state: State }, null>;
  release: Call<{ id: string }, null>;
  /** False if the receiver is not the writer, or cannot do a writer's work. */
  check: Call<Addressed & { node: string }, boolean>;
  describe: Call<object, CoordinatorView>;
  /** Answered when the receiver has paused between two rounds. It then waits to be told the next epoch. */
  handOver: Call<Addressed, null>;
  tookOver: Call<Addressed, null>;
  /** Answered when the receiver's store has. */
  pingStore: Call<null, null>;
  moveProblems: Call<object, Record<string, string>>;
  trace: Call<{ id: string }, TransactionView>;
  traces: Call<{ repoId?: string; limit: number }, TransactionView[]>;
  activity: Call<object, Second[]>;
}

export type PeerChannel = Channel<PeerCalls>;
