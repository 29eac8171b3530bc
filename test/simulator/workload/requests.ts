/** The record of what clients have asked for, and what they were told. */

import type { ErrorBody } from '../../../dist/common/errors.js';
import type { Subtransaction } from '../../../dist/protocol/subtransaction.js';

export const ZERO = '0'.repeat(40);

export interface Repo {
  id: string;
  /** The name under which it was created. */
  name: string;
}

export interface Request {
  name: string;
  repo: Repo;
  /** The ledger's tick when the request was first made. */
  began: number;
  attempts: Attempt[];
  /** A read has none. */
  subtransactions: Subtransaction[];
  /** Set for a read that is made after every fault has ended. */
  isLast?: boolean;
}

export type Outcome = 'applied' | 'unknown' | ErrorBody;

export interface Answer {
  listing?: { generation: number; refs: [string, string][] };
  /** One for each subtransaction. */
  verdicts?: Outcome[];
  /** The round that applied the write. */
  round?: string;
  error?: string;
}

/** One sending of a request. It has the fields of its answer once that has come. */
export interface Attempt extends Answer {
  /** The attempt gives this as the name of its actor, so that log entries can be traced back to it. */
  name: string;
  request: Request;
  ended?: number;
}

export function refusalOf(outcome: Outcome | undefined): ErrorBody | undefined {
  return typeof outcome === 'object' ? outcome : undefined;
}
