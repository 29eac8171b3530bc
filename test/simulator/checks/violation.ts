/** The promises that the simulator checks. docs/simulator.md says what each check covers. */
export type Guarantee =
  | 'durable'
  | 'linearizable'
  | 'atomic'
  | 'honest'
  | 'leaderless'
  | 'self-repairing'
  | 'progress'
  | 'undoable'
  | 'dropped'
  | 'isolated'
  | 'invariant';

export class Violation extends Error {
  constructor(
    readonly promise: Guarantee,
    what: string,
  ) {
    super(what);
  }
}
