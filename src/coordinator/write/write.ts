import type { Actor, WriteType } from '../../api/types.js';
import type { ComitiaError } from '../../common/errors.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import type { State } from '../../rpc/contract.js';
import type { IdempotencyKey, LogEntry, RepositoryRecord } from '../../store/store.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { Trace } from '../telemetry/trace.js';

/**
 * A write's new objects, which wait in the nodes' quarantines. They stay there until every holder has called `release`.
 */
export interface Attachment {
  /** Resolves once the node has the objects. `state` is the state that the node's replica is at. */
  ready(node: NodeLink, state: State): Promise<unknown>;
  /** Set once the objects can no longer be given to any node, and says why. */
  readonly lost?: ComitiaError;
  /** The size of its Git objects. */
  readonly bytes?: number;
  retain(): void;
  release(): void;
}

/** The actor of the writes that the cluster makes by itself. */
export const SYSTEM: Actor = { tokenId: 'system', name: 'comitia' };

/** One request's changes. */
export interface Write {
  type: WriteType;
  actor: Actor;
  requestId?: string;
  /** The client's IP address, for the audit log. */
  address?: string;
  subtransactions: Subtransaction[];
  attachment?: Attachment;
  /** A small pack that travels with the round. Its subtransactions name the quarantine `INLINE`. */
  pack?: Buffer;
  /** Set if another coordinator has forwarded the write. The write may be applied only in this epoch. */
  forwarded?: { id: string; epoch: number };
  /** What its Git objects add to the repository's size. `Admission` sets it, unless the write shares its pack. */
  bytes?: number;
  forkOf?: LogEntry['forkOf'];
  pushOptions?: string[];
  claim?: IdempotencyKey;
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
  /** One verdict for each subtransaction. */
  verdicts: Verdict[];
  /** The nodes that had committed the write when it was acknowledged. Empty if the write changed nothing. */
  committedOn: string[];
  trace?: Trace;
}

/** Computes a write's subtransaction from the repository's current record, with the fields to add to its outcome. */
export type Derive = (current: RepositoryRecord) => { subtransaction: Subtransaction; known: object };
