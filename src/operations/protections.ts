import type { Protection, ProtectionList } from '../api/types.js';
import type { Coordinator } from '../coordinator/coordinator.js';
import type { Caller } from '../coordinator/idempotency.js';
import type { Outcome } from '../coordinator/write.js';
import { findRepository, type Repo } from './names.js';
import { submitAtomic } from './submit.js';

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
