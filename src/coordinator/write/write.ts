import type { Actor, WriteType } from '../../api/types.js';
import type { ComitiaError } from '../../common/errors.js';
import type { Subtransaction, Verdict } from '../../protocol/subtransaction.js';
import type { State } from '../../rpc/contract.js';
import type { IdempotencyKey, RepositoryRecord } from '../../store/store.js';
import type { NodeLink } from '../cluster/node-link.js';
import type { Trace } from '../telemetry/trace.js';

/** New objects that wait in the nodes' quarantines. They stay there until every holder has let go. */
export interface Attachment {
  /** Resolves once the node, which is at `state`, has them. */
  ready(node: NodeLink, state: State): Promise<unknown>;
  /** Why no node will get them any more. */
  readonly lost?: ComitiaError;
  retain(): void;
  release(): void;
}

/** The actor of what the cluster does by itself. */
export const SYSTEM: Actor = { tokenId: 'system', name: 'comitia' };

/** One request's changes. */
export interface Write {
  type: WriteType;
  actor: Actor;
  requestId?: string;
  subtransactions: Subtransaction[];
  attachment?: Attachment;
  /** A small pack, in base64, that travels with the round. Its subtransactions name the quarantine `INLINE`. */
  pack?: string;
  /** From another coordinator. It may be applied in this epoch only. */
  forwarded?: { id: string; epoch: number };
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
  /** One for each subtransaction. */
  verdicts: Verdict[];
  /** The nodes that had committed when it was acknowledged. None if it changed nothing. */
  committedOn: string[];
  trace?: Trace;
}

/** Gives a write's subtransaction from the repository's current record, with the fields to add to its outcome. */
export type Derive = (current: RepositoryRecord) => { subtransaction: Subtransaction; known: object };
