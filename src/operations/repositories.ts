import { randomBytes } from 'node:crypto';
import { authorize, authorizeName } from '../access/authorize.js';
import type { RepositoryView } from '../api/types.js';
import type { Limits } from '../common/limits.js';
import { nameTaken } from '../coordinator/errors.js';
import type { Quotas } from '../coordinator/policy/quotas.js';
import type { Admission } from '../coordinator/write/admission.js';
import type { Caller, Idempotency } from '../coordinator/write/idempotency.js';
import type { Outcome, Write } from '../coordinator/write/write.js';
import type { ObjectFormat } from '../git/object-id.js';
import type { RefName } from '../git/ref-name.js';
import { type FormerName, newestNames } from '../protocol/former-names.js';
import { PROVISIONAL_HEAD } from '../protocol/provisional-head.js';
import type { Subtransaction } from '../protocol/subtransaction.js';
import { reservation } from '../store/store.js';
import {
  checkBranch,
  findRepository,
  type PlannedRepository,
  parseName,
  type Repo,
  refuseFormerName,
} from './names.js';
import { describeAfterWrite, type RepositoryViewDeps } from './repository-views.js';

export interface RepositoryDeps extends RepositoryViewDeps {
  limits: Limits;
  admission: Admission;
  quotas: Quotas;
  idempotency: Idempotency;
}

export interface NewRepository {
  name: string;
  head?: RefName;
  objectFormat?: ObjectFormat;
  replicationFactor?: number;
  /** `provisionalHead` and `formerNames` come from a backup. Without `head`, HEAD is provisional by default. */
  provisionalHead?: boolean;
  formerNames?: FormerName[];
}

/** What a fork has from its first generation on. */
interface Contents {
  subtransaction: Pick<Subtransaction, 'updates' | 'quarantine' | 'lfsObjects'>;
  write: Pick<Write, 'attachment' | 'forkOf'>;
}

/** Chooses the ID and the placement of a repository that is yet to be created. Nothing is stored. */
export function planRepository({ cluster, limits }: RepositoryDeps, wanted: NewRepository): PlannedRepository {
  const record = reservation({
    id: randomBytes(16).toString('hex'),
    name: parseName(wanted.name),
    objectFormat: wanted.objectFormat ?? 'sha1',
    head: checkBranch(wanted.head ?? PROVISIONAL_HEAD, limits),
    replicas: cluster.place(wanted.replicationFactor),
  });
  const formerNames =
    wanted.formerNames && newestNames(wanted.formerNames.map(({ name, time }) => ({ name: parseName(name), time })));
  return { ...record, provisionalHead: wanted.provisionalHead ?? wanted.head === undefined, formerNames };
}

/**
 * Creates a planned repository. Its row in the store is invisible until the round is decided, and the decision claims
 * the name. An `implicit` creation is a side effect of a push or a mirror, and may not take another repository's former
 * name.
 */
export async function createPlanned(
  deps: RepositoryDeps,
  { formerNames, ...planned }: PlannedRepository,
  caller: Caller,
  { implicit = false, contents }: { implicit?: boolean; contents?: Contents } = {},
): Promise<Outcome> {
  const { id, name, head, objectFormat, replicas } = planned;
  await requireCreatable(deps, { ...planned, formerNames }, caller, implicit);
  await deps.store.reserve(planned);
  deps.rollbackGuard.markChecked(id);
  // HEAD is no longer provisional if a push or a mirror has put its own choice of branch in the plan.
  const provisionalHead = planned.provisionalHead && head === PROVISIONAL_HEAD;
  const creation = {
    updates: [],
    create: objectFormat,
    name,
    replicas,
    head: { new: head },
    provisionalHead,
    formerNames,
    ...contents?.subtransaction,
  };
  return (await deps.admission.submitAtomic(planned, creation, { ...caller, ...contents?.write, type: 'create' }))
    .outcome;
}

/** Throws unless the caller could create the repository now. */
export async function requireCreatable(
  deps: RepositoryDeps,
  planned: PlannedRepository,
  { grant }: Caller,
  implicit = false,
): Promise<void> {
  const { name } = planned;
  authorize(grant, 'create', { name, asked: name });
  if (planned.formerNames?.length) authorize(grant, 'cluster');
  await deps.reconciler.awaitDiscovery();
  if (await deps.store.byName(name)) throw nameTaken(name);
  if (implicit) await refuseFormerName(deps, name);
  await deps.cluster.requireQuorum(planned.replicas);
}

export function createRepository(deps: RepositoryDeps, wanted: NewRepository, caller: Caller): Promise<RepositoryView> {
  return deps.idempotency.once(
    caller,
    async () => createPlanned(deps, planRepository(deps, wanted), caller),
    ({ repoId }) => describeAfterWrite(deps, repoId),
  );
}

/** Renames the repository, moves its HEAD, or does both at once. */
export function updateRepository(
  deps: RepositoryDeps,
  repo: Repo,
  { name, head }: { name?: string; head?: RefName },
  caller: Caller,
): Promise<RepositoryView> {
  return change(deps, repo, name === undefined ? 'head' : 'rename', caller, () => ({
    name: name === undefined ? undefined : parseName(name),
    head: head === undefined ? undefined : { new: checkBranch(head, deps.limits) },
  }));
}

/** Deletes a repository, which frees its name at once. The replicas stay on disk, marked as deleted. */
export function deleteRepository(deps: RepositoryDeps, repo: Repo, caller: Caller): Promise<RepositoryView> {
  return change(deps, repo, 'delete', caller, () => ({ deleted: true }));
}

function change(
  deps: RepositoryDeps,
  repo: Repo,
  type: Write['type'],
  caller: Caller,
  what: () => Omit<Subtransaction, 'updates'>,
): Promise<RepositoryView> {
  const run = async (): Promise<Outcome> => {
    const subtransaction = { updates: [], ...what() };
    const record = await findRepository(deps, repo);
    const { name = record.name } = subtransaction;
    if (name !== record.name) authorizeName(caller.grant, record, name);
    return (await deps.admission.submitAtomic(record, subtransaction, { ...caller, type })).outcome;
  };
  return deps.idempotency.once(caller, run, ({ repoId }) => describeAfterWrite(deps, repoId));
}
