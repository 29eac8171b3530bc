/** Uploads and downloads of LFS objects. */

import { ComitiaError } from '../../common/errors.js';
import type { Limits } from '../../common/limits.js';
import type { RequestSignal } from '../../common/request-id.js';
import { noteSpentBuffer } from '../../common/spent-buffers.js';
import { readLfsObject } from '../../coordinator/lfs/download.js';
import { healLfsFile } from '../../coordinator/lfs/healing.js';
import { StagedObject } from '../../coordinator/lfs/staged-object.js';
import type { LfsTraffic } from '../../coordinator/lfs/traffic.js';
import type { Quotas } from '../../coordinator/policy/quotas.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import type { LfsPointer } from '../../git/lfs-pointer.js';
import type { RepositoryRecord } from '../../store/store.js';
import { addLfsObject, findLfsObjects, type LfsStateDeps, requireLfsWrites } from './objects.js';

const COLLECT_BYTES = 3 * 2 ** 20;

export interface LfsTransferDeps extends LfsStateDeps {
  limits: Limits;
  lfsTraffic: LfsTraffic;
  quotas: Quotas;
}

/** Says why no object of this size may be uploaded, if none may. */
export function sizeRefusal({ lfsBytes }: Limits, { oid, size }: LfsPointer): ComitiaError | undefined {
  if (size <= lfsBytes) return undefined;
  const why = `the LFS object ${oid} has ${size} bytes, which is over the limit of ${lfsBytes} (--max-lfs-size)`;
  return new ComitiaError('too_large', why);
}

/** Resolves once a majority of the replicas has checked and synced the object, and the store has decided its round. */
export async function uploadLfsObject(
  deps: LfsTransferDeps,
  record: RepositoryRecord,
  { oid, size }: LfsPointer,
  source: AsyncIterable<Buffer>,
  caller: Caller,
  signal?: RequestSignal,
): Promise<void> {
  const { cluster, limits, lfsTraffic } = deps;
  const object = { oid, size };
  const refusal = sizeRefusal(limits, object);
  if (refusal) throw refusal;
  await Promise.all([
    requireLfsWrites(deps, record),
    deps.store.requireWrites(),
    deps.quotas.require(record, { bytes: size }),
  ]);
  async function* counted(): AsyncGenerator<Buffer> {
    for await (const chunk of source) {
      lfsTraffic.bytes.upload += chunk.length;
      noteSpentBuffer(chunk, COLLECT_BYTES);
      yield chunk;
    }
  }
  const staged = new StagedObject(cluster, record, object);
  try {
    const end = await lfsTraffic.begin('upload', record.id, size, signal);
    await staged.stage(counted(), signal).finally(end);
    await addLfsObject(deps, record, object, { id: staged.id, attachment: staged }, caller);
  } finally {
    staged.release();
  }
}

export function noSuchObject(oid: string): ComitiaError {
  return new ComitiaError('not_found', `the repository has no LFS object ${oid}`);
}

/** Throws unless the repository has the object. */
export async function findLfsObject(
  deps: LfsStateDeps,
  record: RepositoryRecord,
  oid: string,
  signal?: RequestSignal,
): Promise<LfsPointer> {
  const size = (await findLfsObjects(deps, record, [oid], signal)).get(oid);
  if (size === undefined) throw noSuchObject(oid);
  return { oid, size };
}

/** Yields an object that has been found in this repository, or its bytes from `start` up to `end`. None is damaged. */
export async function* downloadLfsObject(
  deps: LfsTransferDeps,
  record: RepositoryRecord,
  { oid, size, start = 0, end = size }: LfsPointer & { start?: number; end?: number },
  signal?: RequestSignal,
): AsyncGenerator<Buffer> {
  const { lfsTraffic } = deps;
  const onDamage = (node: string): void => {
    lfsTraffic.damagedReads++;
    healLfsFile(deps, record, node, { oid, size });
  };
  const finish = await lfsTraffic.begin('download', record.id, end - start, signal);
  try {
    for await (const chunk of readLfsObject(deps, record, { oid, size, start, end }, signal, onDamage)) {
      lfsTraffic.bytes.download += chunk.length;
      noteSpentBuffer(chunk, COLLECT_BYTES);
      yield chunk;
    }
  } finally {
    finish();
  }
}
