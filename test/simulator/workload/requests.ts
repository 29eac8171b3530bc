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
  error?: ErrorBody;
}

/** One sending of a request. It has the fields of its answer once that has come. */
export interface Attempt extends Answer {
  /** The attempt gives this as the name of its actor, so that log entries can be traced back to it. */
  name: string;
  request: Request;
  ended?: number;
}

/** The objects that a write brings. */
export function tipsOf({ subtransactions }: Request): string[] {
  return subtransactions.flatMap(({ updates }) => updates.map((update) => update.new)).filter((oid) => oid !== ZERO);
}

export function refusalOf(outcome: Outcome | undefined): ErrorBody | undefined {
  return typeof outcome === 'object' ? outcome : undefined;
}

/** An operator's command whose answer is checked against the history. */
export interface Command {
  /** The command gives this as the name of its actor. */
  name: string;
  kind: 'create' | 'rename' | 'delete' | 'restore' | 'purge' | 'look up' | 'accept-data-loss';
  /** The repository's ID. For a creation or a look-up, it is set once the answer names a repository. */
  repo?: string;
  /** The repository name that the command asks for, or the node whose copy it chooses. */
  argument: string;
  began: number;
  ended?: number;
  error?: ErrorBody;
}
