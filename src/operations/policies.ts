/** Creates, changes, lists and deletes policies. `Admission` enforces them. */

import { randomBytes } from 'node:crypto';
import { readsEverything } from '../access/authorize.js';
import { FULL_GRANT, type Grant, type Principal } from '../access/grant.js';
import { bindsAdmin, manages } from '../access/policies.js';
import type { NewPolicy, PolicyList, PolicyView } from '../api/policies.js';
import { ComitiaError } from '../common/errors.js';
import { matchesGlob } from '../common/glob.js';
import { countThatFills, jsonSizes } from '../common/page-size.js';
import { Slices } from '../common/slices.js';
import type { Cluster } from '../coordinator/cluster/cluster.js';
import type { Peers } from '../coordinator/cluster/peers.js';
import { requireAllUpgraded, requireUpgraded } from '../coordinator/cluster/upgrade.js';
import { policiesFor } from '../coordinator/policy/matching.js';
import { hasQuota } from '../coordinator/policy/quotas.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import { auditEntry } from '../store/audit-entry.js';
import type { Policy } from '../store/policies.js';
import { findRepository, type LookupDeps, type Repo } from './names.js';
import { fromCursor, type PageQuery, toCursor } from './paging.js';
import { resolveWriters } from './policy-writers.js';

export const POLICY_ID = /^[0-9a-f]{24}$/;
const DEFAULT_LIMIT = 100;
const MAX_LIMIT = 1000;

export interface PolicyDeps extends LookupDeps {
  cluster: Cluster;
  peers: Peers;
  idempotency: Idempotency;
}

export function createPolicy(deps: PolicyDeps, wanted: NewPolicy, caller: Caller): Promise<PolicyView> {
  const { store, idempotency } = deps;
  const plan = async (): Promise<Policy> => {
    const now = new Date();
    const id = now.getTime().toString(16).padStart(12, '0') + randomBytes(6).toString('hex');
    const settled = await prepare(deps, wanted, [], caller);
    return { id, ...settled, createdAt: now.toISOString(), createdBy: caller.actor.tokenId };
  };
  const run = async (): Promise<PolicyView> => {
    const policy = await idempotency.plan(caller, plan);
    await store.policies.change((policies) => {
      if (policies.some(({ id }) => id === policy.id)) return { policies, entries: [] };
      requireFreeName(policies, policy, caller);
      return { policies: [...policies, policy], entries: [entryFor(caller, 'policy.create', policy)] };
    });
    return policy;
  };
  return idempotency.once(caller, run, (view) => view);
}

/** Replaces a policy in one step, so that every write meets either the old rules or the new. */
export function replacePolicy(deps: PolicyDeps, asked: string, wanted: NewPolicy, caller: Caller): Promise<PolicyView> {
  const { store, idempotency } = deps;
  const plan = async (): Promise<Policy> => {
    const { id, createdAt, createdBy, writers = [] } = findManaged(await store.policies.all(), asked, caller.grant);
    return { id, ...(await prepare(deps, wanted, writers, caller)), createdAt, createdBy };
  };
  const run = async (): Promise<PolicyView> => {
    const policy = await idempotency.plan(caller, plan);
    await store.policies.change((policies) => {
      const previous = findManaged(policies, policy.id, caller.grant);
      if (JSON.stringify(previous) === JSON.stringify(policy)) return { policies, entries: [] };
      if (previous.name !== policy.name) requireFreeName(policies, policy, caller);
      return {
        policies: policies.map((other) => (other === previous ? policy : other)),
        entries: [entryFor(caller, 'policy.update', policy, { previous })],
      };
    });
    return policy;
  };
  return idempotency.once(caller, run, (view) => view);
}

export function deletePolicy(deps: PolicyDeps, asked: string, caller: Caller): Promise<PolicyView> {
  const { store, idempotency } = deps;
  const run = async (): Promise<PolicyView> => {
    const planned = await idempotency.plan(caller, async () =>
      findManaged(await store.policies.all(), asked, caller.grant),
    );
    await store.policies.change((policies) => {
      if (!policies.some(({ id }) => id === planned.id)) return { policies, entries: [] };
      const policy = findManaged(policies, planned.id, caller.grant);
      return {
        policies: policies.filter((other) => other !== policy),
        entries: [entryFor(caller, 'policy.delete', policy)],
      };
    });
    return planned;
  };
  return idempotency.once(caller, run, (view) => view);
}

/** Adds those policies of a backup whose IDs the cluster lacks. */
export async function restorePolicies(deps: PolicyDeps, saved: Policy[], caller: Caller): Promise<void> {
  await new Slices().forEach(saved, (policy) => requireWithinScope(policy, caller));
  await requireEnforcement(deps);
  await deps.store.policies.change((policies) => {
    const missing = new Map(saved.map((policy) => [policy.id, policy]));
    for (const { id } of policies) missing.delete(id);
    const added = [...missing.values()];
    return {
      policies: [...policies, ...added],
      entries: added.map((policy) => entryFor(caller, 'policy.create', policy, { restored: true })),
    };
  });
}

/** `asked` is an ID or a name. */
export async function showPolicy({ store }: PolicyDeps, asked: string, { grant }: Principal): Promise<PolicyView> {
  return findManaged(await store.policies.all(), asked, readsEverything(grant) ? FULL_GRANT : grant);
}

/** Lists the policies that the caller manages, oldest first. */
export async function listPolicies({ store }: PolicyDeps, query: PageQuery, { grant }: Principal): Promise<PolicyList> {
  return pageOf(await store.policies.all(), query, (policy) => readsEverything(grant) || manages(grant, policy));
}

/** Lists the policies that bind a repository. Their globs for other repositories are left out. */
export async function listBindingPolicies(deps: PolicyDeps, repo: Repo, query: PageQuery): Promise<PolicyList> {
  const record = await findRepository(deps, repo);
  const { name } = record;
  const { policies, next } = await pageOf(await policiesFor(await deps.store.policies.asOf(record), name), query);
  const shown = (policy: Policy): Policy => ({
    ...policy,
    repos: policy.repos.filter((glob) => matchesGlob(glob, name)),
  });
  return { policies: await new Slices().map(policies, shown), next };
}

async function pageOf(
  policies: readonly Policy[],
  { limit: asked = DEFAULT_LIMIT, cursor }: PageQuery,
  isListed: (policy: Policy) => boolean = () => true,
): Promise<PolicyList> {
  const after = cursor === undefined ? '' : fromCursor(cursor, POLICY_ID);
  const limit = Math.min(asked, MAX_LIMIT);
  const found: Policy[] = [];
  await new Slices().forEach(
    policies,
    (policy) => found.length <= limit && policy.id > after && isListed(policy) && found.push(policy),
  );
  const page = found.slice(0, Math.min(limit, countThatFills(jsonSizes(found)) ?? limit));
  const last = page.at(-1);
  return { policies: page, next: last && found.length > page.length ? toCursor(last.id) : undefined };
}

/** Checks that the caller may have this policy now, and returns it with IDs as its `writers`. */
async function prepare(deps: PolicyDeps, wanted: NewPolicy, kept: string[], caller: Principal): Promise<NewPolicy> {
  requireWithinScope(wanted, caller);
  if (wanted.refs && hasQuota(wanted))
    throw new ComitiaError('invalid', 'a quota binds whole repositories, so give it a policy without refs');
  await requireEnforcement(deps);
  return { ...wanted, writers: wanted.writers && (await resolveWriters(deps.store, wanted.writers, kept, caller)) };
}

/** No coordinator of release 0.1 starts on a store that has had a policy, so only the first must hear from them all. */
async function requireEnforcement(deps: PolicyDeps): Promise<void> {
  await ((await deps.store.policies.wereEverUsed()) ? requireUpgraded : requireAllUpgraded)(deps, 'a policy');
}

function requireWithinScope(policy: NewPolicy, { grant }: Principal): void {
  if (manages(grant, policy)) return;
  const message = `the policy ${policy.name} reaches beyond the repositories and refs of which you are an admin`;
  throw new ComitiaError('forbidden', message);
}

/** A name is taken only by a policy that the caller may know of, so that a refusal reveals no other. */
function requireFreeName(policies: readonly Policy[], { name }: Policy, { grant }: Principal): void {
  if (policies.some((other) => other.name === name && bindsAdmin(grant, other)))
    throw new ComitiaError('exists', `there is a policy named ${name} already`);
}

function findManaged(policies: readonly Policy[], asked: string, grant: Grant): Policy {
  const known = policies.filter((policy) => [policy.id, policy.name].includes(asked) && bindsAdmin(grant, policy));
  const [match, ...others] = known.filter((policy) => manages(grant, policy));
  if (others.length > 0) throw new ComitiaError('conflict', `several policies are named ${asked}, so give an ID`);
  if (match) return match;
  if (known.length === 0) throw new ComitiaError('not_found', `there is no policy ${asked.slice(0, 100)}`);
  throw new ComitiaError('forbidden', `the policy ${asked} is wider than your scope, so you do not manage it`);
}

function entryFor(caller: Principal, action: `policy.${string}`, { id, ...policy }: Policy, more?: object) {
  return auditEntry(caller, action, { target: id, details: { ...policy, ...more } });
}
