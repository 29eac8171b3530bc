import type { Protection, ProtectionList } from '../api/types.js';
import { ComitiaError } from '../common/errors.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import { submitDerived } from '../coordinator/write/derived-write.js';
import type { Caller } from '../coordinator/write/idempotency.js';
import type { Outcome } from '../coordinator/write/write.js';
import { findRepository, type Repo } from './names.js';
import { submitAtomic } from './submit.js';

/** Every update of every write is matched against all of them. */
export const MAX_RULES = 100;

export interface ProtectionChange {
  add: Protection[];
  /** Patterns. */
  remove: string[];
}

export async function readProtections(coordinator: Coordinator, repo: Repo): Promise<ProtectionList> {
  const { protections, generation } = await findRepository(coordinator, repo);
  return { rules: protections, generation };
}

/** Replaces all the rules. It is a voted write, so every later write is judged by them, and no earlier one. */
export function setProtections(
  coordinator: Coordinator,
  repo: Repo,
  rules: Protection[],
  caller: Caller,
): Promise<ProtectionList> {
  const run = async (): Promise<Outcome> => {
    const record = await findRepository(coordinator, repo);
    const subtransaction = { updates: [], protections: rules };
    return (await submitAtomic(coordinator, record, subtransaction, { ...caller, type: 'protect' })).outcome;
  };
  return coordinator.idempotency.once(caller, run, ({ generation }) => ({ rules, generation }));
}

/** Changes some rules and keeps the others, whatever other changes are under way. */
export function changeProtections(
  coordinator: Coordinator,
  repo: Repo,
  change: ProtectionChange,
  caller: Caller,
): Promise<ProtectionList> {
  const run = async (): Promise<Outcome & ProtectionList> => {
    const record = await findRepository(coordinator, repo);
    const { actor, requestId, claim } = caller;
    const write = { type: 'protect', actor, requestId, claim } as const;
    const { outcome, verdicts } = await submitDerived(coordinator, record, write, ({ protections }) => {
      const rules = changed(protections, change);
      return { subtransaction: { updates: [], protections: rules }, known: { rules } };
    });
    if (verdicts[0]?.refusal) throw ComitiaError.fromBody(verdicts[0].refusal);
    return outcome as Outcome & ProtectionList;
  };
  return coordinator.idempotency.once(caller, run, ({ rules, generation }) => ({ rules, generation }));
}

/** A rule that is replaced keeps its place. */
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
