/**
 * A push that describes the repository that it creates, as the pushes of an import or a restore do. The repository
 * appears only once the pack has been accepted, so a push that fails leaves the name free.
 */

import { authorize } from '../access/authorize.js';
import type { Grant } from '../access/grant.js';
import { CREATION_HEADER, type Creation, creation } from '../api/backup.js';
import { ComitiaError } from '../common/errors.js';
import { nameTaken } from '../coordinator/errors.js';
import { type PlannedRepository, parseName, reachRepository, type Target } from './names.js';
import { planRepository, type RepositoryDeps } from './repositories.js';

/**
 * Authorizes a creating push, and plans its repository. `header` is the value of `CREATION_HEADER`. Unlike an ordinary
 * push, it does not follow a rename, and it refuses a name that is taken.
 */
export async function reachToCreate(
  deps: RepositoryDeps,
  grant: Grant,
  asked: string,
  header: string,
): Promise<Target> {
  const name = parseName(asked);
  const wanted = parseCreation(header);
  authorize(grant, 'create', { name, asked: name });
  // Only a restore sets an ID or former names, and both need a cluster admin: tokens may refer to an ID, and a former
  // name could be taken from another repository.
  if (wanted.id !== undefined || wanted.formerNames) authorize(grant, 'cluster');
  const target = await reachRepository(deps, grant, 'write', asked);
  if (target.record) throw nameTaken(name);
  return { ...target, planned: await planAsSaved(deps, name, wanted) };
}

function parseCreation(header: string): Creation {
  try {
    return creation.parse(JSON.parse(Buffer.from(header, 'base64').toString()));
  } catch {
    throw new ComitiaError('invalid', `the ${CREATION_HEADER} header does not describe a repository`);
  }
}

/** Plans the repository under its old ID, unless this cluster has already used that ID. Nothing is stored. */
export async function planAsSaved(
  deps: RepositoryDeps,
  name: string,
  { id, replicationFactor: saved = 1, ...wanted }: Creation,
): Promise<PlannedRepository> {
  const { store, cluster } = deps;
  // The repository never gets fewer replicas than this cluster gives to a new repository.
  const replicationFactor = Math.max(cluster.replicationFactor, Math.min(saved, cluster.nodes.length));
  const planned = planRepository(deps, { ...wanted, name, replicationFactor });
  const used = id === undefined ? undefined : await store.byId(id);
  if (!used) return { ...planned, id: id ?? planned.id };
  const isOwnAttempt =
    used.generation === 0 && !used.purged && used.name === planned.name && used.objectFormat === planned.objectFormat;
  const { head, formerNames, provisionalHead } = planned;
  return isOwnAttempt ? { ...used, head, formerNames, provisionalHead } : planned;
}
