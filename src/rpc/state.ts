/** How a call says which state of a repository it builds on, or wants to read. */

/** A state that the store has decided, and the round that led to it. */
export interface State {
  generation: number;
  checksum: string;
  round: string;
}

/**
 * What a writer builds on. It raises `sequence` after every round, whatever came of it. So a base asserts that no
 * round with a lower epoch and sequence has followed this state, or ever will.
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
  /** For the log. */
  requestId?: string;
}

/** Leaves out the other fields of a record or a base, so that they are not sent. */
export function stateOf({ generation, checksum, round }: State): State {
  return { generation, checksum, round };
}

/** After the store has gone back in time, two rounds can have one generation, and with the same refs. */
export function isSameState(a: State, b: State): boolean {
  return a.generation === b.generation && a.checksum === b.checksum && a.round === b.round;
}
