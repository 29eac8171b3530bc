/** SHA-1 objects and packs made by hand, so that they can have faults which Git would not write. */

import { createHash, randomBytes } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { bytes } from './wire.js';

const TYPES = { commit: 1, tree: 2, blob: 3, tag: 4, delta: 7 };
const PERSON = 'Test <test@example.com> 1700000000 +0000';

const sha1 = (...parts) => createHash('sha1').update(Buffer.concat(parts)).digest();

export function object(type, content) {
  const data = bytes(content);
  return { type, data, oid: sha1(bytes(`${type} ${data.length}\0`), data).toString('hex') };
}

/** `entries` are `[mode, name, object]`. */
export function tree(...entries) {
  const parts = entries.flatMap(([mode, name, { oid }]) => [bytes(`${mode} ${name}\0`), Buffer.from(oid, 'hex')]);
  return object('tree', Buffer.concat(parts));
}

export function commit({ oid }, { parent, author = PERSON } = {}) {
  const parents = parent ? `parent ${parent}\n` : '';
  return object('commit', `tree ${oid}\n${parents}author ${author}\ncommitter ${PERSON}\n\nmessage\n`);
}

/** A commit of one file of `size` random bytes. `objects` are the commit, its tree and its blob. */
export function change({ size = 20, file = 'file', ...options } = {}) {
  const blob = object('blob', randomBytes(size));
  const root = tree(['100644', file, blob]);
  const objects = [commit(root, options), root, blob];
  return { oid: objects[0].oid, objects, pack: packOf(objects) };
}

/** A blob that is `base` with `suffix` added, stored as a delta. Together they are under 128 bytes. */
export function deltaOn(base, suffix) {
  const { length } = base.data;
  const data = Buffer.from([length, length + suffix.length, 0x90, length, suffix.length, ...bytes(suffix)]);
  return { type: 'delta', base, data, oid: object('blob', Buffer.concat([base.data, bytes(suffix)])).oid };
}

export function packOf(objects) {
  const header = bytes('PACK\0\0\0\x02\0\0\0\0');
  header.writeUInt32BE(objects.length, 8);
  const body = Buffer.concat([header, ...objects.flatMap(entryOf)]);
  return Buffer.concat([body, sha1(body)]);
}

function entryOf({ type, data, base }) {
  const head = [(TYPES[type] << 4) | (data.length & 15)];
  for (let rest = data.length >> 4; rest > 0; rest >>= 7) {
    head[head.length - 1] |= 0x80;
    head.push(rest & 0x7f);
  }
  return [Buffer.from(head), Buffer.from(base?.oid ?? '', 'hex'), deflateSync(data, { level: 0 })];
}
