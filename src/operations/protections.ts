import type { Protection, ProtectionList } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Admission } from '../coordinator/write/admission.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { Derive, Outcome } from '../coordinator/write/write.js';
import { findRepository, type LookupDeps, type Repo } from './names.js';

/** The number of rules is limited, because every update of every write is matched against all of them. */
export const MAX_RULES = 100;

export interface ProtectionDeps extends LookupDeps {
  admission: Admission;
  idempotency: Idempotency;
}

export interface ProtectionChange {
  add: Protection[];
  /** The patterns of the rules to remove. */
  remove: string[];
}

export async function readProtections(deps: ProtectionDeps, repo: Repo): Promise<ProtectionList> {
  const { protections, generation } = await findRepository(deps, repo);
  return { rules: protections, generation };
}

/**
 * Replaces all the rules. This is a write like any other, so the new rules apply to exactly the writes that follow it.
 */
export function setProtections(
  deps: ProtectionDeps,
  repo: Repo,
  rules: Protection[],
  caller: Caller,
): Promise<ProtectionList> {
  const run = async (): Promise<Outcome> => {
    const record = await findRepository(deps, repo);
    const subtransaction = { updates: [], protections: rules };
    return (await deps.admission.submitAtomic(record, subtransaction, { ...caller, type: 'protect' })).outcome;
  };
  return deps.idempotency.once(caller, run, ({ generation }) => ({ rules, generation }));
}

/** Adds and removes some rules and keeps the others, without losing a concurrent change. */
export function changeProtections(
  deps: ProtectionDeps,
  repo: Repo,
  change: ProtectionChange,
  caller: Caller,
): Promise<ProtectionList> {
  const run = async (): Promise<Outcome & ProtectionList> => {
    const record = await findRepository(deps, repo);
    const derive: Derive = ({ protections }) => {
      const rules = changed(protections, change);
      return { subtransaction: { updates: [], protections: rules }, known: { rules } };
    };
    const { outcome } = await deps.admission.submitDerived(record, derive, { ...caller, type: 'protect' });
    return outcome as Outcome & ProtectionList;
  };
  return deps.idempotency.once(caller, run, ({ rules, generation }) => ({ rules, generation }));
}

/** Applies a change to the rules. A rule that is replaced keeps its position in the list. */
function changed(rules: Protection[], { add, remove }: ProtectionChange): Protection[] {
  const unknown = remove.find((pattern) => !rules.some((rule) => rule.pattern === pattern));
  if (unknown !== undefined) throw new ComitiaError('not_found', `there is no rule ${unknown}`);
  const added = new Map(add.map((rule) => [rule.pattern, rule]));
  const kept = rules.filter(({ pattern }) => !remove.includes(pattern)).map((rule) => added.get(rule.pattern) ?? rule);
  const result = [...new Set([...kept, ...added.values()])];
  if (result.length > MAX_RULES)
    throw new ComitiaError('too_large', `a repository may have at most ${MAX_RULES} rules`);
  return result;
}
