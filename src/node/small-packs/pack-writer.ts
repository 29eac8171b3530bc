import { createHash } from 'node:crypto';
import { promisify } from 'node:util';
import { crc32, deflate, deflateSync } from 'node:zlib';
import { Slices } from '../../common/slices.js';
import type { ObjectFormat } from '../../git/object-id.js';
import { packHeader } from '../../git/pack.js';
import { formatHeader } from '../../git/pack-entries.js';
import type { IndexEntry } from '../../git/pack-index.js';
import type { UnpackedObject } from './unpack.js';

/** As in Git. */
const MAX_DELTA_DEPTH = 50;
/** For a smaller object, handing the work to the thread pool costs more than compressing it. */
const SMALL_BYTES = 32 * 1024;

/** Makes a pack that is not thin. It keeps each entry's compressed data, unless that is a delta which cannot stay one. */
export async function writePack(
  objects: ReadonlyMap<string, UnpackedObject>,
  format: ObjectFormat,
): Promise<{ pack: Buffer; entries: IndexEntry[] }> {
  const slices = new Slices();
  const written = new Map<string, IndexEntry & { depth: number }>();
  const start = packHeader(objects.size);
  const parts = [start];
  const checksum = createHash(format).update(start);
  let offset = start.length;
  for (const [oid, { type, body, deflated, delta }] of objects) {
    const base = delta && written.get(delta.base);
    const staysDelta = delta && base && base.depth < MAX_DELTA_DEPTH;
    const header = staysDelta ? formatHeader(offset - base.offset, delta.size) : formatHeader(type, body.length);
    const data = staysDelta || !delta ? deflated : await compress(body);
    written.set(oid, { oid, offset, crc: crc32(data, crc32(header)), depth: staysDelta ? base.depth + 1 : 0 });
    parts.push(header, data);
    checksum.update(header).update(data);
    offset += header.length + data.length;
    if (slices.due) await slices.pause();
  }
  return { pack: Buffer.concat([...parts, checksum.digest()]), entries: [...written.values()] };
}

/** Does most of `writePack`'s work ahead: it makes whole objects of the deltas whose bases are not among `objects`. */
export async function compressAhead(objects: Map<string, UnpackedObject>): Promise<void> {
  const slices = new Slices();
  for (const [oid, { type, body, delta }] of [...objects]) {
    if (delta && !objects.has(delta.base)) objects.set(oid, { type, body, deflated: await compress(body) });
    if (slices.due) await slices.pause();
  }
}

function compress(body: Buffer): Buffer | Promise<Buffer> {
  const options = { chunkSize: body.length + 64 };
  return body.length < SMALL_BYTES ? deflateSync(body, options) : promisify(deflate)(body, options);
}
