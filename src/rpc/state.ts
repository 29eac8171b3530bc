/** How a call says which state of a repository it builds on, or wants to read. */

/** A state that the store has decided, and the round that led to it. */
export interface State {
  generation: number;
  checksum: string;
  round: string;
}

/**
 * The state that a writer builds its next round on. The writer raises `sequence` after every round, whatever its
 * outcome. So a base tells a node that no round with a lower epoch and sequence has followed this state or ever will,
 * and that the node may abort such a round.
 */
export interface Base extends State {
  epoch: number;
  sequence: number;
}

/** The node refuses unless its replica has reached `state`, or does so within `waitMs`. */
export interface Read {
  repo: string;
  state: State;
  waitMs: number;
  /** Identifies the client's request in the node's log. */
  requestId?: string;
}

/** Copies only the state's own fields from a record or a base, so that the other fields are not sent. */
export function stateOf({ generation, checksum, round }: State): State {
  return { generation, checksum, round };
}

/** Compares the round too: after a store rollback, two different rounds can have the same generation and refs. */
export function isSameState(a: State, b: State): boolean {
  return a.generation === b.generation && a.checksum === b.checksum && a.round === b.round;
}
