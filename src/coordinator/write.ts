import type { Actor, WriteType } from '../api/types.js';
import type { Subtransaction, Verdict } from '../refs/subtransaction.js';
import type { State } from '../rpc/contract.js';
import type { Claim } from '../store/store.js';
import type { NodeLink } from './node-link.js';
import type { Trace } from './trace.js';

/** New objects that wait in the nodes' quarantines. They stay there until every holder has let go. */
export interface Attachment {
  /** Resolves once the node, which is at `state`, has them. */
  ready(node: NodeLink, state: State): Promise<unknown>;
  retain(): void;
  release(): void;
}

/** One request's changes. */
export interface Write {
  type: WriteType;
  actor: Actor;
  subtransactions: Subtransaction[];
  attachment?: Attachment;
  pushOptions?: string[];
  claim?: Claim;
  /** Fields of the outcome that are known before the round. */
  known?: object;
}

/** What the decision records for a write with an idempotency key. */
export interface Outcome {
  repoId: string;
  transaction: string;
  generation: number;
}

export interface WriteResult {
  outcome: Outcome;
  /** One for each subtransaction. */
  verdicts: Verdict[];
  /** The nodes that had committed when it was acknowledged. None if it changed nothing. */
  committedOn: string[];
  trace?: Trace;
}
