/** Builds objects and packs byte by byte, without the product's code, so that a test can get any part of them wrong. */

import { hash } from 'node:crypto';
import { deflateSync } from 'node:zlib';

export const KINDS = { commit: 1, tree: 2, blob: 3, tag: 4, offsetDelta: 6, idDelta: 7 };

export const bytes = (text) => Buffer.from(text, 'latin1');

export function idOf({ type, body }, format) {
  return hash(format, Buffer.concat([bytes(`${type} ${body.length}\0`), body]));
}

export function sizeBytes(size) {
  return size < 128 ? [size] : [0x80 | (size % 128), ...sizeBytes(Math.floor(size / 128))];
}

/** A delta that copies what the two have in common at their start and at their end. */
export function deltaOf(base, result) {
  const most = Math.min(base.length, result.length);
  let [head, tail] = [0, 0];
  while (head < most && base[head] === result[head]) head++;
  while (head + tail < most && base.at(-1 - tail) === result.at(-1 - tail)) tail++;
  const copy = (from, length) =>
    length === 0 ? [] : [0xf7, from, from >> 8, from >> 16, length, length >> 8, length >> 16];
  const commands = [...sizeBytes(base.length), ...sizeBytes(result.length), ...copy(0, head)];
  for (let at = head; at < result.length - tail; at += 127) {
    const piece = result.subarray(at, Math.min(at + 127, result.length - tail));
    commands.push(piece.length, ...piece);
  }
  return Buffer.from([...commands, ...copy(base.length - tail, tail)]);
}

/**
 * An entry has a `kind` and `data`. A delta has a `baseId`, or the index of its `baseEntry`. The entry's `size`, its
 * `deflated` data and the pack's `count` follow from the rest, unless they are given.
 */
export function packOf(entries, format, count = entries.length) {
  const header = bytes('PACK\0\0\0\x02....');
  header.writeUInt32BE(count, 8);
  const parts = [header];
  const offsets = [];
  let offset = header.length;
  for (const {
    kind,
    data,
    size = data?.length,
    deflated = deflateSync(data),
    baseId,
    baseEntry,
    slip = 0,
  } of entries) {
    const more = size < 16 ? [] : sizeBytes(Math.floor(size / 16));
    const start = [(more.length > 0 ? 0x80 : 0) | (kind << 4) | (size % 16), ...more];
    if (kind === KINDS.idDelta) start.push(...Buffer.from(baseId ?? '', 'hex'));
    if (kind === KINDS.offsetDelta)
      start.push(...distanceBytes(Math.max(0, offset - (offsets[baseEntry] ?? 0) + slip)));
    offsets.push(offset);
    parts.push(Buffer.from(start), deflated);
    offset += start.length + deflated.length;
  }
  return sealed(Buffer.concat(parts), format);
}

export function sealed(content, format) {
  return Buffer.concat([content, hash(format, content, 'buffer')]);
}

export function wholeEntry({ type, body }) {
  return { kind: KINDS[type], data: body };
}

function distanceBytes(distance, isLast = true) {
  const higher = distance < 128 ? [] : distanceBytes(Math.floor(distance / 128) - 1, false);
  return [...higher, (isLast ? 0 : 0x80) | (distance % 128)];
}

/** `entries` are `[mode, name, id]`, and stay in their order. */
export function treeOf(entries) {
  const parts = entries.flatMap(([mode, name, id]) => [bytes(`${mode} ${name}\0`), Buffer.from(id, 'hex')]);
  return { type: 'tree', body: Buffer.concat(parts) };
}

export function entriesIn({ body }, format) {
  const pattern = new RegExp(`([^ ]*) ([^\\0]*)\\0(.{${format === 'sha1' ? 20 : 32}})`, 'gsy');
  return Array.from(body.toString('latin1').matchAll(pattern), ([, mode, name, id]) => [
    mode,
    name,
    bytes(id).toString('hex'),
  ]);
}

export function inGitOrder(entries) {
  const key = ([mode, name]) => (Number(mode) === 40000 ? `${name}/` : name);
  return entries.toSorted((a, b) => (key(a) < key(b) ? -1 : 1));
}

export function commitOf(tree, ...parents) {
  const who = 'Test <test@example.com> 1700000000 +0000';
  const lines = [`tree ${tree}`, ...parents.map((id) => `parent ${id}`), `author ${who}`, `committer ${who}`];
  return { type: 'commit', body: bytes(`${lines.join('\n')}\n\nChange\n`) };
}
