/**
 * A rule of the protocol has been broken, which means that there is a bug. The node takes the replica out of service,
 * and the coordinator halts the repository's writer, so that the bug cannot spread to the other replicas.
 */
export class InvariantViolation extends Error {
  override readonly name = 'InvariantViolation';
}

/** Asserts a rule of the protocol, in production too. `rule` says what must hold. */
export function invariant(holds: unknown, rule: string): asserts holds {
  if (!holds) throw new InvariantViolation(`an invariant is broken: ${rule}`);
}
