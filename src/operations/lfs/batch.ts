/** Tells a client which LFS objects it can download, and which it has to upload. */

import { ComitiaError } from '../../common/errors.js';
import type { RequestSignal } from '../../common/request-id.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import type { RepositoryRecord } from '../../store/store.js';
import { findOrFree, findRepository, type LookupDeps, mayCreate, type Target } from '../names.js';
import { createPlanned, planRepository, type RepositoryDeps } from '../repositories.js';
import { findLfsObjects, requireLfsWrites, reserveLfsObjects } from './objects.js';
import { type LfsTransferDeps, noSuchObject, sizeRefusal } from './transfer.js';

export interface LfsDeps extends LfsTransferDeps, RepositoryDeps {}

/** What is to be done with one object. Without `transfer` or `error`, nothing is. */
export interface BatchItem extends LfsPointer {
  transfer?: true;
  error?: ComitiaError;
}

export async function planDownloads(
  deps: LfsDeps,
  record: RepositoryRecord,
  objects: LfsPointer[],
  signal?: RequestSignal,
): Promise<BatchItem[]> {
  const sizes = await findLfsObjects(deps, record, oidsOf(objects), signal);
  return objects.map(({ oid, size }) =>
    sizes.has(oid) ? { oid, size: sizes.get(oid) ?? size, transfer: true } : { oid, size, error: noSuchObject(oid) },
  );
}

/** The objects that the repository has already are kept from being dropped before the client has pushed its pointers. */
export async function planUploads(
  deps: LfsDeps,
  record: RepositoryRecord | undefined,
  objects: LfsPointer[],
  caller: Caller,
): Promise<BatchItem[]> {
  const sizes = record && (await reserveLfsObjects(deps, record, oidsOf(objects), caller));
  const items = objects.map(({ oid, size }): BatchItem => {
    const known = sizes?.get(oid);
    if (known === size) return { oid, size };
    const error = known === undefined ? sizeRefusal(deps.limits, { oid, size }) : wrongSize({ oid, size }, known);
    return error ? { oid, size, error } : { oid, size, transfer: true };
  });
  // git-lfs shows this error once, whereas it would repeat each upload eight times.
  if (record && items.some(({ transfer }) => transfer)) {
    await Promise.all([requireLfsWrites(deps, record), deps.cluster.requireQuorum(record.replicas)]);
    await deps.quotas.require(record, { bytes: bytesOf(items) });
  }
  return items;
}

/** Like `planUploads`, for a push. git-lfs uploads before Git pushes, so a push that creates its repository does so here. */
export async function planUploadsOfPush(
  deps: LfsDeps,
  repo: Target,
  objects: LfsPointer[],
  caller: Caller,
): Promise<BatchItem[]> {
  const record = await findToPush(deps, repo, caller);
  const items = await planUploads(deps, record, objects, caller);
  if (record || !items.some(({ transfer }) => transfer)) return items;
  const planned = planRepository(deps, { name: repo.asked });
  await requireLfsWrites(deps, planned);
  await deps.quotas.require(planned, { bytes: bytesOf(items) });
  await createPlanned(deps, planned, caller, { implicit: true }).catch((error: unknown) => {
    if (ComitiaError.from(error).code !== 'exists') throw error;
  });
  return items;
}

/** Returns nothing if the name is free and the caller's push would create the repository. */
export function findToPush(deps: LookupDeps, repo: Target, { grant }: Caller): Promise<RepositoryRecord | undefined> {
  return (mayCreate(grant, repo) ? findOrFree : findRepository)(deps, repo);
}

export function wrongSize({ oid, size }: LfsPointer, actual: number): ComitiaError {
  return new ComitiaError('invalid', `the LFS object ${oid} has ${actual} bytes, and not ${size}`);
}

function bytesOf(items: BatchItem[]): number {
  return items.reduce((sum, { size, transfer }) => sum + (transfer ? size : 0), 0);
}

function oidsOf(objects: LfsPointer[]): string[] {
  return objects.map(({ oid }) => oid);
}
