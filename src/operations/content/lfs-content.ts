import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { ignore } from '../../common/async.js';
import { readLfsObject } from '../../coordinator/lfs/download.js';
import type { Caller } from '../../coordinator/write/idempotency.js';
import { type LfsPointer, MAX_LFS_POINTER_BYTES, parseLfsPointer } from '../../git/lfs-pointer.js';
import { kindOf } from '../../git/object-formats.js';
import type { BytesHeader } from '../../rpc/content.js';
import type { RepositoryRecord } from '../../store/store.js';
import { findLfsObjects, reserveLfsObjects } from '../lfs/objects.js';
import { downloadLfsObject, findLfsObject, type LfsTransferDeps, uploadLfsObject } from '../lfs/transfer.js';
import type { Opened } from './stream.js';

/** If the file is an LFS pointer, opens the object that it points to in its place. */
export async function followPointer(
  deps: LfsTransferDeps,
  record: RepositoryRecord,
  opened: Opened<BytesHeader>,
  signal: AbortSignal,
): Promise<Opened<BytesHeader & { lfsOid?: string }>> {
  const { header } = opened;
  const { file } = header;
  if (!file || file.size > MAX_LFS_POINTER_BYTES || kindOf(file.mode) !== 'file') return opened;
  const blob = await buffer(opened.body).finally(opened.close);
  const pointer = parseLfsPointer(blob);
  if (!pointer?.size) {
    const bytes = pointer ? Buffer.alloc(0) : blob;
    return {
      header: { ...header, file: { ...file, size: bytes.length } },
      body: Readable.from([bytes]),
      close: ignore,
    };
  }
  const object = await findLfsObject(deps, record, pointer.oid, signal);
  const body = downloadLfsObject(deps, record, object, signal);
  return { header: { ...header, file: { ...file, size: object.size }, lfsOid: object.oid }, body, close: ignore };
}

/** Uploads the objects that `source` has and `target` lacks, as git-lfs does before it pushes their pointers. */
export async function copyLfsObjects(
  deps: LfsTransferDeps,
  source: RepositoryRecord,
  target: RepositoryRecord,
  pointers: LfsPointer[],
  requester: Caller,
): Promise<void> {
  const caller = { ...requester, claim: undefined };
  const oids = pointers.map(({ oid }) => oid);
  const present = await reserveLfsObjects(deps, target, oids, caller);
  for (const [oid, size] of await findLfsObjects(
    deps,
    source,
    oids.filter((each) => !present.has(each)),
  )) {
    const bytes = readLfsObject(deps, source, { oid, size, start: 0, end: size }, undefined, ignore);
    await uploadLfsObject(deps, target, { oid, size }, bytes, caller);
  }
}
